"""Dividing stored recordings' pulses among their sources."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas

from prpd_batch.errors import UsageError
from prpd_batch.model.card import load_card
from prpd_batch.model.loaded import Separated, load_model
from prpd_batch.store.patterns import pattern_rows, read_inputs
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

_BATCH_PATTERNS = 512


def can_separate(card: Mapping[str, Any]) -> bool:
    return bool(card["kind"] == "superposed")


def separate_many(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]"
) -> Iterator[Separated]:
    """For each row in `labels`, its sources' quantities and each window's shares."""
    if not load_card(snapshot, model_id).separates:
        raise UsageError(f"{model_id} cannot separate sources. Only a superposed model can.")
    if labels.empty:
        return
    model = load_model(snapshot, model_id)
    ends = RECORDINGS.array(snapshot, "pattern_count", labels.index).cumsum()
    for _, batch in labels.groupby(ends // _BATCH_PATTERNS):
        inputs = read_inputs(snapshot, pattern_rows(snapshot, batch.index), ["log_counts"])
        yield from model.separate(inputs, batch)
