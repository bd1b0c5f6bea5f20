"""The whole chain on simulated data, leaving a working site behind."""

import logging
from dataclasses import dataclass
from pathlib import Path

from prpd_batch.catalog import load_catalog, using_site
from prpd_batch.errors import UsageError
from prpd_batch.jobs.ingest import ingest
from prpd_batch.jobs.init import init
from prpd_batch.jobs.report import report
from prpd_batch.jobs.score import score
from prpd_batch.jobs.simulate import simulate
from prpd_batch.jobs.train import Training, train
from prpd_batch.locations import Location

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Demo:
    site: str
    page: str | None
    training: Training

    def summary(self) -> str:
        return (
            f"{self.training.summary()}\n\n"
            "All of this is simulated, and the models were trained briefly.\n"
            f"`prpd-batch run nightly` works in {self.site}\n"
            f"Open {self.page}"
        )


def demo(
    directory: Location = "prpd-demo",
    *,
    size: float = 1.0,
    effort: float = 0.1,
    store: Location | None = None,
) -> Demo:
    """Simulate, ingest, train, score and report in a new `directory`.

    `size` is that of `simulate`, and `effort` that of `train`.
    """
    site = Path(directory).expanduser().resolve()
    if site.exists() and (not site.is_dir() or any(site.iterdir())):
        raise UsageError(f"{site} exists and is not an empty folder. Name a new one for the demo.")
    init(site, store=store)
    with using_site(site):
        [archive] = load_catalog().archives
        _log.info(simulate(archive, size=size).summary())
        _log.info(ingest(archive).summary())
        training = train(effort=effort)
        _log.info(score().summary())
        return Demo(str(site), report().page, training)
