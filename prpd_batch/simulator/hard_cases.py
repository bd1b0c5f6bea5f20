"""Recordings that tempt a wrong verdict: defects that look like noise, and the reverse."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import PurePosixPath

import numpy as np
from numpy.random import Generator

from prpd_batch.pd.labels import NO_PD
from prpd_batch.simulator.exports import export_path
from prpd_batch.simulator.instrument import Instrument, Recording, draw_instrument, record
from prpd_batch.simulator.mechanisms import Discharges, Floats, Mechanism
from prpd_batch.simulator.specimens import SOURCES, Specimen, draw_specimen, log_uniform

# A defect is one that an engineer could see: so many pulses, so far above the noise's 99th centile.
# A particle keeps to no phase, so its pulses must fill as many cycles, or it is a few bursts.
_VISIBLE_PULSES, _VISIBLE_RATIO = 30, 3.0
# Without sync or times, only its median's height tells a source from a floor or a carrier.
_SMEARED_RATIO = 6.0
_FIRST_DAY = datetime(2025, 1, 6, 8)


@dataclass(frozen=True)
class _Altered:
    """A mechanism whose discharges are changed on their way to the sensor."""

    mechanism: Mechanism
    alter: Callable[[Discharges, Generator], Discharges]

    def fire(self, rng: Generator, cycles: int, voltage: float) -> Discharges:
        return self.alter(self.mechanism.fire(rng, cycles, voltage), rng)


@dataclass(frozen=True)
class _Noise:
    """Pulses that do not follow the voltage."""

    when: Callable[[Generator, int], Floats]  # in cycles
    size: Callable[[Generator, int], Floats]  # in coulombs

    def fire(self, rng: Generator, cycles: int, voltage: float) -> Discharges:
        when = self.when(rng, cycles)
        return Discharges(when, self.size(rng, len(when)))


@dataclass(frozen=True)
class HardCase:
    """One planned recording of a kind in DEFECTS or HEALTHY."""

    kind: str
    labels: str  # one source, or NO_PD
    number: int
    seed: int
    split: str = "test"

    @property
    def path(self) -> PurePosixPath:
        path = export_path(self.kind, _FIRST_DAY + timedelta(minutes=self.number))
        return path.with_suffix(".csv") if self.kind.endswith("untimed") else path

    def manifest_row(self) -> dict[str, str]:
        return {
            "path": str(self.path),
            "asset": self.kind,
            "labels": self.labels,
            "split": self.split,
        }

    def record(self) -> Recording:
        rng = np.random.default_rng(self.seed)
        if self.labels == NO_PD:
            return _healthy(self.kind, rng)
        while True:
            recording = _defect(self.kind, self.labels, rng)
            if _is_visible(recording, self):
                return recording


DEFECTS = (
    "three_phase",
    "crosstalk",
    "sparse",
    "intermittent",
    "clipped",
    "unsynchronised",
    "unsynchronised_untimed",
    "beside_converter",
    "beside_carrier",
    "beside_bursts",
)
HEALTHY = ("floor", "floor_untimed", "carrier", "converter", "bursts", "strays")


def plan_hard_cases(seed: int, size: float) -> list[HardCase]:
    """At size 1, each kind of defect twice with each source, and 16 of each healthy kind."""
    rng, each = np.random.default_rng(seed), max(round(2 * len(SOURCES) * size), 1)
    return [
        HardCase(kind, source, number, int(rng.integers(2**63)))
        for shift, kind in enumerate((*DEFECTS, *HEALTHY))
        for number in range(each)
        for source in [NO_PD if kind in HEALTHY else SOURCES[(number + shift) % len(SOURCES)]]
    ]


def _healthy(kind: str, rng: Generator) -> Recording:
    instrument, noise = _surroundings(kind, rng)
    duration_s = log_uniform(rng, 5, 60) if rng.random() < 0.9 else rng.uniform(120, 400)
    return record([noise], instrument, rng, duration_s)


def _defect(kind: str, source: str, rng: Generator) -> Recording:
    instrument, noise = _surroundings(kind.removeprefix("beside_"), rng)
    specimens, duration_s = [draw_specimen(source, rng)], log_uniform(rng, 2, 30)
    if kind in ("sparse", "intermittent") and rng.random() < 0.25:
        duration_s = rng.uniform(120, 400)
    cycles = duration_s * instrument.frequency_hz
    match kind:
        case "three_phase":
            specimens = [_shifted(specimens[0], turn, rng.uniform(0.7, 1.4)) for turn in range(3)]
        case "crosstalk":  # the other two phases' defects, and not always its own
            gains = [float(rng.random() < 0.5), rng.uniform(0.1, 0.6), rng.uniform(0.1, 0.6)]
            specimens = [_shifted(specimens[0], turn, gain) for turn, gain in enumerate(gains)]
        case "intermittent":
            length = log_uniform(rng, 15, max(cycles / 5, 15))
            start = rng.uniform(0, cycles - length)
            specimens = [_kept(specimens[0], lambda t, _: (t > start) & (t < start + length))]
        case "clipped":
            sizes_c = np.r_[0, abs(specimens[0].fire(rng, 500).coulombs)]
            typical_c = np.quantile(sizes_c, rng.uniform(0, 0.5))
            instrument = replace(instrument, clipping_c=max(typical_c, 8 * instrument.threshold_c))
    if kind == "sparse" or (kind.startswith("beside_") and rng.random() < 0.5):
        fired = len(specimens[0].fire(rng, 500).cycles) * cycles / 500
        share = log_uniform(rng, _VISIBLE_PULSES, 300) / max(fired, 1)
        specimens = [_kept(specimens[0], lambda t, rng: rng.random(len(t)) < share)]
    recording = record([noise, *specimens], instrument, rng, duration_s)
    if kind.startswith("unsynchronised"):
        slip_hz = log_uniform(rng, 0.1, 10) * rng.choice([-1, 1])
        phase = recording.seconds * (recording.frequency_hz + slip_hz) % 1
        return replace(recording, phase=phase)
    return recording


def _surroundings(kind: str, rng: Generator) -> tuple[Instrument, Specimen]:
    """An instrument with the interference that `kind` names, and the noise that it lacks."""
    drawn = draw_instrument(rng)
    instrument = replace(
        drawn,
        carrier_level=log_uniform(rng, 1.5, 4) if kind == "carrier" else 0,
        converter_pulses=int(rng.choice([6, 12])) if kind == "converter" else 0,
    )
    threshold_c, per_cycle, width = drawn.threshold_c, drawn.noise_per_cycle, rng.uniform(0, 1)
    shapes: list[Callable[[Generator, int], Floats]] = [
        lambda rng, n: threshold_c * rng.uniform(1, 1.5 + width, n),
        lambda rng, n: threshold_c * (1 + rng.exponential(0.1 + 0.5 * width, n)),
        lambda rng, n: threshold_c * rng.lognormal(0.1, 0.15 + 0.3 * width, n),
        lambda rng, n: threshold_c * (1 + rng.pareto(4 + 4 * width, n)),
    ]
    noise: list[Mechanism] = [_Noise(lambda *_: np.empty(0), shapes[0])]  # a specimen needs one
    # The instrument's own floor has Rayleigh's shape, and its carrier is as dense as that.
    if kind != "carrier" and (shape := rng.integers(len(shapes) + 1)) < len(shapes):
        instrument = replace(instrument, noise_per_cycle=0)
        noise.append(
            _Noise(lambda rng, n: rng.uniform(0, n, rng.poisson(per_cycle * n)), shapes[shape])
        )
    if kind == "strays":
        count = rng.integers(1, 11)
        noise.append(
            _Noise(
                lambda rng, n: rng.uniform(0, n, count),
                lambda rng, n: threshold_c * 300 ** rng.uniform(0.2, 1, n),
            )
        )
    if kind == "bursts":
        noise += [_burst(rng, threshold_c) for _ in range(rng.integers(1, 7))]
    return instrument, Specimen(NO_PD, tuple(noise), 1.0)


def _burst(rng: Generator, threshold_c: float) -> _Noise:
    """A switching operation or a radio's call: many pulses within a cycle or two."""
    pulses, cycles = round(log_uniform(rng, 5, 300)), log_uniform(rng, 0.02, 1.5)
    level_c, spread = threshold_c * log_uniform(rng, 1.5, 100), rng.uniform(0.1, 1)
    return _Noise(
        lambda rng, n: rng.uniform(0, n) + rng.uniform(0, cycles, pulses),
        lambda rng, n: level_c * rng.lognormal(0, spread, n),
    )


