"""Write the report's pages. A page is made again only if what it shows has changed."""

from collections import defaultdict
from collections.abc import Sequence

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.news import News
from prpd_batch.alarms.records import Alarm
from prpd_batch.model.families import describe
from prpd_batch.pd.accuracy import Accuracy
from prpd_batch.reporting.pages.asset import write_asset_pages
from prpd_batch.reporting.pages.families import write_families_page
from prpd_batch.reporting.pages.fleet import write_fleet_page
from prpd_batch.reporting.pages.folder import FAMILIES_PAGE, INDEX, MODEL_PAGE, Folder, asset_page
from prpd_batch.reporting.pages.model import write_model_page
from prpd_batch.store.families import family_count
from prpd_batch.store.snapshot import Snapshot


def write_pages(
    folder: Folder,
    snapshot: Snapshot,
    assessment: Assessment,
    news: News,
    accuracy: Sequence[Accuracy],
) -> None:
    """The first page goes last, so that it never links to one that is not there."""
    model = assessment.basis.model
    alarms: defaultdict[str, list[Alarm]] = defaultdict(list)
    for alarm in (*assessment.in_state("open"), *assessment.in_state("acknowledged")):
        alarms[alarm.asset].append(alarm)
    made_from = write_asset_pages(folder, assessment, alarms)
    write_model_page(folder, snapshot, accuracy, model, assessment.caveats())
    families = describe(snapshot, model) if family_count(snapshot) else []
    write_families_page(folder, snapshot, families)
    write_fleet_page(folder, assessment, alarms, news, made_from)
    folder.set_date(assessment.now)
    pages = (asset_page(asset.name) for asset in assessment.outlines.values())
    folder.tidy({INDEX, MODEL_PAGE, FAMILIES_PAGE, *pages})
