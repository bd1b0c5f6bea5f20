"""Each recording's pattern as one small image, which the pages' script crops and puts axes on.

The image has the linear pattern, 100 rows by 125 phases, above the logarithmic one, 160 by 64.
"""

import io
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import batched
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from prpd_batch.engines.dask import open_pool, task
from prpd_batch.pd.inputs import CHARGE_BINS, LOG_PHASE_BINS, LOG_ROWS, PHASE_BINS, ROWS_PER_OCTAVE
from prpd_batch.pd.shares import on_linear_axis
from prpd_batch.reporting.colours import COUNT_COLOURS
from prpd_batch.store.patterns import IMAGES
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.views import telling_patterns

_CELL = 4  # stored rows and columns in a cell of the linear pattern
_ROWS, _COLUMNS = CHARGE_BINS // _CELL, PHASE_BINS // _CELL
_SHAPE = (_ROWS + 2 + LOG_ROWS, _COLUMNS)  # with a gap, or a viewer that smooths would mix the two
_DRAWN_AT_ONCE = 256
_COUNT_CODES = np.digitize(range(max(COUNT_COLOURS) + 1), list(COUNT_COLOURS)).astype(np.uint8)
# A linear axis suits a pattern if it holds nearly all pulses, and its typical one is well above 0.
_HELD, _LEAST_HEIGHT = 0.99, 1 / 25


class Holder(Protocol):
    """Where an image goes: in one page, or in the folder for all to share."""

    def image_name(self, *made_from: object) -> str: ...

    def has(self, name: str, /) -> bool: ...

    def add(self, name: str, content: bytes, /) -> None: ...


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
    snapshot: Snapshot, holders: Mapping[int, Holder], model: str = ""
) -> dict[int, Picture]:
    """Of each row, the window in which the model saw most. It is drawn if its holder lacks it."""
    rows = sorted(holders)
    about = RECORDINGS.read(snapshot, ["hash", "phase_offset_deg", "unit", "noise_floor"], rows)
    patterns = telling_patterns(snapshot, rows, model).join(about, on="recording")
    scales: dict[int, list[Any]] = {}
    for pattern in patterns.astype(object).itertuples():
        scales.setdefault(int(str(pattern.recording)), []).append(pattern)

    def draw(some: Sequence[int]) -> dict[int, Picture]:
        first = np.array([scales[row][0].Index for row in some])
        log_counts = dict(zip(some, IMAGES["log_counts"].read(snapshot, first), strict=True))
        pictures = {
            row: _picture(holders[row].image_name, scales[row], log_counts[row]) for row in some
        }
        lacking = [row for row in some if not holders[row].has(pictures[row].file)]
        stack = IMAGES["counts"].each(snapshot, np.array([pictures[r].pattern for r in lacking]))
        for row, counts in zip(lacking, stack, strict=True):
            holders[row].add(pictures[row].file, _by_count(_cells(counts, log_counts[row])))
        return pictures

    with open_pool() as pool:
        drawn = pool.run([task(partial(draw, some)) for some in batched(scales, _DRAWN_AT_ONCE)])
    return {row: picture for some in drawn for row, picture in some.items()}


def draw_by_source(
    snapshot: Snapshot, picture: Picture, shares: NDArray[np.float32], colours: Sequence[str]
) -> bytes:
    """Each cell goes to one owner, drawn by their (owners, 160, 64) shares, so overlaps show."""
    pattern = np.array([picture.pattern])
    cells = _cells(*(IMAGES[name].read(snapshot, pattern)[0] for name in ("counts", "log_counts")))
    linear = on_linear_axis(shares, picture.base, picture.scale)[:, 2::_CELL, 2::_CELL]
    below = np.array(list(map(_stacked, linear, shares)))[:-1].cumsum(axis=0)
    codes = (cells > 0) * (1 + (below < _lots()).sum(axis=0))
    return _png(codes, colours)


def _picture(
    name_for: Callable[..., str], scales: Sequence[Any], log_counts: NDArray[np.uint32]
) -> Picture:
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
        file=name_for(*made_from),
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


def _by_count(cells: NDArray[np.uint32]) -> bytes:
    codes, filled = np.zeros(_SHAPE, np.uint8), np.flatnonzero(cells != 0)
    codes.put(filled, _COUNT_CODES.take(cells.take(filled), mode="clip"))
    return _png(codes, tuple(COUNT_COLOURS.values()))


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
    image.save(buffer, "png", compress_type=zlib.Z_RLE)  # twice as fast here, and smaller
    return buffer.getvalue()
