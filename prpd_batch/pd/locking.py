"""Rayleigh's test of whether pulses favour some phases, in each band of magnitude.

Each octave is tested alone, so that noise cannot hide what is above it. A sparse source has too
few pulses in any one octave, so all that lies above each half octave is tested too.
"""

import math

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled, inner, pulses_in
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
type _Waves = NDArray[np.complex128]
_HALVES = LOG_ROWS // _HALF
_SHAPE = (2 * _HALVES, _COUNT, 3)


def sums_by_pulse(
    log_counts: NDArray[np.uint32], covered: NDArray[np.bool_], wanted: NDArray[np.bool_]
) -> Sums:
    """Of the `wanted` rows of a (160, 64) image, but for `covered` cells. Each pulse is a trial."""
    halves, level, sums = _scratch()
    _sum_pulses(log_counts, covered, wanted, halves, level[0], sums)
    sums[:, :, 2] = sums[:, :1, 0]
    return sums


def sums_by_cycle(
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
    cycles: NDArray[np.int64],
    covered: NDArray[np.bool_],
) -> Sums:
    """Of pulses in order of time. Each cycle is a trial, so a burst cannot pass for a cluster."""
    halves, level, sums = _scratch()
    if len(rows):
        _sum_cycles(rows, columns, cycles, covered, halves, level, sums)
    return sums


def _scratch() -> tuple[_Waves, _Waves, Sums]:
    halves, level = (np.zeros((rows, _COUNT), np.complex128) for rows in (_HALVES, LOG_ROWS))
    return halves, level, np.zeros(_SHAPE)


@compiled
def _sum_pulses(
    log_counts: NDArray[np.uint32],
    covered: NDArray[np.bool_],
    wanted: NDArray[np.bool_],
    halves: _Waves,
    level: _Waves,
    sums: Sums,
) -> None:
    for row in range(LOG_ROWS):
        if wanted[row] and pulses_in(log_counts[row], 0, LOG_PHASE_BINS):
            _level_noise(covered[row], level)
            for column in range(LOG_PHASE_BINS):
                if log_counts[row, column] and not covered[row, column]:
                    for h in range(_COUNT):
                        wave = _WAVES[column, h] - level[h]
                        halves[row // _HALF, h] += log_counts[row, column] * wave
    _add_trial(halves, 0, _HALVES, sums)


@compiled
def _sum_cycles(
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
    cycles: NDArray[np.int64],
    covered: NDArray[np.bool_],
    halves: _Waves,
    level: _Waves,
    sums: Sums,
) -> None:
    bottom, top, highest = LOG_ROWS, 0, 0
    for i in range(len(rows)):
        bottom, top = min(bottom, rows[i]), max(top, rows[i])
    lowest = max(bottom // _HALF - 1, 0)  # the octave that ends with it counts too
    for row in range(bottom, top + 1):
        _level_noise(covered[row], level[row])
    for i in range(len(rows)):
        row, column = rows[i], columns[i]
        if not covered[row, column]:
            highest = max(highest, row // _HALF + 1)
            for h in range(_COUNT):
                halves[row // _HALF, h] += _WAVES[column, h] - level[row, h]
        if i + 1 == len(rows) or cycles[i + 1] != cycles[i]:
            _add_trial(halves, lowest, highest, sums)
            highest = 0


@compiled
def locking(sums: Sums, least_depth: float) -> float:
    """-ln of the chance that noise favours some phases as much as the best band does.

    A band counts if its mean resultant is longer than `least_depth`, once or twice a cycle.
    """
    best = 0.0
    for at in range(len(sums)):
        band = sums[at]
        pulses, trials = band[0, 0], band[0, 2]
        for h in range(1, _COUNT):
            power = band[h, 0] ** 2 + band[h, 1] ** 2
            if trials > 1 and power > (least_depth * _DEPTHS[h] * pulses) ** 2:
                z = min(power / band[h, 2], trials)
                # Zar's approximation, which holds for a handful of trials too.
                surprise = 1 + 2 * trials - math.sqrt(1 + 4 * trials * (1 + trials - z))
                best = max(best, surprise - _HANDICAP[h])
    return best


@inner
def _level_noise(covered: NDArray[np.bool_], level: _Waves) -> None:
    """What a pulse of level noise adds to each harmonic on average, if some cells are covered."""
    shown = LOG_PHASE_BINS
    for h in range(_COUNT):
        level[h] = 0
    for column in range(LOG_PHASE_BINS):
        if covered[column]:
            shown -= 1
            for h in range(1, _COUNT):
                level[h] -= _WAVES[column, h]
    for h in range(_COUNT):
        level[h] = complex(level[h].real / max(shown, 1), level[h].imag / max(shown, 1))


@inner
def _add_trial(halves: _Waves, lowest: int, highest: int, sums: Sums) -> None:
    """Move one trial's half octaves to each octave, and to all that lies above each."""
    for h in range(_COUNT):
        above = previous = 0j
        for half in range(highest - 1, lowest - 1, -1):
            at = np.uint64(half)  # unsigned, so that no index is tested for a wrap
            here, halves[at, h] = halves[at, h], 0
            above += here
            for band, resultant in ((at + at, here + previous), (at + at + np.uint64(1), above)):
                x, y = resultant.real, resultant.imag
                sums[band, h, 0] += x
                sums[band, h, 1] += y
                sums[band, h, 2] += x * x + y * y if h else x > 0
            previous = here
