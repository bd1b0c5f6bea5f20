"""Labelled recordings, split into the parts that overlays are made of: sources and noise."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from prpd_batch.learn.examples import Examples
from prpd_batch.learn.protocol import Pool
from prpd_batch.learn.superposed.canvas import COLUMNS, OCTAVE, ROWS, SHORT_ROWS, to_canvas
from prpd_batch.pd.binning import LEVELS_PER_OCTAVE
from prpd_batch.pd.gaps import NO_TRAIN, TICKS, place_train
from prpd_batch.pd.verdict import window_starts

type Images = NDArray[np.float32]

_TABLE_ENTRIES = 4096
_FEWEST_PULSES = 50
# A source still shows when this many of its pulses, and this share of them, pass the threshold.
_VISIBLE_PULSES, _VISIBLE_SHARE = 150, 0.15
# If a class seldom had times, the network would learn that a recording with times is not of it.
_LEAST_TIMED_SHARE = 0.25
_STRAY_CYCLES = 3000


class _Part(NamedTuple):
    """One of `merging.Parts`."""

    tick: NDArray[np.int32]
    row: Images
    later: Images
    timed_ticks: int
    ticks: int


def split_into_parts(examples: Examples, sources: int) -> Pool:
    """Of n windows, part i is the source of window i and part n + i is its noise. Strays are last.

    Noise is kept apart because a real mixture has one noise floor however many sources it holds.
    `sampling_tables` has a row of parts for each class in `classes`, and last one of noise: first
    of all windows, and then of those with times.
    """
    windows = window_starts(examples.inputs)
    canvas = to_canvas(examples.inputs, windows)
    label, group = examples.label[windows], examples.group[windows]
    healthy = label == sources
    noise = np.where(healthy[:, None, None], canvas.counts, _noise_floor(canvas.counts))

    # Room for the pool's lowest and highest pulses together, as far as the rows go.
    used = canvas.height > 0
    span = np.ptp([canvas.floor[used], (canvas.floor + canvas.height)[used]]) if used.any() else 0
    rows = SHORT_ROWS if span <= SHORT_ROWS else ROWS
    rng = np.random.default_rng(0)
    pairs = [
        _divide(*_pulses(examples, window), whole[:rows], own[:rows], rng)
        for window, whole, own in zip(windows, canvas.counts, noise, strict=True)
    ]
    parts = [pair[half] for half in range(2) for pair in pairs] + [_strays(rows, rng)]
    per_row = np.array(
        [p.later.sum(axis=1) + np.bincount(p.row.astype(int), None, rows) for p in parts]
    )
    pulses, top = per_row.sum(axis=1), _quantile_row(per_row, 0.97)
    visible = np.clip(_VISIBLE_PULSES / np.maximum(pulses, 1), _VISIBLE_SHARE, 1)
    bottom = np.maximum(_quantile_row(per_row, 0.02), top - 5 * OCTAVE)
    bottom[-1] = 0

    # A day or an asset with many like recordings must not crowd out one with few.
    _, like, alike = np.unique(group * (sources + 1) + label, False, True, True)
    classes = np.unique(label[used & ~healthy])
    weights = [alike[like] ** -0.5 * used * (label == k) for k in classes]
    floors = noise.any(axis=(1, 2)) & ~healthy
    weights.append(healthy / max(healthy.sum(), 1) + 0.3 * floors / max(floors.sum(), 1))
    timed = np.array([source.timed_ticks > 0 for source, _ in pairs]) | ~used
    tables = np.array([[_sampling_row(w * chosen) for w in weights] for chosen in (True, timed)])
    tables[:, -1] += len(windows)
    timed_shares = [timed[label == k].mean() for k in np.unique(label)]

    pool = {
        "tick": np.concatenate([part.tick for part in parts]),
        "row": np.concatenate([part.row for part in parts]),
        "first": np.cumsum([0, *(len(part.tick) for part in parts)]),
        "later": np.array([part.later for part in parts]),
        "timed_ticks": np.array([part.timed_ticks for part in parts]),
        "ticks": np.array([part.ticks for part in parts]),
        "pulses": pulses,
        "floor": np.append(np.tile(canvas.floor, 2), np.float32(0)),
        "bottom": bottom,
        "top": top,
        "reach": _quantile_row(per_row, 1 - visible[:, None]),
        "label": label,
        "group": group,
        "classes": classes,
        "sampling_tables": tables,
        "has_times": np.array(min(timed_shares) >= _LEAST_TIMED_SHARE),
    }
    return {name: torch.from_numpy(values) for name, values in pool.items()}


def _pulses(examples: Examples, at: int) -> tuple[NDArray[np.int32], Images]:
    """The ticks of a pattern's timed pulses, and their rows on its canvas."""
    inputs, trains = examples.inputs, examples.pulse_trains
    train = NO_TRAIN if trains is None else trains[at]
    ticks, levels = place_train(train, inputs.log_counts[at], int(inputs.log_base[at]))
    end = ticks.searchsorted(2**31 - TICKS)
    rows = (levels[:end] + 0.5) * (OCTAVE / LEVELS_PER_OCTAVE)
    return ticks[:end].astype(np.int32), rows.astype(np.float32)


