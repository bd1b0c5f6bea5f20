"""The standard quantities of a recording, from what the binning kernel gathered."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.binning import LEVELS_PER_OCTAVE, LOWEST_OCTAVE, TICK_S, Levels
from prpd_batch.pd.compiled import compiled, pulses_in
from prpd_batch.pd.inputs import LOG_PHASE_BINS

_QM_RATE_HZ = 10
_DECAY = math.exp(-TICK_S / 0.44)
_MID_TICK = math.sqrt(_DECAY)
_LAG = 1 - math.exp(-TICK_S / 0.3)
_SETTLING_TICKS = 200
_MIN_CLIPPED = 5


@dataclass(frozen=True)
class Quantities:
    """Magnitudes are in the recording's stored unit. What the source cannot give is NaN."""

    pulses: int
    repetition_rate_hz: float
    average_current: float
    quadratic_rate: float
    largest: float
    qm_positive_half: float
    qm_negative_half: float
    q_iec: float
    clipped_share: float
    noise_floor: float


def measure(
    pulses: int,
    totals: NDArray[np.float64],
    levels: Levels,
    meter: NDArray[np.float64] | None,
    duration_s: float,
    noise_floor: float,
) -> Quantities:
    """`totals` and `levels` are the kernel's; `meter` is None for pulses that have no times."""
    total, squares, largest, at_largest = totals.tolist()
    per_second = 1 / duration_s if duration_s > 0 else math.nan
    qm = [min(_exceeded(*levels, half, _QM_RATE_HZ / per_second), largest) for half in range(2)]
    if meter is not None:
        run_meter(np.zeros(_SETTLING_TICKS, np.float32), meter)
    return Quantities(
        pulses=pulses,
        repetition_rate_hz=pulses * per_second,
        average_current=total * per_second,
        quadratic_rate=squares * per_second,
        largest=largest if pulses else math.nan,
        qm_positive_half=qm[0],
        qm_negative_half=qm[1],
        q_iec=math.nan if meter is None else float(meter[3]),
        clipped_share=at_largest * (at_largest >= _MIN_CLIPPED) / pulses if pulses else math.nan,
        noise_floor=noise_floor,
    )


@compiled
def run_meter(peaks: NDArray[np.float32], meter: NDArray[np.float64]) -> None:
    """Advance the Q_IEC meter: peak capture with a 0.44 s decay, then two lags of 0.3 s.

    `meter` holds the captured peak, the two lags and the highest reading so far.
    """
    held, first, second, highest = meter[0], meter[1], meter[2], meter[3]
    for peak in peaks:
        held = max(held * _DECAY, peak)
        first += _LAG * (held * _MID_TICK - first)
        second += _LAG * (first - second)
        highest = max(highest, second)
    meter[0], meter[1], meter[2], meter[3] = held, first, second, highest


@compiled
def _exceeded(first: int, counts: NDArray[np.uint32], half: int, pulses: float) -> float:
    """The magnitude that so many pulses of a half cycle exceed, to about 1%; NaN if too few."""
    width, above = LOG_PHASE_BINS // 2, 0
    for at in range(len(counts) - 1, -1, -1):
        here = pulses_in(counts[at], half * width, width)
        if above < pulses <= above + here:
            return float(2 ** ((first + at + 0.5) / LEVELS_PER_OCTAVE + LOWEST_OCTAVE))
        above += here
    return math.nan
