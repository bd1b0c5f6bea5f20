"""A matrix of counts by magnitude and phase, delivered as pulses spread evenly in their cells."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import RECORD, Block, Pulses
from prpd_batch.pd.units import ARBITRARY, Scale
from prpd_batch.readers.protocol import Entry
from prpd_batch.readers.tabular.layout import Layout, ambiguous
from prpd_batch.readers.tabular.table import (
    MAX_COLUMNS,
    MIN_BINS,
    Table,
    as_counts,
    expand,
    is_axis,
    numbers,
)

# Steps of the R2 sequence, of which any stretch covers a square evenly.
_STEPS = 0.7548776662466927, 0.5698402909980532
# Keeps a pulse inside its cell after rounding to float32.
_MARGIN = 2e-3

type Axis = NDArray[np.float64] | None


def looks_like_one(table: Table) -> bool:
    """Many columns, headed by nothing or by numbers: `V1, V2` or `0°, 5°`."""
    headings = {re.sub(r"[-\d.,]+", "", name) for name in table.names[1:]}
    has_text = any(values.dtype == object for values in table.columns[1:])
    return len(table.columns) >= MIN_BINS and len(headings) == 1 and not has_text


def read(table: Table, layout: Layout, entry: Entry) -> Pulses:
    cells, down, across = _without_axes(table)
    if not (2 if layout.matrix else MIN_BINS) <= min(cells.shape):
        raise ambiguous(
            f"{len(cells)} rows by {cells.shape[1]} columns is small for a matrix, and a pulse "
            "list has one row for each pulse",
            "matrix",
        )
    if not (layout.columns or layout.matrix) and _is_phase(down) and not _is_phase(across):
        raise ambiguous("its rows are labelled like phase", "phase,magnitude")
    if layout.transposed:
        cells, down, across = cells.T, across, down
    if down is not None and down.min() < 0 < down.max() and not layout.bipolar:
        raise ambiguous("its magnitudes are labelled with both signs", "bipolar")
    if layout.descending or (down is not None and down[0] > down[-1]):
        cells = cells[::-1]
    if across is not None and _is_phase(across):
        # Columns labelled from -180 degrees, or falling, are put in order from 0.
        cells = cells[:, np.argsort(across % 360 if across.min() < 0 else across, kind="stable")]

    scale = _full_scale(entry)
    lowest = -scale.value if layout.bipolar else 0.0
    blocks = partial(_spread, as_counts(cells), lowest, scale.value)
    return Pulses(blocks, scale.unit, full_scale=scale.value)


def _without_axes(table: Table) -> tuple[NDArray[np.float64], Axis, Axis]:
    """The cells, and the labels of the rows and of the columns where the file has any."""
    if len(table.lines) > MAX_COLUMNS:
        raise RejectedError(
            "too_large",
            f"it has {len(table.lines):,} rows, and the limit for a matrix is "
            f"{MAX_COLUMNS:,}. If it is a pulse list, name its columns under `layout`.",
        )
    if len(table.columns) < 2 or not len(table.lines):
        return np.empty((len(table.lines), len(table.columns))), None, None
    first = table.columns[0]
    labelled = first.dtype == object or is_axis(first[1:])
    cells = np.column_stack([numbers(table, n) for n in range(labelled, len(table.columns))])
    across = None
    if is_axis(cells[0]):
        across, cells, first = cells[0], cells[1:], first[1:]
    elif all(re.fullmatch(r"-?\d+([.,]\d+)? ?°?", name) for name in table.names[labelled:]):
        across = np.array(
            [name.strip("° ").replace(",", ".") for name in table.names[labelled:]], float
        )
    return cells, first if is_axis(first) else None, across


def _is_phase(axis: Axis) -> bool:
    if axis is None:
        return False
    step = abs(axis[-1] - axis[0]) / (len(axis) - 1)
    return bool(abs(step * len(axis) - 360) <= 1.01 * step)


def _full_scale(entry: Entry) -> Scale:
    if not entry.charge_scales:
        return Scale(1.0, ARBITRARY)
    if len(entry.charge_scales) > 1 or entry.unit == "dBm":
        raise RejectedError(
            "bad_scale",
            "it is a matrix, so its `charge_scale` is the one top of a linear magnitude "
            "axis. Give it one scale that is not in dBm, or write auto.",
        )
    return entry.charge_scales[0]


def _spread(counts: NDArray[np.int64], lowest: float, highest: float) -> Iterator[Block]:
    rows, columns = counts.shape
    for serial, cell in expand(counts.ravel()):
        row, column = np.divmod(cell, columns)
        up, along = (_MARGIN + (1 - 2 * _MARGIN) * np.modf(0.5 + serial * s)[0] for s in _STEPS)
        records = np.zeros(len(cell), RECORD)
        records["magnitude"] = lowest + (row + up) * ((highest - lowest) / rows)
        yield Block(records, (column + along) / columns)
