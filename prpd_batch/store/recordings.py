"""The `recordings` table: one row a recording, with its quantities or why it was rejected."""

from collections.abc import Iterable
from datetime import UTC
from typing import Any

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.errors import Rejection
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.summaries import summarised
from prpd_batch.store.table import TEXT, TIME, Column, TableSchema
from prpd_batch.store.timing import TIMING

STATES = ("stored", "copy", "rejected", "unrecognised", "superseded")
UNSTORED = ("copy", "rejected", "unrecognised")

# "{unit}" stands for the row's own `unit`: C, V or a.u.
QUANTITIES = {
    "pulses": Column("int64", "number of pulses"),
    "repetition_rate_hz": Column("float64", "pulses a second", "1/s"),
    "average_current": Column("float64", "sum of magnitudes a second", "{unit}/s"),
    "quadratic_rate": Column("float64", "sum of squared magnitudes a second", "{unit}^2/s"),
    "largest": Column("float64", "largest magnitude", "{unit}"),
    "qm_positive_half": Column("float64", "exceeded 10 times a second at 0-180 deg", "{unit}"),
    "qm_negative_half": Column("float64", "exceeded 10 times a second at 180-360 deg", "{unit}"),
    "q_iec": Column("float64", "largest repeatedly occurring magnitude", "{unit}"),
    "clipped_share": Column("float64", "share of pulses piled up at the largest magnitude", "1"),
    "noise_floor": Column("float64", "top of the background noise; 0 if there is none", "{unit}"),
}
# Bookkeeping. The digests let ingest find what is new without reading a column of text.
KEYS = {
    "reading": Column(TEXT, "JSON: the files and settings with which to decode it again"),
    "self_description": Column(TEXT, "JSON: the time, sensor and such that its file gives"),
    "path_key": Column("uint64", "digest of archive and path"),
    "hash_key": Column("uint64", "first half of hash"),
    "file_key": Column("uint64", "digest of the files' sizes and versions"),
    "reading_key": Column("uint64", "digest of the manifest's instructions for reading"),
    "entry_key": Column("uint64", "digest of the manifest's description"),
    "scales_key": Column("uint64", "digest of the charge scales asked of ingest"),
    "reader_key": Column("uint64", "digest of the reader and its version"),
    "head_key": Column("uint64", "digests of the start of its first file"),
    "same_pulses_key": Column("uint64", "shared by other forms of the same pulses; else 0"),
}
RECORDINGS = TableSchema(
    "recordings",
    "recording",
    {
        "archive": Column(TEXT, "root of the archive"),
        "path": Column(TEXT, "path under the root", indexed=True),
        "format": Column(TEXT, "name of its reader"),
        "size_bytes": Column("int64", "size of all its files", "bytes"),
        "hash": Column(TEXT, "XXH3-128 of the pulses, the same for a copy"),
        "state": Column(STATES, "only a stored row has patterns that count"),
        "reason": Column(TEXT, "name of the reason for rejection"),
        "message": Column(TEXT, "why it is not stored, or what was set aside"),
        "ingested": Column(TIME, "when the row was added"),
        "asset": Column(TEXT, "asset", indexed=True),
        "channel": Column(TEXT, "channel"),
        "time": Column(TIME, "start of the recording"),
        "time_source": Column(TEXT, "manifest, stem, file, folder or mtime"),
        "timezone": Column(TEXT, "zone that the time was read in"),
        "labels": Column(TEXT, "true sources, as a+b; none for no PD; empty if unlabelled"),
        "label_source": Column(("manifest", "engineer", "family"), "who gave the labels"),
        "group": Column(TEXT, "what a split keeps together"),
        "split": Column(TEXT, "train, test or empty"),
        "stated_labels": Column(TEXT, "the labels that its own manifest gives"),
        "stated_group": Column(TEXT, "the group that its own manifest gives"),
        "stated_split": Column(TEXT, "the split that its own manifest gives"),
        "setup": Column(TEXT, "the manifest's name for the measuring chain"),
        "phase_reference": Column(("known", "unknown"), "whether the origin of phase is known"),
        "medium": Column(TEXT, "insulating medium"),
        "origin": Column(TEXT, "measured or simulated"),
        "unit": Column(("C", "V", "a.u."), "unit of every magnitude"),
        "phase_offset_deg": Column("float64", "added to every phase", "degree"),
        "duration_s": Column("float64", "length of the recording", "s"),
        "duration_source": Column(TEXT, "manifest, TM, AC, V, cycles or pulses"),
        "frequency_hz": Column("float64", "frequency of the phase reference", "Hz"),
        "phase_source": Column(TEXT, "PH, AC, V, TM, time or file"),
        "sync_fault": Column(TEXT, "what shows that phase is unreliable; empty if nothing does"),
        **QUANTITIES,
        **TIMING,
        "first_pattern": Column("int64", "row of its first pattern"),
        "pattern_count": Column("int64", "number of its patterns"),
        **KEYS,
    },
)


def rows_in_state(snapshot: Snapshot, *states: str) -> NDArray[np.int64]:
    return RECORDINGS.find(snapshot, "state", states)


