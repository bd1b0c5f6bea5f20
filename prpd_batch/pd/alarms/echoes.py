"""Cross-talk: one source's pulses, seen weaker and 120 degrees away on a sibling channel."""

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.alarms.condition import Channel
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, ROWS_PER_OCTAVE
from prpd_batch.pd.likeness import Image

SIMULTANEOUS_S = 600  # a monitor may visit its channels in turn

_SECTORS, _BAND_ROWS = 16, ROWS_PER_OCTAVE // 2
_FEWEST_PULSES = 30
# Two defects of one kind have like shapes too, but not like numbers of pulses in every cell.
_MISMATCH = 0.25


def is_echo(weak: Image, strong: Image) -> bool:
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
    padded, expected = np.pad(other, ((LOG_ROWS + 1,) * 2, (0, 0))), _coarse(own[lowest:])
    return any(
        abs(_coarse(_turned(padded[start + lowest : start + LOG_ROWS], turn)) - expected).sum()
        < _MISMATCH * pulses
        for start in range(LOG_ROWS + shift, LOG_ROWS + shift + 3)
        for turn in (1 / 3, 2 / 3)
    )


def mark_echoes(weak: Channel, strong: Channel, sources: list[str], origins: list[str]) -> None:
    """Tie the `sources` of a recording that is an echo to the `origins` in the one that it copies.

    Out of phase, a source is often misnamed. But an echo cannot have more sources than its origin.
    """
    others = [name for name in origins if name not in sources] or origins
    for track in weak.sources:
        if track.source in sources and track.source in origins:
            track.echo_of = (strong.name, track.source)
        elif track.source in sources and len(sources) <= len(origins):
            track.echo_of = (strong.name, others[0])


def _row_of_rank(counts: NDArray[np.float64], rank: float) -> int:
    return LOG_ROWS - 1 - int(counts.sum(axis=1)[::-1].cumsum().searchsorted(rank))


def _turned(counts: NDArray[np.float64], cycles: float) -> NDArray[np.float64]:
    bins, part = divmod(cycles * LOG_PHASE_BINS, 1)
    return (1 - part) * np.roll(counts, int(bins), 1) + part * np.roll(counts, int(bins) + 1, 1)


def _coarse(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    sectors = counts.reshape(len(counts), _SECTORS, -1).sum(axis=2)
    return np.add.reduceat(sectors, np.arange(0, len(counts), _BAND_ROWS))
