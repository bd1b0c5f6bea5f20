"""The files that say when each cycle began: `.AC`, `.V` and `.TM`."""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.compiled import compiled
from prpd_batch.readers.omicron.records import fill, name_of, partial_record, record_count
from prpd_batch.readers.protocol import File, Opener

_AC_HEAD, _AC_BLOCK_S = struct.Struct("<dddB"), 0.3
_V_SAMPLE, _V_SAMPLE_S, _V_BLOCK = np.dtype("<f4"), 48e-6, 65_536
_V_STRIP = 1024  # samples, whose mean holds nothing of 16.7 Hz or more
FREQUENCIES_HZ = 0.005, 1000.0
_TRIGGER = np.dtype("<f8")
_MAX_BYTES = {"TM": 2**29, "AC": 2**30, "V": 2**36}  # each holds over a week at 60 Hz
_IRREGULAR_SHARE = 0.1


@dataclass(frozen=True)
class Clock:
    """Phase as straight pieces: from `from_s[i]` it runs on from `phase[i]` at `rate_hz[i]`."""

    kind: str
    start_s: float
    end_s: float
    frequency_hz: float
    from_s: NDArray[np.float64]
    phase: NDArray[np.float64]
    rate_hz: NDArray[np.float64]
    fault: str = ""

    def phase_at(self, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        piece = np.maximum(self.from_s.searchsorted(seconds, "right") - 1, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            return (self.phase[piece] + (seconds - self.from_s[piece]) * self.rate_hz[piece]) % 1


def read_clocks(
    open_file: Opener, companions: Mapping[str, File]
) -> Iterator[Clock | RejectedError]:
    """Each clock, or what is wrong with it. `.TM` comes last, as it follows the mains."""
    for kind, parse in (("AC", _harmonics), ("V", _waveform), ("TM", _line_trigger)):
        if (file := companions.get(kind)) is None or not file.size:
            continue
        try:
            if file.size > _MAX_BYTES[kind]:
                raise RejectedError("too_long", f"{name_of(file)} holds more than a week.")
            with open_file(file) as stream, np.errstate(all="ignore"):
                clock = parse(stream, file)
            is_usable = clock and FREQUENCIES_HZ[0] < clock.frequency_hz < FREQUENCIES_HZ[1]
            no_cycles = RejectedError("no_phase", f"{name_of(file)} shows no steady cycles.")
            yield clock if clock and is_usable else no_cycles
        except RejectedError as error:
            yield error


def frequency_of(seconds: NDArray[np.float64], phase: NDArray[np.float64]) -> float:
    """The rate at which the phases advance with the times; NaN if they keep no such step."""
    with np.errstate(all="ignore"):
        gaps_s, turns = np.diff(seconds), np.diff(phase) % 1
        usable = (gaps_s > 0) & np.isfinite(gaps_s + turns)
        gaps_s, turns = gaps_s[usable], turns[usable]
        if len(gaps_s) < 16:
            return math.nan
        # Pulses within one cycle give it outright. Any others give less.
        closest = np.argsort(gaps_s)[: len(gaps_s) // 4]
        rates_hz = turns[closest] / gaps_s[closest]
        for guess_hz in np.sort(rates_hz)[[len(rates_hz) // 2, -max(1, len(rates_hz) // 10)]]:
            cycles = np.rint(gaps_s * guess_hz - turns) + turns
            misses = abs(cycles - gaps_s * guess_hz)
            # A narrow cluster fits any slow frequency roughly, but only the true one closely.
            fits = misses < np.minimum(0.02, 0.01 * cycles)
            if fits.mean() > 0.8 and cycles[fits].sum() >= 1:
                found_hz = float(cycles[fits].sum() / gaps_s[fits].sum())
                return found_hz if FREQUENCIES_HZ[0] < found_hz < FREQUENCIES_HZ[1] else math.nan
    return math.nan


def steady_clock(frequency_hz: float) -> Clock:
    zero = np.zeros(1)
    return Clock("time", math.nan, math.nan, frequency_hz, zero, zero, np.array([frequency_hz]))


def _harmonics(stream: BufferedIOBase, file: File) -> Clock | None:
    starts, pieces = [], []
    while head := stream.read(_AC_HEAD.size):
        if len(head) < _AC_HEAD.size or len(body := stream.read(16 * head[-1])) < 16 * head[-1]:
            raise partial_record(file)
        start_s, frequency_hz, _, _ = _AC_HEAD.unpack(head)
        starts.append(start_s)
        real, imaginary = struct.unpack_from("<dd", body) if body else (0, 0)
        if frequency_hz and (real or imaginary):
            # The coefficient is a cosine's, whose rising zero crossing is a quarter cycle earlier.
            pieces.append((start_s, math.atan2(imaginary, real) / math.tau + 0.25, frequency_hz))
    # A block that holds a NaN is skipped like an empty one, and the one before it holds.
    pieces = [piece for piece in pieces if math.isfinite(sum(piece))]
    if not pieces:
        return None
    from_s, phase, rate_hz = np.array(pieces).T.copy()
    slips = (np.diff(phase) - np.diff(from_s) * rate_hz[:-1] + 0.5) % 1 - 0.5
    is_steady = (abs(np.diff(rate_hz)) < 0.05 * rate_hz[1:]) & (
        abs(np.diff(slips, prepend=slips[:1])) < 0.1
    )
    if (np.diff(from_s) <= 0).any() or (len(slips) > 2 and is_steady.mean() < 0.6):
        return None
    starts = list(filter(math.isfinite, starts))
    end_s = max(starts) + _AC_BLOCK_S
    return Clock("AC", min(starts), end_s, float(np.median(rate_hz)), from_s, phase, rate_hz)


def _waveform(stream: BufferedIOBase, file: File) -> Clock | None:
    count = record_count(file, _V_SAMPLE)
    crossings, means, carried = [], [], np.empty(0, _V_SAMPLE)
    fast_power = 0.0
    for first in range(0, count, _V_BLOCK):
        fresh = _finite(fill(stream, np.empty(min(_V_BLOCK, count - first), _V_SAMPLE)), file)
        strips = fresh[: len(fresh) - len(fresh) % _V_STRIP].reshape(-1, _V_STRIP)
        means.append(strips.mean(axis=1, dtype=np.float64))
        fast_power += strips[:, ::13].var(axis=1, dtype=np.float64).sum()
        volts = np.concatenate([carried, fresh])
        if len(fresh) == _V_BLOCK or not first:  # a short last block may not hold a whole cycle
            low, high = np.quantile(fresh[::7], [0.02, 0.98])
        samples, last_clear = _rises(volts, low, high)
        crossings.append((first - len(carried) + samples) * _V_SAMPLE_S)
        carried = volts[last_clear:][-_V_BLOCK:]
    # At very low frequency a block holds less than a cycle, and the strips' means trace it.
    slow = np.concatenate(means)
    if len(slow) and slow.var() * len(slow) > 4 * fast_power:
        strip, _ = _rises(slow, *np.quantile(slow, [0.02, 0.98]))
        crossings = [(strip + 0.5) * _V_STRIP * _V_SAMPLE_S]
    return _from_cycle_starts("V", np.concatenate(crossings), (0.0, count * _V_SAMPLE_S))


def _rises(volts: NDArray[Any], low: float, high: float) -> tuple[NDArray[np.float64], int]:
    """The positions of the rising zero crossings, and of the last sample that is clear of zero."""
    swing = volts - (low + high) / 2
    # Only a rise from well below zero to well above it counts, so noise adds no crossings.
    clear = np.flatnonzero(abs(swing) > (high - low) / 10)
    rises = np.flatnonzero((swing[clear[:-1]] < 0) & (swing[clear[1:]] > 0))
    before, after = clear[rises], clear[rises + 1]
    samples = before + (after - before) * swing[before] / (swing[before] - swing[after])
    return samples, int(clear[-1]) if len(clear) else len(volts)


def _line_trigger(stream: BufferedIOBase, file: File) -> Clock | None:
    times = _finite(fill(stream, np.empty(record_count(file, _TRIGGER), _TRIGGER)), file)
    if not len(times):
        return None
    return _from_cycle_starts("TM", times, (float(times.min()), float(times.max())))


def _from_cycle_starts(
    kind: str, times: NDArray[np.float64], span_s: tuple[float, float]
) -> Clock | None:
    periods, rate_hz = times[1:] - times[:-1], np.empty(len(times))
    some = np.sort(periods[:: max(1, len(periods) // 101)])
    typical_s = (some[len(some) // 2] + some[~(len(some) // 2)]) / 2 if len(some) else 0.0
    frequency_hz, alike_share, regular_share = _cycle_rates(periods, typical_s, rate_hz)
    # Gaps show that the cycles were lost. With hardly any two alike, the file is only noise.
    if not frequency_hz > 0 or alike_share < 0.5:
        return None
    steady = regular_share >= 1 - _IRREGULAR_SHARE
    fault = "" if steady else f"the cycles in .{kind} are irregular or missing"
    return Clock(kind, *span_s, frequency_hz, times, np.zeros(len(times)), rate_hz, fault)


@compiled
def _cycle_rates(
    periods: NDArray[np.float64], typical_s: float, rate_hz: NDArray[np.float64]
) -> tuple[float, float, float]:
    """Fills in each cycle's frequency.

    Returns the usual one, the share of cycles near it, and the share of the time in regular ones.
    """
    regular, alike, regular_s, all_s = 0, 0, 0.0, 0.0
    for i in range(len(periods)):
        is_regular = abs(periods[i] - typical_s) < 0.1 * typical_s
        regular, regular_s = regular + is_regular, regular_s + periods[i] * is_regular
        rate_hz[i], all_s = 1 / periods[i] if is_regular else 0.0, all_s + periods[i]
    if not regular_s > 0:
        return math.nan, 0.0, 0.0
    frequency_hz = rate_hz[-1] = regular / regular_s
    for i in range(len(periods)):
        # Across missed triggers the phase runs on at the usual frequency.
        rate_hz[i] = rate_hz[i] or frequency_hz
        alike += abs(periods[i] * frequency_hz - 1) < 0.1
    return frequency_hz, alike / len(periods), regular_s / all_s


def _finite[A: NDArray[np.floating]](values: A, file: File) -> A:
    if not np.isfinite(values).all():
        raise RejectedError("not_finite", f"{name_of(file)} holds a NaN or an infinite value.")
    return values
