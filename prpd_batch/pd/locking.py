"""Rayleigh's test of whether pulses favour some phases, in each band of magnitude.

Each octave is tested alone, so that noise cannot hide what is above it. A sparse source has too
few pulses in any one octave, so all that lies above each half octave is tested too.
"""

import math

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, ROWS_PER_OCTAVE

# Discharges follow each cycle or half cycle, of one phase or of three. Harmonic 0 counts pulses.
_HARMONICS = np.array([0, 1, 2, 3, 4, 6, 12])
_WAVES = np.exp(2j * np.pi * np.outer(np.arange(LOG_PHASE_BINS), _HARMONICS) / LOG_PHASE_BINS)
_COUNT, _HALF = len(_HARMONICS), ROWS_PER_OCTAVE // 2
# Few sources show only in the higher harmonics, so chance should not get as many tries there.
_HANDICAP = np.array([0.0, 0, 0, 3, 3, 2, 4])
# A floor's ripple is smooth, and an instrument's slots of phase beat with the columns in even
# harmonics. So the third and sixth harmonics may be shallower.
_DEPTHS = np.array([0.0, 1, 1, 0.3, 1, 0.5, 1])

# By band and harmonic: the resultant's two parts, and the sum of each trial's squared resultant.
# For harmonic 0 those are the pulses, 0 and the trials. The sums of windows can be added.
type Sums = NDArray[np.float64]
_HALVES = LOG_ROWS // _HALF
_SHAPE = (2 * _HALVES, _COUNT, 3)


@compiled
def sums_by_pulse(log_counts: NDArray[np.uint32], covered: NDArray[np.bool_]) -> Sums:
    """Of the cells of a (160, 64) image that are not `covered`. Each pulse is a trial."""
    halves, sums = np.zeros((_HALVES, _COUNT), np.complex128), np.zeros(_SHAPE)
    for row in range(LOG_ROWS):
        if log_counts[row].sum():
            level = _level_noise(covered[row])
            for column in range(LOG_PHASE_BINS):
                if log_counts[row, column] and not covered[row, column]:
                    for h in range(_COUNT):
                        wave = _WAVES[column, h] - level[h]
                        halves[row // _HALF, h] += log_counts[row, column] * wave
    _add_trial(halves, 0, _HALVES, sums)
    for band in range(len(sums)):
        sums[band, :, 2] = sums[band, 0, 0]
    return sums


@compiled
def sums_by_cycle(
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
    cycles: NDArray[np.int64],
    covered: NDArray[np.bool_],
) -> Sums:
    """Of pulses in order of time. Each cycle is a trial, so a burst cannot pass for a cluster."""
    halves, sums = np.zeros((_HALVES, _COUNT), np.complex128), np.zeros(_SHAPE)
    level = np.zeros((LOG_ROWS, _COUNT), np.complex128)
    lowest, highest = _HALVES, 0
    for row in rows:
        lowest = min(lowest, max(row // _HALF - 1, 0))  # the octave that ends with it counts too
    for row in range(lowest * _HALF, LOG_ROWS):
        level[row] = _level_noise(covered[row])
    for i in range(len(rows)):
        row, column = rows[i], columns[i]
        if not covered[row, column]:
            highest = max(highest, row // _HALF + 1)
            for h in range(_COUNT):
                halves[row // _HALF, h] += _WAVES[column, h] - level[row, h]
        if i + 1 == len(rows) or cycles[i + 1] != cycles[i]:
            _add_trial(halves, lowest, highest, sums)
            halves[lowest:highest], highest = 0, 0
    return sums


@compiled
def locking(sums: Sums, least_depth: float) -> float:
    """-ln of the chance that noise favours some phases as much as the best band does.

    A band counts if its mean resultant is longer than `least_depth`, once or twice a cycle.
    """
    best = 0.0
    for band in sums:
        pulses, trials = band[0, 0], band[0, 2]
        for h in range(1, _COUNT):
            power = band[h, 0] ** 2 + band[h, 1] ** 2
            if trials > 1 and power > (least_depth * _DEPTHS[h] * pulses) ** 2:
                z = min(power / band[h, 2], trials)
                # Zar's approximation, which holds for a handful of trials too.
                surprise = 1 + 2 * trials - math.sqrt(1 + 4 * trials * (1 + trials - z))
                best = max(best, surprise - _HANDICAP[h])
    return best


@compiled
def _level_noise(covered: NDArray[np.bool_]) -> NDArray[np.complex128]:
    """What a pulse of level noise adds to each harmonic on average, if some cells are covered."""
    level, hidden = np.zeros(_COUNT, np.complex128), 0
    for column in range(LOG_PHASE_BINS):
        if covered[column]:
            hidden += 1
            for h in range(1, _COUNT):
                level[h] -= _WAVES[column, h]
    return level / max(LOG_PHASE_BINS - hidden, 1)


@compiled
def _add_trial(halves: NDArray[np.complex128], lowest: int, highest: int, sums: Sums) -> None:
    """Add one trial's half octaves to each octave, and to all that lies above each."""
    for h in range(_COUNT):
        above = previous = 0j
        for half in range(highest - 1, lowest - 1, -1):
            here = halves[half, h]
            above += here
            for band, total in ((2 * half, here + previous), (2 * half + 1, above)):
                sums[band, h, 0] += total.real
                sums[band, h, 1] += total.imag
                sums[band, h, 2] += total.real**2 + total.imag**2 if h else total.real > 0
            previous = here
