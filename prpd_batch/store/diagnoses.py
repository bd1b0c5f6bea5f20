"""The `diagnoses/<model id>` groups. Row n is the verdict on recording n, once it is scored."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.pd.labels import NO_PD
from prpd_batch.pd.verdict import HEALTHY_STATUSES, STATUSES
from prpd_batch.store.models import read_card
from prpd_batch.store.recordings import (
    RECORDINGS,
    own_labels_in,
    read_recordings,
    read_setups,
    stored_rows,
)
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.summaries import summarised
from prpd_batch.store.table import TEXT, TIME, Column, TableSchema

type Rows = tuple[NDArray[np.int64], Mapping[str, ArrayLike]]


def diagnosis_tables(model_id: str, classes: Sequence[str]) -> tuple[TableSchema, TableSchema]:
    """The table by recording and the table by pattern."""
    across = ("class", len(classes))
    by_recording = {
        "probability": Column("float32", "that the recording holds the class", across=across),
        "labels": Column(TEXT, "model-labelled sources, as a+b; empty for no source"),
        "status": Column(("", *STATUSES), "verdict; empty until scored"),
        "reason": Column(TEXT, "why it has that status"),
        "scored": Column(TIME, "when it was scored"),
        "conditions": Column("int64", "digest of the rules and settings that it was judged under"),
    }
    by_pattern = {
        "pattern_probability": Column("float32", "that the pattern holds it", across=across),
        "named": Column("bool", "whether the model names it in this pattern", across=across),
    }
    return (
        TableSchema(f"diagnoses/{model_id}", "diagnosis", by_recording),
        TableSchema(f"diagnoses/{model_id}/by_pattern", "scored_pattern", by_pattern),
    )


def write_diagnoses(
    snapshot: Snapshot, model_id: str, by_recording: Rows, by_pattern: Rows
) -> None:
    tables = diagnosis_tables(model_id, read_card(snapshot, model_id)["classes"])
    for table, (rows, values) in zip(tables, (by_recording, by_pattern), strict=True):
        table.write(snapshot, rows, values)


def scored_rows(
    snapshot: Snapshot, model_id: str, among: ArrayLike | None = None
) -> NDArray[np.int64]:
    """The stored recordings that this model has diagnosed, in order."""
    stored = stored_rows(snapshot, None if among is None else np.unique(among))
    return stored.compress(diagnosis_tables(model_id, [])[0].array(snapshot, "status", stored) != 0)


def read_standing(snapshot: Snapshot, model_id: str, among: ArrayLike) -> pandas.DataFrame:
    """Of each stored recording, what decides whether it is due, and how it bears on its set-up.

    `truth` is its own labels, and `named` the model's where it has any. With no diagnosis,
    `status` is empty and `conditions` 0.
    """
    table = read_recordings(
        snapshot, ["medium", "phase_reference", "labels", "label_source"], among
    )
    diagnoses, truth = diagnosis_tables(model_id, [])[0], own_labels_in(table)
    said = diagnoses.read(snapshot, ["status", "conditions"], table.index)
    named = diagnoses.read(snapshot, ["labels"], table.index[truth != ""])["labels"]
    return table[["medium", "phase_reference"]].assign(
        setup=read_setups(snapshot, table.index),
        truth=truth,
        named=named.reindex(table.index, fill_value=""),
        status=said["status"],
        conditions=said["conditions"],
    )


def count_standings(
    snapshot: Snapshot, model_id: str, read: Callable[[range], pandas.DataFrame] | None = None
) -> pandas.DataFrame:
    """How many `rows` of each `chunk` have each standing. `read` stands in for `read_standing`."""
    kinds = ["medium", "phase_reference", "setup", "truth", "named", "status"]

    def count(rows: range) -> pandas.DataFrame:
        table = read(rows) if read else read_standing(snapshot, model_id, rows)
        return table.groupby([*kinds, "conditions"]).size().reset_index(name="rows")

    tables = [RECORDINGS, diagnosis_tables(model_id, [])[0]]
    dtypes = dict.fromkeys(kinds, "str") | {"conditions": "int64", "rows": "int64"}
    return summarised(snapshot, f"standings_{model_id}", tables, count, dtypes)


def read_diagnoses(
    snapshot: Snapshot, model_id: str, recordings: ArrayLike | None = None
) -> pandas.DataFrame:
    """`status`, `reason`, `labels`, `scored` and `p_<class>` of the scored recordings, by row."""
    classes = read_card(snapshot, model_id)["classes"]
    table = diagnosis_tables(model_id, classes)[0]
    rows = scored_rows(snapshot, model_id, recordings)
    frame = table.read(snapshot, ["status", "reason", "labels", "scored"], rows)
    frame = frame.rename_axis("recording")
    names = [f"p_{name}" for name in classes]
    frame[names] = table.array(snapshot, "probability", rows)
    return frame


def answers(diagnoses: pandas.DataFrame) -> "pandas.Series[str]":
    """Each diagnosis as a label: the sources named, or `none` if the status is healthy."""
    return diagnoses["labels"].mask(diagnoses["status"].isin(HEALTHY_STATUSES), NO_PD)


def read_pattern_diagnoses(
    snapshot: Snapshot, model_id: str, patterns: ArrayLike
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Probability and the decoded set, each (pattern, class), for patterns of scored recordings."""
    table = diagnosis_tables(model_id, read_card(snapshot, model_id)["classes"])[1]
    probability = table.array(snapshot, "pattern_probability", patterns)
    return probability, table.array(snapshot, "named", patterns)
