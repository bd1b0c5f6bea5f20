"""What the pulses' times show and an image cannot: bursts, and a source that has lost sync.

Without sync every source smears over the cycle, but its times still keep step with its supply.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.activity import (
    FAINT,
    Explained,
    ImageContext,
    Trials,
    explain,
    strengths,
    trials_by_pulse,
)
from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS
from prpd_batch.pd.locking import sums_by_cycle

# The pulses that are read again: to look for a supply, and at most to count cycles.
_SUPPLY_PULSES, _CYCLE_PULSES = 2**17, 2**20
_FIRST_LOOK_PULSES, _PLAIN = 2**10, 2.0  # evidence of this strength needs no further look
# An event is a run of pulses with no pause of a fifth of a cycle, or each tenth of a second of one.
_PAUSE_S, _EVENT_S = 0.004, 0.1
_BURST_SHARE = 0.2  # of the cycles, at most

_SMEARED = 0.25  # resultant length under which pulses favour no part of the cycle
_IN_STEP = 0.2  # and from which their times follow a supply, if it is twice that of their phases
_MIN_PULSES, _MIN_SLOTS, _SLOT_SAMPLES = 30, 20, 16  # a slot is under two cycles
_SEGMENT_S, _SEGMENTS, _SAMPLE_HZ = 4, 15, 512  # short enough for the mains to hold its frequency
_SEGMENT_SAMPLES = _SEGMENT_S * _SAMPLE_HZ
_FREQUENCY_HZ = np.fft.rfftfreq(2 * _SEGMENT_SAMPLES, 1 / _SAMPLE_HZ)
# 50 and 60 Hz, and their doubles for sources that fire in both half cycles.
_NEAR_MAINS = (abs(_FREQUENCY_HZ - 55) <= 10) | (abs(_FREQUENCY_HZ - 110) <= 20)
_HARMONICS = np.exp(2j * np.pi * np.outer([1, 2], np.arange(LOG_PHASE_BINS)) / LOG_PHASE_BINS)


class TimedPulses(NamedTuple):
    """Pulses by their cell in the whole recording's logarithmic image."""

    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    seconds: NDArray[np.float64]

    def take(self, which: NDArray[np.intp] | slice) -> "TimedPulses":
        return TimedPulses(self.rows[which], self.columns[which], self.seconds[which])


class Timing(NamedTuple):
    """NaN stands for what was not measured."""

    sync_fault: str = ""
    floor_in_step: bool = False  # the lowest population is itself a source
    supply_lock: float = math.nan
    activity_by_cycle: float = math.nan


def read_timing(
    whole: Explained,
    context: ImageContext,
    first: Callable[[int], TimedPulses],
    spans_s: Sequence[tuple[float, float]],
    frequency_hz: float,
    in_one_window: float,
) -> Timing:
    """`first` reads so many of the first pulses. `spans_s` is each window's start and length.

    `in_one_window` is the strongest evidence that any one window's image gave.
    """
    locked, excess = strengths([trials_by_pulse(whole)])
    pulses = int(whole.log_counts.sum())
    in_doubt = max(locked, excess, in_one_window) >= FAINT and 0 < pulses <= _CYCLE_PULSES
    by_cycle = math.nan
    if in_doubt and not _shows_early(whole, first, pulses, frequency_hz):
        by_cycle = _activity_by_cycle(first(pulses), context, spans_s, frequency_hz)
    # A plain source that clusters once or twice a cycle shows that sync holds.
    is_plain = locked > _PLAIN and not by_cycle < _PLAIN
    if is_plain and _resultant(whole.log_counts.sum(axis=0)) >= _SMEARED:
        return Timing(supply_lock=0.0, activity_by_cycle=by_cycle)
    timing = _supply(whole, first, floor_too=excess < _PLAIN or by_cycle < 1)
    return timing._replace(activity_by_cycle=by_cycle)


def _shows_early(
    whole: Explained, first: Callable[[int], TimedPulses], pulses: int, frequency_hz: float
) -> bool:
    """Most sources show in their first pulses, which saves reading the rest again."""
    count = _FIRST_LOOK_PULSES
    while count < pulses / 2:
        if strengths([_trials_by_cycle(whole, first(count), frequency_hz)])[0] > _PLAIN:
            return True
        count *= 8
    return False


def _supply(whole: Explained, first: Callable[[int], TimedPulses], *, floor_too: bool) -> Timing:
    """Look for a supply's frequency in each population above the floor, and then in the floor."""
    counts, floor = whole.log_counts * ~whole.covered, whole.floor
    body = np.arange(LOG_ROWS) < floor.edge
    below = (counts.sum(axis=1) * body).cumsum()
    bands = [floor.left_over, floor.carriers, floor.shelf]
    if floor_too:
        bands += [body, body & (below > 0.8 * below[-1])]
    sample, strongest = None, 0.0
    for rows in bands:
        per_phase = counts[rows].sum(axis=0)
        if per_phase.sum() < _MIN_PULSES or _resultant(per_phase) >= _SMEARED:
            continue
        sample = sample or first(_SUPPLY_PULSES)
        lock, frequency_hz = _lock(sample, rows[:, None] & ~whole.covered)
        strongest = max(strongest, lock)
        if lock >= _IN_STEP:
            fault = f"the pulses keep step with {frequency_hz:.1f} Hz, but their phases do not"
            return Timing(fault, rows is body and lock >= 2 * _IN_STEP, lock)
    return Timing(supply_lock=strongest)


