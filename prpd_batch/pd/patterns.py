"""From a stream of pulses to patterns and quantities, in memory that does not follow its length."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.activity import (
    FAINT,
    Explained,
    ImageContext,
    explain,
    strengths,
    trials_by_pulse,
)
from prpd_batch.pd.binning import (
    MAX_MAGNITUDE,
    NO_LEVELS,
    PHASE_TOLERANCE,
    Levels,
    Tally,
    log_cells,
    log_image,
)
from prpd_batch.pd.gaps import NO_TRAIN, PulseTrain, gap_image, pulse_train
from prpd_batch.pd.inputs import CHARGE_BINS, ROWS_PER_OCTAVE, TRAIN_PULSES, WINDOW_S
from prpd_batch.pd.noise import binarise, noise_rows
from prpd_batch.pd.pulses import MAX_PULSES, RECORD, Block, Pulses
from prpd_batch.pd.quantities import Quantities, measure, run_meter
from prpd_batch.pd.scales import choose_scales
from prpd_batch.pd.timing import TimedPulses, Timing, read_timing
from prpd_batch.pd.units import DECIBELS, UNITS, linear, tidy

MAX_WINDOWS = 10_080  # a week
_SLACK_S = 1.0  # a sliver this short joins its neighbour, and times may jitter by as much
_USUAL_HZ, _SLOW_HZ, _FEWEST_CYCLES = 50.0, 1.0, 6
_SURVEY_BLOCKS = 8
_TYPICAL_COULOMBS, _MAX_COULOMBS = (1e-16, 1e-5), 1e-3

# glibc keeps twice the largest block ever freed. With less, it would hand each recording's images
# back to the system, and the next one's page faults would take a fifth of its time.
np.empty(8_000_000, np.uint8)


@dataclass(frozen=True)
class Pattern:
    """One time window at one charge scale. The fields are those of the store's `patterns`."""

    counts: NDArray[np.uint32]
    binary: NDArray[np.uint8]
    log_counts: NDArray[np.uint32]
    gaps: NDArray[np.uint16]
    pulse_train: PulseTrain  # of the window, with its first scale alone
    log_base: int
    window: int
    start_s: float
    duration_s: float
    charge_scale: float
    above_scale: int
    noise_removed: int
    timed_pulses: int


@dataclass(frozen=True)
class Binned[T]:
    patterns: list[T]  # by window, then by scale
    quantities: Quantities
    hash: str
    duration_s: float
    sync_fault: str
    timing: dict[str, Any] = field(default_factory=dict)  # evidence that no image keeps, by column


class _Window(NamedTuple):
    start_s: float
    end_s: float  # pulses from here on belong to the next
    duration_s: float


class _Overview(NamedTuple):
    """A window or a whole recording on the logarithmic axis."""

    log_counts: NDArray[np.uint32]
    log_base: int
    noise: NDArray[np.bool_]

    @classmethod
    def of(cls, levels: Levels, duration_s: float) -> "_Overview":
        log_counts, log_base = log_image(levels)
        return cls(log_counts, log_base, noise_rows(log_counts, duration_s))

    def explained(self, pulses: Pulses, duration_s: float) -> tuple[ImageContext, Explained]:
        (unit, factor), timed = UNITS[pulses.unit], not math.isnan(pulses.start_s)
        context = ImageContext(self.log_base, unit, timed, pulses.full_scale * factor)
        return context, explain([self.log_counts], [duration_s], context)[0][0]

    def magnitude(self, row: int) -> float:
        return float(2 ** ((self.log_base + row) / ROWS_PER_OCTAVE))

    def scales(self, largest: float, unit: str) -> tuple[float, ...]:
        per_row = self.log_counts.sum(axis=1, dtype=np.int64)
        if unit == "C" and largest > 0:
            typical = self.magnitude(int(per_row[1:].cumsum().searchsorted(per_row[1:].sum() / 2)))
            if largest > _MAX_COULOMBS or not _TYPICAL_COULOMBS[0] < typical < _TYPICAL_COULOMBS[1]:
                raise RejectedError(
                    "not_coulombs",
                    f"its magnitudes (typically {typical:.1g}, up to {largest:.1g}) cannot be "
                    "coulombs. Give their `unit` in the manifest.",
                )
        return choose_scales(per_row, self.noise, self.log_base, largest, unit)


