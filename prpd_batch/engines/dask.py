"""Dask as a bounded pool: in threads by default, or on a cluster."""

import logging
import os
import pickle
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from dask import threaded
from dask.system import CPU_COUNT

import prpd_batch
from prpd_batch.errors import PrpdError, UsageError
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

if TYPE_CHECKING:
    from distributed import Client

_log = logging.getLogger(__name__)

_CONNECT_S, _POLL_S = 10, 5
_NO_WORKER_S = 1800  # a cluster that scales from zero may wait for machines, or in a queue
ROUND_S = 10.0  # work is committed this often, which bounds what a kill loses
_ROUND_BYTES = 2**27  # or when each process holds so much

type Held = Any  # a task's result, wherever it lies: only another task may look into it


class Task(NamedTuple):
    function: Callable[..., Any]
    needs: tuple[Held, ...]


def task(function: Callable[..., Any], *needs: Held) -> Task:
    """A call of `function` on the results of other tasks. Bind other arguments with `partial`."""
    return Task(function, needs)


class Parcel[T]:
    """A value that passes through other processes as bytes, and is unpickled where it is used."""

    def __init__(self, value: T | None, packed: bytes = b"") -> None:
        self._value, self._packed = value, packed

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (None, self._packed or pickle.dumps(self._value, pickle.HIGHEST_PROTOCOL))

    def open(self) -> T:
        return pickle.loads(self._packed) if self._packed else self._value  # type: ignore[return-value]


