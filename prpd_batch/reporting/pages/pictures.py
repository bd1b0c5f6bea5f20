"""PRPD plots for the pages, in two layers.

Matplotlib takes a tenth of a second over a figure, too long for a thousand assets. So it draws the
axes once for each charge scale, and each pattern is a small image laid under them.
"""

import io
from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib import rc_context
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from prpd_batch.reporting import plots

# The style sheet places the pattern by the same shares of the same size.
_SIZE_INCHES, _AXES, _BAR = (5.6, 3.5), (0.12, 0.14, 0.72, 0.82), (0.86, 0.14, 0.025, 0.82)


def as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "prpd"}):
        figure.savefig(buffer, format="svg", transparent=True, metadata={"Date": None})
    return buffer.getvalue()


def frame(charge_scale: float, unit: str) -> bytes:
    figure = Figure(_SIZE_INCHES)
    plots.draw_frame(figure.add_axes(_AXES), charge_scale, unit)
    return as_svg(figure)


def colour_bar(decades: int) -> bytes:
    figure = Figure(_SIZE_INCHES)
    plots.draw_colour_bar(figure.add_axes(_BAR), decades)
    return as_svg(figure)


def by_count(cells: NDArray[np.uint32]) -> bytes:
    shades, filled = plots.COUNT_COLOURS.N, cells > 0
    codes = np.zeros(cells.shape, np.uint8)
    shade = np.log10(cells[filled]) / plots.count_decades(cells) * shades
    codes[filled] = 1 + np.minimum(shade, shades - 1)
    return _png(codes, plots.COUNT_COLOURS(np.arange(shades)))


def by_owner(
    cells: NDArray[np.uint32], shares: NDArray[np.float32], colours: Sequence[str]
) -> bytes:
    """Each cell goes to one owner, drawn by their (owners, 400, 500) shares, so overlaps show."""
    filled, step = cells > 0, shares.shape[1] // len(cells)
    below = shares[:-1, step // 2 :: step, step // 2 :: step][:, filled].cumsum(axis=0)
    codes = np.zeros(cells.shape, np.uint8)
    codes[filled] = 1 + (below < _lots(cells.shape)[filled]).sum(axis=0)
    return _png(codes, to_rgba_array(colours))


@cache
def _lots(shape: tuple[int, ...]) -> NDArray[np.float64]:
    return np.random.default_rng(0).random(shape)


def _png(codes: NDArray[np.uint8], colours: NDArray[np.float64]) -> bytes:
    """Code 0 is white."""
    image, buffer = Image.fromarray(codes[::-1]), io.BytesIO()
    image.putpalette((255 * np.vstack([np.ones(3), colours[:, :3]])).astype(np.uint8).tobytes())
    image.save(buffer, "png", compress_level=3)
    return buffer.getvalue()
