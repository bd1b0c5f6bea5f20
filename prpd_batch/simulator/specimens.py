"""Specimens of each class: mechanisms whose parameters are drawn once for each."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from numpy.random import Generator

from prpd_batch.simulator.mechanisms import (
    BouncingParticle,
    Discharges,
    DriftingParticle,
    Gap,
    Mechanism,
    Point,
    merge,
)

PC, NC = 1e-12, 1e-9


@dataclass(frozen=True)
class Specimen:
    """One physical defect."""

    source: str
    mechanisms: tuple[Mechanism, ...]
    gain: float  # of the path from the defect to the sensor

    def fire(self, rng: Generator, cycles: int, voltage: float = 1.0) -> Discharges:
        when, coulombs = merge([part.fire(rng, cycles, voltage) for part in self.mechanisms])
        return Discharges(when, coulombs * self.gain)


def draw_specimen(source: str, rng: Generator) -> Specimen:
    """A new specimen of one of `SOURCES`."""
    return Specimen(source, tuple(_DRAWS[source](rng)), log_uniform(rng, 0.5, 2))


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


type _Range = tuple[float, float]


def _point(
    rng: Generator,
    polarity: int,
    *,
    half_width_deg: _Range,
    per_cycle: _Range,
    coulombs: _Range,
    growth: _Range,
    spread: _Range,
) -> Point:
    return Point(
        polarity,
        inception=math.cos(math.radians(rng.uniform(*half_width_deg))),
        per_cycle=log_uniform(rng, *per_cycle),
        coulombs=log_uniform(rng, *coulombs),
        growth=rng.uniform(*growth),
        spread=rng.uniform(*spread),
        space_charge_lag=rng.uniform(-8, 4) / 360,
    )


def _corona_air(rng: Generator) -> list[Mechanism]:
    trichel = _point(
        rng,
        -1,
        half_width_deg=(15, 50),
        per_cycle=(10, 200),
        coulombs=(15 * PC, 200 * PC),
        growth=(-0.2, 0.08),
        spread=(0.04, 0.18),
    )
    streamers = _point(
        rng,
        1,
        half_width_deg=(8, 22),
        per_cycle=(0.05, 1.5),
        coulombs=(2.5 * trichel.coulombs, 8 * trichel.coulombs),
        growth=(0, 0.3),
        spread=(0.08, 0.3),
    )
    return [trichel, streamers] if rng.random() < 0.35 else [trichel]


def _point_sf6(rng: Generator) -> list[Mechanism]:
    negative = _point(
        rng,
        -1,
        half_width_deg=(20, 55),
        per_cycle=(10, 200),
        coulombs=(3 * PC, 12 * PC),
        growth=(0.3, 1),
        spread=(0.22, 0.55),
    )
    positive = _point(
        rng,
        1,
        half_width_deg=(12, 38),
        per_cycle=(0.1, 5),
        coulombs=(15 * PC, 80 * PC),
        growth=(0.2, 0.8),
        spread=(0.25, 0.6),
    )
    return [negative, positive] if rng.random() < 0.75 else [negative]


def _point_oil(rng: Generator) -> list[Mechanism]:
    negative = _point(
        rng,
        -1,
        half_width_deg=(22, 42),
        per_cycle=(0.1, 3),
        coulombs=(0.3 * NC, 3 * NC),
        growth=(0.3, 1),
        spread=(0.6, 1.1),
    )
    positive = _point(
        rng,
        1,
        half_width_deg=(18, 36),
        per_cycle=(0.1 * negative.per_cycle, 0.6 * negative.per_cycle),
        coulombs=(2 * negative.coulombs, 6 * negative.coulombs),
        growth=(0.3, 1),
        spread=(0.5, 1),
    )
    return [negative, positive]


def _floating_sf6(rng: Generator) -> list[Mechanism]:
    return [
        Gap(
            inception=log_uniform(rng, 0.22, 0.75),
            asymmetry=rng.uniform(0.85, 1.15),
            jitter=rng.uniform(0.02, 0.09),
            residual=rng.uniform(0, 0.15),
            electrons_per_cycle=log_uniform(rng, 150, 2000),
            memory_cycles=log_uniform(rng, 2, 200),
            coulombs=log_uniform(rng, 15 * NC, 60 * NC),
            reach=0,
            spread=rng.uniform(0.01, 0.06),
            negative_gain=rng.uniform(0.85, 1.15),
        )
    ]


def _void(rng: Generator) -> list[Mechanism]:
    coulombs = log_uniform(rng, 25 * PC, 200 * PC)
    return [
        Gap(
            inception=log_uniform(rng, 0.3, 0.8),
            asymmetry=rng.uniform(0.95, 1.05),
            jitter=rng.uniform(0.03, 0.15),
            residual=rng.uniform(0.3, 0.75),
            electrons_per_cycle=log_uniform(rng, 5, 50),
            memory_cycles=log_uniform(rng, 0.4, 10),
            coulombs=coulombs * log_uniform(rng, 0.5, 1),
            reach=0,
            spread=rng.uniform(0.05, 0.3),
            negative_gain=rng.uniform(0.9, 1.1),
        )
        for _ in range(rng.integers(1, 4))
    ]


def _surface(rng: Generator) -> list[Mechanism]:
    coulombs = log_uniform(rng, 15 * PC, 120 * PC)
    # Which half cycle has the fewer, larger pulses depends on the electrode that they start from.
    unequal = rng.uniform(1.3, 2.2) ** rng.choice([-1, 1])
    return [
        Gap(
            inception=rng.uniform(0.3, 0.65),
            asymmetry=math.sqrt(unequal),
            jitter=rng.uniform(0.08, 0.2),
            residual=rng.uniform(0.6, 0.85),
            electrons_per_cycle=log_uniform(rng, 40, 300),
            memory_cycles=log_uniform(rng, 0.15, 1),
            coulombs=coulombs * log_uniform(rng, 0.4, 1),
            reach=rng.uniform(1, 4),
            spread=rng.uniform(0.45, 0.85),
            negative_gain=unequal,
        )
        for _ in range(rng.integers(1, 5))
    ]


def _particle_sf6(rng: Generator) -> list[Mechanism]:
    return [
        BouncingParticle(
            per_cycle=log_uniform(rng, 0.2, 2),
            coulombs=log_uniform(rng, 20 * PC, 150 * PC),
            retained=rng.uniform(0, 0.9),
            saturation=log_uniform(rng, 1, 3) if rng.random() < 0.4 else 1,
            spread=rng.uniform(0.02, 0.1),
        )
    ]


def _particle_oil(rng: Generator) -> list[Mechanism]:
    return [
        DriftingParticle(
            per_cycle=log_uniform(rng, 0.04, 1),
            burst_pulses=log_uniform(rng, 2, 15),
            burst_cycles=log_uniform(rng, 0.5, 8),
            peak_preference=rng.uniform(0.1, 0.5),
            coulombs=log_uniform(rng, 30 * PC, 110 * PC),
            shape=rng.uniform(0.9, 1.8),
        )
    ]


_DRAWS: dict[str, Callable[[Generator], list[Mechanism]]] = {
    "corona_air": _corona_air,
    "floating_sf6": _floating_sf6,
    "particle_oil": _particle_oil,
    "particle_sf6": _particle_sf6,
    "point_oil": _point_oil,
    "point_sf6": _point_sf6,
    "surface": _surface,
    "void": _void,
}
SOURCES = tuple(_DRAWS)
