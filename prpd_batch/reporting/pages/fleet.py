"""The first page: what is new, and every asset by risk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.news import News
from prpd_batch.alarms.records import Alarm, Asset
from prpd_batch.reporting.pages.alarms import STANDINGS, AlarmView, standing
from prpd_batch.reporting.pages.folder import INDEX, Folder, digest
from prpd_batch.reporting.pages.render import write_page


class FleetRow(NamedTuple):
    asset: Asset
    alarms: list[AlarmView]
    standing: str
    risk: int


def write_fleet_page(
    folder: Folder, assessment: Assessment, alarms: Mapping[str, Sequence[Alarm]], news: News
) -> None:
    assets = {asset.name: asset for asset in assessment.assets.values()}

    def views(some: Sequence[Alarm]) -> list[AlarmView]:
        return [AlarmView.of(alarm, assets.get(alarm.asset)) for alarm in some]

    rows = []
    for name, asset in assets.items():
        own = alarms.get(name, [])
        risk = max((alarm.risk for alarm in own if alarm.state == "open"), default=0)
        rows.append(FleetRow(asset, views(own), standing(asset, own), risk))
    rows.sort(key=lambda row: (list(STANDINGS).index(row.standing), -row.risk))
    write_page(
        folder,
        INDEX,
        "fleet.html",
        digest(assessment.now),
        rows=rows,
        standings=STANDINGS,
        tally=Counter(row.standing for row in rows),
        new=views(news.in_state("open")),
        earlier=views(news.in_state("open", told=True)),
        closed=views(news.in_state("closed", told=None)),
        rejected=news.rejected(lately=True),
        still_rejected=len(news.rejections),
        is_new={alarm.id for alarm in news.in_state("open", told=None)},
        now=assessment.now,
        caveats=assessment.caveats(),
        model=assessment.basis.model,
        classes=assessment.basis.classes,
    )
