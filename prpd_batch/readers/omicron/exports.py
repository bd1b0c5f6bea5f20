"""The pulse and phase files of an export."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import BLOCK_PULSES, MAX_PULSES, RECORD, Block, Pulses
from prpd_batch.readers.omicron.clocks import Clock, frequency_of, read_clocks, steady_clock
from prpd_batch.readers.omicron.records import fill, kind_of, name_of, record_count, refuse_zeros
from prpd_batch.readers.protocol import Entry, File, Opener

VERSION = 2
_COMPANIONS = ("PH", "AC", "V", "TM")
_PHASE = np.dtype("<f8")
_STREAM_MAGIC = b"mtronix Stream File"
_FREQUENCY_PULSES = 512
_FROM_ZERO_S = 60  # a first pulse this early is on a clock that started with the recording


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    leads, companions = [], {}
    for path, file in files.items():
        stem, _, suffix = path.rpartition(".")
        if (kind := suffix.upper()) in ("PD", "Q"):
            leads.append((stem, file))
        elif kind in _COMPANIONS:
            # A stem in the very same letter case wins over one that differs in case alone.
            companions[stem, kind] = file
            companions.setdefault((stem.lower(), kind.lower()), file)
        elif kind == "STM":
            yield (file,)
    for stem, lead in leads:
        found = (
            companions.get((stem, kind)) or companions.get((stem.lower(), kind.lower()))
            for kind in _COMPANIONS
        )
        yield (lead, *filter(None, found))
    stems = {stem.lower() for stem, _ in leads}
    for stem, kind in companions:
        if kind == "PH" and stem.lower() not in stems:  # its pulse file is lost
            yield tuple(filter(None, (companions.get((stem, other)) for other in _COMPANIONS)))


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    lead, companions = files[0], {kind_of(file): file for file in files[1:]}
    if kind_of(lead) == "PH":
        raise RejectedError(
            "no_pulses", "it has no .PD or .Q file beside it. Is the copy finished?"
        )
    head, last_s = _ends(open_file, lead)
    count, phase_file = lead.size // RECORD.itemsize, companions.get("PH")
    if phase_file and (phases := record_count(phase_file, _PHASE)) != count:
        raise RejectedError(
            "count_mismatch",
            f"it has {count:,} pulses but {name_of(phase_file)} has {phases:,}. "
            "Is the copy finished?",
        )
    times = [float(head["seconds"].min()), float(head["seconds"].max()), last_s] if count else []
    if not all(map(math.isfinite, times)):
        raise RejectedError("not_finite", "a pulse's time is NaN or infinite. Export it again.")
    clock, faults = _best_clock(open_file, companions, bool(phase_file))
    reference = clock
    if not phase_file and _needs_own_clock(clock, entry):
        reference = steady_clock(entry.frequency_hz)
    if count and not phase_file and reference is None:
        message = "it has no .PH file, and no usable .AC, .V or .TM to take phase from."
        raise next(
            (f for f in faults if f.reason != "no_phase"), RejectedError("no_phase", message)
        )
    blocks = _blocks(open_file, lead, head, phase_file, reference)
    frequency_hz, sync_fault = _frequency(blocks, reference, bool(phase_file and count))
    pulses = Pulses(
        blocks,
        entry.unit,
        frequency_hz=frequency_hz,
        phase_source="PH" if phase_file else reference.kind if reference else "",
        phase_origin_known=reference is clock,
        sync_fault=sync_fault,
        notes=tuple(
            f"{fault.message.split('. ')[0].rstrip('.')}, and was set aside." for fault in faults
        ),
    )
    if clock and _covers(clock, times):
        span_s = (clock.start_s, clock.end_s)
        start_s, end_s = min([span_s[0], *times]), max([span_s[1], *times])
        return replace(
            pulses, start_s=start_s, end_s=end_s, clock_span_s=span_s, duration_source=clock.kind
        )
    if not count:
        return pulses
    start_s = 0.0 if 0 <= min(times) < _FROM_ZERO_S else min(times)
    return replace(pulses, start_s=start_s, end_s=max(times), duration_source="pulses")


def _best_clock(
    open_file: Opener, companions: Mapping[str, File], has_phases: bool
) -> tuple[Clock | None, list[RejectedError]]:
    """The first that is sound, and what is wrong with those before it."""
    faults, irregular = [], None
    for clock in read_clocks(open_file, companions):
        if isinstance(clock, RejectedError):
            faults.append(clock)
        elif not clock.fault or (clock.kind == "TM" and not irregular):
            return clock, faults  # gaps in the trigger mean that the phases were lost too
        elif has_phases:
            faults.append(RejectedError("no_phase", f".{clock.kind} has irregular cycles."))
        else:
            irregular = irregular or clock
    return irregular, faults


def _needs_own_clock(clock: Clock | None, entry: Entry) -> bool:
    """Whether the manifest gives a frequency that no clock of the test voltage follows."""
    if clock is None or not entry.frequency_hz > 0:
        return entry.frequency_hz > 0
    return clock.kind == "TM" and abs(clock.frequency_hz / entry.frequency_hz - 1) > 0.02


def _covers(clock: Clock, times: list[float]) -> bool:
    """Whether it runs on the pulses' clock at all."""
    slack_s = max(_FROM_ZERO_S, clock.end_s - clock.start_s)
    return not times or (
        min(times) < clock.end_s + slack_s and max(times) > clock.start_s - slack_s
    )


