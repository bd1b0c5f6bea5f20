"""The kernel that every pulse passes through, once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.inputs import (
    CHARGE_BINS,
    LOG_PHASE_BINS,
    LOG_ROWS,
    PHASE_BINS,
    ROWS_PER_OCTAVE,
)

# Levels are a fine logarithmic axis that is wide enough for any unit, so it needs no first look.
LEVELS_PER_OCTAVE, LOWEST_OCTAVE, HIGHEST_OCTAVE = 32, -56, 32
LEVELS = (HIGHEST_OCTAVE - LOWEST_OCTAVE) * LEVELS_PER_OCTAVE
MAX_MAGNITUDE = 2.0**HIGHEST_OCTAVE
PHASE_TOLERANCE = 1e-6
TICK_S = 0.01

_STRIP = 512  # pulses handled at a time, so that the scratch arrays stay in the first cache
_LEVELS_PER_ROW = LEVELS_PER_OCTAVE // ROWS_PER_OCTAVE


@dataclass(frozen=True)
class Tally:
    """What the kernel gathers of one time window."""

    counts: NDArray[np.uint32]  # (scales, 401, 500); the last row is above the scale
    levels: NDArray[np.uint32]  # (LEVELS, 64); level 0 also holds magnitudes of zero
    peaks: NDArray[np.float32]  # the largest magnitude in each tick

    @classmethod
    def empty(cls, scales: int, duration_s: float) -> "Tally":
        return cls(
            np.zeros((scales, CHARGE_BINS + 1, PHASE_BINS), np.uint32),
            np.zeros((LEVELS, LOG_PHASE_BINS), np.uint32),
            np.zeros(round(duration_s / TICK_S), np.float32),
        )


@compiled
def tally_pulses(
    records: NDArray[np.void],
    phase: NDArray[np.float64],
    span_s: tuple[float, float, float],
    factor: float,
    shift: float,
    scales: NDArray[np.float64],
    counts: NDArray[np.uint32],
    levels: NDArray[np.uint32],
    peaks: NDArray[np.float32],
    totals: NDArray[np.float64],
) -> int:
    """Add pulses to a window's Tally, up to the first that is invalid or outside it.

    `span_s` is the earliest time allowed, the window's start, and its end. `scales` are in the
    pulses' unit, which `factor` turns into the stored one. `shift` (0..1) is added to each phase.
    `totals` gathers the sum of magnitudes, the sum of squares, the largest, and how many equal it.
    Returns the number of pulses taken.
    """
    earliest_s, start_s, end_s = span_s
    size, seconds = np.empty(_STRIP, np.float32), np.empty(_STRIP, np.float64)
    scaled = np.empty(_STRIP, np.float32)
    cell, tick = np.empty(_STRIP, np.uint32), np.empty(_STRIP, np.uint32)
    sums, squares, end = np.zeros(_STRIP), np.zeros(_STRIP), len(phase)
    limit = np.float32(MAX_MAGNITUDE / max(factor, 1.0))
    for first in range(0, len(phase), _STRIP):
        strip, turns = records[first : first + _STRIP], phase[first : first + _STRIP]
        for i in range(len(turns)):
            size[i], seconds[i] = abs(strip[i]["magnitude"]), strip[i]["seconds"]
        taken = _leading_valid(size, seconds, turns, limit, earliest_s, end_s)
        for s in range(len(scales)):
            _locate_linear(size, turns[:taken], shift, scales[s], cell)
            _count(cell[:taken], counts[s].reshape(-1))
        for i in range(taken):
            scaled[i] = size[i] * factor
            tick[i] = np.int32(min(max((seconds[i] - start_s) * (1 / TICK_S), 0), len(peaks) - 1))
        _locate_level(scaled, turns[:taken], shift, cell)
        _count(cell[:taken], levels.reshape(-1))
        _note_peaks(scaled[:taken], tick, peaks, totals)
        for i in range(taken):
            sums[i] += np.float64(scaled[i])
            squares[i] += np.float64(scaled[i]) ** 2
        if taken < len(turns):
            end = first + taken
            break
    totals[0] += sums.sum()
    totals[1] += squares.sum()
    return end


# Each step below is a loop of its own, without branches, so that it compiles to vector code.


@compiled
def _leading_valid(
    size: NDArray[np.float32],
    seconds: NDArray[np.float64],
    turns: NDArray[np.float64],
    limit: np.float32,
    earliest_s: float,
    end_s: float,
) -> int:
    first_invalid = len(turns)
    for i in range(len(turns)):
        in_time = (seconds[i] >= earliest_s) & (seconds[i] < end_s)
        valid = in_time & (size[i] < limit) & (abs(turns[i] - 0.5) <= 0.5 + PHASE_TOLERANCE)
        first_invalid = min(first_invalid, len(turns) if valid else i)
    return first_invalid


@compiled
def _locate_linear(
    size: NDArray[np.float32],
    turns: NDArray[np.float64],
    shift: float,
    scale: float,
    cell: NDArray[np.uint32],
) -> None:
    rows_per_unit = CHARGE_BINS / scale
    for i in range(len(turns)):
        column = np.int32((turns[i] + shift) * PHASE_BINS)
        column = column - PHASE_BINS if column >= PHASE_BINS else column
        row = CHARGE_BINS if size[i] > scale else min(size[i] * rows_per_unit, CHARGE_BINS - 1)
        cell[i] = np.int32(row) * PHASE_BINS + np.minimum(column, PHASE_BINS - 1)


@compiled
def _locate_level(
    scaled: NDArray[np.float32], turns: NDArray[np.float64], shift: float, cell: NDArray[np.uint32]
) -> None:
    bits = scaled.view(np.int32)
    for i in range(len(turns)):
        # A float's bits are its logarithm but for a bow in each octave, which the cubic removes.
        m = np.float32(bits[i] & 0x7FFFFF) * np.float32(2.0**-23)
        bow = m * (np.float32(1) - m) * (np.float32(0.4228) - np.float32(0.1563) * m)
        octaves = (bits[i] + np.int32(bow * np.float32(2.0**23))) - ((127 + LOWEST_OCTAVE) << 23)
        level = np.minimum(np.maximum(np.int32(octaves) * LEVELS_PER_OCTAVE >> 23, 0), LEVELS - 1)
        column = np.int32((turns[i] + shift) * LOG_PHASE_BINS) & (LOG_PHASE_BINS - 1)
        cell[i] = level * LOG_PHASE_BINS + column


@compiled
def _count(cell: NDArray[np.uint32], image: NDArray[np.uint32]) -> None:
    for i in range(len(cell)):
        image[cell[i]] += 1


@compiled
def _note_peaks(
    scaled: NDArray[np.float32],
    tick: NDArray[np.uint32],
    peaks: NDArray[np.float32],
    totals: NDArray[np.float64],
) -> None:
    # Positive floats order as their bits do, and integer maxima are the faster.
    bits, peak_bits = scaled.view(np.uint32), peaks.view(np.uint32)
    top, strip_ticks = np.uint32(0), np.uint32(0)
    for i in range(len(scaled)):
        top = max(top, bits[i])
        strip_ticks |= tick[i] ^ tick[0]
    if strip_ticks:
        for i in range(len(scaled)):
            peak_bits[tick[i]] = max(peak_bits[tick[i]], bits[i])
    elif len(scaled):
        peak_bits[tick[0]] = max(peak_bits[tick[0]], top)
    largest = np.uint32(top).view(np.float32)
    if largest > totals[2]:
        totals[2], totals[3] = largest, 0
    if largest == totals[2]:
        for i in range(len(scaled)):
            totals[3] += bits[i] == top


@compiled
def log_image(levels: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], int]:
    """The (160, 64) image of `levels`, and the absolute row that its row 0 is.

    It ends at the largest pulse, unless that would push the typical pulse out of it.
    What lies beyond its six decades is counted in its first or last row.
    """
    per_level = np.zeros(LEVELS, np.int64)
    for level in range(LEVELS):
        for column in range(LOG_PHASE_BINS):
            per_level[level] += levels[level, column]
    above_zero = per_level[1:].sum()
    seen = highest = median = 0
    for level in range(1, LEVELS):
        if per_level[level]:
            highest = level // _LEVELS_PER_ROW
            median = highest if 2 * seen < above_zero else median
            seen += per_level[level]
    base = min(highest - LOG_ROWS + 1, median - ROWS_PER_OCTAVE)
    image = np.zeros((LOG_ROWS, LOG_PHASE_BINS), np.uint32)
    for level in range(LEVELS):
        if per_level[level]:
            row = min(max(level // _LEVELS_PER_ROW - base, 0), LOG_ROWS - 1) if level else 0
            for column in range(LOG_PHASE_BINS):
                image[row, column] += levels[level, column]
    return image, base + LOWEST_OCTAVE * ROWS_PER_OCTAVE


def levels_of(size: NDArray[np.float32], phase: NDArray[np.float64]) -> NDArray[np.uint32]:
    cell = np.empty(len(size), np.uint32)
    _locate_level(size, phase, 0.0, cell)
    return cell // np.uint32(LOG_PHASE_BINS)


def log_cells(
    size: NDArray[np.float32], phase: NDArray[np.float64], shift: float, log_base: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The row and the column that each pulse has in `log_image`."""
    cell = np.empty(len(size), np.uint32)
    _locate_level(size, phase, shift, cell)
    rows = (cell // (LOG_PHASE_BINS * _LEVELS_PER_ROW)).astype(np.int64)
    rows += LOWEST_OCTAVE * ROWS_PER_OCTAVE - log_base
    return rows.clip(0, LOG_ROWS - 1), (cell % LOG_PHASE_BINS).astype(np.int64)
