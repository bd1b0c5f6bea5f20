"""Processes beside the threads give the same results, and their loss costs nothing."""

import operator
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import psutil
import pytest

from prpd_batch.engines.sidecars import Sidecars
from prpd_batch.errors import PrpdError
from prpd_batch.ingestion.decode import decode_all, rehearse
from prpd_batch.ingestion.inventory import Request, take_inventory
from prpd_batch.readers.archive import Archive
from tests.exports import write_fleet

KILLED = """
import operator, os, time
from prpd_batch.engines.sidecars import Sidecars
sidecars = Sidecars(operator.call)
sidecars.start(1, int)
while (pid := sidecars(os.getpid)) == os.getpid():
    time.sleep(0.01)
print(pid, flush=True)
os.kill(os.getpid(), 9)
"""


def test_a_sidecar_decodes_as_a_thread_does_and_a_thread_takes_over_from_a_lost_one(
    archive, tmp_path
):
    write_fleet(archive, 3)
    (archive / "empty.csv").touch()
    (tmp_path / "loky.py").write_text("open('imported', 'w')")  # in the working folder
    request = Request(Archive(str(archive)), "", (), refresh=False)
    items = list(take_inventory(request, request.archive.list(), None).items.values())
    decode = partial(decode_all, request.archive, (), items)
    with closing(Sidecars(operator.call)) as sidecars:
        sidecars.start(1, rehearse)
        deadline = time.monotonic() + 60
        while (pid := sidecars(os.getpid)) == os.getpid():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        os.kill(pid, signal.SIGINT)
        with pytest.raises(PrpdError, match="Is the archive mounted"):
            sidecars(Archive(str(tmp_path / "gone")).require)
        there, here = sidecars(decode), decode()
        assert sidecars(os.getpid) == pid
        assert [one.images for one in there] == [one.images for one in here]
        assert repr([o.columns for o, _ in there]) == repr([o.columns for o, _ in here])
        os.kill(pid, signal.SIGKILL)
        assert [sidecars(os.getpid) for _ in range(2)] == [os.getpid()] * 2
    assert not (tmp_path / "imported").exists()


def test_a_sidecar_does_not_outlive_a_killed_parent():
    # Its output ends only when every process that shares it has.
    ran = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, timeout=30)
    pid = int(ran.stdout)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
