"""The whole chain, on simulated data."""

import logging
from dataclasses import dataclass
from pathlib import Path

from prpd_batch.catalog import Location
from prpd_batch.errors import UsageError
from prpd_batch.jobs.ingest import ingest
from prpd_batch.jobs.report import report
from prpd_batch.jobs.score import score
from prpd_batch.jobs.simulate import simulate
from prpd_batch.jobs.train import Training, train

_log = logging.getLogger(__name__)

EFFORT = 0.3


@dataclass(frozen=True)
class Demo:
    directory: str
    store: str
    training: Training

    def summary(self) -> str:
        return f"{self.training.summary()}\n\nAll of this is simulated. The store is {self.store}"


def demo(
    directory: Location = "prpd-demo", *, effort: float = EFFORT, store: Location | None = None
) -> Demo:
    """Simulate, ingest, train, score and report in a new `directory`."""
    site = Path(directory).resolve()
    if site.exists() and any(site.iterdir()):
        raise UsageError(f"{site} is not empty. Name a new folder for the demo.")
    store = store or site / "prpd-store"
    _log.info(simulate(site / "archive").summary())
    _log.info(ingest(site / "archive", store=store).summary())
    training = train(effort=effort, store=store)
    _log.info(score(store=store).summary())
    report(store=store)
    return Demo(str(site), str(store), training)
