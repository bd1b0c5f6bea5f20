"""Each recording's pattern as one small image, which the pages' script crops and puts axes on.

The image has the linear pattern, 100 rows by 125 phases, above the logarithmic one, 160 by 64.
"""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import batched
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from prpd_batch.pd.inputs import CHARGE_BINS, LOG_PHASE_BINS, LOG_ROWS, PHASE_BINS, ROWS_PER_OCTAVE
from prpd_batch.pd.shares import on_linear_axis
from prpd_batch.reporting.colours import COUNT_COLOURS
from prpd_batch.reporting.pages.folder import Folder
from prpd_batch.store.patterns import IMAGES
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.views import telling_patterns

_CELL = 4  # stored rows and columns in a cell of the linear pattern
_ROWS, _COLUMNS = CHARGE_BINS // _CELL, PHASE_BINS // _CELL
_SHAPE = (_ROWS + 2 + LOG_ROWS, _COLUMNS)  # with a gap, or a viewer that smooths would mix the two
_READ_AT_ONCE, _DRAWN_AT_ONCE = 1024, 32
# A linear axis suits a pattern if it holds nearly all pulses, and its typical one is well above 0.
_HELD, _LEAST_HEIGHT = 0.99, 1 / 25


class Picture(msgspec.Struct, kw_only=True):
    """One window of a recording. Magnitudes are in `unit`."""

    file: str
    by_source: str = ""  # the same image, coloured by source
    unit: str
    scale: float  # the top of the linear pattern
    above: int  # pulses above that
    linear: bool  # whether the linear pattern shows the pulses well
    base: int  # row r of the logarithmic pattern starts at 2 ** ((base + r) / 8)
    rows: tuple[int, int]  # the span of those in use
    pattern: int
    window: int
    windows: int


def draw_pictures(
    folder: Folder, snapshot: Snapshot, rows: Sequence[int], model: str = ""
) -> dict[int, Picture]:
    """Of the window in which the model saw most. Only those that the folder lacks are drawn."""
    about = RECORDINGS.read(snapshot, ["hash", "phase_offset_deg", "unit", "noise_floor"], rows)
    patterns = telling_patterns(snapshot, rows, model).join(about, on="recording")
    scales: dict[int, list[Any]] = {}
    for pattern in patterns.itertuples():
        scales.setdefault(int(str(pattern.recording)), []).append(pattern)
    pictures = {}
    with ThreadPoolExecutor() as pool:
        for batch in batched(scales, _READ_AT_ONCE):
            first = np.array([scales[row][0].Index for row in batch])
            lacking = []
            for row, image in zip(batch, IMAGES["log_counts"].read(snapshot, first), strict=True):
                pictures[row] = _picture(folder, scales[row], image)
                if not folder.has(pictures[row].file):
                    lacking.append((pictures[row], image))
            parts = batched(lacking, _DRAWN_AT_ONCE)
            list(pool.map(lambda part: _draw_by_count(folder, snapshot, part), parts))
    return pictures


def draw_by_source(
    folder: Folder,
    snapshot: Snapshot,
    picture: Picture,
    shares: NDArray[np.float32],
    colours: Sequence[str],
) -> None:
    """Each cell goes to one owner, drawn by their (owners, 160, 64) shares, so overlaps show."""
    pattern = np.array([picture.pattern])
    cells = _cells(*(IMAGES[name].read(snapshot, pattern)[0] for name in ("counts", "log_counts")))
    linear = on_linear_axis(shares, picture.base, picture.scale)[:, 2::_CELL, 2::_CELL]
    below = np.array(list(map(_stacked, linear, shares)))[:-1].cumsum(axis=0)
    codes = (cells > 0) * (1 + (below < _lots()).sum(axis=0))
    folder.add(picture.by_source, _png(codes, colours))


def _picture(folder: Folder, scales: Sequence[Any], log_counts: NDArray[np.uint32]) -> Picture:
    """At the lowest of one window's `scales` that holds its pulses, else at the highest."""
    per_row, first = log_counts.sum(axis=1, dtype=np.int64), scales[0]
    tops = 2.0 ** ((first.log_base + 1 + np.arange(LOG_ROWS)) / ROWS_PER_OCTAVE)
    used = np.flatnonzero(per_row[1:]) + 1
    clear = per_row * (tops > first.noise_floor * 1.05)
    below = (clear if clear.sum() > 20 else per_row).cumsum()
    holding = [one for one in scales if one.above_scale <= (1 - _HELD) * below[-1]]
    chosen = holding[0] if holding else scales[-1]
    typical = tops[below.searchsorted(below[-1] / 2)]
    made_from = (
        chosen.hash,
        chosen.phase_offset_deg,
        chosen.Index,
        chosen.charge_scale,
        chosen.unit,
    )
    return Picture(
        file=folder.plot_name(".png", *made_from),
        unit=chosen.unit,
        scale=chosen.charge_scale,
        above=chosen.above_scale,
        linear=not len(used)
        or (bool(holding) and bool(typical >= _LEAST_HEIGHT * chosen.charge_scale)),
        base=chosen.log_base,
        rows=(int(used[0]), int(used[-1]) + 1) if len(used) else (0, 0),
        pattern=chosen.Index,
        window=chosen.window,
        windows=chosen.windows,
    )


def _draw_by_count(
    folder: Folder, snapshot: Snapshot, batch: Sequence[tuple[Picture, NDArray[np.uint32]]]
) -> None:
    steps, colours = np.array(list(COUNT_COLOURS), np.uint32), list(COUNT_COLOURS.values())
    stack = IMAGES["counts"].read(snapshot, np.array([picture.pattern for picture, _ in batch]))
    for (picture, log_counts), counts in zip(batch, stack, strict=True):
        cells = _cells(counts, log_counts)
        filled = cells > 0
        cells[filled] = steps.searchsorted(cells[filled], "right")
        folder.add(picture.file, _png(cells, colours))


def _cells(counts: NDArray[np.uint32], log_counts: NDArray[np.uint32]) -> NDArray[np.uint32]:
    bands = counts.reshape(_ROWS, _CELL, -1).sum(axis=1, dtype=np.uint32)
    return _stacked(sum(bands[:, start::_CELL] for start in range(_CELL)), log_counts)


def _stacked(linear: Any, logarithmic: NDArray[Any]) -> NDArray[Any]:
    image = np.zeros(_SHAPE, logarithmic.dtype)
    image[:_ROWS], image[-LOG_ROWS:, :LOG_PHASE_BINS] = linear[::-1], logarithmic[::-1]
    return image


@cache
def _lots() -> NDArray[np.float64]:
    return np.random.default_rng(0).random(_SHAPE)


def _png(codes: NDArray[Any], colours: Sequence[str]) -> bytes:
    """Code 0 is white."""
    image, buffer = Image.fromarray(codes.astype(np.uint8)), io.BytesIO()
    image.putpalette(bytes.fromhex("ffffff" + "".join(colour[1:] for colour in colours)))
    image.save(buffer, "png", compress_level=6)
    return buffer.getvalue()