class _Pass:
    """One reading of the pulses: their tallies window by window, and their running totals."""

    def __init__(self, pulses: Pulses, phase_offset_deg: float, scales: Sequence[float]) -> None:
        self.unit, self.shift = pulses.unit, phase_offset_deg / 360 % 1
        self.factor = UNITS[pulses.unit][1]
        self.scales = np.array([tidy(scale / self.factor) for scale in scales], np.float64)
        self.totals, self.pulses, self.latest_s = np.zeros(4), 0, math.nan
        self.digest = xxhash.xxh3_128()
        self.frequency_hz = pulses.frequency_hz if pulses.frequency_hz > 0 else _USUAL_HZ
        room = TRAIN_PULSES if len(scales) and not math.isnan(pulses.start_s) else 0
        self._first, self._kept = Block(np.empty(room, RECORD), np.empty(room)), 0

    def train(self) -> PulseTrain:
        """The first pulses of the window whose tally was the last to be yielded."""
        records, phase = self._first
        first, self._kept = Block(records[: self._kept], phase[: self._kept]), 0
        return pulse_train(first, self.factor, self.shift, self.frequency_hz)

    def tallies(self, blocks: Iterable[Block], windows: Sequence[_Window]) -> Iterator[Tally]:
        number, tally = 0, self._empty(windows[0])
        for block in blocks:
            self._note(block)
            records, phase = _linear(block, self.unit), block.phase
            while True:
                start_s, end_s, _ = windows[number]
                span_s = (start_s - _SLACK_S, start_s, end_s)
                rest = Block(records, phase)
                taken = tally.add(rest, span_s, self.factor, self.shift, self.scales, self.totals)
                self._keep(rest, taken)
                if taken == len(phase):
                    break
                records, phase = records[taken:], phase[taken:]
                position = self.pulses - len(phase) + 1
                _check(position, records[0], phase[0], (span_s[0], windows[-1].end_s))
                yield tally
                number += 1
                tally = self._empty(windows[number])
        yield tally
        yield from map(self._empty, windows[number + 1 :])

    def _empty(self, window: _Window) -> Tally:
        # A survey is one long window, and has no use for its peaks.
        span_s = window.end_s - window.start_s if len(self.scales) else 0.0
        return Tally.empty(len(self.scales), span_s)

    def _keep(self, block: Block, count: int) -> None:
        if count := min(count, len(self._first.phase) - self._kept):
            for kept, part in zip(self._first, block, strict=True):
                # As bytes, since numpy copies records field by field.
                kept[self._kept : self._kept + count].view("u1")[:] = part[:count].view("u1")
            self._kept += count

    def _note(self, block: Block) -> None:
        self.pulses += len(block.phase)
        if self.pulses > MAX_PULSES:
            raise RejectedError("too_large", f"it has more than {MAX_PULSES:,} pulses. Split it.")
        if len(self.scales):  # a survey has no use for the hash
            self.digest.update(block.records.data)
            self.digest.update(block.phase.data)
        elif len(block.phase):
            self.latest_s = float(block.records["seconds"][-1])


