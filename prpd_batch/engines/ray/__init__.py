"""Data-parallel training under Ray Train.

Ray reads its settings from the environment as it is imported, and takes over signals and logging.
So its driver is a child process, which stops all that it started once this process lets go of it,
even by being killed.
"""

import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass

from prpd_batch.errors import PrpdError
from prpd_batch.learn.examples import Data
from prpd_batch.learn.plan import Fitted, Listener, Plan

_DRIVER = f"from {__name__}.driver import main; main()"
_STOP_WAIT_S = 45
_LOG_TAIL_CHARACTERS = 2000


@dataclass(frozen=True)
class Order:
    """Every model of a run: starting Ray costs too much to do it for each."""

    plans: list[Plan]
    data: Data
    checkpoints: dict[str, bytes]  # by kind
    workers: int | None  # by default, one for each GPU, or else for each node
    address: str | None  # by default, a Ray of its own on this machine


def fit_on_ray(order: Order, listener: Listener) -> None:
    """Fit the models in turn, passing on every event as it happens."""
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
            pickle.dump(order, driver.stdin)
            driver.stdin.flush()
            waiting = {plan.kind for plan in order.plans}
            while waiting:
                event = pickle.load(driver.stdout)
                if isinstance(event, PrpdError):
                    raise event
                listener(event)
                if isinstance(event, Fitted):
                    waiting.discard(event.kind)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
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
