"""The first page: what is new, and every asset by risk."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import batched

import msgspec
from markupsafe import Markup

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.news import News
from prpd_batch.alarms.records import Alarm, Asset
from prpd_batch.reporting.pages.alarms import STANDINGS, AlarmView, standing
from prpd_batch.reporting.pages.folder import INDEX, Folder, digest
from prpd_batch.reporting.pages.render import render, write_page

_ROW = re.compile(r'<tr data-made="(\w+)" data-standing="(\w+)" data-risk="(\d+)"')
_ROW_END = "</tr>"
_ASSETS_AT_ONCE = 5000


class _Row(msgspec.Struct, gc=False):
    standing: str
    risk: int
    html: str


def write_fleet_page(
    folder: Folder,
    assessment: Assessment,
    alarms: Mapping[str, Sequence[Alarm]],
    news: News,
    made_from: Mapping[int, str],
) -> None:
    """An asset keeps its row of the last report, while its own page is `made_from` the same."""
    outlines, changed = assessment.outlines, news.in_state("open", told=None)
    is_new, with_news = {alarm.id for alarm in changed}, {alarm.asset for alarm in changed}
    keys = dict(made_from)
    in_news = [number for number, one in outlines.items() if one.name in with_news]
    for number in in_news:
        own = alarms.get(outlines[number].name, [])
        keys[number] = digest(keys[number], [(a.id, a.changed) for a in own if a.id in is_new])

    rows = _last_rows(folder)
    for batch in batched((n for n in sorted(keys) if keys[n] not in rows), _ASSETS_AT_ONCE):
        for number, asset in assessment.read_assets(batch).items():
            own = alarms.get(asset.name, [])
            rows[keys[number]] = _row(keys[number], asset, own, is_new, assessment.basis.classes)
    ranks = {name: rank for rank, name in enumerate(STANDINGS)}
    shown = [rows[keys[number]] for number in sorted(keys, key=lambda n: outlines[n].name)]
    shown.sort(key=lambda row: ranks[row.standing] * 1000 - row.risk)

    assets = {asset.name: asset for asset in assessment.read_assets(in_news).values()}

    def views(some: Sequence[Alarm]) -> list[AlarmView]:
        return [AlarmView.of(alarm, assets.get(alarm.asset)) for alarm in some]

    write_page(
        folder,
        INDEX,
        "fleet.html",
        digest(assessment.now),
        rows=Markup("\n".join(row.html for row in shown)),
        standings=STANDINGS,
        tally=Counter(row.standing for row in shown),
        new=views(news.in_state("open")),
        earlier=views(news.in_state("open", told=True)),
        closed=views(news.in_state("closed", told=None)),
        rejected=news.rejected(lately=True),
        still_rejected=len(news.rejections),
        now=assessment.now,
        caveats=assessment.caveats(),
        model=assessment.basis.model,
        classes=assessment.basis.classes,
    )


def _row(
    made_from: str, asset: Asset, alarms: Sequence[Alarm], is_new: set[str], classes: Sequence[str]
) -> _Row:
    risk = max((alarm.risk for alarm in alarms if alarm.state == "open"), default=0)
    html = render(
        "fleet_row.html",
        made_from=made_from,
        asset=asset,
        alarms=[AlarmView.of(alarm, asset) for alarm in alarms],
        standing=(stands := standing(asset, alarms)),
        standings=STANDINGS,
        risk=risk,
        is_new=is_new,
        classes=classes,
    )
    return _Row(stands, risk, html)


def _last_rows(folder: Folder) -> dict[str, _Row]:
    """By what each was made from."""
    parts = folder.read_page(INDEX).decode(errors="replace").split(_ROW_END)
    return {
        found[1]: _Row(found[2], int(found[3]), part[found.start() :] + _ROW_END)
        for part in parts
        if (found := _ROW.search(part))
    }
