"""Training samples: single sources, each varied as another specimen might be, laid together.

Shapes are fixed and all is done on the pool's device, so that a GPU can replay it as a graph.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from prpd_batch.learn.protocol import Pool
from prpd_batch.learn.superposed.canvas import COLUMNS, OCTAVE

OWNER_CELL = 2  # ownership is learnt for blocks of this many rows and columns
_FEWEST_PULSES = 60


@dataclass(frozen=True)
class Variation:
    """How far samples stray from the recordings that they are made of. `p_` marks a chance."""

    sizes: tuple[float, ...] = (0.08, 0.34, 0.36, 0.2, 0.02)  # shares with 0, 1, ... sources
    p_same_class: float = 0.2  # two specimens of one class are still one source
    p_other_noise: float = 0.25
    p_stray_pulses: float = 0.2
    gain_octaves: float = 2.0
    sinking: float = 0.7  # the share of its height that a source may lose below the threshold
    p_lifted: float = 0.3
    stretch: float = 0.3  # of the log of a source's height
    tilt: float = 0.15  # the same, varying with phase
    shift_deg: float = 20.0
    own_shift_deg: float = 6.0
    p_flipped: float = 0.3
    p_any_origin: float = 0.0
    squeeze_rad: float = 0.15
    shortest: float = 0.18  # the least share of the duration that is kept
    thinnest: float = 0.3  # the least share of a source's pulses that is kept
    imbalance: float = 0.8  # of the log of the rate, between half cycles
    p_dead_time: float = 0.5


class Overlays(NamedTuple):
    counts: Tensor  # (n, rows, 64)
    floor: Tensor  # (n,)
    present: Tensor  # (n, K): 0 or 1
    owned: Tensor  # (n, K + 1, rows / 2, 32): the pulses of each source, and last of noise


class _Layers:
    """The parts of a batch in one flat list: layers of sources, then a layer of noise.

    Samples with more sources come first, so each layer belongs to the batch's first so many.
    """

    def __init__(self, shares: Sequence[float], samples: int, device: torch.device) -> None:
        with_more = reversed(list(accumulate(reversed(shares[1:]))))
        self.sizes = [size for share in with_more if (size := round(share * samples))]
        self.samples, self.sources, self.device = samples, sum(self.sizes), device
        self.parts = self.sources + samples
        self.is_source = torch.arange(self.parts, device=device) < self.sources
        self.has_source = torch.arange(samples, device=device) < self.sizes[0]
        self.sample = torch.cat([torch.arange(n, device=device) for n in (*self.sizes, samples)])

    def uniform(self, n: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(n, device=self.device).uniform_(low, high)

    def each(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return self.uniform(self.parts, low, high)

    def shared(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return self.uniform(self.samples, low, high)

    def wave(self, harmonic: int, largest: float) -> Tensor:
        """(parts, 64): for each source a sine over phase, of random size and origin."""
        phase = torch.arange(COLUMNS, device=self.device) * (harmonic * math.tau / COLUMNS)
        size = self.each(0, largest) * self.is_source
        return size[:, None] * torch.sin(phase + self.each(0, math.tau)[:, None])

    def over_sources(self, values: Tensor, reduction: str) -> Tensor:
        """The `amin` or `amax` over each sample's sources; its noise's value if it has none."""
        sources, noise = values[: self.sources], values[self.sources :]
        rows = self.sample[: self.sources]
        return noise.scatter_reduce(0, rows, sources, reduction, include_self=False)

    def total(self, values: Tensor) -> Tensor:
        *layers, noise = torch.split(values, [*self.sizes, self.samples])
        total = noise.clone()
        for layer in layers:
            total[: len(layer)] += layer
        return total


def overlay(pool: Pool, samples: int, sources: int, variation: Variation) -> Overlays:
    """Draw from a pool of `split_into_parts` that has at least one of the `sources` classes."""
    layers = _Layers(variation.sizes, samples, pool["parts"].device)
    part, label, heard = _choose(pool, layers, sources, variation)
    rows, floor = _source_rows(pool, layers, part, variation)
    height = pool["parts"].shape[1]
    cells = (part * (height * COLUMNS))[:, None] + _source_columns(layers, variation)
    counts = pool["parts"].take(rows.clamp_(0, height - 1).long() * COLUMNS + cells[:, None])
    counts = thin(counts, _survival(counts, layers, heard, variation))
    counts[layers.sources :] += _stray_pulses(layers, height - 2, variation)

    slot = layers.sample * (sources + 1) + label
    blocks = avg_pool2d(counts[:, None], OWNER_CELL, divisor_override=1)[:, 0]
    owned = blocks.new_zeros(samples * (sources + 1), *blocks.shape[1:]).index_add_(0, slot, blocks)
    present = blocks.new_zeros(samples * (sources + 1)).index_fill_(0, slot, 1)
    return Overlays(
        layers.total(counts),
        floor + OCTAVE * layers.shared(-variation.gain_octaves, variation.gain_octaves),
        present.view(samples, -1)[:, :-1],
        owned.unflatten(0, (samples, -1)),
    )


def _choose(
    pool: Pool, layers: _Layers, sources: int, variation: Variation
) -> tuple[Tensor, Tensor, Tensor]:
    """Each part's position in the pool, its class, and whether it is heard at all."""
    classes, sampling_table = pool["classes"], pool["sampling_table"]
    order = layers.uniform(layers.samples * len(classes)).view(layers.samples, -1).argsort(dim=1)
    picks = [
        torch.where(
            layers.uniform(n) < variation.p_same_class, order[:n, 0], order[:n, j % len(classes)]
        )
        for j, n in enumerate(layers.sizes)
    ]
    row = pad(torch.cat(picks), (0, layers.samples), value=len(classes))
    part = sampling_table[row, torch.randint_like(row, sampling_table.shape[1])]

    chance = layers.shared()
    own_noise = layers.has_source & (chance < 0.6)
    noise = part[layers.sources :]
    noise.copy_(torch.where(own_noise, part[: layers.samples] + len(pool["label"]), noise))
    noisy = own_noise | ~layers.has_source | (chance > 1 - variation.p_other_noise)
    return part, pad(classes, (0, 1), value=sources)[row], layers.is_source | noisy[layers.sample]