class Pool:
    """Runs lists of independent tasks in threads of this process."""

    is_cluster = False

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._workers, self._feeders = ThreadPoolExecutor(threads), ThreadPoolExecutor(2)

    @property
    def width(self) -> int:
        """How many tasks run at once."""
        return self._threads

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        """Run tasks, ahead of any that `rounds` has queued, and bring their results here."""
        graph = {str(n): (partial(one.function, *one.needs),) for n, one in enumerate(tasks)}
        return list(threaded.get(graph, list(graph), pool=self._workers)) if graph else []

    def hold(self, tasks: Sequence[Task]) -> list[Held]:
        """Run tasks and leave their results with the workers, for later tasks to use."""
        return self.run(tasks)

    def change(self, location: str, snapshot: Snapshot, tasks: Sequence[Task]) -> list[Any]:
        """Run tasks that take the snapshot first and write to it, no two to one chunk."""
        if len(tasks) == 1:  # here, so that it need not wait for a thread
            return [tasks[0].function(snapshot, *tasks[0].needs)]
        return self.run([task(one.function, snapshot, *one.needs) for one in tasks])

    def rounds(self, steps: Iterable[Sequence[Task]]) -> Iterator[list[Held]]:
        """Hold the tasks' results, and yield them in order, in rounds to be committed.

        A round ends after ROUND_S, or once its results are large. Later steps run meanwhile.
        """
        waiting = iter(steps)
        running: deque[Callable[[], list[Held]]] = deque()

        def start(count: int) -> None:
            while len(running) < count and (step := next(waiting, None)) is not None:
                running.append(self._start(step))

        start(1)
        while running:
            done: list[Held] = []
            count, size, room = 0, 0, _ROUND_BYTES * self._processes()
            deadline = time.monotonic() + ROUND_S
            while running and (not done or (time.monotonic() < deadline and size < room)):
                done += (results := running.popleft()())
                count, size = count + 1, size + (added := self._size(results))
                start(2 if added < room / 4 else 1)
            start(count // 2)
            yield done

    def close(self) -> None:
        for threads in (self._workers, self._feeders):
            threads.shutdown(cancel_futures=True)

    def _start(self, tasks: Sequence[Task]) -> Callable[[], list[Held]]:
        """Returns a function that waits for them."""
        return self._feeders.submit(self.run, tasks).result

    def _size(self, results: list[Held]) -> int:
        return sum(map(sys.getsizeof, results))

    def _processes(self) -> int:
        return 1


class _ClusterPool(Pool):
    is_cluster = True

    def __init__(self, client: "Client") -> None:
        self._client = client

    @property
    def width(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        return list(self._client.gather(self._wait(self.hold(tasks))))

    def hold(self, tasks: Sequence[Task], priority: int = 1) -> list[Held]:
        calls = [partial(_call, _version(), one.function) for one in tasks]
        needs = [list(one.needs) for one in tasks]
        return list(self._client.map(_apply, calls, needs, pure=False, priority=priority))

    def change(self, location: str, snapshot: Snapshot, tasks: Sequence[Task]) -> list[Any]:
        fork = Parcel(snapshot.fork())
        done = self.run(
            [task(partial(_change, location, fork, one.function), *one.needs) for one in tasks]
        )
        snapshot.merge([changed for _, changed in done])
        snapshot.forget()
        return [result for result, _ in done]

    def _start(self, tasks: Sequence[Task]) -> Callable[[], list[Held]]:
        return partial(self._wait, self.hold(tasks, priority=0))

    def _size(self, results: list[Held]) -> int:
        return sum(self._client.nbytes([one.key for one in results], summary=False).values())

    def _processes(self) -> int:
        return max(1, len(self._client.nthreads()))

    def _wait(self, futures: list[Held]) -> list[Held]:
        """Raises what any of them raised."""
        from distributed import KilledWorker, wait
        from distributed.client import FutureCancelledError

        staffed_at, is_told = time.monotonic(), False
        try:
            while True:
                try:
                    wait(futures, timeout=_POLL_S)
                    self._client.gather([one for one in futures if one.status == "error"])
                    return futures
                except TimeoutError:
                    if self._client.nthreads():
                        staffed_at = time.monotonic()
                    elif time.monotonic() - staffed_at > _NO_WORKER_S:
                        raise PrpdError(
                            f"The Dask cluster has had no worker for {_NO_WORKER_S // 60} minutes. "
                            "Start some."
                        ) from None
                    elif not is_told:
                        _log.warning("Waiting for the Dask cluster to start a worker.")
                        is_told = True
        except (KilledWorker, FutureCancelledError) as error:
            raise PrpdError(f"The Dask cluster failed: {error}. Run again to finish.") from error


@contextmanager
def open_pool(
    workers: int | None = None, scheduler: str | None = None, *, threads: int = CPU_COUNT
) -> Iterator[Pool]:
    """`workers` processes on this machine, the cluster at `scheduler`, or else `threads`."""
    if workers and scheduler:
        raise UsageError("Give --workers or --scheduler, not both.")
    if not workers and not scheduler:
        with closing(Pool(threads)) as pool:
            yield pool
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
        yield _ClusterPool(client)


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved:
        del os.environ[name]
    os.environ.update(saved)


def _version() -> str:
    return prpd_batch.__version__


def _check_workers(client: "Client") -> None:
    """Those that are there now. It waits for none, since some clusters start them for tasks."""
    for worker, version in client.run(_version, on_error="return").items():
        if version != _version():
            found = f"version {version}" if isinstance(version, str) else "no working copy"
            raise _other_version(worker, found, _version())


def _other_version(worker: str, found: str, wanted: str) -> PrpdError:
    return PrpdError(
        f"The Dask worker {worker} has {found} of prpd-batch, and this machine has {wanted}. "
        "Install the same version everywhere."
    )


def _apply(function: Callable[..., Any], needs: list[Any]) -> Any:
    return function(*needs)


def _call(version: str, function: Callable[..., Any], *needs: Any) -> Any:
    if version != _version():  # of a worker that joined later
        raise _other_version(f"on {socket.gethostname()}", f"version {_version()}", version)
    return function(*needs)


def _change(
    location: str, fork: Parcel[Snapshot], function: Callable[..., Any], *needs: Any
) -> tuple[Any, Snapshot]:
    Store.require_shared(location, snapshot := fork.open())
    return function(snapshot, *needs), snapshot
