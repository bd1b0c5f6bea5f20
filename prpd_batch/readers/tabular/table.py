"""A file's numbers, before it is known what they mean."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import BLOCK_PULSES

# For what is held in memory whole: all but a pulse list as text or Parquet.
MAX_BYTES = 256 * 2**20
MIN_BINS, MAX_COLUMNS = 8, 4096
MAX_COUNT = 1_000_000_000
# Steps of the R2 sequence, of which any stretch covers a square evenly.
_STEPS = 0.7548776662466927, 0.5698402909980532
# Keeps a pulse inside its cell after rounding to float32.
_MARGIN = 2e-3


@dataclass(frozen=True)
class Table:
    names: list[str]  # of the columns; all empty if there is no header
    columns: list[NDArray[Any]]  # float64, or objects for a column of text
    lines: NDArray[np.int64]  # where each row stands in the file, from 1
    started: datetime | None = None  # a stamp above the table, or its first


def joined(tables: Iterator[Table]) -> Table:
    parts, cells = [], 0
    for table in tables:
        parts.append(table)
        check_size(8 * (cells := cells + len(table.lines) * len(table.columns)))
    columns = [np.concatenate(pieces) for pieces in zip(*(t.columns for t in parts), strict=True)]
    return replace(parts[0], columns=columns, lines=np.concatenate([t.lines for t in parts]))


def unrecognised(why: str) -> RejectedError:
    return RejectedError("unrecognised", f"it is not a recording: {why}.")


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise RejectedError(
            "too_large",
            f"it holds {size >> 20:,} MB, and the limit for this kind of file is "
            f"{MAX_BYTES >> 20} MB. Split it into shorter recordings.",
        )


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise RejectedError(
            "too_large",
            f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "A pulse list has one row for each pulse.",
        )


def numbers(table: Table, column: int) -> NDArray[np.float64]:
    """A column that must hold a finite number in every row."""
    values = table.columns[column]
    bad = np.ones(len(values), bool) if values.dtype == object else ~np.isfinite(values)
    if bad.any():
        raise RejectedError(
            "not_finite",
            f"it has no finite number in row {table.lines[bad.argmax()]}, column "
            f"{column + 1}. Is the copy finished? If so, correct the row.",
        )
    return np.asarray(values, np.float64)


def is_axis(values: NDArray[Any]) -> bool:
    """Whether these are evenly spaced, as row numbers and bin edges are and data is not."""
    if values.dtype == object or len(values) < 4 or not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    # The slack is for labels that were rounded: 0, 6, 11, 17.
    return bool((np.abs(steps - steps.mean()) < 0.3 * abs(steps.mean())).all())


def as_counts(values: NDArray[np.float64]) -> NDArray[np.int64]:
    bad = (values < 0) | (values != np.rint(values))
    if bad.any():
        raise RejectedError(
            "not_counts",
            f"it holds {values[bad][0]:g}, which is not a count of pulses. Export raw counts; "
            "or, under `layout` in the manifest, write prps or name a pulse list's columns.",
        )
    if values.max(initial=0) > MAX_COUNT or values.sum() > MAX_COUNT:
        raise RejectedError(
            "too_large", f"it counts more than {MAX_COUNT:,} pulses. Is it damaged?"
        )
    return values.astype(np.int64)


def evenly(serial: NDArray[np.int64], axis: int) -> NDArray[np.float64]:
    """Where in its cell each pulse lies, from 0 to 1, along the first or the second axis."""
    steps = 0.5 + serial * _STEPS[axis]
    steps -= np.floor(steps)
    return np.asarray(_MARGIN + (1 - 2 * _MARGIN) * steps)


def expand(counts: NDArray[np.int64]) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Block by block, each pulse's number and the index of the count that it belongs to."""
    ends = counts.cumsum()
    total = int(counts.sum())
    for first in range(0, total, BLOCK_PULSES):
        stop = min(first + BLOCK_PULSES, total)
        low, high = np.searchsorted(ends, [first, stop - 1], side="right")
        repeats = np.diff(np.minimum(ends[low : high + 1], stop), prepend=first)
        yield np.arange(first, stop), np.repeat(np.arange(low, high + 1), repeats)
