"""What must hold of every commit."""

from collections.abc import Iterator

import numpy as np

from prpd_batch.store.diagnoses import diagnosis_tables, scored_rows
from prpd_batch.store.models import current_model, read_card
from prpd_batch.store.patterns import IMAGES, PATTERNS, TIMED_IMAGES
from prpd_batch.store.recordings import RECORDINGS, rows_in_state
from prpd_batch.store.snapshot import Snapshot


def broken_invariants(snapshot: Snapshot) -> list[str]:
    """A sentence for each thing that is wrong."""
    return [*_lengths(snapshot)] or [*_recordings(snapshot), *_diagnoses(snapshot)]


def _lengths(snapshot: Snapshot) -> Iterator[str]:
    for table, names in (
        (RECORDINGS, RECORDINGS.columns),
        (PATTERNS, [*PATTERNS.columns, *IMAGES]),
    ):
        rows = table.length(snapshot)
        for name in names:
            if name in table.columns and not table.has(snapshot, name):
                continue
            if name in TIMED_IMAGES and snapshot.format_version == 1:
                continue
            if (found := snapshot.array(f"{table.path}/{name}").shape[0]) != rows:
                yield f"{table.path}/{name} has {found:,} rows, not {rows:,}."


def _recordings(snapshot: Snapshot) -> Iterator[str]:
    rows = RECORDINGS.read(snapshot, ["first_pattern", "pattern_count", "hash_key", "path_key"])
    count = rows.pattern_count.to_numpy()
    in_order = (rows.first_pattern == count.cumsum() - count)[count > 0].all()
    owners = np.repeat(rows.index, count)
    if not in_order or not np.array_equal(owners, PATTERNS.array(snapshot, "recording")):
        yield "The patterns and their recordings do not point to each other."
    stored = rows.iloc[rows_in_state(snapshot, "stored")]
    if (stored.pattern_count < 1).any():
        yield "A stored recording has no pattern."
    if stored.hash_key.duplicated().any() or stored.path_key.duplicated().any():
        yield "A recording is stored twice."


def _diagnoses(snapshot: Snapshot) -> Iterator[str]:
    models = snapshot.children("models")
    if (current := current_model(snapshot)) not in (None, *models):
        yield f"The current model, {current}, is missing."
    for model_id in snapshot.children("diagnoses"):
        if model_id not in models:
            yield f"There are diagnoses by {model_id}, but no such model."
            continue
        table = diagnosis_tables(model_id, read_card(snapshot, model_id)["classes"])[0]
        probability = table.array(snapshot, "probability")[scored_rows(snapshot, model_id)]
        if not (abs(probability - 0.5) <= 0.500001).all():
            yield f"A probability of {model_id} is missing or outside 0 to 1."
