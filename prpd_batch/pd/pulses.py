"""A recording as every reader delivers it: a stream of pulses."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Omicron's own packed record, so that its files reach the binning kernel without a copy.
RECORD = np.dtype([("magnitude", "<f4"), ("seconds", "<f8")])
BLOCK_PULSES = 32_768
# Below 2**32, so that no cell of a uint32 pattern can wrap.
MAX_PULSES = 4_000_000_000


class Block(NamedTuple):
    """Consecutive pulses, in contiguous arrays that the next block may overwrite."""

    records: NDArray[np.void]  # RECORD; magnitudes are signed, in the recording's unit
    phase: NDArray[np.float64]  # fraction of a cycle, 0..1


@dataclass(frozen=True)
class Pulses:
    """One recording. Whatever its files cannot give is NaN."""

    blocks: Callable[[], Iterator[Block]]  # each call starts again from the first pulse
    unit: str  # a key of UNITS
    # The span of the recording on the pulses' clock. NaN if they have no times: `seconds` is 0.
    start_s: float = math.nan
    end_s: float = math.nan
    duration_source: str = ""  # what gave the span: TM, AC, V, cycles or pulses
    frequency_hz: float = math.nan
    phase_source: str = "file"
    sync_fault: str = ""  # what in the files shows that phase does not follow the test voltage
    full_scale: float = math.nan  # in `unit`, for a file that holds counts
    clock_span_s: tuple[float, float] | None = None  # by a clock other than the pulses' own
    unit_is_stated: bool = False  # by the file
    phase_origin_known: bool = True
    # What the file says of itself.
    started: datetime | None = None  # with a zone only if it gives one
    sensor: str = ""
    instrument: str = ""
    notes: tuple[str, ...] = ()  # on what was set aside


def key_of_hash(digest: str) -> int:
    return int(digest[:16], 16)
