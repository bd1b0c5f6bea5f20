"""Hn, Hqn and Hqmax: the count, mean and largest magnitude by phase, and their moments."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Moments:
    """Over phase within one half cycle. NaN for a half that is empty or has but one phase."""

    skewness: float
    kurtosis: float  # excess: 0 for a normal distribution


@dataclass(frozen=True)
class Distribution:
    values: NDArray[np.float64] = field(repr=False)  # by phase bin
    positive_half: Moments  # 0 to 180 degrees
    negative_half: Moments


@dataclass(frozen=True)
class Distributions:
    """Magnitudes are those of the bins' centres, in `unit`, and NaN at a phase with no pulse."""

    phase_deg: NDArray[np.float64] = field(repr=False)
    unit: str
    above_scale: int  # pulses that the pattern, and so all three, leave out
    hn: Distribution
    hqn: Distribution
    hqmax: Distribution


def distributions(
    counts: NDArray[np.integer], charge_scale: float, unit: str, above_scale: int = 0
) -> Distributions:
    """From (magnitude, phase) counts whose rows run from 0 to `charge_scale`."""
    rows, columns = counts.shape
    magnitude = (np.arange(rows) + 0.5) / rows * charge_scale
    phase_deg = (np.arange(columns) + 0.5) / columns * 360
    hn = counts.sum(axis=0, dtype=np.float64)
    hqn = magnitude @ counts / np.where(hn > 0, hn, np.nan)
    hqmax = np.where(hn > 0, (magnitude[:, None] * (counts > 0)).max(axis=0), np.nan)
    halves = (phase_deg < 180, phase_deg >= 180)
    three = [
        Distribution(values, *(_moments(phase_deg[half], values[half]) for half in halves))
        for values in (hn, hqn, hqmax)
    ]
    return Distributions(phase_deg, unit, above_scale, *three)


def _moments(phase_deg: NDArray[np.float64], values: NDArray[np.float64]) -> Moments:
    weights = np.nan_to_num(values)
    if np.count_nonzero(weights) < 2:
        return Moments(math.nan, math.nan)
    offset = phase_deg - np.average(phase_deg, weights=weights)
    second, third, fourth = (float(np.average(offset**k, weights=weights)) for k in (2, 3, 4))
    return Moments(third / second**1.5, fourth / second**2 - 3)
