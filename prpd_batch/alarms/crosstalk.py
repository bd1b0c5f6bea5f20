"""Cross-talk: one source's pulses, seen weaker and 120 degrees away on a sibling channel."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prpd_batch.alarms.records import Track
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS
from prpd_batch.pd.likeness import Image

SIMULTANEOUS_S = 600  # a monitor may visit its channels in turn

_FEWEST_PULSES = 30
# Two defects of one kind have like shapes too, but not like numbers of pulses in every cell.
_MISMATCH = 0.15


def _blur(size: int, bins: float, cycles: float | None = None) -> NDArray[np.float64]:
    """A matrix that spreads each of `size` bins over its neighbours, or round by `cycles` too."""
    apart = np.subtract.outer(np.arange(size), np.arange(size)).astype(np.float64)
    if cycles is not None:
        apart = (apart + (cycles + 0.5) * size) % size - size / 2
    return np.asarray(np.exp(-((apart / bins) ** 2) / 2) / (bins * np.sqrt(2 * np.pi)))


# Blurred, so that a sparse pattern matches though its pulses fall in neighbouring cells.
_ROW_BLUR = _blur(LOG_ROWS, 3)
_UNTURNED, *_TURNS = (_blur(LOG_PHASE_BINS, 2, third / 3) for third in range(3))


def is_crosstalk(weak: Image, strong: Image) -> bool:
    """Whether all that `weak` has above its noise is the top of `strong`, a third of a cycle on."""
    own = weak.log_counts.astype(np.float64)
    own[: weak.floor_row] = 0
    other, pulses = strong.log_counts.astype(np.float64), own.sum()
    if pulses < _FEWEST_PULSES:
        return False
    lowest = int(own.any(axis=1).argmax())
    # The same pulse lies at the same rank from the top in both.
    shift = _row_of_rank(other, pulses / 2) - _row_of_rank(own, pulses / 2)
    if shift + strong.log_base - weak.log_base < 1:
        return False
    padded, rows = np.pad(other, ((LOG_ROWS + 1,) * 2, (0, 0))), _ROW_BLUR[:, lowest:]
    for start in range(LOG_ROWS + shift, LOG_ROWS + shift + 3):
        for turn in _TURNS:
            difference = padded[start + lowest : start + LOG_ROWS] @ turn - own[lowest:] @ _UNTURNED
            if abs(rows @ difference).sum() < _MISMATCH * pulses:
                return True
    return False


def mark_crosstalk(
    copies: Sequence[Track], channel: str, origins: Sequence[Track], growth_factor: float
) -> None:
    """Tie the sources in a recording of cross-talk to those in the `channel` that it copies.

    Out of phase, a source is often misnamed. But a copy cannot have more sources than its origin,
    nor outgrow it.
    """
    by_name, named = {track.source: track for track in origins}, {t.source for t in copies}
    spare = next((track for track in origins if track.source not in named), origins[0])
    for copy in copies:
        origin = by_name.get(copy.source, spare if len(copies) <= len(origins) else None)
        if origin and copy.growth < growth_factor * origin.growth:
            copy.crosstalk_of = (channel, origin.source)


def _row_of_rank(counts: NDArray[np.float64], rank: float) -> int:
    return LOG_ROWS - 1 - int(counts.sum(axis=1)[::-1].cumsum().searchsorted(rank))
