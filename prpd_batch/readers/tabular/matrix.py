"""A matrix of counts by magnitude and phase, delivered as pulses spread evenly in their cells."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import RECORD, Block, Pulses
from prpd_batch.pd.units import ARBITRARY, DECIBELS, unit_named
from prpd_batch.readers.protocol import Entry
from prpd_batch.readers.tabular import prps
from prpd_batch.readers.tabular.layout import Layout, agreed_unit, ambiguous, meaning_by_unit
from prpd_batch.readers.tabular.resemblance import could_be_prps, other_orientation
from prpd_batch.readers.tabular.table import (
    MAX_COLUMNS,
    MIN_BINS,
    Table,
    as_counts,
    evenly,
    expand,
    is_axis,
    numbers,
)

_LABEL = re.compile(r"([-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?) ?(\D*)")
_NUMBERED = re.compile(r"[^\W\d]+ ?(\d{1,9})")
_CYCLE_HEADING = re.compile("cycle|period|zyklus|ciclo", re.IGNORECASE)

type Axis = NDArray[np.float64] | None


class _Grid(NamedTuple):
    cells: NDArray[np.float64]
    down: Axis  # the labels of the rows, where the file has any
    across: Axis
    unit: str = ""  # of magnitude, from the corner or the labels


def looks_like_one(table: Table) -> bool:
    """Many columns, headed by nothing or by numbers: `V1, V2` or `0°, 5°`."""
    headings = {re.sub(r"\d[eE][-+]?\d+|[-\d.,]", "", name) for name in table.names[1:]}
    has_text = any(values.dtype == object for values in table.columns[1:])
    return len(table.columns) >= MIN_BINS and len(headings) == 1 and not has_text


def read(table: Table, layout: Layout, entry: Entry) -> Pulses:
    """Counts, or PRPS where the layout or the first heading says so."""
    grid = _without_axes(_in_order(table))
    is_settled = bool(layout.columns) or layout.matrix or layout.prps
    if not (2 if layout.matrix or layout.prps else MIN_BINS) <= min(grid.cells.shape):
        raise ambiguous(
            f"{len(grid.cells)} rows by {grid.cells.shape[1]} columns is small for a matrix, and "
            "a pulse list has one row for each pulse",
            "matrix",
        )
    is_by_cycle = grid.down is not None and _CYCLE_HEADING.match(table.names[0])
    if layout.prps or (is_by_cycle and not is_settled):
        cells = grid.cells if layout.transposed else _from_zero_degrees(grid.cells, grid.across)
        return prps.read(cells, layout, entry, grid.unit)
    if not is_settled:
        _refuse_doubt(grid)
    cells, down, across, unit = grid
    if layout.transposed:
        cells, down, across = cells.T, across, down
    if len(cells) > MAX_COLUMNS:
        raise RejectedError(
            "too_large",
            f"it has {len(cells):,} rows, and the limit for a matrix is {MAX_COLUMNS:,}. "
            "If it is a pulse list or PRPS, say so under `layout`.",
        )
    if layout.descending or (down is not None and down[0] > down[-1]):
        cells = cells[::-1]
    counts = as_counts(_from_zero_degrees(cells, across))
    unit, lowest, highest = _magnitude_axis(_true_labels(down), unit, layout, entry)
    full_scale = math.nan if unit in DECIBELS else max(highest, -lowest)
    return Pulses(partial(_spread, counts, lowest, highest), unit, full_scale=full_scale)


def _in_order(table: Table) -> Table:
    """Columns headed `slot2, slot1, cycle` by their numbers, after the one that has none."""
    keys = [int(found[1]) if (found := _NUMBERED.fullmatch(name)) else -1 for name in table.names]
    if len(set(keys)) < len(keys):
        return table
    order = np.argsort(keys)
    names, columns = [table.names[n] for n in order], [table.columns[n] for n in order]
    return replace(table, names=names, columns=columns)


def _without_axes(table: Table) -> _Grid:
    if len(table.columns) < 2 or not len(table.lines):
        return _Grid(np.empty((len(table.lines), len(table.columns))), None, None)
    first, units = table.columns[0], []
    labelled = first.dtype == object or is_axis(first[1:])
    if first.dtype == object:
        first, unit = _labels(first.tolist())
        units.append(unit)
    cells = np.column_stack([numbers(table, n) for n in range(labelled, len(table.columns))])
    if is_axis(cells[0]):
        across, cells, first = cells[0], cells[1:], first[1:]
    else:
        across, unit = _labels(table.names[labelled:])
        units.append(unit)
    if labelled and not table.names[0][-1:].isdigit():  # the corner, such as `Q (pC) \\ phase`
        units += [meaning_by_unit(part).unit for part in re.split(r"[/\\]", table.names[0])]
    unit = next(filter(None, map(unit_named, units)), "")
    return _Grid(
        cells, first if is_axis(first) else None, across if is_axis(across) else None, unit
    )


def _labels(texts: Sequence[object]) -> tuple[NDArray[np.float64], str]:
    """`5 pC` and `10 pC` as numbers and their unit. NaN for other text."""
    found = [_LABEL.fullmatch(str(text).strip()) for text in texts]
    values = np.array([float(one[1].replace(",", ".")) if one else np.nan for one in found])
    return values, found[-1][2] if found[-1] else ""


def _refuse_doubt(grid: _Grid) -> None:
    if _is_phase(_true_labels(grid.down)) and not _is_phase(grid.across):
        raise ambiguous("its rows are labelled like phase", "phase magnitude", "matrix")
    if _true_labels(grid.down) is not None and (grid.unit or _is_phase(grid.across)):
        return
    if np.abs(grid.cells).max() > 1e15:  # no level, and refused as a count
        return
    if could_be_prps(grid.cells):
        raise ambiguous(
            "its cells could be magnitudes by cycle and phase, or counts by magnitude and phase",
            "prps",
            "matrix",
        )
    other = other_orientation(grid.cells)
    if other and not (other.startswith("transposed") and _is_phase(_true_labels(grid.across))):
        raise ambiguous(f"its counts look {other.replace(' ', ' and ')}", other, "matrix")


def _true_labels(axis: Axis) -> Axis:
    """None for labels that only number the rows."""
    is_index = axis is not None and axis[0] in (0, 1) and (np.diff(axis) == 1).all()
    return None if is_index and not _is_phase(axis) else axis


def _is_phase(axis: Axis) -> bool:
    if axis is None:
        return False
    step = abs(axis[-1] - axis[0]) / (len(axis) - 1)
    return bool(abs(step * len(axis) - 360) <= 1.01 * step)


def _from_zero_degrees(cells: NDArray[np.float64], across: Axis) -> NDArray[np.float64]:
    """Columns labelled from -180 degrees, or falling, are put in order from 0."""
    if across is None or not _is_phase(across):
        return cells
    return cells[:, np.argsort(across % 360 if across.min() < 0 else across, kind="stable")]


def _magnitude_axis(
    labels: Axis, headed: str, layout: Layout, entry: Entry
) -> tuple[str, float, float]:
    """The unit, and the outer edges of the first and the last row."""
    has_unit = bool(headed) or "unit" in entry.stated
    unit = agreed_unit(headed, entry)
    edges = layout.range or (None if labels is None else _edges(labels))
    if unit in DECIBELS:
        if edges is None:
            raise RejectedError(
                "bad_scale",
                f"its magnitudes are in {unit}, but its rows have no labels. Give the two ends "
                "of that axis under `layout` in the manifest, as in: matrix range=-80:-20",
            )
        return unit, *edges
    if labels is not None and labels.max() <= 0 and not has_unit:
        message = "its rows are labelled like decibels. Give their `unit` in the manifest."
        raise RejectedError("unit_mismatch", message)
    if labels is not None and labels.min() < 0 < labels.max() and not layout.bipolar:
        raise ambiguous("its magnitudes are labelled with both signs", "bipolar")
    if edges and (layout.range or (has_unit and not entry.charge_scales)):
        return unit if has_unit else ARBITRARY, edges[0], edges[1]
    if len(entry.charge_scales) > 1:
        raise RejectedError(
            "bad_scale",
            "it is a matrix, so its `charge_scale` is the top of its magnitude axis. "
            "Give it one scale, or write auto.",
        )
    top, unit = entry.charge_scales[0] if entry.charge_scales else (1.0, ARBITRARY)
    return unit, -top if layout.bipolar else 0.0, top


def _edges(labels: NDArray[np.float64]) -> tuple[float, float]:
    """Labels are the rows' centres, unless they start at zero or one step above it."""
    low, high = float(labels.min()), float(labels.max())
    step = (high - low) / (len(labels) - 1)
    below = low if abs(low) < 0.1 * step or abs(low - step) < 0.1 * step else step / 2
    return low - below, high + step - below


def _spread(counts: NDArray[np.int64], lowest: float, highest: float) -> Iterator[Block]:
    rows, columns = counts.shape
    for serial, cell in expand(counts.ravel()):
        row = cell // columns  # which has vector code, as `divmod` has not
        column = cell - row * columns
        records = np.zeros(len(cell), RECORD)
        with np.errstate(over="ignore"):  # binning refuses what became infinite
            records["magnitude"] = lowest + (row + evenly(serial, 0)) * ((highest - lowest) / rows)
        yield Block(records, (column + evenly(serial, 1)) / columns)
