"""Bring the alarms up to date with the store's recordings, diagnoses and labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count

import msgspec

from prpd_batch.alarms.evidence import Basis, Evidence
from prpd_batch.alarms.findings import find
from prpd_batch.alarms.ledger import by_risk, reconcile
from prpd_batch.alarms.levels import Levels
from prpd_batch.alarms.records import Alarm, Asset
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.alarms.survey import survey
from prpd_batch.alarms.tables import ALARMS, CONDITIONS, alarm_rows, read_alarms, write_alarms
from prpd_batch.alarms.wording import caveats
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot


@dataclass(frozen=True)
class Assessment:
    """The fleet at one snapshot and one moment. Making it changes nothing in the store."""

    now: datetime
    evidence: Evidence
    levels: Levels
    assets: dict[int, Asset]  # by the number of its name
    alarms: dict[int, Alarm]  # by row: those that stand, and those that it closes
    earlier: Mapping[int, Alarm]  # as the store has them

    @property
    def basis(self) -> Basis:
        return self.evidence.basis

    def in_state(self, *states: str) -> list[Alarm]:
        return by_risk(alarm for alarm in self.alarms.values() if alarm.state in states)

    def caveats(self) -> list[str]:
        basis = self.basis
        return caveats(self.assets.values(), basis.model, basis.model_simulated)

    def write(self, snapshot: Snapshot) -> None:
        self.evidence.write(snapshot)
        self.levels.write(snapshot)
        changed = sorted(self.evidence.changed_assets)
        encoded = [_encode(self.assets.get(number)) for number in changed]
        CONDITIONS.write(snapshot, changed, {"condition": encoded})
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
    """Only assets with a changed recording are looked at again."""
    now = now.astimezone(UTC) if now else datetime.now(UTC)
    basis = Basis.of(snapshot, settings, model)
    evidence = Evidence(snapshot, basis)
    levels = Levels(evidence)
    assets = _unchanged_assets(snapshot, evidence.changed_assets)
    assets |= survey(evidence, levels, evidence.changed_assets)
    assets = dict(sorted(assets.items(), key=lambda item: item[1].name))

    earlier = read_alarms(snapshot, alarm_rows(snapshot, "open", "acknowledged"))
    findings = find(list(assets.values()), now, basis.settings)
    simulated = {asset.name for asset in assets.values() if asset.simulated}
    standing, origin = list(earlier.values()), (basis.model, basis.model_simulated, simulated)
    reconciled = reconcile(standing, findings, now, settings, *origin)
    alarms = _by_row(snapshot, list(earlier), list(reconciled))
    return Assessment(now, evidence, levels, assets, alarms, earlier)


def _by_row(
    snapshot: Snapshot, rows: list[int], reconciled: list[tuple[int | None, Alarm]]
) -> dict[int, Alarm]:
    """An alarm that is raised again on the same evidence takes its closed row back."""
    alarms = {rows[position]: alarm for position, alarm in reconciled if position is not None}
    if raised := [alarm for position, alarm in reconciled if position is None]:
        ids = ALARMS.read(snapshot, ["id"], alarm_rows(snapshot, "closed"))["id"]
        closed, new_rows = dict(zip(ids, ids.index, strict=True)), count(ALARMS.length(snapshot))
        for alarm in raised:
            alarms[closed.pop(alarm.id) if alarm.id in closed else next(new_rows)] = alarm
    return alarms


def _unchanged_assets(snapshot: Snapshot, changed: Iterable[int]) -> dict[int, Asset]:
    texts = CONDITIONS.read(snapshot)["condition"].drop(list(changed), errors="ignore")
    decode = msgspec.json.Decoder(Asset).decode
    return {row: decode(text) for row, text in zip(texts.index, texts, strict=True) if text}


def _encode(asset: Asset | None) -> str:
    return msgspec.json.encode(asset).decode() if asset else ""
