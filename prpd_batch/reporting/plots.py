"""PRPD plots and trends, drawn with Matplotlib."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from numpy.typing import NDArray

from prpd_batch.alarms.records import Series
from prpd_batch.pd.units import display_unit
from prpd_batch.reporting.colours import INK

COUNT_COLOURS = ListedColormap(colormaps["turbo"](np.linspace(0.08, 0.97, 64)))
_SPARSE_CELLS = 1500


def coarsened(counts: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Cells large enough to see: 2 x 2 of the stored ones, or 4 x 4 for a sparse pattern."""
    cells = _halved(counts)
    return _halved(cells) if np.count_nonzero(cells) < _SPARSE_CELLS else cells


def _halved(cells: NDArray[np.uint32]) -> NDArray[np.uint32]:
    rows = cells[::2] + cells[1::2]
    return rows[:, ::2] + rows[:, 1::2]


def count_decades(cells: NDArray[np.uint32]) -> int:
    return max(math.ceil(math.log10(max(int(cells.max()), 1))), 1)


def draw_frame(axes: Axes, charge_scale: float, unit: str) -> float:
    """Axes for a PRPD plot, with the reference sine. Returns the top of the magnitude axis."""
    factor, shown = display_unit(charge_scale, unit)
    top, phase_deg = charge_scale / factor, np.linspace(0, 360, 91)
    axes.plot(
        phase_deg, top * (0.5 + 0.48 * np.sin(np.radians(phase_deg))), c=INK, lw=0.8, alpha=0.5
    )
    axes.set(xlim=(0, 360), ylim=(0, top), xticks=range(0, 361, 90))
    axes.set(xlabel="Phase (degrees)", ylabel=f"Magnitude ({shown})")
    axes.grid(color=INK, alpha=0.12, lw=0.6)
    return top


def draw_colour_bar(axes: Axes, decades: int) -> None:
    colours = ScalarMappable(LogNorm(1, 10**decades), COUNT_COLOURS)
    Colorbar(axes, colours, label="Pulses in a cell", format=StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.labelpad = -2


def draw_pattern(axes: Axes, counts: NDArray[np.uint32], charge_scale: float, unit: str) -> None:
    cells, top = coarsened(counts), draw_frame(axes, charge_scale, unit)
    decades = count_decades(cells)
    axes.imshow(
        np.ma.masked_equal(cells, 0),
        COUNT_COLOURS,
        LogNorm(1, 10**decades),
        aspect="auto",
        interpolation="nearest",
        origin="lower",
        extent=(0, 360, 0, top),
    )
    draw_colour_bar(axes.inset_axes((1.02, 0, 0.03, 1)), decades)


def draw_trends(
    magnitude: Axes, rate: Axes, lines: Mapping[str, Series], colours: Sequence[str], unit: str
) -> None:
    typical = [value for series in lines.values() for value in series.magnitude if value]
    factor, shown = display_unit(min(typical, default=0), unit)
    for (name, series), colour in zip(lines.items(), colours, strict=True):
        time = np.array(series.time_ns, "datetime64[ns]")
        sizes, rates = np.array([series.magnitude, series.rate_hz], np.float64)
        magnitude.plot(time, sizes / factor, ".-", color=colour, lw=0.8, label=_plain(name))
        rate.plot(time, rates, ".-", color=colour, lw=0.8)
    magnitude.set_ylabel(f"Magnitude ({shown})")
    rate.set(ylabel="Pulses a second", xlabel="Time (UTC)")
    for axes in (magnitude, rate):
        axes.grid(color=INK, alpha=0.12, lw=0.6)
        if any((np.asarray(line.get_ydata()) > 0).any() for line in axes.lines):
            axes.set_yscale("log")
    rate.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
    rate.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    magnitude.legend(fontsize="small")


def set_title(axes: Axes, text: str) -> None:
    axes.set_title(_plain(text), fontsize="medium")


def _plain(text: str) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    return text.replace("$", r"\$")
