"""Background noise: finding it, and making the paper's binary image without it.

Noise is a band at all phases. So is a free particle's cloud, but that spreads over several
octaves of magnitude at a few pulses a cycle, where noise is narrow, or dense, or both.
"""

import math

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.inputs import (
    BINARY_SIZE,
    CHARGE_BINS,
    LOG_PHASE_BINS,
    LOG_ROWS,
    PHASE_BINS,
    ROWS_PER_OCTAVE,
)

_SECTORS = 16
_MAX_BANDS = 3  # a floor, and radio carriers above it
_EDGE = 8  # a band ends where its density is this many times below its peak
_NARROW_ROWS, _WIDE_ROWS = 1.25 * ROWS_PER_OCTAVE, 3.5 * ROWS_PER_OCTAVE
_PARTICLE_RATE_HZ = 150  # a particle lands at most about twice a cycle
_MIN_PULSES = 100
_ROW_RATIO = 2 ** (1 / ROWS_PER_OCTAVE)


@compiled
def noise_rows(log_counts: NDArray[np.uint32], duration_s: float) -> NDArray[np.bool_]:
    """Which rows of a (160, 64) logarithmic image lie in a band of noise."""
    everywhere = _at_all_phases(log_counts)
    density = np.empty(LOG_ROWS)
    for row in range(LOG_ROWS):
        density[row] = everywhere[row] / _ROW_RATIO**row
    noise = np.zeros(LOG_ROWS, np.bool_)
    for _ in range(_MAX_BANDS):
        peak = int(density.argmax())
        if density[peak] == 0:
            break
        low, high = _reach(density, peak, -1), _reach(density, peak, 1) + 1
        pulses = everywhere[low:high].sum()
        dense = pulses > _PARTICLE_RATE_HZ * duration_s
        if pulses < _MIN_PULSES or high - low > (_WIDE_ROWS if dense else _NARROW_ROWS):
            break
        if not _is_level(log_counts[low:high]):
            break
        low -= _tail(log_counts, low, -1)
        high += _tail(log_counts, high - 1, 1)
        noise[low:high], density[low:high] = True, 0
    return noise


@compiled
def _at_all_phases(log_counts: NDArray[np.uint32]) -> NDArray[np.float64]:
    """The pulses in each row that even its second quietest sector of phase has its share of."""
    everywhere = np.zeros(LOG_ROWS)
    width = LOG_PHASE_BINS // _SECTORS
    for row in range(LOG_ROWS):
        quietest = second = math.inf
        for sector in range(_SECTORS):
            count = float(log_counts[row, sector * width : (sector + 1) * width].sum())
            quietest, second = min(quietest, count), min(second, max(quietest, count))
        everywhere[row] = second * _SECTORS
    return everywhere


@compiled
def _is_level(band: NDArray[np.uint32]) -> bool:
    """Whether a third of the cycle has one density, as noise does even under a source."""
    width = LOG_PHASE_BINS // _SECTORS
    sectors = np.empty(_SECTORS)
    for sector in range(_SECTORS):
        sectors[sector] = band[:, sector * width : (sector + 1) * width].sum()
    quietest = sectors.min()
    return bool((sectors <= 1.3 * quietest + 3 * math.sqrt(quietest)).sum() > _SECTORS / 3)


@compiled
def _reach(density: NDArray[np.float64], peak: int, step: int) -> int:
    row = peak
    while 0 <= row + step < LOG_ROWS and density[row + step] * _EDGE > density[peak]:
        row += step
    return row


@compiled
def _tail(log_counts: NDArray[np.uint32], edge: int, step: int) -> int:
    """For how many rows past its edge a band goes on falling steeply."""
    row = edge
    while 0 <= row + step < LOG_ROWS and abs(row - edge) < ROWS_PER_OCTAVE:
        beyond = log_counts[row + step].sum()
        if beyond == 0 or beyond > 0.7 * log_counts[row].sum():
            break
        row += step
    return abs(row - edge)


@compiled
def binarise(
    counts: NDArray[np.uint32], scale: float, noise: NDArray[np.bool_], log_base: int
) -> tuple[NDArray[np.uint8], int]:
    """The paper's (100, 100) image of (400, 500) counts, and the pulses removed as noise.

    In a row that noise reaches, a cell survives only if it stands clear of that row's background.
    """
    tall, wide = CHARGE_BINS // BINARY_SIZE, PHASE_BINS // BINARY_SIZE
    noisy = np.zeros(BINARY_SIZE, np.bool_)
    for row in range(LOG_ROWS):
        if noise[row]:
            bottom = min(_ROW_RATIO ** float(log_base + row) / scale, 1.0) * BINARY_SIZE
            noisy[int(bottom) : int(bottom * _ROW_RATIO) + 1] = True
    binary = np.zeros((BINARY_SIZE, BINARY_SIZE), np.uint8)
    band, cells = np.empty(PHASE_BINS, np.uint32), np.empty(BINARY_SIZE, np.int64)
    removed = 0
    for row in range(BINARY_SIZE):
        band[:] = 0
        for fine in range(row * tall, (row + 1) * tall):
            for column in range(PHASE_BINS):
                band[column] += counts[fine, column]
        for column in range(BINARY_SIZE):
            cells[column] = 0
            for fine in range(wide):
                cells[column] += band[column * wide + fine]
        clear = _clear_of_background(cells) if noisy[row] else 0.0
        for column in range(BINARY_SIZE):
            binary[row, column] = cells[column] > clear
            removed += cells[column] * (cells[column] <= clear)
    return binary, removed


@compiled
def _clear_of_background(cells: NDArray[np.int64]) -> float:
    """Five standard deviations above the quietest quarter of the cycle."""
    quarter, quietest = BINARY_SIZE // 4, math.inf
    for start in range(0, BINARY_SIZE, 5):
        total = 0
        for column in range(start, start + quarter):
            total += cells[column % BINARY_SIZE]
        quietest = min(quietest, total / quarter)
    return 1.1 * quietest + 5 * math.sqrt(quietest) + 3
