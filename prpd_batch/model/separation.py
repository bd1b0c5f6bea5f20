"""Dividing stored recordings' pulses among their sources."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.errors import UsageError
from prpd_batch.pd.inputs import LOG_ROWS
from prpd_batch.pd.labels import sources_in
from prpd_batch.pd.shares import SourceQuantities, source_quantities, without_traces
from prpd_batch.pd.verdict import window_starts
from prpd_batch.store.models import read_card, read_weights
from prpd_batch.store.patterns import (
    pattern_rows,
    read_inputs,
    require_same_preprocessing,
)
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

_BATCH_PATTERNS = 512


def can_separate(card: Mapping[str, Any]) -> bool:
    return bool(card["kind"] == "superposed")


def separate_many(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]"
) -> Iterator[tuple[int, list[SourceQuantities], list[NDArray[np.float32]]]]:
    """For each row in `labels`, its sources' quantities and each window's shares."""
    card = read_card(snapshot, model_id)
    if not can_separate(card):
        raise UsageError(f"{model_id} cannot separate sources. Only a superposed model can.")
    if labels.empty:
        return
    require_same_preprocessing(snapshot, card)
    from prpd_batch.learn.superposed.model import Superposed

    model = Superposed(card["classes"])
    model.load(read_weights(snapshot, model_id))
    classes = np.array(card["classes"][:-1])
    ends = RECORDINGS.array(snapshot, "pattern_count", labels.index).cumsum()
    for _, batch in labels.groupby(ends // _BATCH_PATTERNS):
        inputs = read_inputs(snapshot, pattern_rows(snapshot, batch.index), ["log_counts"])
        first = window_starts(inputs)
        named = np.array([[name in sources_in(text) for name in classes] for text in batch])
        position = batch.index.get_indexer(pandas.Index(inputs.recording[first]))
        shares = [without_traces(s) for s in model.shares(inputs, first, named[position])]
        for number, recording in enumerate(batch.index):
            windows = np.flatnonzero(position == number)
            own, patterns = [shares[window] for window in windows], first[windows]
            per_row = np.empty((len(own[0]), len(windows), LOG_ROWS))
            for window, pattern in enumerate(patterns):
                per_row[:, window] = (own[window] * inputs.log_counts[pattern]).sum(axis=2)
            base, duration_s = inputs.log_base[patterns], inputs.duration_s[patterns].sum()
            sources = [
                source_quantities(str(name), pulses, base, float(duration_s))
                for name, pulses in zip(classes[named[number]], per_row[:-1], strict=True)
            ]
            yield int(recording), sources, own