def _ends(open_file: Opener, lead: File) -> tuple[NDArray[np.void], float]:
    """The first block of pulses, and the time of the last pulse."""
    with open_file(lead) as file:
        if kind_of(lead) == "STM" or file.read(len(_STREAM_MAGIC)) == _STREAM_MAGIC:
            raise RejectedError(
                "native_stream",
                "it is a native stream, whose layout is not public. "
                "Export it from Omicron's software, as for MATLAB.",
            )
        if (count := record_count(lead, RECORD)) > MAX_PULSES:
            raise RejectedError("too_large", f"it has more than {MAX_PULSES:,} pulses. Split it.")
        file.seek(0)
        head = last = fill(file, np.empty(min(count, BLOCK_PULSES), RECORD))
        if count > len(head):
            file.seek(lead.size - RECORD.itemsize)
            last = fill(file, np.empty(1, RECORD))
    return head, float(last["seconds"][-1]) if count else math.nan


def _blocks(
    open_file: Opener,
    lead: File,
    head: NDArray[np.void],
    phase_file: File | None,
    clock: Clock | None,
) -> Callable[[], Iterator[Block]]:
    count = lead.size // RECORD.itemsize

    def stream() -> Iterator[Block]:
        with ExitStack() as stack:
            phases = stack.enter_context(open_file(phase_file)) if phase_file else None
            if count > len(head):
                pulses = stack.enter_context(open_file(lead))
                pulses.seek(head.nbytes)
            record_buffer, phase_buffer = np.empty_like(head), np.empty(len(head), _PHASE)
            for first in range(0, count, BLOCK_PULSES):
                records = fill(pulses, record_buffer[: count - first]) if first else head
                refuse_zeros(records["seconds"], lead)
                if phases is not None and phase_file:
                    phase = fill(phases, phase_buffer[: len(records)])
                    refuse_zeros(phase, phase_file)
                    yield Block(records, phase)
                elif clock is not None:
                    yield Block(records, clock.phase_at(records["seconds"]))

    return stream if count > len(head) else list(stream()).__iter__


def _frequency(
    blocks: Callable[[], Iterator[Block]], clock: Clock | None, has_phases: bool
) -> tuple[float, str]:
    """That of the phases, and what shows that they do not follow the test voltage."""
    frequency_hz, fault = (clock.frequency_hz, clock.fault) if clock else (math.nan, "")
    if not has_phases:
        return frequency_hz, fault
    if clock and clock.kind != "TM":
        is_steady = _steadiness(blocks(), clock) >= 0.7
        return (
            frequency_hz,
            "" if is_steady else f"the phases drift against the voltage in .{clock.kind}",
        )
    # The line trigger may rightly differ from the phases, as in a resonant or a VLF test.
    records, phase = first = next(blocks())
    if clock and _steadiness([first], clock, 32) >= 0.9:
        return frequency_hz, fault
    own_hz = frequency_of(records["seconds"][:_FREQUENCY_PULSES], phase[:_FREQUENCY_PULSES])
    if own_hz > 0 and not abs(own_hz / frequency_hz - 1) < 0.01:
        return own_hz, ""
    return frequency_hz, fault


def _steadiness(blocks: Iterable[Block], clock: Clock, per_block: int = 256) -> float:
    """1 if the phases keep one distance from the clock's, and 0 if they drift round."""
    lags = []
    for records, phase in blocks:
        step = max(1, len(phase) // per_block)
        lags.append(phase[::step] - clock.phase_at(records["seconds"][::step]))
    with np.errstate(invalid="ignore", over="ignore"):
        return float(abs(np.exp(2j * np.pi * np.concatenate(lags)).mean()))
