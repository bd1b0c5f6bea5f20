"""The pulse and phase files of an export."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import BLOCK_PULSES, MAX_PULSES, RECORD, Block, Pulses
from prpd_batch.readers.omicron.clocks import Clock, read_clock
from prpd_batch.readers.omicron.records import fill, kind_of, name_of, record_count, refuse_zeros
from prpd_batch.readers.protocol import Entry, File, Opener

_COMPANIONS = ("PH", "AC", "V", "TM")
_PHASE = np.dtype("<f8")
_STREAM_MAGIC = b"mtronix Stream File"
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


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    lead, companions = files[0], {kind_of(file): file for file in files[1:]}
    head, last_s = _ends(open_file, lead)
    count, phase_file = lead.size // RECORD.itemsize, companions.get("PH")
    if phase_file and (phases := record_count(phase_file, _PHASE)) != count:
        raise RejectedError(
            "count_mismatch",
            f"it has {count:,} pulses but {name_of(phase_file)} has {phases:,}. "
            "Is the copy finished?",
        )
    clock = read_clock(open_file, companions)
    if count and not phase_file and clock is None:
        raise RejectedError(
            "no_phase", "it has no .PH file, and no usable .AC, .V or .TM to take phase from."
        )
    blocks = _blocks(open_file, lead, head, phase_file, clock)
    pulses = Pulses(blocks, entry.unit, phase_source="PH" if phase_file else "")
    times = [float(head["seconds"].min()), float(head["seconds"].max()), last_s] if count else []
    if not all(map(math.isfinite, times)):
        raise RejectedError("not_finite", "a pulse's time is NaN or infinite. Export it again.")
    if clock is None:
        if not count:
            return pulses
        start_s = 0.0 if 0 <= times[0] < _FROM_ZERO_S else times[0]
        return replace(pulses, start_s=start_s, end_s=max(times), duration_source="pulses")
    return replace(
        pulses,
        start_s=min([clock.start_s, *times]),
        end_s=max([clock.end_s, *times]),
        duration_source=clock.kind,
        frequency_hz=clock.frequency_hz,
        phase_source=pulses.phase_source or clock.kind,
        sync_fault=clock.fault or (_disagreement(blocks, clock) if phase_file and count else ""),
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


def _disagreement(blocks: Callable[[], Iterator[Block]], clock: Clock) -> str:
    """The line trigger may rightly differ from the phases; the test voltage may not."""
    if clock.kind == "TM":
        return ""
    lags = []
    for records, phase in blocks():
        step = max(1, len(phase) // 256)
        lags.append(phase[::step] - clock.phase_at(records["seconds"][::step]))
    with np.errstate(invalid="ignore"):
        steadiness = abs(np.exp(2j * np.pi * np.concatenate(lags)).mean())
    return f"the phases drift against the voltage in .{clock.kind}" if steadiness < 0.7 else ""
