"""How fresh the store is, what it holds, and what needs an engineer. It changes nothing."""

from dataclasses import dataclass
from datetime import datetime

from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.history import moment
from prpd_batch.alarms.records import Alarm
from prpd_batch.alarms.wording import alarm_lines
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import Rejection
from prpd_batch.locations import Location
from prpd_batch.model.setups import SetupCheck, check_setups, unchecked_advice
from prpd_batch.reporting.suggestions import Suggestion, worth_labelling
from prpd_batch.store.recordings import RECORDINGS, census, read_rejections, read_unstored
from prpd_batch.store.repository import Store
from prpd_batch.store.runs import RUNS
from prpd_batch.store.snapshot import Snapshot

_UNRECOGNISED_SHOWN = 200


@dataclass(frozen=True)
class LastRun:
    workflow: str
    started: datetime
    outcome: str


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
    unrecognised_files: list[Rejection]
    newest_recording: datetime | None
    last_added: datetime | None
    last_run: LastRun | None
    model: str | None
    model_simulated: bool
    caveats: list[str]
    open_alarms: list[Alarm]
    acknowledged_alarms: list[Alarm]
    worth_labelling: list[Suggestion]
    setups: list[SetupCheck]  # where the model is checked, and where not

    def summary(self) -> str:
        lines = [
            f"{self.store}: {self.recordings:,} recordings of {self.assets:,} assets, "
            f"{self.labelled:,} labelled and {self.undiagnosed:,} undiagnosed",
            f"Newest recording: {_when(self.newest_recording)}",
            f"Last addition: {_when(self.last_added)}",
        ]
        if run := self.last_run:
            lines.append(f"Last workflow: {run.workflow}, {_when(run.started)}, {run.outcome}")
        lines += [
            f"Model: {self.model or 'none'}",
            *self.caveats,
            *unchecked_advice(self.setups),
            "",
        ]
        lines += [
            f"{len(self.open_alarms):,} open alarms, "
            f"{len(self.acknowledged_alarms):,} acknowledged",
            *alarm_lines(self.open_alarms),
            "",
            f"{len(self.rejected):,} rejected files, {self.unrecognised:,} unrecognised, "
            f"{self.copies:,} copies",
            *(f"  {file}" for file in self.rejected),
            *(f"  {file}" for file in self.unrecognised_files[:_UNRECOGNISED_SHOWN]),
        ]
        if self.copies or self.unrecognised > _UNRECOGNISED_SHOWN:
            lines.append("`prpd-batch export files files.csv` names them all.")
        if self.worth_labelling:
            lines += ["", "Most worth labelling, with `prpd-batch label PATH --as LABELS`:"]
            lines += [f"  {one.path}: {one.why}" for one in self.worth_labelling]
        return "\n".join(lines)


def status(*, model: str | None = None, store: Location | None = None) -> Status:
    """The store as it is now, with the alarms that a report would give."""
    opened = Store(store_location(store))
    snapshot = opened.read()
    assessment = assess(snapshot, load_catalog().alarms, model)
    assets = assessment.outlines.values()
    counts = census(snapshot)
    stored, states = counts[counts["state"] == "stored"], counts.groupby("state")["rows"].sum()
    unclaimed = snapshot.attrs(RECORDINGS.path).get("unclaimed_files", {})
    unstored = read_unstored(snapshot, ["unrecognised"])
    strays = unstored[["path", "reason", "message", "archive"]]
    return Status(
        store=opened.location,
        assets=len(assets),
        recordings=int(states.get("stored", 0)),
        labelled=int(stored["rows"][stored["labels"] != ""].sum()),
        undiagnosed=sum(asset.undiagnosed for asset in assets),
        copies=int(states.get("copy", 0)),
        unrecognised=int(states.get("unrecognised", 0)) + sum(unclaimed.values()),
        rejected=list(read_rejections(snapshot).values()),
        unrecognised_files=[Rejection(*cells) for cells in strays.itertuples(index=False)],
        newest_recording=max((asset.last_time for asset in assets), default=None),
        last_added=moment(stored["ingested"].max()) if len(stored) else None,
        last_run=_last_run(snapshot),
        model=assessment.basis.model or None,
        model_simulated=assessment.basis.model_simulated,
        caveats=assessment.caveats(),
        open_alarms=assessment.in_state("open"),
        acknowledged_alarms=assessment.in_state("acknowledged"),
        worth_labelling=worth_labelling(assessment),
        setups=check_setups(snapshot, assessment.basis.model) if assessment.basis.model else [],
    )


def _when(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC" if time else "never"


def _last_run(snapshot: Snapshot) -> LastRun | None:
    if not (length := RUNS.length(snapshot)):
        return None
    run = RUNS.read(snapshot, ["workflow", "started", "outcome"], [length - 1]).iloc[0]
    return LastRun(run["workflow"], moment(run["started"].value), run["outcome"])
