"""Specimens and measuring chains drawn from wide ranges, for a model that must suit any site.

Magnitudes have no unit here: they are multiples of the instrument's threshold.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from prpd_batch.pd.binning import LEVELS_PER_OCTAVE, LEVELS_PER_ROW, LOWEST_OCTAVE
from prpd_batch.pd.gaps import TICKS, PulseTrain
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, TRAIN_PULSES
from prpd_batch.pd.labels import NO_PD
from prpd_batch.simulator.mechanisms import (
    BouncingParticle,
    Discharges,
    DriftingParticle,
    Floats,
    Gap,
    Mechanism,
    Point,
    merge,
)

_FEWEST_PULSES, _MOST_PULSES = 100, 100_000
_HIGHEST_ROW = 78  # the instrument clips just under ten octaves above its threshold


def wide_window(name: str, rng: Generator) -> tuple[NDArray[np.uint32], PulseTrain]:
    """A new specimen of one of CLASSES on a new instrument: `log_counts` from base 0, and train."""
    cycles = int(_log_uniform(rng, 300, 4000))
    when, size = _healthy(rng, cycles) if name == NO_PD else _defect(rng, name, cycles)
    if rng.random() < 0.4:  # a monitor that keeps the peak of each phase slot
        order = np.argsort(-size, kind="stable")
        slots = np.floor(when[order] * rng.choice([64, 128, 256]))
        kept = order[np.unique(slots, return_index=True)[1]]
        when, size = when[kept], size[kept]
    order = np.argsort(when)
    ticks = np.floor((when[order] + 1 + rng.normal(0, 6) / 360) * TICKS).astype(int)
    above = (np.log2(size[order]) * LEVELS_PER_OCTAVE).astype(int)
    levels = LEVELS_PER_ROW + above.clip(0, _HIGHEST_ROW * LEVELS_PER_ROW - 1)
    counts = np.zeros((LOG_ROWS, LOG_PHASE_BINS), np.uint32)
    np.add.at(counts, (levels // LEVELS_PER_ROW, ticks % TICKS * LOG_PHASE_BINS // TICKS), 1)
    train = np.stack([np.diff(ticks, prepend=0), levels - LOWEST_OCTAVE * LEVELS_PER_OCTAVE])
    return counts, train[:, :TRAIN_PULSES].astype(np.int32)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _point(rng: Generator, polarity: int, per_cycle: float, size: float) -> Point:
    return Point(
        polarity,
        inception=math.cos(math.radians(rng.uniform(10, 62))),
        per_cycle=per_cycle,
        coulombs=size,
        growth=rng.uniform(-0.25, 0.2) if rng.random() < 0.3 else rng.uniform(0.2, 2),
        spread=_log_uniform(rng, 0.04, 1.2),
        space_charge_lag=rng.uniform(-8, 14) / 360,
    )


def _corona(rng: Generator) -> list[Mechanism]:
    rate = _log_uniform(rng, 0.03, 100)
    points: list[Mechanism] = [_point(rng, -1, rate, 1)]
    for chance, polarity, rates, sizes in (
        (0.25, -1, (0.1, 1), (0.2, 0.6)),
        (0.6, 1, (0.01, 0.6), (0.25, 6)),
    ):
        if rng.random() < chance:
            per_cycle = rate * _log_uniform(rng, *rates)
            points.append(_point(rng, polarity, per_cycle, _log_uniform(rng, *sizes)))
    return points


def _floating(rng: Generator) -> list[Mechanism]:
    gap = Gap(
        inception=_log_uniform(rng, 0.15, 0.85),
        asymmetry=rng.uniform(0.8, 1.25),
        jitter=_log_uniform(rng, 0.02, 0.25),
        residual=rng.uniform(0, 0.2),
        electrons_per_cycle=_log_uniform(rng, 40, 2000),
        memory_cycles=_log_uniform(rng, 1, 200),
        coulombs=1,
        reach=rng.uniform(0, 0.5) * (rng.random() < 0.4),
        spread=_log_uniform(rng, 0.01, 0.25),
        negative_gain=_log_uniform(rng, 0.75, 1.3),
    )
    return [gap]


def _particle(rng: Generator) -> list[Mechanism]:
    if rng.random() < 0.2:
        drifting = DriftingParticle(
            per_cycle=_log_uniform(rng, 0.05, 2),
            burst_pulses=_log_uniform(rng, 2, 15),
            burst_cycles=_log_uniform(rng, 0.5, 8),
            peak_preference=rng.uniform(0.1, 0.7),
            coulombs=1,
            shape=rng.uniform(0.9, 2.5),
        )
        return [drifting]
    bouncing = BouncingParticle(
        per_cycle=_log_uniform(rng, 0.15, 4),
        coulombs=1,
        retained=rng.uniform(0, 0.9) * (rng.random() < 0.6),
        saturation=_log_uniform(rng, 1, 3) if rng.random() < 0.3 else 1,
        spread=_log_uniform(rng, 0.02, 0.4),
    )
    return [bouncing]


def _surface(rng: Generator) -> list[Mechanism]:
    imbalance, spread = _log_uniform(rng, 1 / 2.2, 2.2), rng.uniform(0.3, 0.9)
    return [
        Gap(
            inception=rng.uniform(0.15, 0.65),
            asymmetry=imbalance**0.5,
            jitter=rng.uniform(0.08, 0.25),
            residual=rng.uniform(0.55, 0.9),
            electrons_per_cycle=_log_uniform(rng, 5, 300),
            memory_cycles=_log_uniform(rng, 0.08, 1),
            coulombs=_log_uniform(rng, 0.3, 1),
            reach=rng.uniform(0.5, 4),
            spread=spread,
            negative_gain=imbalance,
        )
        for _ in range(rng.integers(1, 5))
    ]


def _void(rng: Generator) -> list[Mechanism]:
    electrons, spread = _log_uniform(rng, 0.3, 60), _log_uniform(rng, 0.05, 0.7)
    return [
        Gap(
            inception=rng.uniform(0.25, 0.9),
            asymmetry=rng.uniform(0.92, 1.08),
            jitter=rng.uniform(0.03, 0.15),
            residual=rng.uniform(0.3, 0.9),
            electrons_per_cycle=electrons * _log_uniform(rng, 0.5, 2),
            memory_cycles=_log_uniform(rng, 0.3, 20),
            coulombs=_log_uniform(rng, 0.3, 1),
            reach=0,
            spread=spread,
            negative_gain=_log_uniform(rng, 0.8, 1.25),
        )
        for _ in range(rng.integers(1, 5))
    ]


_SPECIMENS: dict[str, Callable[[Generator], list[Mechanism]]] = {
    "corona": _corona,
    "floating": _floating,
    "particle": _particle,
    "surface": _surface,
    "void": _void,
}
CLASSES = (*_SPECIMENS, NO_PD)


def _defect(rng: Generator, name: str, longest: int) -> Discharges:
    when = size = np.empty(0)
    while len(when) < _FEWEST_PULSES:
        mechanisms = _SPECIMENS[name](rng)
        per_cycle = sum(getattr(mechanism, "per_cycle", 10) for mechanism in mechanisms)
        cycles = min(longest, int(_MOST_PULSES / per_cycle))
        when, size = merge([mechanism.fire(rng, cycles, 1.0) for mechanism in mechanisms])
        if len(when) >= _FEWEST_PULSES:
            size = _measured(rng, size, may_sink=name != "floating")
            when, size = when[size >= 1], size[size >= 1]
    if rng.random() < 0.6:
        return Discharges(when, size)
    # The noise stays under the defect, or the label would name what cannot be seen.
    noise = _noise(rng, cycles)
    room = rng.uniform(0.1, 0.5) * np.log(np.quantile(size, 0.9))
    squeeze = min(1, room / max(np.log(np.quantile(noise.coulombs, 0.99)), 0.1))
    return merge([Discharges(when, size), Discharges(noise.cycles, noise.coulombs**squeeze)])


def _measured(rng: Generator, size: Floats, *, may_sink: bool) -> Floats:
    """Magnitudes through a detector that is not linear, as multiples of its threshold."""
    level = np.log(abs(size) + 1e-9) * _log_uniform(rng, 0.6, 1.7)
    level += rng.normal(0, _log_uniform(rng, 0.01, 0.3), len(size))
    if rng.random() < 0.4:  # some pulses are caught only in part
        partial = rng.random(len(size)) < _log_uniform(rng, 0.01, 0.3)
        level -= rng.exponential(rng.uniform(0.5, 3), len(size)) * partial
    if may_sink and rng.random() < 0.55:
        threshold = np.quantile(level, rng.uniform(0, 0.75))
    else:
        threshold = np.quantile(level, 0.03) - rng.uniform(0, 3)
    top = np.quantile(level, 0.99)
    return np.asarray(np.exp(level - np.clip(threshold, top - 6, top - 0.6)))


def _noise(rng: Generator, cycles: int) -> Discharges:
    """Thermal noise, a carrier, impulsive noise or several carriers."""
    count = 60 + int(min(_log_uniform(rng, 0.1, 60) * cycles, 2 * _MOST_PULSES))
    match rng.integers(4):
        case 0:
            size = np.sqrt(1 + 2 * rng.uniform(0.2, 1) ** 2 * rng.exponential(size=count))
        case 1:
            size = rng.lognormal(rng.uniform(0, 1.5), _log_uniform(rng, 0.05, 0.5), count)
        case 2:
            size = np.exp(rng.exponential(_log_uniform(rng, 0.1, 0.7), count))
        case _:
            carriers = rng.choice(rng.uniform(0, 2, 3), count, p=rng.dirichlet([0.5] * 3))
            size = rng.lognormal(carriers, _log_uniform(rng, 0.04, 0.4))
    size = size[size >= 1]
    return Discharges(rng.uniform(0, cycles, len(size)), size)


def _healthy(rng: Generator, cycles: int) -> Discharges:
    parts = [_noise(rng, cycles)]
    if rng.random() < 0.2:  # a converter
        stripes = rng.choice([6, 12])
        when = (np.arange(cycles * stripes) + rng.random()) / stripes
        when += rng.normal(0, _log_uniform(rng, 0.5, 3) / 360, len(when))
        size = rng.lognormal(rng.uniform(0.7, 2.3), _log_uniform(rng, 0.05, 0.4), len(when))
        parts.append(Discharges(when, size))
    if rng.random() < 0.3:  # a transmitter's bursts, each over many neighbouring phases
        bursts, length = int(_log_uniform(rng, 2, 200)), _log_uniform(rng, 0.05, 1)
        level = rng.normal(rng.uniform(0.3, 2.5), _log_uniform(rng, 0.03, 0.3), (bursts, 1))
        when = rng.uniform(0, cycles, (bursts, 1)) + np.arange(0, length, 1 / 128)
        size = rng.lognormal(level, _log_uniform(rng, 0.02, 0.15), when.shape)
        parts.append(Discharges(when.ravel(), size.ravel()))
    return merge(parts)
