"""The whole chain on simulated data, leaving a working site behind."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prpd_batch.catalog import load_catalog, using_site
from prpd_batch.errors import UsageError
from prpd_batch.jobs.diagnose import diagnose
from prpd_batch.jobs.families import families
from prpd_batch.jobs.ingest import ingest
from prpd_batch.jobs.init import init
from prpd_batch.jobs.label import label
from prpd_batch.jobs.report import report
from prpd_batch.jobs.score import score
from prpd_batch.jobs.simulate import simulate
from prpd_batch.jobs.train import Training, train
from prpd_batch.locations import Location

_log = logging.getLogger(__name__)

_WAY = """\
  prpd-batch diagnose FILE                   one file, with no store
  prpd-batch ingest ARCHIVE
  prpd-batch families                        writes the page to label them from
  prpd-batch label --family N --as LABELS    for each family
  prpd-batch train                           a model that is checked on your set-up
"""


@dataclass(frozen=True)
class Demo:
    site: str
    page: str | None
    training: Training

    def summary(self) -> str:
        return (
            f"{self.training.summary()}\n\n"
            "All of this is simulated, and the models were trained briefly.\n"
            f"With recordings of your own, the way is the same:\n{_WAY}"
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
    """In a new `directory`, go from one simulated file to a checked model and its report.

    `size` is that of `simulate`, and `effort` that of `train`.
    """
    site = Path(directory).expanduser().resolve()
    if site.exists() and (not site.is_dir() or any(site.iterdir())):
        raise UsageError(f"{site} exists and is not an empty folder. Name a new one for the demo.")
    init(site, store=store)
    with using_site(site):
        [archive] = load_catalog().archives
        _log.info(simulate(archive, size=size).summary())
        first = min(Path(archive).rglob("*.PD"))
        _step(f"diagnose {shlex.quote(str(first.relative_to(site)))}", diagnose(first))
        _step("ingest archive", ingest(archive))
        _step("score", score())
        _step("families", found := families())
        # The manifest says what each family shows here. On a site, an engineer looks at the page.
        for family in found.families:
            if len(family.labels) == 1 and family.recordings > 1:
                [labels] = family.labels
                _step(
                    f"label --family {family.number} --as {labels}",
                    label(labels=labels, family=family.number, by="demo"),
                )
                break
        _log.info("$ prpd-batch train")
        training = train(effort=effort)
        _step("score", score())
        return Demo(str(site), report().page, training)


def _step(command: str, result: Any) -> None:
    _log.info("$ prpd-batch %s\n%s", command, result.summary())
