"""The `feedback` table: all that engineers have said of recordings, alarms and repairs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import TEXT, TIME, Column, TableSchema

type Cells = dict[str, Any]  # an entry, but for who gave it and when

# By action, in the order in which they are stored.
_DEEDS = {
    "label": "labelled {subject} as {labels}{was}",
    "withdraw": "withdrew the labels of {subject}{was}",
    "acknowledge": "acknowledged alarm {subject} ({labels} on {asset})",
    "unacknowledge": "withdrew the acknowledgement of alarm {subject} ({labels} on {asset})",
    "repair": "noted that {place} was repaired at {repaired:%Y-%m-%d %H:%M} UTC",
    "unrepair": "withdrew the repair of {place} at {repaired:%Y-%m-%d %H:%M} UTC",
    "family": "labelled {subject} as {labels}, with its family{was}",
}
FEEDBACK = TableSchema(
    "feedback",
    "entry",
    {
        "time": Column(TIME, "when it was given"),
        "by": Column(TEXT, "who gave it"),
        "action": Column(tuple(_DEEDS), "what was done"),
        "asset": Column(TEXT, "asset at the time"),
        "subject": Column(TEXT, "the recording's path at the time, or the alarm's id"),
        "recording": Column("int64", "row in recordings; for an alarm or a repair, the latest"),
        "hash": Column(TEXT, "hash of that recording, but for an alarm"),
        "labels": Column(TEXT, "the labels given, or the alarm's source"),
        "previous": Column(TEXT, "the labels replaced"),
        "note": Column(TEXT, "the engineer's remark"),
        "channel": Column(TEXT, "of an alarm or a repair, at the time"),
        "repaired": Column(TIME, "when the repair was made"),
    },
)


@dataclass(frozen=True)
class FeedbackEntry:
    time: datetime
    by: str
    action: str
    asset: str
    subject: str
    recording: int
    hash: str
    labels: str
    previous: str
    note: str
    channel: str
    repaired: datetime | None

    def __str__(self) -> str:
        was = f" (was {self.previous})" if self.previous else ""
        place = f"{self.asset}{self.channel and ', '}{self.channel}"
        deed = _DEEDS[self.action].format(**vars(self), was=was, place=place)
        return f"{self.time:%Y-%m-%d %H:%M} UTC  {self.by} {deed}{self.note and ': '}{self.note}"


def read_feedback(snapshot: Snapshot, rows: ArrayLike | None = None) -> list[FeedbackEntry]:
    return [
        FeedbackEntry(**cells | {name: _in_seconds(cells[name]) for name in ("time", "repaired")})  # type: ignore[arg-type]
        for cells in FEEDBACK.read(snapshot, rows=rows).to_dict("records")
    ]


def own_entries(snapshot: Snapshot) -> ArrayLike:
    """All rows but those of family labels, of which one command can add a million."""
    return np.flatnonzero(FEEDBACK.read(snapshot, ["action"])["action"] != "family")


def acknowledged_ids(snapshot: Snapshot) -> set[str]:
    """The alarms of which an acknowledgement is the last that was said."""
    rows = FEEDBACK.find(snapshot, "action", ["acknowledge", "unacknowledge"])
    said = FEEDBACK.read(snapshot, ["subject", "action"], rows)
    last = said.drop_duplicates("subject", keep="last")
    return set(last["subject"][last["action"] == "acknowledge"])


def add_feedback(
    snapshot: Snapshot, entries: Sequence[Cells], by: str, note: str
) -> list[FeedbackEntry]:
    """Append entries, whose missing cells are blank, and return them as they are stored."""
    first, signature = FEEDBACK.length(snapshot), {"time": time.time_ns(), "by": by, "note": note}
    rows = [signature | entry for entry in entries]
    columns = FEEDBACK.columns.items()
    FEEDBACK.append(
        snapshot, {name: [row.get(name, one.blank) for row in rows] for name, one in columns}
    )
    return read_feedback(snapshot, np.arange(first, first + len(rows)))


def _in_seconds(stamp: Any) -> datetime | None:
    return datetime.fromtimestamp(int(stamp.timestamp()), UTC) if stamp.value else None
