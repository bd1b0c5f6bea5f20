"""The kernel that every pulse passes through, once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled, inner, pulses_in, summing
from prpd_batch.pd.inputs import (
    CHARGE_BINS,
    LOG_PHASE_BINS,
    LOG_ROWS,
    PHASE_BINS,
    ROWS_PER_OCTAVE,
)
from prpd_batch.pd.pulses import Block

# Levels are a fine logarithmic axis that is wide enough for any unit, so it needs no first look.
LEVELS_PER_OCTAVE, LOWEST_OCTAVE, HIGHEST_OCTAVE = 32, -56, 32
LEVELS_PER_ROW = LEVELS_PER_OCTAVE // ROWS_PER_OCTAVE
LEVELS = (HIGHEST_OCTAVE - LOWEST_OCTAVE) * LEVELS_PER_OCTAVE
MAX_MAGNITUDE = 2.0**HIGHEST_OCTAVE
PHASE_TOLERANCE = 1e-6
TICK_S = 0.01

_STRIP = 512  # pulses handled at a time, so that the scratch arrays stay in the first cache
_FEW_TICKS = 4
_FLOAT_BIAS = (127 + LOWEST_OCTAVE) << 23
_LEVEL_SHIFT = 24 - LEVELS_PER_OCTAVE.bit_length()

# For one strip: arrays of words, and the first two of them as the floats that they hold.
type _Scratch = tuple[tuple[NDArray[np.uint32], ...], NDArray[np.float32], NDArray[np.float64]]


class Levels(NamedTuple):
    """Pulses by level and phase, on the part of the axis that is in use."""

    first: int
    counts: NDArray[np.uint32]  # (levels, 64); level 0 also holds magnitudes of zero

    def plus(self, other: "Levels") -> "Levels":
        parts = [part for part in (self, other) if len(part.counts)] or [self]
        if len(parts) == 1:
            return parts[0]
        first = min(part.first for part in parts)
        end = max(part.first + len(part.counts) for part in parts)
        counts = np.zeros((end - first, LOG_PHASE_BINS), np.uint32)
        for part in parts:
            counts[part.first - first :][: len(part.counts)] += part.counts
        return Levels(first, counts)


NO_LEVELS = Levels(0, np.zeros((0, LOG_PHASE_BINS), np.uint32))


@dataclass(frozen=True)
class Tally:
    """What the kernel gathers of one time window."""

    counts: NDArray[np.uint32]  # (scales, 401, 500); the last row is above the scale
    peaks: NDArray[np.float32]  # the largest magnitude in each tick
    # Pulses fill a tenth of the axis, so the kernel clears its levels only as it reaches them.
    _axis: NDArray[np.uint32]  # (LEVELS, 64)
    _reached: NDArray[np.int64]  # the first level and the end
    _scratch: _Scratch

    @classmethod
    def empty(cls, scales: int, duration_s: float) -> "Tally":
        size, seconds, bits, cell = (np.empty(words * _STRIP, np.uint32) for words in (1, 2, 1, 1))
        return cls(
            np.zeros((scales, CHARGE_BINS + 1, PHASE_BINS), np.uint32),
            np.zeros(round(duration_s / TICK_S), np.float32),
            np.empty((LEVELS, LOG_PHASE_BINS), np.uint32),
            np.zeros(2, np.int64),
            ((size, seconds, bits, cell), size.view(np.float32), seconds.view(np.float64)),
        )

    @property
    def levels(self) -> Levels:
        first, end = self._reached.tolist()
        return Levels(first, self._axis[first:end])

    def add(
        self,
        pulses: Block,
        span_s: tuple[float, float, float],
        factor: float,
        shift: float,
        scales: NDArray[np.float64],
        totals: NDArray[np.float64],
    ) -> int:
        """Add pulses up to the first that is invalid or outside the window, and say how many.

        `span_s` is the earliest time allowed, the window's start, and its end. `scales` are in the
        pulses' unit, which `factor` turns into the stored one. `shift` (0..1) is added to each
        phase. `totals` gathers the sum of magnitudes, the sum of squares, the largest, and how
        many equal it.
        """
        return _tally(
            *(pulses.records.view(np.uint32), pulses.phase, span_s, factor, shift, scales),
            self.counts.reshape(len(scales), (CHARGE_BINS + 1) * PHASE_BINS),
            *(self._axis.ravel(), self._reached, self.peaks.view(np.uint32), totals, self._scratch),
        )


@compiled
def _tally(
    words: NDArray[np.uint32],
    phase: NDArray[np.float64],
    span_s: tuple[float, float, float],
    factor: float,
    shift: float,
    scales: NDArray[np.float64],
    counts: NDArray[np.uint32],
    axis: NDArray[np.uint32],
    reached: NDArray[np.int64],
    peak_bits: NDArray[np.uint32],
    totals: NDArray[np.float64],
    scratch: _Scratch,
) -> int:
    """`words` are the records, three to each."""
    earliest_s, start_s, end_s = span_s
    (size_words, seconds_words, bits, cell), size, seconds = scratch
    limit = np.float32(MAX_MAGNITUDE / max(factor, 1.0))
    for first in range(0, len(phase), _STRIP):
        turns = phase[first : first + _STRIP]
        _unpack(words[3 * first :], len(turns), size_words, seconds_words)
        taken = _leading_valid(size, seconds, turns, limit, earliest_s, end_s)
        if taken:
            valid = turns[:taken]
            for s in range(len(scales)):
                _locate_linear(size, valid, shift, scales[s], cell)
                _count(cell, taken, counts[s])
            _add_up(size, taken, factor, bits, totals)
            _locate_level(bits, valid, shift, cell)
            _clear_levels(cell, taken, axis, reached)
            _count(cell, taken, axis)
            _note_largest(bits, taken, totals)
            if len(scales):  # a survey has no use for peaks
                _note_peaks(bits, seconds, taken, start_s, cell, peak_bits)
        if taken < len(turns):
            return first + taken
    return len(phase)


# Each step below is a loop of its own, without branches, so that it compiles to vector code.


@inner
def _unpack(
    words: NDArray[np.uint32], count: int, size: NDArray[np.uint32], seconds: NDArray[np.uint32]
) -> None:
    """As words, the fields are shuffled apart. As records, they would be fetched one by one."""
    for i in range(count):
        size[i] = words[np.uint64(3 * i)] & 0x7FFFFFFF  # without its sign
        seconds[np.uint64(2 * i)] = words[np.uint64(3 * i + 1)]
        seconds[np.uint64(2 * i + 1)] = words[np.uint64(3 * i + 2)]


@inner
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


@inner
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
        column = np.int32(column - PHASE_BINS) if column >= PHASE_BINS else column
        row = np.int32(min(size[i] * rows_per_unit, CHARGE_BINS - 1.0))
        row = np.int32(CHARGE_BINS) if size[i] > scale else row
        cell[i] = row * PHASE_BINS + min(column, np.int32(PHASE_BINS - 1))


@summing
def _add_up(
    size: NDArray[np.float32],
    count: int,
    factor: float,
    bits: NDArray[np.uint32],
    totals: NDArray[np.float64],
) -> None:
    """`bits` become those of the magnitudes in the stored unit."""
    total = squares = 0.0
    for i in range(count):
        value = np.float32(size[i] * factor)
        bits[i], wide = value.view(np.uint32), np.float64(value)
        total, squares = total + wide, squares + wide * wide
    totals[0] += total
    totals[1] += squares


@inner
def _locate_level(
    bits: NDArray[np.uint32], turns: NDArray[np.float64], shift: float, cell: NDArray[np.uint32]
) -> None:
    for i in range(len(turns)):
        # A float's bits are its logarithm but for a bow in each octave, which the cubic removes.
        m = np.float32(np.int32(bits[i] & 0x7FFFFF)) * np.float32(2.0**-23)
        bow = m * (np.float32(1) - m) * (np.float32(0.4228) - np.float32(0.1563) * m)
        octaves = np.int32(np.int32(bits[i]) + np.int32(bow * np.float32(2.0**23)) - _FLOAT_BIAS)
        level = min(max(np.int32(octaves >> _LEVEL_SHIFT), np.int32(0)), np.int32(LEVELS - 1))
        column = np.int32((turns[i] + shift) * LOG_PHASE_BINS) & (LOG_PHASE_BINS - 1)
        cell[i] = level * LOG_PHASE_BINS + column


@inner
def _extremes(values: NDArray[np.uint32], count: int) -> tuple[np.int64, np.int64]:
    low = high = values[0]
    for i in range(count):
        low, high = min(low, values[i]), max(high, values[i])
    return np.int64(low), np.int64(high)


@inner
def _clear_levels(
    cell: NDArray[np.uint32], count: int, axis: NDArray[np.uint32], reached: NDArray[np.int64]
) -> None:
    low, high = _extremes(cell, count)
    first, end = low // LOG_PHASE_BINS, high // LOG_PHASE_BINS + 1
    if not reached[1]:
        reached[0] = reached[1] = first
    for start, stop in ((first, reached[0]), (reached[1], end)):
        for at in range(start * LOG_PHASE_BINS, stop * LOG_PHASE_BINS):
            axis[np.uint64(at)] = 0
    reached[0], reached[1] = min(reached[0], first), max(reached[1], end)


@inner
def _count(cell: NDArray[np.uint32], count: int, image: NDArray[np.uint32]) -> None:
    for i in range(count):
        image[cell[i]] += 1


# Positive floats order as their bits do, and integer maxima are the faster.


@inner
def _note_largest(bits: NDArray[np.uint32], count: int, totals: NDArray[np.float64]) -> None:
    top = _extremes(bits, count)[1]
    largest = np.uint32(top).view(np.float32)
    if largest > totals[2]:
        totals[2], totals[3] = largest, 0
    if largest == totals[2]:
        equal = 0
        for i in range(count):
            equal += bits[i] == top
        totals[3] += equal


@inner
def _note_peaks(
    bits: NDArray[np.uint32],
    seconds: NDArray[np.float64],
    count: int,
    start_s: float,
    tick: NDArray[np.uint32],
    peak_bits: NDArray[np.uint32],
) -> None:
    last_tick = np.float64(len(peak_bits) - 1)
    for i in range(count):
        tick[i] = np.int32(min(max((seconds[i] - start_s) * (1 / TICK_S), 0.0), last_tick))
    low, high = _extremes(tick, count)
    if high - low >= _FEW_TICKS:
        for i in range(count):
            peak_bits[tick[i]] = max(peak_bits[tick[i]], bits[i])
        return
    for one in range(low, high + 1):
        top, wanted = peak_bits[one], np.uint32(one)
        for i in range(count):
            top = max(top, np.uint32(bits[i] * (tick[i] == wanted)))
        peak_bits[one] = top


def log_image(levels: Levels) -> tuple[NDArray[np.uint32], int]:
    """The (160, 64) image of `levels`, and the absolute row that its row 0 is.

    It ends at the largest pulse, unless that would push the typical pulse out of it.
    What lies beyond its six decades is counted in its first or last row.
    """
    image = np.zeros((LOG_ROWS, LOG_PHASE_BINS), np.uint32)
    return image, _fill_log_image(*levels, image) + LOWEST_OCTAVE * ROWS_PER_OCTAVE


@compiled
def _fill_log_image(first: int, counts: NDArray[np.uint32], image: NDArray[np.uint32]) -> int:
    above_zero = seen = highest = median = 0
    for at in range(max(1 - first, 0), len(counts)):
        above_zero += pulses_in(counts[at], 0, LOG_PHASE_BINS)
    for at in range(max(1 - first, 0), len(counts)):
        here = pulses_in(counts[at], 0, LOG_PHASE_BINS)
        if here:
            highest = (first + at) // LEVELS_PER_ROW
            median = highest if 2 * seen < above_zero else median
            seen += here
    base = min(highest - LOG_ROWS + 1, median - ROWS_PER_OCTAVE)
    for at in range(len(counts)):
        level = first + at
        row = image[min(max(level // LEVELS_PER_ROW - base, 0), LOG_ROWS - 1) if level else 0]
        for column in range(LOG_PHASE_BINS):
            row[column] += counts[at, column]
    return base


def levels_of(size: NDArray[np.float32], phase: NDArray[np.float64]) -> NDArray[np.uint32]:
    return _cells(size, phase, 0.0) // np.uint32(LOG_PHASE_BINS)


def log_cells(
    size: NDArray[np.float32], phase: NDArray[np.float64], shift: float, log_base: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The row and the column that each pulse has in `log_image`."""
    cell = _cells(size, phase, shift).astype(np.int64)
    rows = cell // (LOG_PHASE_BINS * LEVELS_PER_ROW) + (LOWEST_OCTAVE * ROWS_PER_OCTAVE - log_base)
    return np.minimum(np.maximum(rows, 0), LOG_ROWS - 1), cell & (LOG_PHASE_BINS - 1)


def _cells(
    size: NDArray[np.float32], phase: NDArray[np.float64], shift: float
) -> NDArray[np.uint32]:
    cell = np.empty(len(size), np.uint32)
    _fill_cells(size.view(np.uint32), phase, shift, cell)
    return cell


@compiled
def _fill_cells(
    bits: NDArray[np.uint32], phase: NDArray[np.float64], shift: float, cell: NDArray[np.uint32]
) -> None:
    _locate_level(bits, phase, shift, cell)
