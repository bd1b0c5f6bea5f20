"""The `runs` table: one row for each run of a workflow."""

from collections.abc import Mapping

from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import TEXT, TIME, Column, TableSchema

RUNS = TableSchema(
    "runs",
    "run",
    {
        "workflow": Column(TEXT, "name of the workflow"),
        "started": Column(TIME, "when it started"),
        "ended": Column(TIME, "when it ended; its start until then"),
        "outcome": Column(
            ("unfinished", "done", "failed"), "unfinished while it runs, or if killed"
        ),
        "exit_code": Column("int16", "its exit code; -1 while unfinished"),
        "steps": Column(TEXT, "JSON: each step's job, options, exit code, seconds and summary"),
        "version": Column(TEXT, "version of prpd-batch"),
    },
)


def write_run(row: int | None, cells: Mapping[str, object], snapshot: Snapshot) -> int:
    """Write a run over `row`, or as a new one. Returns its row."""
    row = RUNS.length(snapshot) if row is None else row
    RUNS.write(snapshot, [row], {name: [value] for name, value in cells.items()})
    return row