def in_state(snapshot: Snapshot, rows: ArrayLike, *states: str) -> NDArray[np.int64]:
    """Those of `rows` that are in one of these states."""
    codes = RECORDINGS.array(snapshot, "state", rows)
    return np.asarray(rows, np.int64)[np.isin(codes, [STATES.index(state) for state in states])]


def stored_rows(snapshot: Snapshot, among: ArrayLike | None = None) -> NDArray[np.int64]:
    return (
        rows_in_state(snapshot, "stored") if among is None else in_state(snapshot, among, "stored")
    )


def is_lost(rows: Any) -> Any:
    """Of a table or a row: it was stored, but its images were damaged.

    Until it is read again or removed it counts as undiagnosed, so its absence closes no alarm.
    """
    return (rows["state"] == "rejected") & (rows["pattern_count"] > 0)


def read_recordings(
    snapshot: Snapshot, columns: Iterable[str], among: ArrayLike | None = None
) -> pandas.DataFrame:
    """The stored recordings, by row number: no copies, rejected files or superseded rows."""
    return RECORDINGS.read(snapshot, columns, stored_rows(snapshot, among))


def read_current(snapshot: Snapshot, columns: Iterable[str], among: ArrayLike) -> pandas.DataFrame:
    """Those of the rows that are not superseded, with their state."""
    rows = RECORDINGS.read(snapshot, ["state", *columns], among)
    return rows[rows["state"] != "superseded"]


def census(snapshot: Snapshot) -> pandas.DataFrame:
    """How many `rows` each `chunk` has of each kind, and when the last was `ingested`, in ns."""
    kinds = ["state", "archive", "origin", "labels", "label_source"]

    def count(rows: range) -> pandas.DataFrame:
        table = RECORDINGS.read(snapshot, kinds, rows)
        table["ingested"] = RECORDINGS.array(snapshot, "ingested", rows)
        return table.groupby(kinds)["ingested"].agg(rows="size", ingested="max").reset_index()

    dtypes = dict.fromkeys(kinds, "str") | {"rows": "int64", "ingested": "int64"}
    return summarised(snapshot, "census", [RECORDINGS], count, dtypes)


def own_labels_in(table: pandas.DataFrame) -> "pandas.Series[str]":
    """The labels that count as truth: empty where they are inherited from a family."""
    return table["labels"].mask(table["label_source"] == "family", "")


def read_own_labels(snapshot: Snapshot, among: ArrayLike | None = None) -> "pandas.Series[str]":
    """Of the stored recordings that have labels of their own, by row."""

    def labelled(rows: ArrayLike) -> "pandas.Series[str]":
        labels = own_labels_in(read_recordings(snapshot, ["labels", "label_source"], rows))
        return labels[labels != ""]

    if among is not None:
        return labelled(among)
    counts = census(snapshot)
    chunks = RECORDINGS.chunk_at(snapshot, counts["chunk"][own_labels_in(counts) != ""])
    return pandas.concat(map(labelled, chunks or [range(0)]))


def read_rejections(snapshot: Snapshot) -> dict[int, Rejection]:
    """By row, the newest first."""
    names = ["path", "reason", "message", "archive", "ingested"]
    table = RECORDINGS.read(snapshot, names, rows_in_state(snapshot, "rejected"))
    return {
        row: Rejection(
            path, reason, message, archive, since.floor("us").tz_localize(UTC).to_pydatetime()
        )
        for row, path, reason, message, archive, since in table[::-1].itertuples()
    }


def read_unstored(snapshot: Snapshot, states: Iterable[str] = UNSTORED) -> pandas.DataFrame:
    """Each file of an archive that is no stored recording: a copy, rejected or unrecognised."""
    rows = rows_in_state(snapshot, *states)
    names = ["archive", "path", "state", "reason", "message", "size_bytes", "ingested"]
    table = RECORDINGS.read(snapshot, names, rows).astype({"state": "str"})
    table["reason"] = table["reason"].mask(table["reason"] == "", table["state"])
    return table.sort_values(["archive", "path"])


def read_formats(snapshot: Snapshot, rows: ArrayLike) -> "pandas.Series[str]":
    """Each row's reader. Until its next ingest, an older store has it only inside `reading`."""
    formats = RECORDINGS.read(snapshot, ["format"], rows)["format"]
    blank = (formats == "").to_numpy()
    recipes = RECORDINGS.read(snapshot, ["reading"], formats.index[blank])["reading"]
    formats[blank] = [recipe[3 : recipe.find('"', 3)] for recipe in recipes]
    return formats


def read_setups(snapshot: Snapshot, rows: ArrayLike) -> "pandas.Series[str]":
    """Each recording's measuring chain: the manifest's name, else its archive, format and unit."""
    table = RECORDINGS.read(snapshot, ["setup", "archive", "unit", "origin"], rows)
    formats = read_formats(snapshot, rows).to_numpy(str)
    default = table["archive"] + " (" + formats + ", " + table["unit"].astype("str") + ")"
    default = default.mask(table["origin"] == "simulated", "simulated: " + default)
    return table["setup"].mask(table["setup"] == "", default)
