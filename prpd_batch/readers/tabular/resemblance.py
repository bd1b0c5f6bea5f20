"""What else a grid of numbers could be, when nothing says that it is a count matrix."""

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.inputs import CHARGE_BINS, PHASE_BINS

_FEWEST_CYCLES, _SLOTS = 25, range(32, 385)
_MOST_BINS = 1024
_BAND = 0.85  # the share of phases at which a floor of noise has pulses
_TRANSPOSED_MARGIN, _DESCENDING_MARGIN = 2.5, 3.5  # in log odds
_FEWEST_COUNTS = 100  # for a pattern to have a shape


def could_be_prps(cells: NDArray[np.float64]) -> bool:
    """Counts thin out to ones at a cluster's edge, and change smoothly with magnitude.

    Levels start at a threshold, and one cycle resembles a distant one as much as the next.
    """
    lit = cells[cells != 0]
    if len(cells) < _FEWEST_CYCLES or cells.shape[1] not in _SLOTS or not len(lit):
        return False
    if len(cells) > _MOST_BINS or ((lit < 0) | (lit != np.rint(lit))).any() or _is_speckled(cells):
        return True
    ones = (lit == 1).mean()
    roots = np.sqrt(cells)
    # The difference between neighbouring rows, over that between any two.
    roughness = np.square(np.diff(roots, axis=0)).mean(axis=0).sum() / 2
    roughness /= roots.var(axis=0).sum() or 1
    if ones < 0.02:
        return bool(roughness > 0.25)
    dispersion = np.square(np.diff(cells, axis=0)).sum() / (cells[1:] + cells[:-1]).sum()
    used = np.flatnonzero(cells.any(axis=1))
    is_confined = used[-1] - used[0] < 0.6 * len(cells)
    return not (0.7 < dispersion < 1.4 or roughness < 0.7 or is_confined or ones > 0.5)


def _is_speckled(cells: NDArray[np.float64]) -> bool:
    """Whether many large values stand next to nearly nothing, both ways, as counts seldom do."""
    padded, large = np.pad(cells, 1, "edge"), cells >= 8
    down = np.minimum(padded[:-2, 1:-1], padded[2:, 1:-1])
    across = np.minimum(padded[1:-1, :-2], padded[1:-1, 2:])
    return bool((large & (np.maximum(down, across) < cells / 8)).sum() > 0.2 * large.sum())


def other_orientation(cells: NDArray[np.float64]) -> str:
    """`transposed`, `descending` or both, if the counts look so."""
    lit = cells > 0
    by_row, by_column = lit.mean(axis=1), lit.mean(axis=0)
    rows, columns = cells.shape
    if not lit.any() or (
        by_row.all() and by_column.all() and by_column.min() > by_column.max() / 4
    ):
        return ""
    if cells.shape == (PHASE_BINS, CHARGE_BINS) or (rows in (360, 720) and columns % 180):
        return "transposed"
    if min(rows, columns) < 16 or cells.sum() < _FEWEST_COUNTS:
        return ""
    roots = np.sqrt(cells.clip(0))
    down, across = roots.sum(axis=1), roots.sum(axis=0)
    upright, falling = _like_magnitude(down), _like_magnitude(down[::-1])
    turned, turned_falling = _like_magnitude(across), _like_magnitude(across[::-1])
    if max(turned, turned_falling) > max(upright, falling) + _TRANSPOSED_MARGIN:
        return "transposed" if turned >= turned_falling else "transposed descending"
    floor = np.flatnonzero(by_row > _BAND)  # noise is low, and at all phases
    is_floor_high = len(floor) and floor[-1] >= rows * 0.9 and floor[0] > rows / 2
    is_top_empty = by_row[: rows // 8].mean() < 0.05
    is_falling = (is_floor_high and is_top_empty) or falling > upright + _DESCENDING_MARGIN
    return "descending" if is_falling else ""


def _like_magnitude(profile: NDArray[np.float64]) -> float:
    """The log odds, but for a constant, that an axis is rising magnitude and not phase.

    Pulses repeat half a cycle later and wrap round the cycle's ends. In magnitude they lie low, and
    stop short of the top. The weights are a logistic fit to simulated recordings.
    """
    share = profile / profile.sum()
    repeats = np.sqrt(share * np.roll(share, len(share) // 2)).sum()
    centre = share @ np.linspace(0, 1, len(share))
    first, last = profile[[0, -1]] / profile.max()
    wraps = np.sqrt(min(first, last))
    return float(1.8 * first - 2.3 * last - 3.5 * repeats - 1.9 * (centre + wraps))
