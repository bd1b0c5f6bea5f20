"""Write the report's pages. A page is made again only if what it shows has changed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.news import News
from prpd_batch.alarms.records import Alarm
from prpd_batch.alarms.wording import caveats
from prpd_batch.model.card import load_card
from prpd_batch.model.families import describe, members
from prpd_batch.pd.accuracy import Accuracy
from prpd_batch.progress import progress
from prpd_batch.reporting.pages.families import write_families_page
from prpd_batch.reporting.pages.fleet import STANDINGS, standing, write_fleet
from prpd_batch.reporting.pages.folder import FAMILIES_PAGE, MODEL_PAGE, Folder, asset_page, digest
from prpd_batch.reporting.pages.library import Library
from prpd_batch.reporting.pages.model import write_model_page
from prpd_batch.reporting.pages.render import render
from prpd_batch.store.families import family_count
from prpd_batch.store.feedback import own_entries, read_feedback
from prpd_batch.store.models import current_model
from prpd_batch.store.snapshot import Snapshot

_ASSETS_AT_ONCE, _NOTES_SHOWN = 500, 20


def write_pages(
    folder: Folder,
    snapshot: Snapshot,
    assessment: Assessment,
    news: News,
    accuracy: Sequence[Accuracy],
) -> None:
    """The first page goes last, so that it never links to one that is not there."""
    basis, assets = assessment.basis, list(assessment.assets.values())
    alarms: defaultdict[str, list[Alarm]] = defaultdict(list)
    for alarm in (*assessment.in_state("open"), *assessment.in_state("acknowledged")):
        alarms[alarm.asset].append(alarm)
    _write_assets(folder, snapshot, assessment, alarms)
    cards = {one.model: load_card(snapshot, one.model) for one in accuracy}
    notes = assessment.caveats()
    write_model_page(folder, accuracy, cards, basis.model, notes)
    found = describe(snapshot, members(snapshot), basis.model) if family_count(snapshot) else []
    write_families_page(folder, snapshot, found)
    context = {"caveats": notes, "model": basis.model, "classes": basis.classes}
    write_fleet(folder, assets, alarms, news, assessment.now, **context)
    folder.tidy({MODEL_PAGE, FAMILIES_PAGE, *(asset_page(asset.name) for asset in assets)})


def _write_assets(
    folder: Folder, snapshot: Snapshot, assessment: Assessment, alarms: Mapping[str, list[Alarm]]
) -> None:
    basis, assets, library = assessment.basis, assessment.assets, Library(snapshot)
    named = "" if basis.model == (current_model(snapshot) or "") else f" --model {basis.model}"
    feedback: defaultdict[str, list[str]] = defaultdict(list)
    for entry in read_feedback(snapshot, own_entries(snapshot))[::-1]:
        feedback[entry.asset].append(str(entry))
    made_from = {
        number: digest(
            asset,
            [(a.id, a.state, a.risk, a.reason, a.raised) for a in alarms[asset.name]],
            feedback[asset.name],
            library.digest,
            named,
        )
        for number, asset in assets.items()
    }
    due = [n for n in assets if not folder.is_current(asset_page(assets[n].name), made_from[n])]
    if not due:
        return
    from prpd_batch.reporting.pages.channels import view_channels  # and with it Matplotlib

    with progress("Writing pages", len(due)) as advance:
        for start in range(0, len(due), _ASSETS_AT_ONCE):
            batch = due[start : start + _ASSETS_AT_ONCE]
            for number, channels in view_channels(folder, snapshot, assessment, library, batch):
                asset = assets[number]
                rank = standing(asset, alarms[asset.name])
                html = render(
                    "asset.html",
                    made_from[number],
                    asset=asset,
                    standing=rank,
                    standing_words=STANDINGS[rank],
                    alarms=alarms[asset.name],
                    channels=channels,
                    feedback=feedback[asset.name][:_NOTES_SHOWN],
                    caveats=caveats([asset], basis.model, basis.model_simulated),
                    model=basis.model,
                    classes=basis.classes,
                    named=named,
                )
                folder.write_page(asset_page(asset.name), html)
                advance(1)
