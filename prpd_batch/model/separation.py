"""Dividing stored recordings' pulses among their sources. `labels` names them, by row."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.errors import UsageError
from prpd_batch.model.card import load_card
from prpd_batch.model.loaded import Separated, load_model
from prpd_batch.pd.shares import SourceQuantities, source_quantities
from prpd_batch.store.patterns import PATTERNS, read_inputs, window_rows
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import Rows

_BATCH_WINDOWS = 512

# Some windows of one recording, with their `log_base` and `duration_s`.
type _Piece = tuple[Separated, NDArray[np.int32], NDArray[np.float64]]


def measure_sources(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]"
) -> Iterator[tuple[int, list[SourceQuantities]]]:
    pieces = _pieces(snapshot, model_id, labels, window_rows(snapshot, labels.index))
    for row, own in groupby(pieces, lambda piece: piece[0].recording):
        yield row, _quantities(own)


def separate_one(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]"
) -> tuple[list[SourceQuantities], list[NDArray[np.float32]]]:
    """With the shares of each window."""
    pieces = list(_pieces(snapshot, model_id, labels, window_rows(snapshot, labels.index)))
    return _quantities(pieces), [shares for piece, _, _ in pieces for shares in piece.shares]


def window_shares(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]", windows: Mapping[int, int]
) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Of one window of each row."""
    every = PATTERNS.read(snapshot, ["recording", "window"], window_rows(snapshot, labels.index))
    wanted = every.index[every["window"] == every["recording"].map(windows)].to_numpy()
    for piece, _, _ in _pieces(snapshot, model_id, labels, wanted):
        yield piece.recording, piece.shares[0]


def _pieces(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]", patterns: Rows
) -> Iterator[_Piece]:
    """A batch at a time, so that memory does not follow the length of a recording."""
    if not load_card(snapshot, model_id).separates:
        raise UsageError(f"{model_id} cannot separate sources. Only a superposed model can.")
    about = RECORDINGS.read(snapshot, ["phase_reference"], labels.index).assign(labels=labels)
    for start in range(0, len(patterns), _BATCH_WINDOWS):
        model, batch = load_model(snapshot, model_id), patterns[start : start + _BATCH_WINDOWS]
        inputs = read_inputs(snapshot, batch, model.card.design.images)
        for one in model.separate(inputs, about.loc[pandas.unique(inputs.recording)]):
            own = inputs.recording == one.recording
            yield one, inputs.log_base[own], inputs.duration_s[own]


def _quantities(pieces: Iterable[_Piece]) -> list[SourceQuantities]:
    kept = ((one.sources, one.per_row, *windows) for one, *windows in pieces)
    sources, per_row, bases, durations_s = zip(*kept, strict=True)
    base, duration_s = np.concatenate(bases), float(np.concatenate(durations_s).sum())
    return [
        source_quantities(part.source, pulses, base, duration_s)
        for part, pulses in zip(sources[0], np.concatenate(per_row, axis=1), strict=True)
    ]
