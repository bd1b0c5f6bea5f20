"""What a pattern shows without any model, so that no model can call clear activity "no PD"."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, ROWS_PER_OCTAVE, WINDOW_S

type Bands = NDArray[np.float32]  # (n, bands of magnitude, 64)

# Discharges follow each cycle or half cycle. A converter commutates 6 or 12 times a cycle.
_DISCHARGE_HARMONICS, _CONVERTER_HARMONICS = np.array([1, 2, 3, 4]), np.array([6, 12])
# Rayleigh's statistic, which pulses at random phases exceed with probability exp(-z).
_SIGNIFICANT_Z = 18.0
# Among millions of pulses, a noise floor's slight ripple is significant too.
_LEAST_DEPTH = 0.12
_STRIPE_HALF_WIDTH_RAD = np.radians(7)
# A particle's cloud is sparse and tall, where noise is narrow or dense. These count half octaves.
_CLOUD_BANDS, _FAINT_CLOUD_BANDS = 6, 4
_CLOUD_PULSES, _CLOUD_RATE_HZ = 3, 15

_PHASE_RAD = np.arange(LOG_PHASE_BINS) * 2 * np.pi / LOG_PHASE_BINS


@dataclass(frozen=True)
class Activity:
    """For each of n patterns."""

    silent: NDArray[np.bool_]  # no pulse at all
    discharging: NDArray[np.bool_]  # pulses that cluster in phase, or a free particle's cloud
    striped: NDArray[np.bool_]  # pulses at 6 or 12 evenly spaced phases
    only_striped: NDArray[np.bool_]  # and not even a faint cloud between them


def find_activity(log_counts: NDArray[np.uint32], duration_s: NDArray[np.float64]) -> Activity:
    """Test each octave of (n, 160, 64) counts alone, so that noise cannot hide what is above it."""
    rows = ROWS_PER_OCTAVE // 2
    grouped = log_counts.reshape(-1, LOG_ROWS // rows, rows, LOG_PHASE_BINS)
    halves = grouped.sum(axis=2, dtype=np.uint32).astype(np.float32)
    silent = ~halves.any(axis=(1, 2))
    between = _between_stripes(halves)
    striped = ~between.all(axis=1)
    halves[striped] *= between[striped, None]
    slow = _resultants(halves, _DISCHARGE_HARMONICS, between)
    clustered = _is_significant(*slow).any(axis=(1, 2))

    pulses = halves.sum(axis=2)
    most = _CLOUD_RATE_HZ * np.nan_to_num(duration_s, nan=WINDOW_S)[:, None]
    sparse = (pulses >= _CLOUD_PULSES) & (pulses <= most)
    cloud, faint = (
        sliding_window_view(sparse, bands, axis=1).all(axis=2).any(axis=1)
        for bands in (_CLOUD_BANDS, _FAINT_CLOUD_BANDS)
    )
    return Activity(silent, clustered | cloud, striped, striped & ~clustered & ~faint)


def _between_stripes(halves: Bands) -> NDArray[np.bool_]:
    """(n, 64): the phases that no converter's stripe covers."""
    everywhere = np.ones((len(halves), LOG_PHASE_BINS), np.bool_)
    harmonics = np.r_[_CONVERTER_HARMONICS, _DISCHARGE_HARMONICS]
    resultant, pulses = _resultants(halves, harmonics, everywhere)
    fast, slow = np.split(resultant, [len(_CONVERTER_HARMONICS)], axis=2)
    # A narrow cluster has fast harmonics too, but never stronger than its slow ones.
    stripes = _is_significant(fast, pulses) & (abs(fast) > 2 * abs(slow).max(2, keepdims=True))
    for pattern in np.flatnonzero(stripes.any(axis=(1, 2))):
        strength = abs(fast[pattern]) * stripes[pattern]
        band, which = np.unravel_index(strength.argmax(), strength.shape)
        count = _CONVERTER_HARMONICS[which]
        from_stripe = np.angle(np.exp(1j * count * _PHASE_RAD) / fast[pattern, band, which]) / count
        everywhere[pattern] = abs(from_stripe) > _STRIPE_HALF_WIDTH_RAD
    return everywhere


def _resultants(
    halves: Bands, harmonics: NDArray[np.int64], phases: NDArray[np.bool_]
) -> tuple[NDArray[np.complex64], NDArray[np.float32]]:
    """Each octave's harmonics, less what even noise in these `phases` would give, and its pulses.

    A sparse source has too few pulses in any one octave, so all that is above each follows.
    """
    waves = np.exp(1j * np.outer(_PHASE_RAD, np.r_[0, harmonics])).astype(np.complex64)
    sums = ((halves[:, ::2] + halves[:, 1::2]) @ waves.view(np.float32)).view(np.complex64)
    sums = np.hstack([sums, np.cumsum(sums[:, ::-1], axis=1)])
    pulses, even = sums[..., :1].real, (phases @ waves)[:, None]
    return sums[..., 1:] - pulses * even[..., 1:] / even[..., :1], pulses


def _is_significant(
    resultant: NDArray[np.complex64], pulses: NDArray[np.float32]
) -> NDArray[np.bool_]:
    length = abs(resultant)
    return (length > _LEAST_DEPTH * pulses) & (length**2 > _SIGNIFICANT_Z * pulses)
