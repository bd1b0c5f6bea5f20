"""Processes beside this one's threads, for work that would keep them waiting for the GIL.

Nothing waits for a process to start: until one is free, the calling thread does the work itself.
"""

import gc
import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from multiprocessing import resource_tracker
from typing import Any, cast

_log = logging.getLogger(__name__)

# A large recording is not to be taken for a leak.
_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15", "OMP_NUM_THREADS": "1"}
_SAFE_PATH = "PYTHONSAFEPATH"


class Sidecars[A, B]:
    """A function that runs in another process if one is free. It must have no side effects."""

    def __init__(self, work: Callable[[A], B]) -> None:
        self._work, self._pickled = work, pickle.dumps(work)
        self._executor: Any = None
        self._unstarted, self._free = threading.Lock(), threading.Semaphore(0)

    def __call__(self, argument: A) -> B:
        if self._free.acquire(blocking=False):
            try:
                return cast(B, self._executor.submit(_run, self._pickled, argument).result())
            except BrokenExecutor:  # and it stays so
                _log.debug("A sidecar was lost.", exc_info=True)
            finally:
                self._free.release()
        return self._work(argument)

    def start(self, count: int, prepare: Callable[[], object]) -> None:
        """Only the first call counts. Each process is free once it has called `prepare`."""
        if count < 1 or not self._unstarted.acquire(blocking=False):
            return
        from loky import ProcessPoolExecutor

        # Where no process can be started, threads will do.
        with suppress(OSError, NotImplementedError, BrokenExecutor), _safe_path():
            self._executor = ProcessPoolExecutor(
                count, initializer=_begin, initargs=(os.getpid(),), env=_ENVIRONMENT
            )
            with _deaf_to_ctrl_c():
                for _ in range(count):
                    self._executor.submit(prepare).add_done_callback(self._welcome)

    def close(self) -> None:
        self._unstarted.acquire(blocking=False)
        if self._executor:
            self._executor.shutdown(kill_workers=True)

    def _welcome(self, prepared: Future[object]) -> None:
        if not prepared.exception():
            self._free.release()


@contextmanager
def _safe_path() -> Iterator[None]:
    """The processes started meanwhile import nothing from the working folder."""
    was_set = _SAFE_PATH in os.environ
    os.environ.setdefault(_SAFE_PATH, "1")
    try:
        yield
    finally:
        if not was_set:
            del os.environ[_SAFE_PATH]


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """The processes started meanwhile are so from their first import on."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # whose start would undo this
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def _begin(parent: int) -> None:
    """It is for the parent to end this process, unless the parent is killed."""

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
    gc.set_threshold(400_000)


def _run(work: bytes, argument: Any) -> Any:
    return _unpickled(work)(argument)


@cache
def _unpickled(work: bytes) -> Any:
    """Once, so that it keeps what it has opened."""
    return pickle.loads(work)
