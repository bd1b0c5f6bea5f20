"""The first page: what is new, and every asset by risk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from prpd_batch.alarms.news import News
from prpd_batch.alarms.records import LEVELS, Alarm, Asset
from prpd_batch.pd.verdict import HEALTHY_STATUSES
from prpd_batch.reporting.pages.folder import INDEX, Folder, digest
from prpd_batch.reporting.pages.render import render

# From the gravest, with what the pages call them.
STANDINGS = {
    **{level: f"{level} risk" for level in LEVELS},
    "unconfirmed": "unconfirmed",
    "acknowledged": "acknowledged",
    "repaired": "repaired, not yet recorded",
    "quiet": "no PD",
}


def standing(asset: Asset, alarms: Sequence[Alarm]) -> str:
    """`alarms` are the asset's own, by risk. Only a diagnosis of no PD makes it quiet."""
    if opened := [alarm for alarm in alarms if alarm.state == "open"]:
        return opened[0].level
    if asset.unconfirmed():
        return "unconfirmed"
    if alarms:
        return "acknowledged"
    if any(channel.awaits_recording for channel in asset.channels):
        return "repaired"
    healthy = all(channel.last_status in HEALTHY_STATUSES for channel in asset.channels)
    return "quiet" if healthy else "unconfirmed"


def write_fleet(
    folder: Folder,
    assets: Sequence[Asset],
    alarms: Mapping[str, Sequence[Alarm]],
    news: News,
    now: datetime,
    **context: object,
) -> None:
    order = list(STANDINGS)
    rows = [
        {
            "asset": asset,
            "alarms": own,
            "standing": standing(asset, own),
            "risk": max((alarm.risk for alarm in own if alarm.state == "open"), default=0),
        }
        for asset in assets
        for own in [alarms.get(asset.name, [])]
    ]
    rows.sort(key=lambda row: (order.index(row["standing"]), -row["risk"]))  # type: ignore[arg-type, operator]
    html = render(
        "fleet.html",
        digest(now),
        rows=rows,
        standings=STANDINGS,
        tally=Counter(row["standing"] for row in rows),
        new=news.in_state("open"),
        earlier=news.in_state("open", told=True),
        closed=news.in_state("closed", told=None),
        rejected=news.rejected(lately=True),
        still_rejected=len(news.rejections),
        is_new={alarm.id for alarm in news.in_state("open", told=None)},
        now=now,
        **context,
    )
    folder.write_page(INDEX, html)
