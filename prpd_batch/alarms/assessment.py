"""Bring the alarms up to date with the store's recordings, diagnoses and labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

import msgspec
import numpy as np

from prpd_batch.alarms.evidence import Basis, Evidence
from prpd_batch.alarms.findings import find, nearly_stands_out, outline, usual_magnitudes
from prpd_batch.alarms.ledger import acknowledged, by_risk, reconcile
from prpd_batch.alarms.levels import Levels
from prpd_batch.alarms.records import GROWTH_RULES, OUTLIER, Alarm, Asset, Outline
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.alarms.survey import survey
from prpd_batch.alarms.tables import ALARMS, CONDITIONS, alarm_rows, read_alarms, write_alarms
from prpd_batch.alarms.wording import caveats
from prpd_batch.store.feedback import acknowledged_ids
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot


@dataclass(frozen=True)
class Assessment:
    """The fleet at one snapshot and one moment. Nothing is kept unless it is written."""

    now: datetime
    evidence: Evidence
    levels: Levels
    outlines: dict[int, Outline]  # of every asset, by the number of its name
    rewritten: dict[str, dict[int, str]]  # cells of `conditions`, by column and asset
    alarms: dict[int, Alarm]  # by row: those that stand, and those that it closes
    earlier: Mapping[int, Alarm]  # as the store has them

    @property
    def basis(self) -> Basis:
        return self.evidence.basis

    def read_assets(self, numbers: Collection[int]) -> dict[int, Asset]:
        """By the number of its name, in order of name."""
        return _read_assets(self.evidence.snapshot, numbers, self.rewritten["condition"])

    def in_state(self, *states: str) -> list[Alarm]:
        return by_risk(alarm for alarm in self.alarms.values() if alarm.state in states)

    def caveats(self) -> list[str]:
        basis = self.basis
        return caveats(self.outlines.values(), basis.model, basis.model_simulated)

    def write(self, snapshot: Snapshot) -> None:
        self.evidence.write()
        self.levels.write(snapshot)
        for name, cells in self.rewritten.items():
            CONDITIONS.write(snapshot, list(cells), {name: np.array(list(cells.values()), object)})
        write_alarms(snapshot, {n: a for n, a in self.alarms.items() if a != self.earlier.get(n)})


def assess_and_write(
    store: Store, settings: AlarmSettings, model: str | None, now: datetime | None = None
) -> Assessment:
    def change(snapshot: Snapshot) -> Assessment:
        assessment = assess(snapshot, settings, model, now)
        assessment.write(snapshot)
        return assessment

    return store.write("Update alarms", change)


def assess(
    snapshot: Snapshot,
    settings: AlarmSettings,
    model: str | None = None,
    now: datetime | None = None,
) -> Assessment:
    """An asset is looked at again only if its recordings, the time or its peers call for it."""
    now = now.astimezone(UTC) if now else datetime.now(UTC)
    basis = Basis.of(snapshot, settings, model)
    evidence = Evidence(snapshot, basis)
    levels, changed = Levels(evidence), evidence.changed_assets
    rewritten = {name: dict.fromkeys(sorted(changed), "") for name in CONDITIONS.columns}
    decode = msgspec.json.Decoder(Outline).decode
    texts = enumerate(CONDITIONS.array(snapshot, "outline"))
    outlines = {number: decode(text) for number, text in texts if text and number not in changed}
    for number, asset, memory in survey(evidence, levels):
        outlines[number] = outline(asset, now, settings)
        rewritten["condition"][number], rewritten["memory"][number] = map(_encode, (asset, memory))

    earlier = read_alarms(snapshot, alarm_rows(snapshot, "open", "acknowledged"))
    now_s = now.timestamp()
    due = {n for n, one in outlines.items() if not one.steady_s[0] < now_s < one.steady_s[1]}
    usual = usual_magnitudes(outlines.values(), settings) if changed or due else {}
    if changed:
        stood_out = {alarm.asset for alarm in earlier.values() if OUTLIER in alarm.near}
        due |= {
            number
            for number, one in outlines.items()
            if number in changed or one.name in stood_out or nearly_stands_out(one, usual, settings)
        }
    assets = _read_assets(snapshot, due, rewritten["condition"])
    for number, asset in assets.items():
        if (new := outline(asset, now, settings)) != outlines[number] or number in changed:
            outlines[number], rewritten["outline"][number] = new, _encode(new)

    steady = {one.name for number, one in outlines.items() if number not in due}
    reviewed = {row: alarm for row, alarm in earlier.items() if alarm.asset not in steady}
    findings = find(list(assets.values()), now, settings, usual)
    simulated = {asset.name for asset in assets.values() if asset.simulated}
    standing, origin = list(reviewed.values()), (basis.model, basis.model_simulated, simulated)
    reconciled = reconcile(standing, findings, now, settings, *origin)
    alarms = earlier | _by_row(snapshot, list(reviewed), list(reconciled))
    return Assessment(now, evidence, levels, outlines, rewritten, alarms, earlier)


def _by_row(
    snapshot: Snapshot, rows: list[int], reconciled: list[tuple[int | None, Alarm]]
) -> dict[int, Alarm]:
    """An alarm that is raised again on the same evidence takes its closed row back."""
    alarms = {rows[position]: alarm for position, alarm in reconciled if position is not None}
    if raised := [alarm for position, alarm in reconciled if position is None]:
        same = ALARMS.find(snapshot, "id", [alarm.id for alarm in raised])
        before = ALARMS.read(snapshot, ["id", "state"], same)
        ids = before.query("state == 'closed'")["id"]
        closed, new_rows = dict(zip(ids, ids.index, strict=True)), count(ALARMS.length(snapshot))
        # A repair of the store keeps an acknowledgement, even where it loses the alarm.
        known = acknowledged_ids(snapshot) - set(before["id"])
        for alarm in raised:
            is_known = alarm.id in known and {*GROWTH_RULES, OUTLIER}.isdisjoint(alarm.rules)
            row = closed.pop(alarm.id) if alarm.id in closed else next(new_rows)
            alarms[row] = acknowledged(alarm) if is_known else alarm
    return alarms


def _read_assets(
    snapshot: Snapshot, numbers: Collection[int], rewritten: Mapping[int, str]
) -> dict[int, Asset]:
    """In order of name."""
    kept = sorted(number for number in numbers if number not in rewritten)
    texts = dict(zip(kept, CONDITIONS.array(snapshot, "condition", kept), strict=True))
    decode = msgspec.json.Decoder(Asset).decode
    assets = {number: decode(rewritten.get(number) or texts[number]) for number in numbers}
    return dict(sorted(assets.items(), key=lambda item: item[1].name))


def _encode(value: msgspec.Struct) -> str:
    return msgspec.json.encode(value).decode()
