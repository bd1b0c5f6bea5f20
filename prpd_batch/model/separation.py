"""Dividing stored recordings' pulses among their sources."""

from collections.abc import Iterator

import pandas

from prpd_batch.errors import UsageError
from prpd_batch.model.card import load_card
from prpd_batch.model.loaded import Separated, load_model
from prpd_batch.store.patterns import pattern_rows, read_inputs
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

_BATCH_PATTERNS = 512


def separate_many(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]"
) -> Iterator[Separated]:
    """For each row in `labels`, its sources' quantities and each window's shares."""
    if not load_card(snapshot, model_id).separates:
        raise UsageError(f"{model_id} cannot separate sources. Only a superposed model can.")
    if labels.empty:
        return
    model = load_model(snapshot, model_id)
    about = RECORDINGS.read(snapshot, ["pattern_count", "phase_reference"], labels.index)
    batch_of = about["pattern_count"].cumsum() // _BATCH_PATTERNS
    for _, batch in about.assign(labels=labels).groupby(batch_of):
        inputs = read_inputs(
            snapshot, pattern_rows(snapshot, batch.index), model.card.design.images
        )
        yield from model.separate(inputs, batch)