def bin_recording[T](
    pulses: Pulses,
    *,
    scales: Sequence[float] = (),
    phase_offset_deg: float = 0.0,
    duration_s: float = math.nan,
    keep: Callable[[Pattern], T] = lambda pattern: pattern,  # type: ignore[assignment, return-value]
) -> Binned[T]:
    """Bin one recording at `scales` (in its stored unit), or at scales chosen from its pulses.

    `duration_s` overrides the recording's own. `keep` can shrink each pattern as it is made.
    """
    unit, factor = UNITS[pulses.unit]
    timed = not math.isnan(pulses.start_s)
    if math.isnan(duration_s):
        duration_s = pulses.end_s - pulses.start_s or math.nan
    windows = _windows(pulses, duration_s)
    fixed = tuple(sorted(set(scales)))
    if not fixed and pulses.full_scale > 0:
        fixed = (tidy(pulses.full_scale * factor),)
    # The first pulses nearly always choose the scales that all would, which saves a second pass.
    guess, surveyed = (fixed, 0) if fixed else _survey(pulses, windows, duration_s)
    while True:
        run, meter = _Pass(pulses, phase_offset_deg, guess), np.zeros(4)
        patterns: list[T] = []
        in_one_window = 0.0
        levels = NO_LEVELS
        for number, tally in enumerate(run.tallies(pulses.blocks(), windows)):
            overview = _Overview.of(tally.levels, windows[number].duration_s)
            patterns += map(keep, _patterns(tally, run.train(), overview, guess, number, windows))
            run_meter(tally.peaks, meter)
            if len(windows) > 1 and in_one_window < FAINT:
                _, window = overview.explained(pulses, windows[number].duration_s)
                in_one_window = max(strengths([trials_by_pulse(window)]))
            levels = levels.plus(tally.levels)
        if len(windows) > 1:
            overview = _Overview.of(levels, duration_s)
        chosen = guess if surveyed == run.pulses else overview.scales(run.totals[2], unit)
        if fixed or chosen == guess:
            break
        guess = chosen
    context, whole = overview.explained(pulses, duration_s)
    timing = Timing()
    if timed:
        first = partial(_first_pulses, pulses, overview.log_base, run.shift)
        spans_s = [(window.start_s, window.duration_s) for window in windows]
        timing = read_timing(whole, context, first, spans_s, run.frequency_hz, in_one_window)
    noise_floor = 0.0 if timing.floor_in_step else _noise_floor(overview, whole)
    return Binned(
        patterns,
        measure(run.pulses, run.totals, levels, meter if timed else None, duration_s, noise_floor),
        run.digest.hexdigest(),
        duration_s,
        pulses.sync_fault or timing.sync_fault,
        {
            "supply_lock": timing.supply_lock,
            "activity_by_cycle": timing.activity_by_cycle,
            "full_scale": context.full_scale,
        },
    )


def _windows(pulses: Pulses, duration_s: float) -> list[_Window]:
    if math.isnan(pulses.start_s):
        return [_Window(0.0, _SLACK_S, duration_s)]
    origin_s = 0.0 if abs(pulses.start_s) < _SLACK_S else pulses.start_s
    span_s = pulses.end_s - origin_s
    if span_s > MAX_WINDOWS * WINDOW_S + _SLACK_S:
        raise RejectedError(
            "too_long",
            f"its times span {span_s:.3g} s, and the limit is a week. Is a timestamp corrupt?",
        )
    length_s, sliver_s = WINDOW_S, _SLACK_S
    if 0 < pulses.frequency_hz < _SLOW_HZ:
        # Only whole cycles expose every phase alike, and a pattern needs several.
        cycles = max(_FEWEST_CYCLES, round(WINDOW_S * pulses.frequency_hz))
        length_s = cycles / pulses.frequency_hz
        sliver_s = length_s / 2
    count = max(1, math.ceil((span_s - sliver_s) / length_s))
    starts = [origin_s + number * length_s for number in range(count)]
    last_s = pulses.end_s - starts[-1] if count > 1 else duration_s
    # Within one window the pulses need not be in order, so the last may not be the latest.
    last = _Window(starts[-1], starts[-1] + length_s + sliver_s + _SLACK_S, last_s)
    return [*(_Window(start, start + length_s, length_s) for start in starts[:-1]), last]


