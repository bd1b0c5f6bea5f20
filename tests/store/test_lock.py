import subprocess
import sys

import pytest

from prpd_batch.errors import DamagedError, StoreBusyError
from prpd_batch.store import lock
from prpd_batch.store.lock import CommitLock

_HOLD = """
import socket, sys
from prpd_batch.store.lock import CommitLock
socket.gethostname = lambda name=socket.gethostname(): sys.argv[2] or name
with CommitLock(sys.argv[1]).held():
    print(flush=True)
    input()
"""


@pytest.fixture
def hold(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "WAIT_S", 0.2)
    holders = []

    def start(host=""):
        command = [sys.executable, "-c", _HOLD, tmp_path, host]
        holders.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        holders[-1].stdout.readline()
        return holders[-1]

    yield start
    for holder in holders:
        holder.kill()
        holder.communicate()


def take(folder, **options):
    with CommitLock(str(folder)).held(**options):
        return True


def test_a_live_holder_keeps_it_though_its_files_look_empty(hold, tmp_path):
    hold()
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        file.write_bytes(b"")
    with pytest.raises(StoreBusyError):
        take(tmp_path, mend=True)


def test_a_killed_holder_on_this_host_gives_it_up(hold, tmp_path):
    holder = hold()
    holder.kill()
    holder.wait()
    assert take(tmp_path)


def test_a_holder_on_another_host_keeps_it_where_the_kernels_lock_is_local(hold, tmp_path):
    hold("node7")
    (tmp_path / "locks/host").unlink()  # this host's kernel knows nothing of the holder
    with pytest.raises(StoreBusyError, match="on node7"):
        take(tmp_path, mend=True)


def test_only_a_repair_clears_a_claim_that_a_power_cut_zeroed(hold, tmp_path):
    holder = hold()
    holder.kill()
    holder.wait()
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(DamagedError):
        take(tmp_path)
    assert take(tmp_path, mend=True)
