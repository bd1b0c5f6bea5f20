"""Training under Ray Train.

Ray reads its settings from the environment as it is imported, and takes over signals and logging.
So its driver is a child process, which stops all that it started once this process lets go of it,
even by being killed.
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from prpd_batch.errors import PrpdError
from prpd_batch.learn.examples import Data
from prpd_batch.learn.plan import Checkpoint, Listener, Task

_DRIVER = f"from {__name__}.driver import main; main()"
_STOP_WAIT_S = 45
_LOG_TAIL_CHARACTERS = 2000


class Workers:
    """Ray's workers, for one call of `fit`: starting them costs too much to do for each model."""

    def __init__(
        self, orders: IO[bytes], events: IO[bytes], count: int | None, address: str | None
    ) -> None:
        self._orders, self._events = orders, events
        self._send((count, address))
        self.count: int = self._receive()

    def fit(self, tasks: Sequence[Task], data: Iterable[Data], listener: Listener) -> None:
        """Pass on every event as it happens, until each task has had its final checkpoint."""
        for one in data:
            self._send(pickle.dumps(one))  # only the workers need to open it
        self._send(list(tasks))
        waiting = {task.name for task in tasks}
        while waiting:
            event = self._receive()
            listener(event)
            if isinstance(event, Checkpoint) and event.final:
                waiting.discard(event.task)

    def _send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # what is received next says why
            pickle.dump(message, self._orders)
            self._orders.flush()

    def _receive(self) -> Any:
        try:
            message = pickle.load(self._events)
        except (EOFError, pickle.UnpicklingError):
            raise _DriverGoneError from None
        if isinstance(message, PrpdError):
            raise message
        return message


class _DriverGoneError(Exception):
    pass


@contextmanager
def ray_workers(count: int | None, address: str | None) -> Iterator[Workers]:
    """By default one for each GPU, or else for each node; and a Ray of its own on this machine."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        driver = subprocess.Popen(
            [sys.executable, "-P", "-c", _DRIVER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C comes here alone, and the driver is stopped in order
        )
        assert driver.stdin is not None
        assert driver.stdout is not None
        try:
            yield Workers(driver.stdin, driver.stdout, count, address)
        except _DriverGoneError:
            log.seek(0)
            raise PrpdError(
                "Ray stopped before training was done. Run again to carry on. "
                f"Its log ends:\n{log.read()[-_LOG_TAIL_CHARACTERS:]}"
            ) from None
        finally:
            with suppress(BrokenPipeError):
                driver.stdin.close()
            driver.stdout.close()
            with suppress(subprocess.TimeoutExpired):
                driver.wait(_STOP_WAIT_S)
            driver.kill()