def _lock(pulses: TimedPulses, cells: NDArray[np.bool_]) -> tuple[float, float]:
    """The resultant length at the frequency that the times follow best and the phases do not."""
    trains = np.zeros((_SEGMENTS, 2 * _SEGMENT_SAMPLES))
    per_phase = np.zeros(LOG_PHASE_BINS, np.int64)
    trains = trains[: _fill_trains(*pulses, cells, trains, per_phase)]
    slots = trains[:, :_SEGMENT_SAMPLES].reshape(len(trains), -1, _SLOT_SAMPLES)
    per_slot = slots.sum(axis=2, keepdims=True)
    if np.count_nonzero(per_slot) < _MIN_SLOTS:
        return 0.0, math.nan
    # A few bursts beat at some frequency by chance, so none may outweigh an ordinary cycle.
    most = 2 * np.median(per_slot[per_slot > 0])
    slots *= most / np.maximum(per_slot, most)
    power = (abs(np.fft.rfft(trains)[:, _NEAR_MAINS]) ** 2).sum(axis=0)
    # Bursts raise the power at every frequency alike, so only the excess over the median counts.
    background, per_segment = np.median(power), trains.sum(axis=1)
    lock = math.sqrt((power.max() - background) / (per_segment**2).sum())
    independent = per_segment.sum() ** 2 / (per_segment**2).sum()
    if power.max() < (3 + 17 / independent) * background or lock < 2 * _resultant(per_phase):
        return 0.0, math.nan
    return lock, _FREQUENCY_HZ[_NEAR_MAINS][power.argmax()]


@compiled
def _fill_trains(
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
    seconds: NDArray[np.float64],
    cells: NDArray[np.bool_],
    trains: NDArray[np.float64],
    per_phase: NDArray[np.int64],
) -> int:
    """The first minute of the pulses in `cells`: by segment and padded sample, and by phase.

    Returns the number of segments.
    """
    start_s, last = np.inf, 0
    for i in range(len(rows)):
        if cells[rows[i], columns[i]]:
            start_s = min(start_s, seconds[i])
    for i in range(len(rows)):
        if cells[rows[i], columns[i]]:
            segment, sample = divmod(int((seconds[i] - start_s) * _SAMPLE_HZ), _SEGMENT_SAMPLES)
            if segment < _SEGMENTS:
                trains[segment, sample] += 1
                per_phase[columns[i]] += 1
                last = max(last, segment)
    return last + 1


def _resultant(per_phase: NDArray[np.integer]) -> float:
    """How far the pulses in 64 bins of phase cluster once or twice a cycle, from 0 to 1."""
    return float(abs(_HARMONICS @ per_phase).max() / per_phase.sum())


def _activity_by_cycle(
    pulses: TimedPulses,
    context: ImageContext,
    spans_s: Sequence[tuple[float, float]],
    frequency_hz: float,
) -> float:
    """The evidence of the images again, but with a burst counted once."""
    if (np.diff(pulses.seconds) < 0).any():
        pulses = pulses.take(np.argsort(pulses.seconds))
    starts_s, durations_s = zip(*spans_s, strict=True)
    ends = [*pulses.seconds.searchsorted(starts_s[1:]), len(pulses.seconds)]
    parts = [pulses.take(slice(*span)) for span in zip([0, *ends], ends, strict=False)]
    windows, _ = explain([_image(part) for part in parts], durations_s, context)
    trials = [_trials_by_cycle(*pair, frequency_hz) for pair in zip(windows, parts, strict=True)]
    return max(strengths(trials))


def _image(pulses: TimedPulses) -> NDArray[np.uint32]:
    cells = pulses.rows * LOG_PHASE_BINS + pulses.columns
    counts = np.bincount(cells, minlength=LOG_ROWS * LOG_PHASE_BINS)
    return counts.astype(np.uint32).reshape(LOG_ROWS, LOG_PHASE_BINS)


def _trials_by_cycle(window: Explained, pulses: TimedPulses, frequency_hz: float) -> Trials:
    rows, columns, seconds = pulses
    cycles = (seconds * frequency_hz).astype(np.int64)
    apart = window.floor.apart[rows]
    left = window.floor.left_over[rows] & ~window.covered[rows, columns]
    weights = window.weight[rows[left]]
    in_bursts = _distinct(cycles[left]) <= _BURST_SHARE * window.duration_s * frequency_hz
    return Trials(
        sums_by_cycle(rows, columns, cycles, window.covered),
        sums_by_cycle(rows[apart], columns[apart], cycles[apart], window.covered),
        _events(seconds[left], weights) if in_bursts else weights.sum(),
        window.duration_s,
    )


def _distinct(values: NDArray[np.int64]) -> int:
    values = np.sort(values)
    return int(np.count_nonzero(values[1:] != values[:-1])) + bool(len(values))


@compiled
def _events(seconds: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    events, began_s, latest_s = 0.0, -np.inf, -np.inf
    for i in range(len(seconds)):
        if seconds[i] - latest_s > _PAUSE_S or seconds[i] - began_s > _EVENT_S:
            events, began_s = events + weights[i], seconds[i]
        latest_s = seconds[i]
    return events
