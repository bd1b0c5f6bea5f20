"""One source's own quantities, from its share of each cell of a pattern."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.inputs import CHARGE_BINS, LOG_PHASE_BINS, LOG_ROWS, PHASE_BINS, ROWS_PER_OCTAVE
from prpd_batch.pd.stripes import find_stripes
from prpd_batch.pd.units import format_magnitude

MAGNITUDE_QUANTILE = 0.95


@dataclass(frozen=True)
class SourceQuantities:
    """Magnitudes are in the recording's stored unit. Rates are NaN without a duration."""

    source: str
    pulses: float
    rate_hz: float
    magnitude: float  # exceeded by 5% of its pulses; NaN if it has none
    average_current: float

    def describe(self, unit: str) -> str:
        rate = "" if math.isnan(self.rate_hz) else f", {self.rate_hz:,.4g} a second"
        size = f", 95% of them below {format_magnitude(self.magnitude, unit)}"
        return f"{self.source}: {self.pulses:,.0f} pulses{rate}{size if self.pulses else ''}"


def without_traces(shares: NDArray[np.float32], least: float) -> NDArray[np.float32]:
    """(owners, 160, 64) shares, with those under `least` given to the cell's other owners."""
    kept = shares * (shares >= np.minimum(least, shares.max(axis=0)))
    return np.asarray(kept / kept.sum(axis=0))


def without_converter(log_counts: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """A (160, 64) image whose cells under a converter's stripes hold what those beside them do."""
    covered, _ = find_stripes(log_counts)
    counts, columns = log_counts.copy(), np.arange(LOG_PHASE_BINS)
    for row in np.flatnonzero(covered.any(axis=1) & ~covered.all(axis=1)):
        clear = ~covered[row]
        beside = np.interp(columns, columns[clear], counts[row, clear], period=LOG_PHASE_BINS)
        counts[row] = np.minimum(counts[row], beside.round())
    return counts


def source_quantities(
    source: str, per_row: NDArray[np.float64], log_base: NDArray[np.int32], duration_s: float
) -> SourceQuantities:
    """From a source's pulses in each row, (windows, 160), over all of a recording's windows."""
    lowest = int(log_base.min())
    rows = log_base[:, None] - lowest + np.arange(LOG_ROWS)
    pulses = np.bincount(rows.ravel(), per_row.ravel())
    edges = 2.0 ** ((lowest + np.arange(len(pulses) + 1)) / ROWS_PER_OCTAVE)
    total, per_second = float(pulses.sum()), 1 / duration_s if duration_s > 0 else math.nan
    magnitude = np.interp(MAGNITUDE_QUANTILE * total, np.r_[0, pulses.cumsum()], edges)
    return SourceQuantities(
        source,
        pulses=total,
        rate_hz=total * per_second,
        magnitude=float(magnitude) if total else math.nan,
        average_current=float(pulses @ np.sqrt(edges[:-1] * edges[1:])) * per_second,
    )


def on_linear_axis(
    shares: NDArray[np.float32], log_base: int, charge_scale: float
) -> NDArray[np.float32]:
    """(owners, 160, 64) shares as (owners, 400, 500), cell for cell with a pattern's `counts`."""
    magnitude = (np.arange(CHARGE_BINS) + 0.5) / CHARGE_BINS * charge_scale
    rows = np.floor(ROWS_PER_OCTAVE * np.log2(magnitude)).astype(np.intp) - log_base
    columns = (2 * np.arange(PHASE_BINS) + 1) * LOG_PHASE_BINS // (2 * PHASE_BINS)
    return shares[:, rows.clip(0, LOG_ROWS - 1)][:, :, columns]
