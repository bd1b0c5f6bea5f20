"""What must hold of every commit."""

import random
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from prpd_batch.store.diagnoses import diagnosis_tables, scored_rows
from prpd_batch.store.models import current_model, read_card
from prpd_batch.store.patterns import IMAGES, PATTERNS, TIMED_IMAGES, pattern_rows
from prpd_batch.store.recordings import RECORDINGS, read_recordings, stored_rows
from prpd_batch.store.snapshot import Snapshot

_SAMPLED_ROWS, _BLOCK_ROWS = 2**16, 2**20


def broken_invariants(snapshot: Snapshot, *, everything: bool) -> list[str]:
    """A sentence for each thing that is wrong, in the newest recordings and a random stretch."""
    if wrong := list(_lengths(snapshot)):
        return wrong
    for blocks in _blocks(RECORDINGS.length(snapshot), everything):
        for block in blocks:
            wrong += [*_recordings(snapshot, block), *_diagnoses(snapshot, block)]
        wrong += _repeats(snapshot, np.concatenate([np.arange(b.start, b.stop) for b in blocks]))
    return list(dict.fromkeys(wrong))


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


def _blocks(length: int, everything: bool) -> list[list[range]]:
    """In groups that share one search for repeats."""
    rows = range(length)
    if everything or length <= 2 * _SAMPLED_ROWS:
        return [[rows[start : start + _BLOCK_ROWS]] for start in rows[::_BLOCK_ROWS]]
    start = random.randrange(length - 2 * _SAMPLED_ROWS)
    return [[rows[start : start + _SAMPLED_ROWS], rows[-_SAMPLED_ROWS:]]]


def _recordings(snapshot: Snapshot, block: range) -> Iterator[str]:
    rows = RECORDINGS.read(snapshot, ["state", "pattern_count"], block)
    patterns = pattern_rows(snapshot, block)
    # The patterns on either side must belong to others.
    beside = np.r_[patterns[:1] - 1, patterns[-1:] + 1]
    beside = beside[(beside >= 0) & (beside < PATTERNS.length(snapshot))]
    owners = PATTERNS.array(snapshot, "recording", patterns)
    if (
        (np.diff(patterns) != 1).any()
        or not np.array_equal(owners, np.repeat(rows.index, rows.pattern_count))
        or np.isin(PATTERNS.array(snapshot, "recording", beside), rows.index).any()
    ):
        yield "The patterns and their recordings do not point to each other."
    stored = rows[rows.state == "stored"]
    if (stored.pattern_count < 1).any():
        yield "A stored recording has no pattern."


def _repeats(snapshot: Snapshot, rows: ArrayLike) -> Iterator[str]:
    stored = read_recordings(snapshot, ["hash_key", "path_key"], rows)
    for key in ("hash_key", "path_key"):
        same = stored_rows(snapshot, RECORDINGS.find(snapshot, key, stored[key]))
        if len(same) > stored[key].nunique():
            yield "A recording is stored twice."


def _diagnoses(snapshot: Snapshot, block: range) -> Iterator[str]:
    models = snapshot.children("models")
    if (current := current_model(snapshot)) not in (None, *models):
        yield f"The current model, {current}, is missing."
    for model_id in snapshot.children("diagnoses"):
        if model_id not in models:
            yield f"There are diagnoses by {model_id}, but no such model."
            continue
        table = diagnosis_tables(model_id, read_card(snapshot, model_id)["classes"])[0]
        probability = table.array(snapshot, "probability", scored_rows(snapshot, model_id, block))
        if not (abs(probability - 0.5) <= 0.500001).all():
            yield f"A probability of {model_id} is missing or outside 0 to 1."
