"""The rhythm of a window's first pulses: how long after a pulse of like size each one comes.

Time is counted in cycles of the test voltage, so that 50 Hz and 60 Hz give the same gaps.
"""

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.binning import LEVELS_PER_OCTAVE, LEVELS_PER_ROW, LOWEST_OCTAVE, levels_of
from prpd_batch.pd.compiled import compiled, inner, pulses_in
from prpd_batch.pd.inputs import (
    GAP_BINS,
    GAP_COLUMNS,
    GAP_ROWS,
    LOG_PHASE_BINS,
    LOG_ROWS,
    ROWS_PER_OCTAVE,
    TRAIN_PULSES,
)
from prpd_batch.pd.pulses import Block

TICKS = 4096  # in a cycle
_EDGES_CYCLES = (0.02, 0.08, 0.31, 0.75, 1.25, 8.0)
_LIKE_ROWS = 2  # quarter octaves, up or down
_QUARTER_BITS = (LEVELS_PER_OCTAVE // 4 - 1).bit_length()
_COLUMN_BITS = (TICKS // GAP_COLUMNS - 1).bit_length()

# (2, pulses), in order of time: ticks since the last pulse, and levels of magnitude. The ticks
# up to a pulse, modulo TICKS, are its phase.
type PulseTrain = NDArray[np.int32]

NO_TRAIN: PulseTrain = np.empty((2, 0), np.int32)


def pulse_train(pulses: Block, factor: float, shift: float, frequency_hz: float) -> PulseTrain:
    """`factor` turns magnitudes into the stored unit, and `shift` is added to each phase."""
    (records, phase), train = pulses, np.empty((2, len(pulses.phase)), np.int32)
    if not _count_ticks(records, phase, shift, frequency_hz, train[0]):
        order = np.argsort(records["seconds"], kind="stable")
        records, phase = records[order], phase[order]
        _count_ticks(records, phase, shift, frequency_hz, train[0])
    train[1] = levels_of(abs(records["magnitude"]) * np.float32(factor), phase)
    return train


@compiled
def _count_ticks(
    records: NDArray[np.void],
    phase: NDArray[np.float64],
    shift: float,
    frequency_hz: float,
    steps: NDArray[np.int32],
) -> bool:
    """Phase gives the part of a cycle and the clock only whole ones, so neither need be exact.

    Returns whether the pulses were in order.
    """
    in_order, last_tick = True, 0
    for i in range(len(phase)):
        tick = int((phase[i] + shift) * TICKS)
        part = (tick - last_tick) & (TICKS - 1)
        waited_s = records[i]["seconds"] - records[max(i - 1, 0)]["seconds"]
        cycles = min(max(waited_s * frequency_hz - part / TICKS + 0.5, 0.0), 2.0**18)
        steps[i], last_tick = part + TICKS * int(cycles), tick
        in_order &= waited_s >= 0
    return in_order


def place_train(
    train: PulseTrain, log_counts: NDArray[np.uint32], log_base: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The tick of each pulse that the image shows, and its level above the image's lowest row."""
    ticks, levels = np.empty((2, train.shape[1]), np.int64)
    shown = _place(train, log_counts, log_base, ticks, levels)
    return ticks[:shown], levels[:shown]


@compiled
def _place(
    train: PulseTrain,
    log_counts: NDArray[np.uint32],
    log_base: int,
    ticks: NDArray[np.int64],
    levels: NDArray[np.int64],
) -> int:
    bottom = (log_base - LOWEST_OCTAVE * ROWS_PER_OCTAVE) * LEVELS_PER_ROW
    lowest, highest = _lowest_row(log_counts) * LEVELS_PER_ROW, LOG_ROWS * LEVELS_PER_ROW - 1
    tick = shown = 0
    for i in range(train.shape[1] if lowest else 0):
        tick += train[0, i]
        level = min(train[1, i] - bottom, highest) - lowest
        ticks[np.uint64(shown)], levels[np.uint64(shown)] = tick, level
        shown += (level >= 0) & (train[1, i] > 0)
    return shown


@inner
def _lowest_row(log_counts: NDArray[np.uint32]) -> int:
    """0 if there is none. Row 0 gathers whatever lies below the image, so it has no shape."""
    for row in range(1, LOG_ROWS):
        if pulses_in(log_counts[row], 0, LOG_PHASE_BINS):
            return row
    return 0


def gap_image(
    train: PulseTrain, log_counts: NDArray[np.uint32], log_base: int
) -> NDArray[np.uint16]:
    ticks, levels = place_train(train, log_counts, log_base)
    gaps = np.zeros((GAP_ROWS, GAP_COLUMNS, GAP_BINS), np.uint16)
    levels >>= _QUARTER_BITS
    columns = ticks & (TICKS - 1)
    columns >>= _COLUMN_BITS
    count_gaps(ticks, levels, columns, 1.0, gaps)
    return gaps.reshape(GAP_ROWS, -1)


@compiled
def count_gaps[T: np.number](
    ticks: NDArray[np.int64],
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
    pace: float,
    gaps: NDArray[T],
) -> None:
    """Add the first pulses to (half octaves, GAP_COLUMNS, GAP_BINS). `rows` are quarter octaves.

    `ticks` ascend. `pace` makes the gaps so many times shorter.
    """
    latest = np.empty(2 * (GAP_ROWS + _LIKE_ROWS), np.int64)
    for row in range(len(latest)):
        latest[row] = -(2**40)
    for i in range(min(len(ticks), TRAIN_PULSES)):
        at, like = np.uint64(rows[i]), -(2**40)  # unsigned, so that no index is tested for a wrap
        for near in range(2 * _LIKE_ROWS + 1):
            like = max(like, latest[at + np.uint64(near)])
        latest[at + np.uint64(_LIKE_ROWS)] = ticks[i]
        longer = 0
        for edge in range(len(_EDGES_CYCLES)):
            longer += ticks[i] - like > int(_EDGES_CYCLES[edge] * TICKS * pace)
        gaps[at >> np.uint64(1), np.uint64(columns[i]), np.uint64(longer)] += 1
