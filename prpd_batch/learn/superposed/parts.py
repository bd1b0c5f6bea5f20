"""Labelled recordings, split into the parts that overlays are made of: sources and noise."""

import numpy as np
import torch
from numpy.typing import NDArray

from prpd_batch.learn.examples import Examples
from prpd_batch.learn.protocol import Pool
from prpd_batch.learn.superposed.canvas import OCTAVE, ROWS, SHORT_ROWS, to_canvas
from prpd_batch.pd.verdict import window_starts

type Images = NDArray[np.float32]

_TABLE_ENTRIES = 4096
_FEWEST_PULSES = 50
# A source still shows when this many of its pulses, and this share of them, pass the threshold.
_VISIBLE_PULSES, _VISIBLE_SHARE = 150, 0.15


def split_into_parts(examples: Examples, sources: int) -> Pool:
    """Of n windows, part i is the source of window i and part n + i is its noise.

    Noise is kept apart because a real mixture has one noise floor however many sources it holds.
    `sampling_table` has a row of parts for each class in `classes`, and last one of noise.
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
    parts = np.concatenate([(canvas.counts - noise)[:, :rows], noise[:, :rows]])
    per_row = parts.sum(axis=2)
    visible = np.clip(_VISIBLE_PULSES / np.maximum(per_row.sum(axis=1), 1), _VISIBLE_SHARE, 1)
    top = _quantile_row(per_row, 0.97)

    # A day or an asset with many like recordings must not crowd out one with few.
    _, like, alike = np.unique(group * (sources + 1) + label, False, True, True)
    weight = alike[like] ** -0.5
    classes = np.unique(label[used & ~healthy])
    sampling_table = [_sampling_row(weight * used * (label == k)) for k in classes]
    floors = noise.any(axis=(1, 2)) & ~healthy
    noise_weight = healthy / max(healthy.sum(), 1) + 0.3 * floors / max(floors.sum(), 1)
    sampling_table.append(len(windows) + _sampling_row(noise_weight))

    pool = {
        # An empty row at each end, for whatever a warp moves out of the image.
        "parts": np.pad(parts, ((0, 0), (1, 1), (0, 0))),
        "label": label,
        "floor": np.tile(canvas.floor, 2),
        "bottom": np.maximum(_quantile_row(per_row, 0.02), top - 5 * OCTAVE),
        "top": top,
        "reach": _quantile_row(per_row, 1 - visible[:, None]),
        "classes": classes,
        "sampling_table": np.stack(sampling_table),
    }
    return {name: torch.from_numpy(values) for name, values in pool.items()}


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
