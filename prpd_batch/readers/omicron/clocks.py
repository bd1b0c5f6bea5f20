"""The files that say when each cycle began: `.AC`, `.V` and `.TM`."""

import cmath
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from io import BufferedIOBase

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.compiled import compiled
from prpd_batch.readers.omicron.records import fill, name_of, partial_record, record_count
from prpd_batch.readers.protocol import File, Opener

_AC_HEAD, _AC_BLOCK_S = struct.Struct("<dddB"), 0.3
_V_SAMPLE, _V_SAMPLE_S, _V_BLOCK = np.dtype("<f4"), 48e-6, 65_536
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


def read_clock(open_file: Opener, companions: Mapping[str, File]) -> Clock | None:
    """The best clock there is. `.TM` comes last: it follows the mains, not the test voltage."""
    for kind, parse in (("AC", _harmonics), ("V", _waveform), ("TM", _line_trigger)):
        if (file := companions.get(kind)) is None:
            continue
        if file.size > _MAX_BYTES[kind]:
            raise RejectedError("too_long", f"{name_of(file)} holds more than a week. Split it.")
        with open_file(file) as stream:
            if clock := parse(stream, file):
                return clock
    return None


def _harmonics(stream: BufferedIOBase, file: File) -> Clock | None:
    starts, pieces = [], []
    while head := stream.read(_AC_HEAD.size):
        if len(head) < _AC_HEAD.size or len(body := stream.read(16 * head[-1])) < 16 * head[-1]:
            raise partial_record(file)
        start_s, frequency_hz, _, _ = _AC_HEAD.unpack(head)
        starts.append(start_s)
        if body and frequency_hz and (fundamental := complex(*struct.unpack_from("<dd", body))):
            # The coefficient is a cosine's, whose rising zero crossing is a quarter cycle earlier.
            pieces.append((start_s, cmath.phase(fundamental) / math.tau + 0.25, frequency_hz))
    if not pieces:
        return None
    from_s, phase, rate_hz = _finite(np.array(pieces), file).T.copy()
    _finite(np.array(starts), file)
    end_s = max(starts) + _AC_BLOCK_S
    return Clock("AC", min(starts), end_s, float(np.median(rate_hz)), from_s, phase, rate_hz)


def _waveform(stream: BufferedIOBase, file: File) -> Clock | None:
    count = record_count(file, _V_SAMPLE)
    crossings, carried = [np.empty(0)], np.empty(0, _V_SAMPLE)
    for first in range(0, count, _V_BLOCK):
        fresh = _finite(fill(stream, np.empty(min(_V_BLOCK, count - first), _V_SAMPLE)), file)
        volts = np.concatenate([carried, fresh])
        if len(fresh) == _V_BLOCK or not first:  # a short last block may not hold a whole cycle
            low, high = np.quantile(fresh[::7], [0.02, 0.98])
        swing = volts - (low + high) / 2
        # Only a rise from well below zero to well above it counts, so noise adds no crossings.
        clear = np.flatnonzero(abs(swing) > (high - low) / 10)
        rises = np.flatnonzero((swing[clear[:-1]] < 0) & (swing[clear[1:]] > 0))
        before, after = clear[rises], clear[rises + 1]
        sample = before + (after - before) * swing[before] / (swing[before] - swing[after])
        crossings.append((first - len(carried) + sample) * _V_SAMPLE_S)
        carried = volts[clear[-1] :][-_V_BLOCK:] if len(clear) else volts[:0]
    return _from_cycle_starts("V", np.concatenate(crossings), (0.0, count * _V_SAMPLE_S))


def _line_trigger(stream: BufferedIOBase, file: File) -> Clock | None:
    times = _finite(fill(stream, np.empty(record_count(file, _TRIGGER), _TRIGGER)), file)
    if not len(times):
        return None
    return _from_cycle_starts("TM", times, (float(times.min()), float(times.max())))


def _from_cycle_starts(
    kind: str, times: NDArray[np.float64], span_s: tuple[float, float]
) -> Clock | None:
    frequency_hz, rate_hz, regular_share = _cycle_rates(times)
    if not frequency_hz > 0:
        return None
    steady = regular_share >= 1 - _IRREGULAR_SHARE
    fault = "" if steady else f"the cycles in .{kind} are irregular or missing"
    return Clock(kind, *span_s, frequency_hz, times, np.zeros(len(times)), rate_hz, fault)


@compiled
def _cycle_rates(times: NDArray[np.float64]) -> tuple[float, NDArray[np.float64], float]:
    """The usual frequency, each cycle's own, and the share of the time in regular cycles."""
    periods, rate_hz = times[1:] - times[:-1], np.empty(len(times))
    typical_s = np.median(periods[:: max(1, len(periods) // 101)]) if len(periods) else 0.0
    regular = np.abs(periods - typical_s) < 0.1 * typical_s
    regular_s = (periods * regular).sum()
    if not regular_s > 0:
        return math.nan, rate_hz, 0.0
    frequency_hz = regular.sum() / regular_s
    # Across missed triggers the phase runs on at the usual frequency.
    for i in range(len(times)):
        rate_hz[i] = 1 / periods[i] if i < len(periods) and regular[i] else frequency_hz
    return frequency_hz, rate_hz, regular_s / (times[-1] - times[0])


def _finite[A: NDArray[np.floating]](values: A, file: File) -> A:
    if not np.isfinite(values).all():
        raise RejectedError(
            "not_finite", f"{name_of(file)} holds a NaN or an infinite value. Export it again."
        )
    return values
