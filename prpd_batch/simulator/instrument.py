"""What a PD instrument makes of discharges: noise, threshold, dead time, clipping, sync offset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from prpd_batch.simulator.mechanisms import Discharges, Floats, merge
from prpd_batch.simulator.specimens import PC, Specimen, log_uniform

LONGEST_S = 120.0
# Fewer pulses than this are no pattern, and nobody would file them under a label.
_ENOUGH_PULSES = 200


@dataclass(frozen=True)
class Instrument:
    """A measuring set-up and its surroundings. Noise levels are multiples of the threshold."""

    frequency_hz: float
    threshold_c: float
    noise_level: float
    noise_per_cycle: float
    carrier_level: float  # a radio carrier's band; 0 for none
    converter_pulses: int  # 6 or 12 a cycle; 0 for none
    converter_level: float
    dead_time_s: float
    clipping_c: float
    sync_offset_deg: float


@dataclass(frozen=True)
class Recording:
    """Pulses in order of time."""

    seconds: Floats
    phase: Floats  # fraction of a cycle
    coulombs: Floats
    origin: NDArray[np.intp]  # the index of the specimen that fired; -1 for noise
    duration_s: float
    frequency_hz: float
    sync_offset_deg: float


def draw_instrument(rng: Generator) -> Instrument:
    return Instrument(
        frequency_hz=float(rng.choice([50.0, 60.0])),
        threshold_c=log_uniform(rng, 0.3 * PC, 1.5 * PC),
        noise_level=rng.uniform(0.25, 0.8),
        noise_per_cycle=log_uniform(rng, 0.3, 20),
        carrier_level=log_uniform(rng, 1.5, 4) if rng.random() < 0.12 else 0,
        converter_pulses=int(rng.choice([0, 6, 12], p=[0.9, 0.06, 0.04])),
        converter_level=log_uniform(rng, 3, 20),
        dead_time_s=log_uniform(rng, 1e-6, 2e-5),
        clipping_c=log_uniform(rng, 8e-8, 1e-6),
        sync_offset_deg=rng.normal(0, 5),
    )


def record(
    specimens: Sequence[Specimen],
    instrument: Instrument,
    rng: Generator,
    duration_s: float,
    voltage: float = 1.0,
) -> Recording:
    """Record any number of specimens together, at `voltage` times their usual one."""
    cycles = max(round(duration_s * instrument.frequency_hz), 1)
    parts = [_background(instrument, rng, cycles)]
    parts += [specimen.fire(rng, cycles, voltage) for specimen in specimens]
    origin = np.repeat(np.arange(-1, len(specimens)), [len(part.cycles) for part in parts])
    when, coulombs = merge(parts)
    jitter_c = 0.3 * instrument.noise_level * instrument.threshold_c
    coulombs = coulombs + rng.normal(0, jitter_c, len(coulombs))

    kept = np.flatnonzero((abs(coulombs) >= instrument.threshold_c) & (when >= 0) & (when < cycles))
    kept = kept[np.argsort(when[kept])]
    gaps_s = np.diff(when[kept], prepend=-np.inf) / instrument.frequency_hz
    kept = kept[gaps_s > instrument.dead_time_s]
    return Recording(
        seconds=when[kept] / instrument.frequency_hz,
        phase=(when[kept] + instrument.sync_offset_deg / 360) % 1,
        coulombs=np.clip(coulombs[kept], -instrument.clipping_c, instrument.clipping_c),
        origin=origin[kept],
        duration_s=cycles / instrument.frequency_hz,
        frequency_hz=instrument.frequency_hz,
        sync_offset_deg=instrument.sync_offset_deg,
    )


def record_in_laboratory(specimens: Sequence[Specimen], rng: Generator) -> Recording:
    """Record with any set-up, for 1 to 120 s, going on until each specimen shows a pattern."""
    instrument = draw_instrument(rng)
    if rng.random() < 0.4:
        # A noisy site, or a coarse range: all that stays fixed is that the defects show.
        typical_c = [np.median(abs(s.fire(rng, 2000).coulombs)) for s in specimens]
        highest_c = max(min(typical_c, default=3000 * PC) / 10, instrument.threshold_c)
        threshold_c = log_uniform(rng, instrument.threshold_c, float(highest_c))
        instrument = replace(instrument, threshold_c=threshold_c)
    duration_s, voltage = LONGEST_S ** rng.beta(2, 2.5), rng.uniform(0.99, 1.08)
    while True:
        recording = record(specimens, instrument, rng, duration_s, voltage)
        pulses = np.bincount(recording.origin + 1, minlength=len(specimens) + 1)[1:]
        if duration_s >= LONGEST_S or (pulses >= _ENOUGH_PULSES).all():
            return recording
        duration_s = min(2 * duration_s, LONGEST_S)


def _background(instrument: Instrument, rng: Generator, cycles: int) -> Discharges:
    count = rng.poisson(instrument.noise_per_cycle * cycles)
    # The tail of Rayleigh noise above the threshold.
    level = np.sqrt(1 + 2 * instrument.noise_level**2 * rng.exponential(size=count))
    parts = [Discharges(rng.uniform(0, cycles, count), level)]
    if instrument.carrier_level:
        level = instrument.carrier_level * rng.lognormal(0, 0.05, count)
        parts.append(Discharges(rng.uniform(0, cycles, count), level))
    if instrument.converter_pulses:
        count = cycles * instrument.converter_pulses
        when = (np.arange(count) + rng.random()) / instrument.converter_pulses
        level = instrument.converter_level * rng.lognormal(0, rng.uniform(0.05, 0.3), count)
        parts.append(Discharges(when + rng.normal(0, 1 / 360, count), level))
    when, level = merge(parts)
    return Discharges(when, level * instrument.threshold_c * rng.choice([-1, 1], len(when)))
