"""The `feedback` table: every label and acknowledgement that an engineer has given."""

from prpd_batch.store.table import TEXT, TIME, Column, Table

FEEDBACK = Table(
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
