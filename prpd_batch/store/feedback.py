"""The `feedback` table: every label and acknowledgement that an engineer has given."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import TEXT, TIME, Column, TableSchema

FEEDBACK = TableSchema(
    "feedback",
    "entry",
    {
        "time": Column(TIME, "when it was given"),
        "by": Column(TEXT, "who gave it"),
        "action": Column(("label", "withdraw", "acknowledge"), "what was done"),
        "asset": Column(TEXT, "asset at the time"),
        "subject": Column(TEXT, "the recording's path at the time, or the alarm's id"),
        "recording": Column("int64", "row in recordings; for an alarm, its latest"),
        "hash": Column(TEXT, "hash of a labelled recording"),
        "labels": Column(TEXT, "the labels given, or the alarm's source"),
        "previous": Column(TEXT, "the labels replaced"),
        "note": Column(TEXT, "the engineer's remark"),
    },
)


@dataclass(frozen=True)
class FeedbackEntry:
    """A row of the `feedback` table."""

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

    def __str__(self) -> str:
        was = f" (was {self.previous})" if self.previous else ""
        deed = {
            "label": f"labelled {self.subject} as {self.labels}{was}",
            "withdraw": f"withdrew the labels of {self.subject}{was}",
            "acknowledge": f"acknowledged alarm {self.subject} ({self.labels} on {self.asset})",
        }[self.action]
        return f"{self.time:%Y-%m-%d %H:%M} UTC  {self.by} {deed}{self.note and ': '}{self.note}"


def read_feedback(snapshot: Snapshot, rows: Any = None) -> list[FeedbackEntry]:
    entries = (
        FeedbackEntry(*cells)
        for cells in FEEDBACK.read(snapshot, rows=rows).itertuples(index=False)
    )
    return [
        replace(entry, time=datetime.fromtimestamp(int(entry.time.timestamp()), UTC))
        for entry in entries
    ]
