"""Dask as a bounded pool: in threads by default, or on a cluster."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from dask.base import compute, persist
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT

import prpd_batch
from prpd_batch.errors import PrpdError, UsageError

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_S, _NO_WORKER_S = 10, 60
ROUND_S = 10.0  # work is committed this often, which bounds what a kill loses

type Task = Delayed


def task(function: Callable[..., Any], *needs: Task) -> Task:
    """A call of `function` on the results of other tasks. Bind other arguments with `partial`.

    A result that is held should be no list or tuple, as Dask would walk through all of it.
    """
    return delayed(function, pure=False, traverse=False)(*needs)  # type: ignore[no-any-return]


class Pool:
    """Runs lists of independent tasks. `width` is how many run at once."""

    def __init__(self, threads: int, client: "Client | None" = None) -> None:
        self._threads, self._client = threads, client

    @property
    def width(self) -> int:
        return max(1, sum(self._client.nthreads().values())) if self._client else self._threads

    def hold(self, tasks: Sequence[Task]) -> list[Task]:
        """Run tasks and leave their results with the workers, for later tasks to use."""
        if self._client:
            return list(self._client.persist(list(tasks)))
        return list(persist(*tasks, scheduler="threads", num_workers=self._threads))

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        """Run tasks and bring their results here."""
        if self._client:
            return _gather(self._client, tasks)
        return list(compute(*tasks, scheduler="threads", num_workers=self._threads))

    def rounds[B, R](
        self,
        batches: Sequence[B],
        work: Callable[[Sequence[B]], Iterable[R]],
        per_worker: int,
        is_full: Callable[[list[R]], bool] = lambda _: False,
    ) -> Iterator[list[R]]:
        """Give `work` the batches, so many for each worker at a time, and yield its results.

        They come in rounds to be committed, which end after ROUND_S or once `is_full`.
        """
        start = 0
        while start < len(batches):
            done: list[R] = []
            deadline = time.monotonic() + ROUND_S
            while start < len(batches):
                step = batches[start : start + self.width * per_worker]
                start += len(step)
                done += work(step)
                if time.monotonic() >= deadline or is_full(done):
                    break
            yield done


@contextmanager
def open_pool(
    workers: int | None = None, scheduler: str | None = None, *, threads: int = CPU_COUNT
) -> Iterator[Pool]:
    """`workers` processes on this machine, the cluster at `scheduler`, or else `threads`."""
    if workers and scheduler:
        raise UsageError("Give --workers or --scheduler, not both.")
    if not workers and not scheduler:
        yield Pool(threads)
        return
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        # Dask sets OMP_NUM_THREADS=1 in this process too, which would slow any training after it.
        stack.callback(_restore_environment, dict(os.environ))
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=None,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                # Ctrl-C reaches the workers too, but it is for this process to end them.
                preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
                silence_logs=logging.CRITICAL,
                env={"OMP_NUM_THREADS": str(max(1, CPU_COUNT // (workers or 1)))},
            )
        )
        try:
            client = stack.enter_context(Client(cluster, timeout=_CONNECT_S, set_as_default=False))
        except (OSError, TypeError, ValueError, RuntimeError) as error:
            cause = str(error) or "timed out. Check the address and any TLS certificates"
            raise PrpdError(f"Cannot reach a Dask scheduler at {scheduler}: {cause}.") from error
        stack.enter_context(client.as_current())
        _check_workers(client)
        yield Pool(0, client)


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved:
        del os.environ[name]
    os.environ.update(saved)


def _version() -> str:
    return prpd_batch.__version__


def _check_workers(client: "Client") -> None:
    try:
        client.wait_for_workers(1, timeout=_NO_WORKER_S)
    except TimeoutError:
        raise _no_workers() from None
    for worker, version in client.run(_version, on_error="return").items():
        if version != _version():
            found = f"version {version}" if isinstance(version, str) else "no working copy"
            raise PrpdError(
                f"The Dask worker {worker} has {found} of prpd-batch, and this machine has "
                f"{_version()}. Install the same version everywhere."
            )


def _gather(client: "Client", tasks: Sequence[Task]) -> list[Any]:
    from distributed import KilledWorker, wait
    from distributed.client import FutureCancelledError

    futures, staffed_at = client.compute(list(tasks)), time.monotonic()
    try:
        while True:
            try:
                wait(futures, timeout=5)
                return list(client.gather(futures))
            except TimeoutError:
                if client.nthreads():
                    staffed_at = time.monotonic()
                elif time.monotonic() - staffed_at > _NO_WORKER_S:
                    raise _no_workers() from None
    except (KilledWorker, FutureCancelledError) as error:
        raise PrpdError(f"The Dask cluster failed: {error}. Run again to finish.") from error


def _no_workers() -> PrpdError:
    return PrpdError(f"The Dask cluster has had no worker for {_NO_WORKER_S} s. Start some.")
