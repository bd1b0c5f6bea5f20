"""Dividing stored recordings' pulses among their sources. `labels` names them, by row."""

from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.errors import UsageError
from prpd_batch.model.batches import Piece, quantities_of, separate_windows
from prpd_batch.model.card import load_card
from prpd_batch.model.loaded import load_model
from prpd_batch.model.stored import stored_patterns
from prpd_batch.pd.shares import SourceQuantities
from prpd_batch.store.patterns import PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot


def measure_sources(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]"
) -> Iterator[tuple[int, list[SourceQuantities]]]:
    pieces = _pieces(snapshot, model_id, labels)
    for row, own in groupby(pieces, lambda piece: piece.separated.recording):
        yield row, quantities_of(own)


def separate_one(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]"
) -> tuple[list[SourceQuantities], list[NDArray[np.float32]]]:
    """With the shares of each window."""
    pieces = list(_pieces(snapshot, model_id, labels))
    return quantities_of(pieces), [shares for piece in pieces for shares in piece.separated.shares]


def window_shares(
    snapshot: Snapshot, model_id: str, labels: "pandas.Series[str]", windows: Mapping[int, int]
) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Of one window of each row."""
    for separated, _, _ in _pieces(snapshot, model_id, labels, windows):
        yield separated.recording, separated.shares[0]


def _pieces(
    snapshot: Snapshot,
    model_id: str,
    labels: "pandas.Series[str]",
    only: Mapping[int, int] | None = None,
) -> Iterator[Piece]:
    """Of every window, or `only` of one of each row."""
    if not load_card(snapshot, model_id).separates:
        raise UsageError(f"{model_id} cannot separate sources. Only a superposed model can.")
    about = RECORDINGS.read(snapshot, ["phase_reference"], labels.index).assign(labels=labels)
    patterns = stored_patterns(snapshot, labels.index)
    if only is not None:
        wanted = np.array([only[row] for row in labels.index])[patterns.owners]
        is_wanted = PATTERNS.array(snapshot, "window", patterns.numbers) == wanted
        patterns = patterns._replace(starts_window=patterns.starts_window & is_wanted)
    return separate_windows(load_model(snapshot, model_id), patterns.windows(), about)
