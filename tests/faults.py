"""Running a command so that it can be killed part-way, for the tests and the benchmark of kills."""

import subprocess
import sys
import time

import psutil

import prpd_batch
from prpd_batch.errors import UsageError

# The real command line, made to commit after every few recordings so that kills land among commits.
_EAGER = """
import sys
from prpd_batch.ingestion import commit
from prpd_batch.cli import main
from prpd_batch.engines import dask
from prpd_batch.model import scoring
commit._BATCH_ITEMS, commit._CLUSTER_FACTOR = 8, 1
commit._BATCHES_PER_WORKER = scoring.BATCHES_PER_WORKER = 1
dask.ROUND_S = 0
scoring.BATCH_PATTERNS = 32
if __name__ == "__main__":
    print("started", file=sys.stderr, flush=True)
    main()
"""


def start(*arguments):
    """Returns once the imports are done and the command begins."""
    process = subprocess.Popen(
        [sys.executable, "-c", _EAGER, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert process.stderr.readline() == "started\n"
    return process


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def commits(store, message):
    from prpd_batch.store.repository import Store

    try:
        history = Store(store).repository.ancestry(branch="main")
    except UsageError:
        return 0
    return sum(commit.message.startswith(message) for commit in history)


def stored_if_whole(store, sample=10**6):
    """The number of recordings in a store, after verifying it. 0 if there is none."""
    try:
        verified = prpd_batch.verify(sample=sample, store=store)
    except UsageError:
        return 0
    assert verified.problems == []
    prpd_batch.open_store(store)
    return verified.recordings


def dask_workers(process):
    children = psutil.Process(process.pid).children(recursive=True)
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]
