"""A table with one row for each pulse. Its columns are told apart only where there is no doubt."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import RECORD, Block, Pulses
from prpd_batch.pd.units import CYCLES, SECONDS, UNITS
from prpd_batch.readers.protocol import Entry
from prpd_batch.readers.tabular.layout import (
    Layout,
    Meaning,
    ambiguous,
    meaning_of,
)
from prpd_batch.readers.tabular.table import (
    Table,
    as_counts,
    expand,
    is_axis,
    numbers,
    unrecognised,
)

_EXAMPLE = "magnitude,phase or time,phase,magnitude"

type Values = NDArray[np.float64]


def read(table: Table, layout: Layout, entry: Entry) -> Pulses:
    meanings = _meanings(table, layout)
    at = {meaning.role: n for n, meaning in enumerate(meanings)}
    if "channel" in at and len(set(table.columns[at["channel"]].tolist())) > 1:
        raise RejectedError(
            "several_channels", "it mixes channels. Export each to a file of its own."
        )
    unit = _unit(meanings[at["magnitude"]].unit, entry)
    phase = _cycles(numbers(table, at["phase"]), meanings[at["phase"]].unit)
    counts = np.ones(len(phase), np.int64)
    if "count" in at:
        counts = as_counts(numbers(table, at["count"]))
    records = np.zeros(len(phase), RECORD)
    with np.errstate(over="ignore"):  # binning refuses what became infinite
        records["magnitude"] = numbers(table, at["magnitude"])

    pulses = Pulses(partial(_blocks, records, phase, counts), unit)
    if "time" not in at or not len(phase):
        return pulses
    seconds = numbers(table, at["time"]) * SECONDS[meanings[at["time"]].unit or "s"]
    records["seconds"] = seconds
    order = np.argsort(seconds, kind="stable")  # a spreadsheet may have sorted the rows
    return replace(
        pulses,
        blocks=partial(_blocks, records[order], phase[order], counts[order]),
        start_s=float(seconds.min()),
        end_s=float(seconds.max()),
        duration_source="pulses",
    )


def _blocks(records: NDArray[np.void], phase: Values, counts: NDArray[np.int64]) -> Iterator[Block]:
    for _, rows in expand(counts):
        yield Block(records[rows], phase[rows])


def _meanings(table: Table, layout: Layout) -> Sequence[Meaning]:
    headed = [
        _headed(name, values) for name, values in zip(table.names, table.columns, strict=True)
    ]
    if layout.columns:
        if len(layout.columns) > len(headed):
            raise RejectedError(
                "bad_layout",
                f"its `layout` in the manifest names {len(layout.columns)} columns, "
                f"but it has {len(headed)}.",
            )
        meanings = [_agreed(*pair) for pair in zip(layout.columns, headed, strict=False)]
    else:
        meanings = headed if any(table.names) else _guessed(table)

    roles = [meaning.role for meaning in meanings if meaning.role]
    if not layout.columns and "phase" not in roles:
        _refuse_without_phase(table, roles)
    for role in dict.fromkeys(["phase", "magnitude", *roles]):
        if roles.count(role) != 1:
            how_many = "several columns are" if role in roles else "no column is"
            raise ambiguous(f"{how_many} named as the {role}", _EXAMPLE)
    return meanings


def _headed(name: str, values: Values) -> Meaning:
    meaning = meaning_of(name)
    is_text = values.dtype == object and meaning.role != "channel"
    return Meaning() if is_text or (meaning.role == "count" and is_axis(values)) else meaning


def _agreed(laid_out: Meaning, headed: Meaning) -> Meaning:
    """The layout's word on a column, with the heading's unit if the layout gives none."""
    if {laid_out.role, headed.role} == {"phase", "magnitude"}:
        raise RejectedError(
            "bad_layout",
            "its `layout` in the manifest takes the column that is headed as the "
            f"{headed.role} for the {laid_out.role}. Correct one of them.",
        )
    return headed if laid_out == Meaning(headed.role) else laid_out


def _refuse_without_phase(table: Table, roles: list[str]) -> None:
    """A table about something else is unrecognised; one that may be a recording is rejected."""
    numeric = [values for values in table.columns if values.dtype != object]
    if len(numeric) == len(table.columns) and any(
        _could_be_degrees(values) and np.ptp(values) > 180 for values in numeric
    ):
        return
    if "magnitude" in roles and len(table.columns) <= 4:
        raise RejectedError(
            "no_phase",
            "it has magnitudes but no column of phase. "
            "If one of them is the phase, name the columns under `layout` in the manifest.",
        )
    raise unrecognised("it has no columns named phase and magnitude, and no `layout`")


def _guessed(table: Table) -> list[Meaning]:
    """With no header: two columns, of which only one can be the phase in degrees."""
    data = [n for n, values in enumerate(table.columns) if values.dtype != object]
    if len(data) < len(table.columns) - 1:
        raise unrecognised("it mixes text with numbers, and has no header or `layout`")
    if len(data) == 3 and (np.diff(table.columns[0]) == 1).all():
        data = data[1:]  # row numbers
    if len(data) != 2 or any(values.dtype == object for values in table.columns):
        raise ambiguous(f"it has {len(table.columns)} columns and no header", _EXAMPLE)
    for phase, magnitude in (data, data[::-1]):
        if _surely_phase(numbers(table, phase), numbers(table, magnitude)):
            found = {phase: Meaning("phase"), magnitude: Meaning("magnitude")}
            return [found.get(n, Meaning()) for n in range(len(table.columns))]
    raise ambiguous(
        "it has no header, and its values do not show which column is the phase in degrees",
        "magnitude,phase or phase,magnitude",
    )


def _could_be_degrees(values: Values) -> bool:
    """Values that only ever rise are more likely times."""
    rising = (np.diff(values) >= 0).all()
    return bool(not rising and values.min() >= 0 and math.tau < values.max() <= 360)


def _surely_phase(values: Values, other: Values) -> bool:
    if not _could_be_degrees(values) or (other.min() >= 0 and math.tau < other.max() <= 360):
        return False
    # The other could still be a phase in cycles, in radians or from -180 degrees. That the
    # magnitudes would then happen to stop just short of 360 is too unlikely.
    return bool(values.max() > 340 or not 0.2 < np.abs(other).max() <= 180)


def _cycles(phase: Values, unit: str) -> Values:
    if not unit and len(phase) and np.abs(phase).max() <= math.tau + 1e-3:
        raise ambiguous(
            "its phases are too small for degrees",
            "phase_rad, phase_cycles or phase_deg in the list of columns",
        )
    cycles = phase * CYCLES[unit or "deg"]
    if np.abs(cycles).max(initial=0) <= 0.5 + 1e-4:  # from -180 to 180 degrees
        return cycles % 1
    # A whole cycle in radians, rounded up as 6.2832, is still a whole cycle.
    return np.where(np.abs(cycles - 1) < 1e-5, np.minimum(cycles, 1), cycles)


def _unit(headed: str, entry: Entry) -> str:
    """A unit in the heading replaces the default, but may not contradict the manifest."""
    unit = headed or entry.unit
    if entry.unit not in (unit, UNITS[unit][0], Entry.unit):
        raise RejectedError(
            "unit_mismatch",
            f"it says that its magnitudes are in {unit}, but the manifest's `unit` is "
            f"{entry.unit}. Correct one of them.",
        )
    return unit