def _divide(
    tick: NDArray[np.int32], row: Images, whole: Images, noise: Images, rng: np.random.Generator
) -> tuple[_Part, _Part]:
    """A window's source and its noise."""
    cell = row.astype(int) * COLUMNS + tick % TICKS // (TICKS // COLUMNS)
    is_noise = rng.random(len(cell)) * whole.take(cell) < noise.take(cell)
    timed = (int(tick[-1]) // TICKS + 1) * TICKS if len(tick) else 0
    # The rest of the window is taken to go on at the same rate.
    ticks = math.ceil(timed * float(whole.sum()) / len(tick)) if timed else TICKS

    def part(own: NDArray[np.bool_], image: Images) -> _Part:
        later = image - np.bincount(cell[own], None, image.size).reshape(image.shape)
        later = (later.clip(min=0) * (len(tick) < whole.sum())).astype(np.float32)
        return _Part(tick[own], row[own], later, timed, ticks if later.any() else timed)

    return part(~is_noise, whole - noise), part(is_noise, noise)


def _strays(rows: int, rng: np.random.Generator) -> _Part:
    """Pulses at random, about one a cell."""
    ticks, later = _STRAY_CYCLES * TICKS, np.zeros((rows, COLUMNS), np.float32)
    tick = np.sort(rng.integers(ticks, size=later.size, dtype=np.int32))
    return _Part(tick, rng.random(later.size, np.float32) * (rows - 0.01), later, ticks, ticks)


def _noise_floor(counts: Images) -> Images:
    """The pulses of a band that starts at the threshold, fills all phases and soon dies out."""
    n, rows, _ = counts.shape
    sectors = np.sort(counts.reshape(n, rows, 8, -1).mean(axis=3))
    level = sectors[:, :, 1:4].mean(axis=2)
    fading = level <= 0.08 * np.maximum.accumulate(level, axis=1)
    fading[:, 0] = False  # the threshold may leave only a sliver of the first row
    band = counts * ~np.logical_or.accumulate(fading, axis=1)[:, :, None]
    by_phase = np.sort(band.sum(axis=1).reshape(n, 16, -1).sum(axis=2))
    quiet, usual = by_phase[:, 1], by_phase[:, 9]
    even = (quiet + 2 * np.sqrt(usual) > 0.7 * usual) & (quiet > 0.3 * usual)
    noise = np.minimum(band, np.ceil(level + 2.5 * np.sqrt(level))[:, :, None])
    leaves_source = (counts - noise).sum(axis=(1, 2)) > _FEWEST_PULSES
    is_floor = even & leaves_source & fading[:, : 2 * OCTAVE + 1].any(axis=1)
    return np.asarray(noise * is_floor[:, None, None])


def _quantile_row(per_row: Images, share: float | Images) -> Images:
    below = per_row.cumsum(axis=1)
    enough = below >= np.maximum(below[:, -1:] * share, 1e-3)
    return np.asarray(enough.argmax(axis=1), np.float32)


def _sampling_row(weight: NDArray[np.floating]) -> NDArray[np.int64]:
    """Indices, each as often as its weight says. Drawing one needs no search on the device."""
    ends = weight.cumsum()
    return np.asarray(
        ends.searchsorted((np.arange(_TABLE_ENTRIES) + 0.5) / _TABLE_ENTRIES * ends[-1])
    )
