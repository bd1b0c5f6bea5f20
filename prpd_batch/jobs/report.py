"""The morning report: accuracy and alarms into the store, and pages into a folder."""

from dataclasses import dataclass

from prpd_batch.alarms.assessment import assess_and_write
from prpd_batch.alarms.news import News
from prpd_batch.alarms.records import Alarm
from prpd_batch.alarms.wording import alarm_lines
from prpd_batch.catalog import FILE_NAME, load_catalog, site_folder, store_location
from prpd_batch.errors import Rejection
from prpd_batch.locations import Location
from prpd_batch.model.accuracy import record_accuracy
from prpd_batch.model.families import describe, place_later_recordings
from prpd_batch.pd.accuracy import Accuracy
from prpd_batch.reporting.pages.folder import Folder
from prpd_batch.reporting.pages.write import write_pages
from prpd_batch.reporting.tables import accuracy_tables
from prpd_batch.store.families import family_count
from prpd_batch.store.models import model_ids
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot


@dataclass(frozen=True)
class Reported:
    page: str | None  # the one to open
    model: str | None
    model_simulated: bool
    caveats: list[str]
    assets: int
    undiagnosed: int  # recordings
    highest_risk: int  # among open alarms
    highest_new_risk: int
    new_alarms: list[Alarm]  # raised or worsened since the last report
    open_alarms: list[Alarm]  # those too; acknowledged ones are left out
    closed_alarms: list[Alarm]  # since the last report
    newly_rejected: list[Rejection]
    accuracy: list[Accuracy]

    def summary(self) -> str:
        lines = [
            f"{self.assets:,} assets have {len(self.open_alarms):,} open alarms. Since the last "
            f"report {len(self.new_alarms):,} are new or worse, {len(self.closed_alarms):,} have "
            f"closed, and {len(self.newly_rejected):,} files were rejected.",
            *alarm_lines(self.new_alarms),
            *self.caveats,
        ]
        lines.append(f"Open {self.page}" if self.page else "For the pages, add --out DIR.")
        return "\n".join(lines)

    def accuracy_tables(self) -> str:
        return accuracy_tables(self.accuracy)


def report(
    out: Location | None = None, *, model: str | None = None, store: Location | None = None
) -> Reported:
    """Measure every model, update the alarms, and write pages to `out` or the catalog's folder."""
    opened = Store(store_location(store))
    if out is None and (site_folder() / FILE_NAME).exists():
        out = load_catalog().report
    folder = None if out is None else Folder(out)
    assessment = assess_and_write(opened, load_catalog().alarms, model)

    def update_families(snapshot: Snapshot) -> None:
        place_later_recordings(snapshot)
        describe(snapshot, assessment.basis.model)  # so that the pages and `status` find it done

    if family_count(opened.read()):
        opened.write("Place recordings in families", update_families)
    accuracy = record_accuracy(opened, model_ids(opened.read()))

    snapshot = opened.read()
    news = News.of(snapshot, assessment.now)
    if folder:
        write_pages(folder, snapshot, assessment, news, accuracy)
    # Last, so that news outlasts a report that fails.
    news = opened.write("Report", news.claim)

    new = news.in_state("open")
    standing = assessment.in_state("open")
    return Reported(
        page=str(folder.index) if folder else None,
        model=assessment.basis.model or None,
        model_simulated=assessment.basis.model_simulated,
        caveats=assessment.caveats(),
        assets=len(assessment.outlines),
        undiagnosed=sum(asset.undiagnosed for asset in assessment.outlines.values()),
        highest_risk=max((alarm.risk for alarm in standing), default=0),
        highest_new_risk=max((alarm.risk for alarm in new), default=0),
        new_alarms=new,
        open_alarms=standing,
        closed_alarms=news.in_state("closed"),
        newly_rejected=news.rejected(),
        accuracy=accuracy,
    )
