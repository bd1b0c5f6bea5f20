"""What else a grid of numbers could be, when nothing says that it is a count matrix."""

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.inputs import CHARGE_BINS, PHASE_BINS

_FEWEST_CYCLES, _SLOTS = 25, range(32, 385)
_MOST_BINS = 1024
_BAND = 0.85  # the share of phases at which a floor of noise has pulses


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
    """`transposed` or `descending`, if the counts look so. Noise is low and at all phases."""
    lit = cells > 0
    by_row, by_column = lit.mean(axis=1), lit.mean(axis=0)
    rows, columns = cells.shape
    if not lit.any() or (
        by_row.all() and by_column.all() and by_column.min() > by_column.max() / 4
    ):
        return ""
    if cells.shape == (PHASE_BINS, CHARGE_BINS) or (rows in (360, 720) and columns % 180):
        return "transposed"
    if min(rows, columns) < 16:
        return ""
    bands = np.flatnonzero(by_column > _BAND)
    at_an_edge = len(bands) and (bands[0] < columns / 6 or bands[-1] >= columns * 5 / 6)
    is_one_band = len(bands) and np.ptp(bands) < columns / 2
    if at_an_edge and is_one_band and by_row.max() < _BAND and min(by_row[0], by_row[-1]) > 0:
        return "transposed" if bands[0] < columns / 6 else "transposed descending"
    floor = np.flatnonzero(by_row > _BAND)
    is_top_empty = by_row[: rows // 8].mean() < 0.05
    return (
        "descending"
        if len(floor) and floor[-1] >= rows * 0.9 and floor[0] > rows / 2 and is_top_empty
        else ""
    )