def _source_rows(
    pool: Pool, layers: _Layers, part: Tensor, variation: Variation
) -> tuple[Tensor, Tensor]:
    """For each cell, the row of its part that it shows; and each sample's floor.

    Sources keep their true distance in magnitude, give or take, above one common threshold.
    """
    rows, sample = pool["parts"].shape[1] - 2, layers.sample
    own_floor, bottom, top, reach = (pool[key][part] for key in ("floor", "bottom", "top", "reach"))
    stretch = layers.each(-variation.stretch, variation.stretch).exp()
    top = bottom + (top - bottom) * stretch

    floor = layers.over_sources(own_floor, "amin")
    sunk = torch.minimum(layers.each(0, variation.sinking) * reach, layers.each(0, 2.5 * OCTAVE))
    lifted = layers.each(0, 1.5 * OCTAVE) * (layers.each() < variation.p_lifted)
    offset = own_floor - floor[sample] - sunk * (layers.each() < 0.7) + lifted
    # Noise stays below the weakest source, or the label would name what cannot be seen.
    noise_top = layers.over_sources(offset + top, "amin") * layers.shared(0.1, 0.7)
    alone = -0.7 * layers.each().square() * top
    noise = torch.where(layers.has_source[sample], (noise_top[sample] - top).clamp(max=0), alone)
    offset = torch.minimum(torch.where(layers.is_source, offset, noise), rows - 2 - top)

    # One stray pulse far below the rest moves a whole pattern up its canvas.
    room = (rows - 3 - layers.over_sources(offset + top, "amax")).clamp(min=0)
    margin = (room * layers.shared() * (layers.shared() < 0.25) + layers.shared(0, 1.5)).floor()
    above_threshold = torch.arange(rows, device=layers.device) - margin[sample, None]
    above_bottom = (above_threshold - (offset + bottom)[:, None]) / stretch[:, None]
    base = (above_bottom.clamp(max=0) + bottom[:, None] + 1.5).masked_fill(
        above_threshold < 0, -1e4
    )
    tilt = (layers.wave(1, variation.tilt) + layers.wave(2, 0.6 * variation.tilt)).exp()
    shown = torch.addcmul(base[:, :, None], above_bottom.clamp(min=0)[:, :, None], tilt[:, None])
    return shown, floor - margin


