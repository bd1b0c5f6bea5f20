"""Training samples: single sources, each varied as another specimen might be, recorded together.

Merging pulses in time is serial work, so samples are made on the CPU's cores even for a GPU.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from prpd_batch.learn.protocol import Pool
from prpd_batch.learn.superposed.canvas import COLUMNS, OCTAVE
from prpd_batch.learn.superposed.merging import Instruments, Ints, Parts, Voices, record
from prpd_batch.pd.gaps import TICKS
from prpd_batch.pd.inputs import GAP_BINS

OWNER_CELL = 2  # ownership is learnt for blocks of this many rows and columns
_FEWEST_PULSES = 60
_SLOTS = (64, 128, 128, 128, 256)  # in a cycle
_NOISE, _STRAYS = -2, -1  # a sample's last two voices; the others are its sources
_PHASE = np.arange(COLUMNS) * (2 * np.pi / COLUMNS)

type Array = NDArray[Any]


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
    p_timed: float = 0.75
    p_slots: float = 0.5
    p_dead_time: float = 0.2
    longest_dead_cycles: float = 0.01
    pace: float = 0.2  # of the log of the supply's frequency


class Overlays(NamedTuple):
    counts: Tensor  # (n, rows, 64)
    gaps: Tensor  # (n, rows / 2, 32, 7)
    floor: Tensor  # (n,)
    present: Tensor  # (n, K): 0 or 1
    owned: Tensor  # (n, K + 1, rows / 2, 32): the pulses of each source, and last of noise


def overlay(pool: Pool, samples: int, sources: int, variation: Variation) -> Overlays:
    """Draw from a pool of `split_into_parts` that has at least one of the `sources` classes."""
    known, rng = {name: values.numpy() for name, values in pool.items()}, _generator()
    timed = rng.random(samples) < variation.p_timed * known["has_times"]
    part, owner = _choose(known, timed, sources, variation, rng)
    is_source = (owner < sources) & (part >= 0)
    length = np.minimum(variation.shortest ** rng.uniform(-1, 1, samples), 1)
    chance = rng.random(samples)
    slot_ticks = np.where(chance < variation.p_slots, TICKS // rng.choice(_SLOTS, samples), 1)
    dead_ticks = (variation.longest_dead_cycles * TICKS) ** rng.random(samples)

    def wave(harmonic: int, largest: float) -> Array:
        """For each source a sine over phase, of random size and origin."""
        size, origin = rng.uniform(0, largest, part.shape), rng.uniform(0, 2 * np.pi, part.shape)
        phasor = size * is_source * np.exp(1j * origin)
        return np.asarray((phasor[:, :, None] * np.exp(1j * harmonic * _PHASE)).imag)

    stretch = np.exp(rng.uniform(-variation.stretch, variation.stretch, part.shape))
    stretch[:, _STRAYS] = rng.uniform(0.3, 1.2, samples)
    base, threshold_row, floor = _heights(known, part, is_source, stretch, variation, rng)
    own_turn = rng.uniform(-1, 1, part.shape) * variation.own_shift_deg / 360
    own_turn = (own_turn + 0.5 * (rng.random(part.shape) < variation.p_flipped)) % 1
    turn = rng.uniform(-1, 1, samples) * variation.shift_deg / 360
    turn += rng.random(samples) * (rng.random(samples) < variation.p_any_origin)
    squeeze = (wave(1, variation.squeeze_rad) + wave(2, variation.squeeze_rad)) / (2 * np.pi)

    fewest = _FEWEST_PULSES * (is_source + 0.15)
    kept = np.exp(rng.uniform(np.log(variation.thinnest), 0.4, part.shape))
    kept = np.maximum(kept, fewest / np.maximum(known["pulses"][part] * length[:, None], 1))
    strays = np.exp(rng.uniform(-7.5, -3.7, samples)) * stretch[:, _STRAYS]
    kept[:, _STRAYS], fewest[:, _STRAYS] = strays, 0
    voices = Voices(
        part=part,
        owner=owner,
        start=rng.random(part.shape),
        # Whole slots, so that a recording which had slots of its own loses nothing to them.
        delay_ticks=(own_turn * TICKS // slot_ticks[:, None] * slot_ticks[:, None]).astype(int),
        fewest=0.7 * fewest,
        bottom=known["bottom"][part],
        base=base,
        stretch=stretch[:, :, None]
        * np.exp(wave(1, variation.tilt) + wave(2, 0.6 * variation.tilt)),
        move=COLUMNS * ((2 + turn[:, None] + own_turn)[:, :, None] + squeeze),
        kept=kept.clip(max=1)[:, :, None] * np.exp(wave(1, variation.imbalance).clip(max=0)),
        seed=rng.integers(2**62, size=part.shape),
    )
    instruments = Instruments(
        length=length,
        threshold_row=threshold_row,
        slot_ticks=slot_ticks,
        dead_ticks=(dead_ticks * (chance > 1 - variation.p_dead_time)).astype(int),
        pace=timed * np.exp(rng.uniform(-variation.pace, variation.pace, samples)),
    )
    floor += OCTAVE * rng.uniform(-variation.gain_octaves, variation.gain_octaves, samples)
    return _record(pool, voices, instruments, floor, sources)


def as_recorded(
    pool: Pool, windows: Ints, sources: int, length: float = 1.0, *, timed: bool = True
) -> Overlays:
    """These windows of the pool, each with its own noise, for the first `length` of its time."""
    label, n = pool["label"].numpy()[windows], len(windows)
    part = np.column_stack([windows, windows + len(pool["label"])])
    owner = np.column_stack([label, np.full(n, sources)])
    zeros, ones, none = np.zeros(part.shape), np.ones((*part.shape, COLUMNS)), np.zeros(n, int)
    seed: Array = np.asarray(_generator().integers(2**62, size=part.shape))
    fewest = zeros + np.array([_FEWEST_PULSES, 0])
    voices = Voices(part, owner, zeros, 0 * part, fewest, zeros, zeros, ones, 0 * ones, ones, seed)
    instruments = Instruments(np.full(n, length), none, none + 1, none, np.full(n, float(timed)))
    return _record(pool, voices, instruments, pool["floor"].numpy()[windows], sources)


def _generator() -> Generator:
    return np.random.default_rng(int(torch.randint(2**62, ())))


def _choose(
    known: dict[str, Array], timed: Array, sources: int, variation: Variation, rng: Generator
) -> tuple[Array, Array]:
    """(samples, voices): the part that each voice is, or -1, and its class."""
    classes, tables, samples = known["classes"], known["sampling_tables"], len(timed)
    voice = np.arange(len(variation.sizes) - 1)
    size = np.searchsorted(
        np.cumsum(variation.sizes), (np.arange(samples) + rng.random()) / samples
    )
    order = rng.random((samples, len(classes))).argsort(axis=1)
    same = rng.random((samples, len(voice))) < variation.p_same_class
    row = np.where(same, order[:, :1], order[:, voice % len(classes)])
    row = np.pad(row, ((0, 0), (0, 2)), constant_values=len(classes))
    part = tables[timed.astype(int)[:, None], row, rng.integers(tables.shape[2], size=row.shape)]

    chance = rng.random(samples)
    own_noise = (size > 0) & (chance < 0.6)
    part[own_noise, _NOISE] = part[own_noise, 0] + len(known["label"])
    part[:, _STRAYS] = 2 * len(known["label"])
    noisy = own_noise | (size == 0) | (chance > 1 - variation.p_other_noise)
    strays = rng.random(samples) < variation.p_stray_pulses
    heard = np.column_stack([voice < size[:, None], noisy, strays])
    return np.where(heard, part, -1), np.append(classes, sources)[row]


def _heights(
    known: dict[str, Array],
    part: Array,
    is_source: Array,
    stretch: Array,
    variation: Variation,
    rng: Generator,
) -> tuple[Array, Array, Array]:
    """Where each voice's bottom goes; each sample's threshold row; and its floor.

    Sources keep their true distance in magnitude, give or take, above one common threshold.
    """
    rows, samples, has_source = known["later"].shape[1], len(part), is_source.any(axis=1)
    own_floor, bottom, top, reach = (
        known[key][part] for key in ("floor", "bottom", "top", "reach")
    )
    top = bottom + (top - bottom) * stretch
    leads = is_source.copy()
    leads[:, _NOISE] = ~has_source

    floor = own_floor.min(axis=1, where=leads, initial=np.inf)
    sunk = rng.uniform(0, variation.sinking, part.shape) * reach
    sunk = np.minimum(sunk, rng.uniform(0, 2.5 * OCTAVE, part.shape))
    lifted = rng.uniform(0, 1.5 * OCTAVE, part.shape) * (
        rng.random(part.shape) < variation.p_lifted
    )
    offset = own_floor - floor[:, None] - sunk * (rng.random(part.shape) < 0.7) + lifted
    # Noise stays below the weakest source, or the label would name what cannot be seen.
    weakest = (offset + top).min(axis=1, where=leads, initial=np.inf)
    under = (weakest * rng.uniform(0.1, 0.7, samples) - top[:, _NOISE]).clip(max=0)
    offset[:, _NOISE] = np.where(
        has_source, under, -0.7 * rng.random(samples) ** 2 * top[:, _NOISE]
    )
    offset = np.minimum(offset, rows - 2 - top)
    offset[:, _STRAYS] = 0

    # One stray pulse far below the rest moves a whole pattern up its canvas.
    room = (rows - 3 - (offset + top).max(axis=1, where=leads, initial=0)).clip(min=0)
    room *= rng.random(samples) * (rng.random(samples) < 0.25)
    threshold_row = (room + rng.uniform(0, 1.5, samples)).astype(int)
    return offset + bottom, threshold_row, floor - threshold_row


def _record(
    pool: Pool, voices: Voices, instruments: Instruments, floor: Array, sources: int
) -> Overlays:
    parts = Parts(*(pool[name].numpy() for name in Parts._fields))
    voices, instruments = Voices(*map(_plain, voices)), Instruments(*map(_plain, instruments))
    n, rows = len(floor), parts.later.shape[1]
    cells = (rows // OWNER_CELL, COLUMNS // OWNER_CELL)
    counts, gaps = torch.zeros(n, rows, COLUMNS), torch.zeros(n, *cells, GAP_BINS)
    owned, present = torch.zeros(n, sources + 1, *cells), torch.zeros(n, sources + 1)
    present.scatter_(1, torch.from_numpy(np.where(voices.part < 0, sources, voices.owner)), 1)

    def fill(first: int) -> None:
        samples = np.arange(first, n, threads)
        record(parts, voices, instruments, samples, counts.numpy(), gaps.numpy(), owned.numpy())

    threads = min(torch.get_num_threads(), n)
    list((_threads(threads).map if threads > 1 else map)(fill, range(threads)))
    return Overlays(counts, gaps, torch.from_numpy(_plain(floor)), present[:, :-1], owned)


def _plain(values: Any) -> Array:
    """In one type and layout, so that the kernel is compiled once."""
    return np.ascontiguousarray(values, np.float32 if values.dtype.kind == "f" else np.int64)


_threads = cache(ThreadPoolExecutor)
