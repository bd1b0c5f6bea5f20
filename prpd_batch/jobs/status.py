"""How fresh the store is, what it holds, and what needs an engineer. It changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import pandas

from prpd_batch.alarms.assessment import Assessment, assess
from prpd_batch.alarms.history import moment
from prpd_batch.alarms.ledger import Alarm
from prpd_batch.alarms.wording import alarm_lines, count_undiagnosed
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import Rejection
from prpd_batch.locations import Location
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.recordings import RECORDINGS, read_rejections
from prpd_batch.store.repository import Store
from prpd_batch.store.runs import RUNS
from prpd_batch.store.snapshot import Snapshot

_SUGGESTED = 10
_DOUBT = 0.1


@dataclass(frozen=True)
class LastRun:
    workflow: str
    started: datetime
    outcome: str


@dataclass(frozen=True)
class Suggestion:
    recording: int
    path: str
    asset: str
    why: str


@dataclass(frozen=True)
class Status:
    store: str
    assets: int
    recordings: int
    labelled: int
    undiagnosed: int
    copies: int
    unrecognised: int  # files that belong to no recording
    rejected: list[Rejection]
    newest_recording: datetime | None
    last_added: datetime | None
    last_run: LastRun | None
    model: str | None
    model_simulated: bool
    caveats: list[str]
    open_alarms: list[Alarm]
    acknowledged_alarms: list[Alarm]
    worth_labelling: list[Suggestion]

    def summary(self) -> str:
        lines = [
            f"{self.store}: {self.recordings:,} recordings of {self.assets:,} assets, "
            f"{self.labelled:,} labelled and {self.undiagnosed:,} undiagnosed",
            f"Newest recording: {_when(self.newest_recording)}",
            f"Last addition: {_when(self.last_added)}",
        ]
        if run := self.last_run:
            lines.append(f"Last workflow: {run.workflow}, {_when(run.started)}, {run.outcome}")
        lines += [f"Model: {self.model or 'none'}", *self.caveats, ""]
        lines += [
            f"{len(self.open_alarms):,} open alarms, "
            f"{len(self.acknowledged_alarms):,} acknowledged",
            *alarm_lines(self.open_alarms),
            "",
            f"{len(self.rejected):,} rejected files, {self.unrecognised:,} unrecognised, "
            f"{self.copies:,} copies",
            *(f"  {file}" for file in self.rejected),
        ]
        if self.worth_labelling:
            lines += ["", "Most worth labelling, with `prpd-batch label PATH --as LABELS`:"]
            lines += [f"  {one.path}: {one.why}" for one in self.worth_labelling]
        return "\n".join(lines)


def status(*, model: str | None = None, store: Location | None = None) -> Status:
    """The store as it is now, with the alarms that a report would give."""
    opened = Store(store_location(store))
    snapshot = opened.read()
    assessment = assess(snapshot, load_catalog().alarms, model)
    assets = assessment.assets.values()
    table = RECORDINGS.read(snapshot, ["state", "labels", "ingested"])
    stored, states = table[table["state"] == "stored"], table["state"].value_counts()
    unclaimed = snapshot.attrs(RECORDINGS.path).get("unclaimed_files", {})
    return Status(
        store=opened.location,
        assets=len(assets),
        recordings=len(stored),
        labelled=int((stored["labels"] != "").sum()),
        undiagnosed=count_undiagnosed(assets),
        copies=int(states["copy"]),
        unrecognised=int(states["unrecognised"]) + sum(unclaimed.values()),
        rejected=list(read_rejections(snapshot).values()),
        newest_recording=max((asset.latest.last_time for asset in assets), default=None),
        last_added=moment(stored["ingested"].max().value) if len(stored) else None,
        last_run=_last_run(snapshot),
        model=assessment.basis.model or None,
        model_simulated=assessment.basis.model_simulated,
        caveats=assessment.caveats(),
        open_alarms=assessment.in_state("open"),
        acknowledged_alarms=assessment.in_state("acknowledged"),
        worth_labelling=_worth_labelling(assessment, stored.index[stored["labels"] == ""]),
    )


def _when(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC" if time else "never"


def _last_run(snapshot: Snapshot) -> LastRun | None:
    if not (length := RUNS.length(snapshot)):
        return None
    run = RUNS.read(snapshot, ["workflow", "started", "outcome"], [length - 1]).iloc[0]
    return LastRun(run["workflow"], moment(run["started"].value), run["outcome"])


def _worth_labelling(assessment: Assessment, unlabelled: pandas.Index) -> list[Suggestion]:
    """One recording an asset: what the model cannot name, what it doubts, what alarms rest on."""
    snapshot, basis = assessment.evidence.snapshot, assessment.basis
    channels = [channel for asset in assessment.assets.values() for channel in asset.channels]
    latest = [channel.last_recording for channel in channels]
    latest += [track.last_recording for channel in channels for track in channel.sources]
    names = ["path", "asset", "pulses", "sync_fault", "origin", "time"]
    table = RECORDINGS.read(snapshot, names, unlabelled[unlabelled.isin(latest)])
    table = table[(table["pulses"] > 0) & (table["sync_fault"] == "")]

    worth = dict.fromkeys(table.index, (0.0, "it has no diagnosis"))
    trusted = table.index[[basis.applies(origin == "simulated") for origin in table["origin"]]]
    if len(trusted):
        judged = read_diagnoses(snapshot, basis.model, trusted)
        risks = {alarm.recording: alarm.risk for alarm in assessment.in_state("open")[::-1]}
        columns = ["status", "labels", *(f"p_{name}" for name in basis.classes)]
        for row, verdict, labels, *chances in judged[columns].itertuples():
            probability = dict(zip(basis.classes[:-1], chances, strict=False))
            worth[row] = _worth(verdict, labels, probability, risks.get(row, 0))
    table = table.join(pandas.DataFrame(worth.values(), list(worth), ["worth", "why"]))
    table = table[table["why"] != ""].sort_values(["worth", "time"], ascending=False)
    best = table.drop_duplicates("asset").head(_SUGGESTED)
    return [Suggestion(*cells) for cells in best[["path", "asset", "why"]].itertuples()]


def _worth(
    verdict: str, labels: str, probability: Mapping[str, float], risk: int
) -> tuple[float, str]:
    if verdict == "unknown":
        return 3.0, "the model cannot name it"
    doubt, name = max((min(chance, 1 - chance), name) for name, chance in probability.items())
    if doubt > _DOUBT:
        return 2 + doubt, f"the model is unsure of {name} ({probability[name]:.0%})"
    if risk and labels:
        return 1 + risk / 100, f"an open alarm rests on its being {labels}"
    return 0.0, ""