def _source_columns(layers: _Layers, variation: Variation) -> Tensor:
    """For each part and phase, the column that it shows."""
    shift_deg = (
        layers.shared(-variation.shift_deg, variation.shift_deg)[layers.sample]
        + layers.each(-variation.own_shift_deg, variation.own_shift_deg)
        + 180 * (layers.each() < variation.p_flipped)
    )
    if variation.p_any_origin:
        turned = layers.shared(0, 360) * (layers.shared() < variation.p_any_origin)
        shift_deg += turned[layers.sample]
    squeeze = layers.wave(1, variation.squeeze_rad) + layers.wave(2, variation.squeeze_rad)
    moved = COLUMNS * (shift_deg[:, None] / 360 + squeeze / math.tau)
    return (torch.arange(COLUMNS, device=layers.device) + moved.round().long()) % COLUMNS


def _survival(counts: Tensor, layers: _Layers, heard: Tensor, variation: Variation) -> Tensor:
    """The chance that a pulse outlasts a shorter recording, a lower rate and dead time."""
    thinnest, shortest = math.log(variation.thinnest), math.log(variation.shortest)
    kept = layers.each(thinnest, 0.4).clamp(max=0).exp()
    kept *= layers.shared(shortest, -shortest).clamp(max=0).exp()[layers.sample]
    fewest = _FEWEST_PULSES * (layers.is_source + 0.15)
    kept = torch.maximum(kept, fewest / counts.sum(dim=(1, 2)).clamp(min=1)).clamp(max=1) * heard
    kept = (kept[:, None] * layers.wave(1, variation.imbalance).clamp(max=0).exp())[:, None]
    if not variation.p_dead_time:
        return kept
    # Where pulses coincide the larger is recorded, so a dense source shades what lies under it.
    larger = counts.cumsum(dim=1)
    larger = (larger[:, -1:] - larger) * kept
    all_larger = layers.total(larger)
    load = layers.shared() * (layers.shared() < variation.p_dead_time)
    per_pulse = load / (all_larger[:, 0].amax(dim=1) + 1)
    shade = (all_larger[layers.sample] - larger) * per_pulse[layers.sample, None, None]
    return kept * (1 - shade)


def thin(counts: Tensor, chance: Tensor | float) -> Tensor:
    """Binomial thinning: exact for one pulse, right in mean and variance for many, and cheap."""
    mean = counts * chance
    width = (1 + 12 * (mean - chance).clamp(min=0) * (1 - chance)).sqrt()
    return (mean + 0.5 + (torch.rand_like(mean) - 0.5) * width).floor().clamp(min=0)


def _stray_pulses(layers: _Layers, rows: int, variation: Variation) -> Tensor:
    density = layers.shared(-7.5, -3.7).exp() * (layers.shared() < variation.p_stray_pulses)
    reached = torch.arange(rows, device=layers.device) < layers.shared(0.3, 1.2)[:, None] * rows
    chance = (density[:, None] * reached)[:, :, None]
    return torch.rand(layers.samples, rows, COLUMNS, device=layers.device) < chance