def _altered(specimen: Specimen, alter: Callable[[Discharges, Generator], Discharges]) -> Specimen:
    return replace(specimen, mechanisms=tuple(_Altered(m, alter) for m in specimen.mechanisms))


def _shifted(specimen: Specimen, thirds: int, gain: float) -> Specimen:
    return _altered(specimen, lambda d, _: Discharges(d.cycles + thirds / 3, d.coulombs * gain))


def _kept(specimen: Specimen, keep: Callable[[Floats, Generator], np.ndarray]) -> Specimen:
    def alter(fired: Discharges, rng: Generator) -> Discharges:
        kept = keep(fired.cycles, rng)
        return Discharges(fired.cycles[kept], fired.coulombs[kept])

    return _altered(specimen, alter)


def _is_visible(recording: Recording, case: HardCase) -> bool:
    size, is_defect = abs(recording.coulombs), recording.origin > 0  # specimen 0 is noise
    noise = size[~is_defect]
    floor = noise[noise < 5 * size.min(initial=np.inf)]  # without converter and bursts
    top_c = np.quantile(floor, 0.99) if len(floor) else 0.0
    seconds = recording.seconds[is_defect & (size > _VISIBLE_RATIO * top_c)]
    if case.labels.startswith("particle"):
        seconds = np.unique(np.floor(seconds * recording.frequency_hz))
    return len(seconds) >= _VISIBLE_PULSES and bool(
        case.kind != "unsynchronised_untimed" or np.median(size[is_defect]) > _SMEARED_RATIO * top_c
    )
