"""Choosing the charge scales at which a recording is shown."""

import math

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.inputs import ROWS_PER_OCTAVE
from prpd_batch.pd.units import tidy

MAX_SCALES = 16
_MAX_CHOSEN = 3
_OUTLIERS = 1e-4  # the share of pulses that may lie above the top scale
_CLUSTER = 20  # so many pulses are a source, not strays
_EMPTY_SCALES = {"C": 1e-10}


def ladder_above(value: float) -> float:
    """The lowest of 1, 2, 5, 10, 20, ... that is at least `value`."""
    decade = 10.0 ** math.floor(math.log10(value))
    return next(rung for step in (1, 2, 5, 10, 20) if (rung := tidy(step * decade)) >= value)


def choose_scales(
    per_row: NDArray[np.int64], noise: NDArray[np.bool_], log_base: int, largest: float, unit: str
) -> tuple[float, ...]:
    """One scale that holds the activity, and lower ones for what sinks into its bottom row.

    `per_row` is the number of pulses in each row of the logarithmic image. Ascending.
    """
    if not largest > 0:
        return (_EMPTY_SCALES.get(unit, 1.0),)
    activity = per_row * ~noise
    if activity.sum() < _CLUSTER:
        activity = per_row
    below = activity.cumsum()
    total = int(below[-1])

    def top_of(pulses: float) -> float:
        """The magnitude under which the lowest `pulses` lie."""
        row = int(below.searchsorted(pulses))
        return min(float(2 ** ((log_base + row + 1) / ROWS_PER_OCTAVE)), largest)

    def under(magnitude: float) -> int:
        row = math.floor(math.log2(magnitude) * ROWS_PER_OCTAVE) - log_base - 1
        return int(below[min(row, len(below) - 1)]) if row >= 0 else 0

    top = top_of(total * (1 - _OUTLIERS))
    if top_of(total - _CLUSTER + 1) > 5 * top:
        top = top_of(total - 2)
    scales = [ladder_above(top)]
    while len(scales) < _MAX_CHOSEN:
        sunk, barely_shown = under(scales[0] / 100), under(scales[0] / 30)
        is_apart = sunk > 2 * (barely_shown - sunk)
        if sunk < _CLUSTER or not (is_apart or sunk > total / 2):
            break
        scales.insert(0, ladder_above(top_of(barely_shown * 0.999)))
    return tuple(scales)