def _survey(
    pulses: Pulses, windows: Sequence[_Window], duration_s: float
) -> tuple[tuple[float, ...], int]:
    """The scales that the first pulses choose, and how many pulses those were."""
    run, whole = _Pass(pulses, 0.0, ()), _Window(windows[0].start_s, windows[-1].end_s, 0.0)
    blocks = pulses.blocks()
    [tally] = run.tallies(islice(blocks, _SURVEY_BLOCKS), [whole])
    if next(blocks, None):
        duration_s = run.latest_s - whole.start_s or math.nan
    overview = _Overview.of(tally.levels, duration_s)
    return overview.scales(run.totals[2], UNITS[pulses.unit][0]), run.pulses


def _patterns(
    tally: Tally,
    train: PulseTrain,
    overview: _Overview,
    scales: Sequence[float],
    number: int,
    windows: Sequence[_Window],
) -> Iterator[Pattern]:
    gaps = gap_image(train, overview.log_counts, overview.log_base)
    for counts, scale in zip(tally.counts, scales, strict=True):
        binary, removed = binarise(counts, scale, overview.noise, overview.log_base)
        yield Pattern(
            counts=counts[:CHARGE_BINS],
            binary=binary,
            log_counts=overview.log_counts,
            gaps=gaps,
            pulse_train=train if scale == scales[0] else NO_TRAIN,
            log_base=overview.log_base,
            window=number,
            start_s=number * windows[0].duration_s if number else 0.0,
            duration_s=windows[number].duration_s,
            charge_scale=scale,
            above_scale=int(counts[CHARGE_BINS].sum()),
            noise_removed=removed,
            timed_pulses=train.shape[1],
        )


def _linear(block: Block, unit: str) -> NDArray[np.void]:
    if unit not in DECIBELS:
        return block.records
    records = block.records.copy()
    with np.errstate(over="ignore"):
        records["magnitude"] = linear(records["magnitude"].astype(np.float64), unit)
    return records


def _check(position: int, record: np.void, phase: float, span_s: tuple[float, float]) -> None:
    """Reject the pulse that stopped the kernel, unless it merely belongs to a later window."""
    magnitude, seconds = record.item()
    if not all(map(math.isfinite, (magnitude, seconds, phase))):
        reason, problem = "not_finite", "holds a NaN or an infinite value"
    elif abs(phase - 0.5) > 0.5 + PHASE_TOLERANCE:
        reason, problem = "phase_range", f"has a phase of {phase:.6g} cycles, outside 0 to 1"
    elif abs(magnitude) >= MAX_MAGNITUDE:
        reason, problem = "magnitude_range", f"has a magnitude of {magnitude:.3g}"
    elif not span_s[0] <= seconds < span_s[1]:
        reason, problem = "time_order", f"has a time of {seconds:.6g} s, out of order with the rest"
    else:
        return
    raise RejectedError(reason, f"pulse {position:,} {problem}. Export it again.")


def _noise_floor(overview: _Overview, whole: Explained) -> float:
    """The top of the bands of noise, but for those that stand clear of the lowest."""
    noisy = np.flatnonzero(overview.noise & ~np.logical_or.accumulate(whole.floor.left_over))
    return overview.magnitude(int(noisy[-1]) + 1) if len(noisy) else 0.0


def _first_pulses(pulses: Pulses, log_base: int, shift: float, count: int) -> TimedPulses:
    """Read the first `count` pulses again, to the cells that they have in the logarithmic image."""
    parts = []
    for block in pulses.blocks():
        records = _linear(block, pulses.unit)[:count]
        size = abs(records["magnitude"]) * np.float32(UNITS[pulses.unit][1])
        cells = log_cells(size, block.phase[:count], shift, log_base)
        parts.append((*cells, records["seconds"].copy()))
        count -= len(records)
        if not count:
            break
    return TimedPulses(*map(np.concatenate, zip(*parts, strict=True)))
