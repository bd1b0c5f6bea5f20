"""How defects discharge. Time is in cycles of the test voltage sin(2 pi t), whose peak is 1."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled

type Floats = NDArray[np.float64]

_STEPS_PER_CYCLE = 512


class Discharges(NamedTuple):
    cycles: Floats  # when, in any order
    coulombs: Floats  # signed


class Mechanism(Protocol):
    def fire(self, rng: Generator, cycles: int, voltage: float) -> Discharges:
        """The discharges of so many cycles, at `voltage` times the specimen's usual peak."""


def merge(parts: list[Discharges]) -> Discharges:
    return Discharges(*(np.concatenate(column) for column in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Point:
    """One polarity of a sharp electrode, which fires while the voltage is above inception."""

    polarity: int
    inception: float
    per_cycle: float
    coulombs: float
    growth: float  # magnitude follows the excess over inception to this power
    spread: float  # of log magnitude
    space_charge_lag: float  # cycles by which the field at the tip trails the voltage

    def fire(self, rng: Generator, cycles: int, voltage: float) -> Discharges:
        usual_excess = max(1 - self.inception, 0.02)
        peak = (voltage - self.inception) / usual_excess
        if peak <= 0:
            return Discharges(np.empty(0), np.empty(0))
        half_width = math.acos(self.inception / voltage) / (2 * math.pi)
        count = rng.poisson(1.5 * self.per_cycle * min(peak, 4) * cycles)
        from_peak = rng.uniform(-half_width, half_width, count)
        excess = (voltage * np.cos(2 * np.pi * from_peak) - self.inception) / usual_excess
        fired = rng.random(count) * peak < excess
        when = rng.integers(cycles, size=count) + 0.5 - 0.25 * self.polarity + from_peak
        size = (0.15 + 0.85 * excess) ** self.growth * rng.lognormal(0, self.spread, count)
        return Discharges(
            when[fired] + self.space_charge_lag, self.polarity * self.coulombs * size[fired]
        )


@dataclass(frozen=True)
class Gap:
    """A gap that breaks down, and whose deposited charge then opposes the applied field.

    That memory moves the pulses to the rising slopes: a floating part, a void, a site on a surface.
    """

    inception: float
    asymmetry: float  # the negative inception, as a multiple of the positive
    jitter: float  # of the log of inception, from one breakdown to the next
    residual: float  # the share of the inception field that is left after a breakdown
    electrons_per_cycle: float  # a breakdown waits for a starting electron
    memory_cycles: float  # how long deposited charge stays
    coulombs: float  # for a breakdown right at inception
    reach: float  # how much further the discharge runs at the voltage's peak
    spread: float
    negative_gain: float

    def fire(self, rng: Generator, cycles: int, voltage: float) -> Discharges:
        when, drop = _breakdowns(
            rng,
            cycles,
            voltage,
            (self.inception, self.inception * self.asymmetry, self.jitter, self.residual),
            self.electrons_per_cycle,
            math.exp(-1 / (self.memory_cycles * _STEPS_PER_CYCLE)),
        )
        size = drop / (self.inception * (1 - self.residual))
        size *= np.where(drop < 0, self.negative_gain, 1)
        size *= 1 + self.reach * np.maximum(np.sign(drop) * np.sin(2 * np.pi * when), 0) * voltage
        return Discharges(when, self.coulombs * size * rng.lognormal(0, self.spread, len(when)))


@compiled
def _breakdowns(
    rng: Generator,
    cycles: int,
    voltage: float,
    gap: tuple[float, float, float, float],
    electrons_per_cycle: float,
    retention: float,
) -> tuple[Floats, Floats]:
    """When the gap fires, and by how much its field drops."""
    positive, negative, jitter, residual = gap
    applied = voltage * np.sin(2 * np.pi * np.arange(_STEPS_PER_CYCLE) / _STEPS_PER_CYCLE)
    when, drop = [], []
    deposited, strength, wait = 0.0, 1.0, 0.0
    for step in range(cycles * _STEPS_PER_CYCLE):
        deposited *= retention
        field = applied[step % _STEPS_PER_CYCLE] - deposited
        inception = positive if field > 0 else negative
        if abs(field) < inception * strength:
            continue
        wait -= electrons_per_cycle / _STEPS_PER_CYCLE
        if wait <= 0:
            change = field - math.copysign(residual * inception * strength, field)
            deposited += change
            when.append((step + rng.random()) / _STEPS_PER_CYCLE)
            drop.append(change)
            strength = math.exp(jitter * min(rng.standard_normal(), 2.5))
            wait = rng.standard_exponential()
    return np.array(when), np.array(drop)


@dataclass(frozen=True)
class BouncingParticle:
    """A particle in gas. It lands at any phase, and swaps the charge it took off with for new."""

    per_cycle: float
    coulombs: float
    retained: float  # the share of its charge that survives a flight: 0 gives bare arches
    saturation: float  # above 1, the contact limits the exchange and flattens the arches' top
    spread: float

    def fire(self, rng: Generator, cycles: int, voltage: float) -> Discharges:
        flights = rng.gamma(2, 0.5 * voltage / self.per_cycle, int(2 * self.per_cycle * cycles) + 9)
        when = np.cumsum(flights)
        taken = voltage * np.clip(self.saturation * np.sin(2 * np.pi * when), -1, 1)
        exchanged = taken - self.retained * np.roll(taken, 1)
        # A glancing contact passes only part of the charge.
        contact = rng.beta(1.6, 0.8, len(when)) * rng.lognormal(0, self.spread, len(when))
        return Discharges(when, self.coulombs * exchanged * contact / (1 + self.retained))


@dataclass(frozen=True)
class DriftingParticle:
    """A particle in oil, which drifts slowly and gives a burst whenever it nears an electrode."""

    per_cycle: float
    burst_pulses: float
    burst_cycles: float
    peak_preference: float  # 0 for none; at 1 it never fires at a zero crossing
    coulombs: float
    shape: float  # Weibull's, of the magnitudes

    def fire(self, rng: Generator, cycles: int, voltage: float) -> Discharges:
        bursts = rng.poisson(self.per_cycle * voltage**2 * cycles / self.burst_pulses)
        when = np.repeat(rng.uniform(0, cycles, bursts), rng.poisson(self.burst_pulses, bursts))
        when += rng.exponential(self.burst_cycles, len(when))
        field = np.sin(2 * np.pi * when)
        favour = 1 - self.peak_preference * (1 - np.abs(field))
        fired = rng.random(len(when)) < favour
        size = voltage * favour * np.sign(field) * rng.weibull(self.shape, len(when))
        return Discharges(when[fired], self.coulombs * size[fired])
