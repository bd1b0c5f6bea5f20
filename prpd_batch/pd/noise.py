"""Background noise: finding it, and making the paper's binary image without it.

Noise is a band at all phases. So is a free particle's cloud, but that spreads over several
octaves of magnitude at a few pulses a cycle, where noise is narrow, or dense, or both.
"""

import math

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled, inner, pulses_in, total
from prpd_batch.pd.inputs import (
    BINARY_SIZE,
    CHARGE_BINS,
    LOG_PHASE_BINS,
    LOG_ROWS,
    PHASE_BINS,
    ROWS_PER_OCTAVE,
)

_SECTORS = 16
_SECTOR_COLUMNS = LOG_PHASE_BINS // _SECTORS
_MAX_BANDS = 3  # a floor, and radio carriers above it
_EDGE = 8  # a band ends where its density is this many times below its peak
_NARROW_ROWS, _WIDE_ROWS = 1.25 * ROWS_PER_OCTAVE, 3.5 * ROWS_PER_OCTAVE
_PARTICLE_RATE_HZ = 150  # a particle lands at most about twice a cycle
_MIN_PULSES = 100
_ROW_RATIO = 2 ** (1 / ROWS_PER_OCTAVE)


def noise_rows(log_counts: NDArray[np.uint32], duration_s: float) -> NDArray[np.bool_]:
    """Which rows of a (160, 64) logarithmic image lie in a band of noise."""
    noise = np.zeros(LOG_ROWS, np.bool_)
    _mark_bands(log_counts, duration_s, noise)
    return noise


@compiled
def _mark_bands(
    log_counts: NDArray[np.uint32], duration_s: float, noise: NDArray[np.bool_]
) -> None:
    everywhere, density, sectors = np.empty(LOG_ROWS), np.empty(LOG_ROWS), np.empty(_SECTORS)
    for row in range(LOG_ROWS):
        everywhere[row] = _at_all_phases(log_counts[row])
        density[row] = everywhere[row] / _ROW_RATIO**row
    for _ in range(_MAX_BANDS):
        peak = 0
        for row in range(LOG_ROWS):
            peak = row if density[row] > density[peak] else peak
        if density[peak] == 0:
            break
        low, high = _reach(density, peak, -1), _reach(density, peak, 1) + 1
        pulses = total(everywhere, low, high)
        dense = pulses > _PARTICLE_RATE_HZ * duration_s
        if pulses < _MIN_PULSES or high - low > (_WIDE_ROWS if dense else _NARROW_ROWS):
            break
        if not _is_level(log_counts[low:high], sectors):
            break
        for row in range(low - _tail(log_counts, low, -1), high + _tail(log_counts, high - 1, 1)):
            noise[row], density[row] = True, 0


@inner
def _at_all_phases(cells: NDArray[np.uint32]) -> int:
    """The pulses in a row that even its second quietest sector of phase has its share of."""
    quietest = second = 2**40
    for sector in range(_SECTORS):
        count = pulses_in(cells, sector * _SECTOR_COLUMNS, _SECTOR_COLUMNS)
        quietest, second = min(quietest, count), min(second, max(quietest, count))
    return second * _SECTORS


@inner
def _is_level(band: NDArray[np.uint32], sectors: NDArray[np.float64]) -> bool:
    """Whether a third of the cycle has one density, as noise does even under a source."""
    quietest, level = math.inf, 0
    for sector in range(_SECTORS):
        sectors[sector] = 0
        for row in range(len(band)):
            sectors[sector] += pulses_in(band[row], sector * _SECTOR_COLUMNS, _SECTOR_COLUMNS)
        quietest = min(quietest, sectors[sector])
    for sector in range(_SECTORS):
        level += sectors[sector] <= 1.3 * quietest + 3 * math.sqrt(quietest)
    return level > _SECTORS / 3


@inner
def _reach(density: NDArray[np.float64], peak: int, step: int) -> int:
    row = peak
    while 0 <= row + step < LOG_ROWS and density[row + step] * _EDGE > density[peak]:
        row += step
    return row


@inner
def _tail(log_counts: NDArray[np.uint32], edge: int, step: int) -> int:
    """For how many rows past its edge a band goes on falling steeply."""
    row = edge
    while 0 <= row + step < LOG_ROWS and abs(row - edge) < ROWS_PER_OCTAVE:
        beyond = pulses_in(log_counts[row + step], 0, LOG_PHASE_BINS)
        if beyond == 0 or beyond > 0.7 * pulses_in(log_counts[row], 0, LOG_PHASE_BINS):
            break
        row += step
    return abs(row - edge)


def binarise(
    counts: NDArray[np.uint32], scale: float, noise: NDArray[np.bool_], log_base: int
) -> tuple[NDArray[np.uint8], int]:
    """The paper's (100, 100) image of (400, 500) counts, and the pulses removed as noise.

    In a row that noise reaches, a cell survives only if it stands clear of that row's background.
    """
    binary, noisy = np.empty((BINARY_SIZE, BINARY_SIZE), np.uint8), np.zeros(BINARY_SIZE, np.bool_)
    scratch = np.empty(PHASE_BINS, np.uint32), np.empty(BINARY_SIZE, np.int64)
    return binary, _binarise(counts, scale, noise, log_base, binary, noisy, *scratch)


@compiled
def _binarise(
    counts: NDArray[np.uint32],
    scale: float,
    noise: NDArray[np.bool_],
    log_base: int,
    binary: NDArray[np.uint8],
    noisy: NDArray[np.bool_],
    band: NDArray[np.uint32],
    cells: NDArray[np.int64],
) -> int:
    tall, wide = CHARGE_BINS // BINARY_SIZE, PHASE_BINS // BINARY_SIZE
    for row in range(LOG_ROWS):
        if noise[row]:
            bottom = min(_ROW_RATIO ** float(log_base + row) / scale, 1.0) * BINARY_SIZE
            for reached in range(int(bottom), min(int(bottom * _ROW_RATIO) + 1, BINARY_SIZE)):
                noisy[reached] = True
    removed = 0
    for row in range(BINARY_SIZE):
        for column in range(PHASE_BINS):
            pulses = 0
            for fine in range(tall):
                pulses += counts[row * tall + fine, column]
            band[column] = pulses
        for column in range(BINARY_SIZE):
            cells[column] = pulses_in(band, column * wide, wide)
        clear = _clear_of_background(cells) if noisy[row] else 0.0
        for column in range(BINARY_SIZE):
            binary[row, column] = cells[column] > clear
            removed += cells[column] * (cells[column] <= clear)
    return removed


@inner
def _clear_of_background(cells: NDArray[np.int64]) -> float:
    """Five standard deviations above the quietest quarter of the cycle."""
    quarter, quietest = BINARY_SIZE // 4, math.inf
    for start in range(0, BINARY_SIZE, 5):
        pulses = 0
        for column in range(start, start + quarter):
            pulses += cells[column % BINARY_SIZE]
        quietest = min(quietest, pulses / quarter)
    return 1.1 * quietest + 5 * math.sqrt(quietest) + 3
