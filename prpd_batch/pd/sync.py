"""Signs that the recorded phase does not follow the voltage that drives the discharges.

Without sync every source smears over the cycle and looks like a free particle.
"""

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.inputs import LOG_PHASE_BINS

_SMEARED = 0.25  # resultant length under which pulses favour no part of the cycle
_LOCKED = 0.4  # and above which they plainly do
_MIN_PULSES = 50
_SEGMENT_S, _SEGMENTS, _SAMPLE_HZ = 4, 15, 512  # short enough for the mains to hold its frequency
_FREQUENCY_HZ = np.fft.rfftfreq(2 * _SEGMENT_S * _SAMPLE_HZ, 1 / _SAMPLE_HZ)
# 50 and 60 Hz, and their doubles for sources that fire in both half cycles.
_NEAR_MAINS = (abs(_FREQUENCY_HZ - 55) <= 10) | (abs(_FREQUENCY_HZ - 110) <= 20)
_HARMONICS = np.exp(2j * np.pi * np.outer([1, 2], np.arange(LOG_PHASE_BINS)) / LOG_PHASE_BINS)


def is_smeared(per_phase: NDArray[np.integer]) -> bool:
    """Whether the pulses in 64 bins of phase cluster neither once nor twice a cycle."""
    pulses = per_phase.sum()
    return bool(pulses >= _MIN_PULSES and abs(_HARMONICS @ per_phase).max() < _SMEARED * pulses)


def mains_lock(seconds: NDArray[np.float64]) -> str:
    """For pulses whose phases are smeared: a sentence if their times keep step with a supply."""
    if len(seconds) < _MIN_PULSES:
        return ""
    length = _SEGMENT_S * _SAMPLE_HZ
    sample = ((seconds - seconds.min()) * _SAMPLE_HZ).astype(np.int64)
    sample = sample[sample < length * _SEGMENTS]
    segments = sample.max() // length + 1
    trains = np.bincount(sample, minlength=segments * length).reshape(segments, length)
    power = (abs(np.fft.rfft(trains, 2 * length)[:, _NEAR_MAINS]) ** 2).sum(axis=0)
    # Bursts raise the power at every frequency alike, so only the excess over the median counts.
    background = np.median(power)
    resultant = np.sqrt((power.max() - background) / (trains.sum(axis=1) ** 2).sum())
    if resultant < _LOCKED or power.max() < (3 + 15 / len(trains)) * background:
        return ""
    frequency_hz = _FREQUENCY_HZ[_NEAR_MAINS][power.argmax()]
    return f"the pulses keep step with {frequency_hz:.1f} Hz, but their phases do not"
