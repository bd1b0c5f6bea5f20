"""What a pattern shows without any model: pulses that follow the voltage, or a converter's."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, ROWS_PER_OCTAVE

# Discharges follow each cycle or half cycle. A converter commutates 6 or 12 times a cycle.
_DISCHARGE_HARMONICS, _CONVERTER_HARMONICS = (1, 2, 3, 4), (6, 12)
# Rayleigh's statistic, which pulses at random phases exceed with probability exp(-z).
_SIGNIFICANT_Z = 14.0
# Among millions of pulses, a noise floor's slight ripple is significant too.
_DISCHARGE_DEPTH, _CONVERTER_DEPTH = 0.1, 0.15

_ANGLES = np.outer(
    np.arange(LOG_PHASE_BINS) * 2 * np.pi / LOG_PHASE_BINS,
    (0, *_DISCHARGE_HARMONICS, *_CONVERTER_HARMONICS),
)
_WAVES = np.hstack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)


@dataclass(frozen=True)
class Activity:
    """For each of n patterns."""

    silent: NDArray[np.bool_]  # no pulse at all
    discharging: NDArray[np.bool_]  # some magnitudes cluster in phase as discharges do
    striped: NDArray[np.bool_]  # some fall on 6 or 12 evenly spaced phases


def find_activity(log_counts: NDArray[np.uint32]) -> Activity:
    """Test each octave of (n, 160, 64) counts alone, so that noise cannot hide what is above it."""
    shape = (-1, LOG_ROWS // ROWS_PER_OCTAVE, ROWS_PER_OCTAVE, LOG_PHASE_BINS)
    octaves = log_counts.reshape(shape).sum(axis=2, dtype=np.uint32).astype(np.float32)
    moments = octaves @ _WAVES
    # A sparse source has too few pulses in any one octave, so also test all that is above each.
    moments = np.hstack([moments, np.cumsum(moments[:, ::-1], axis=1)])
    amplitude = np.hypot(*np.split(moments, 2, axis=2))
    pulses = amplitude[..., 0]
    depth = amplitude[..., 1:] / np.maximum(pulses, 1)[..., None]
    slow = depth[..., : len(_DISCHARGE_HARMONICS)].max(axis=2)
    fast = depth[..., len(_DISCHARGE_HARMONICS) :].max(axis=2)
    # A narrow cluster has fast harmonics too, but never stronger than its slow ones.
    stripes = (fast > 2 * slow) & (fast > _CONVERTER_DEPTH) & (pulses * fast**2 > _SIGNIFICANT_Z)
    clusters = ~stripes & (slow > _DISCHARGE_DEPTH) & (pulses * slow**2 > _SIGNIFICANT_Z)
    return Activity(pulses[:, -1] == 0, clusters.any(axis=1), stripes.any(axis=1))
