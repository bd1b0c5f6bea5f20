"""A table with one row for each pulse. Its columns are told apart only where there is no doubt."""

import math
import re
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import BLOCK_PULSES, RECORD, Block, Pulses
from prpd_batch.pd.units import ARBITRARY, CYCLES, SECONDS, UNITS
from prpd_batch.readers.manifest.times import EXCEL_EPOCH
from prpd_batch.readers.protocol import Entry
from prpd_batch.readers.tabular.layout import (
    Layout,
    Meaning,
    agreed_unit,
    ambiguous,
    meaning_by_unit,
    meaning_of,
)
from prpd_batch.readers.tabular.table import (
    MAX_COUNT,
    Table,
    as_counts,
    expand,
    is_axis,
    numbers,
    unrecognised,
)
from prpd_batch.readers.timeline import refuse_restarts

_EXAMPLES = "magnitude phase", "time phase magnitude"
_ROW = np.dtype([("magnitude", "<f4"), ("seconds", "<f8"), ("phase", "<f8"), ("count", "<u4")])
_IN_MEMORY_BYTES = 2**24
_EPOCH_S = 1e9, 4e9  # times in this range count from 1970
_EXCEL_DAYS, _DAY_S = (36_526, 55_000), 86_400
_FROM_ZERO_S = 60
_MAINS_HZ = 50

type Values = NDArray[np.float64]


class _Rows:
    """A list's numbers, parsed once. A long one waits in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.length, self.pulses, self.widest_phase = 0, 0, 0.0
        self.start_s, self.end_s, self.is_in_order = math.inf, -math.inf, True

    def add(self, rows: NDArray[np.void]) -> None:
        if not len(rows):
            return
        seconds = rows["seconds"]
        self.is_in_order &= bool((np.diff(seconds, prepend=self.end_s) >= 0).all())
        self.start_s = min(self.start_s, float(seconds.min()))
        self.end_s = max(self.end_s, float(seconds.max()))
        self.widest_phase = max(self.widest_phase, float(np.abs(rows["phase"]).max()))
        self.length += len(rows)
        self.pulses += int(rows["count"].sum(dtype=np.int64))
        if self.pulses > MAX_COUNT:
            raise RejectedError("too_large", f"it has more than {MAX_COUNT:,} pulses. Split it.")
        self._file.write(rows.data)

    def read(self, first: int, count: int) -> NDArray[np.void]:
        self._file.seek(first * _ROW.itemsize)
        return np.frombuffer(self._file.read(count * _ROW.itemsize), _ROW)

    def sort(self) -> None:
        """By time, since a spreadsheet may have sorted the rows by another column."""
        rows = self.read(0, self.length)
        others = (rows["magnitude"], abs(rows["magnitude"]), rows["phase"])
        steps = [steps for values in others if (steps := np.diff(values)).any()]
        if not any((some >= 0).all() or (some <= 0).all() for some in steps):
            refuse_restarts(rows["seconds"][:: -(-self.length // 100_000)])
        self._file.seek(0)
        self._file.write(rows[np.argsort(rows["seconds"], kind="stable")].data)

    def __iter__(self) -> Iterator[NDArray[np.void]]:
        """One row for each pulse, a block at a time."""
        for first in range(0, self.length, BLOCK_PULSES):
            rows = self.read(first, BLOCK_PULSES)
            if (rows["count"] == 1).all():
                yield rows
            else:
                yield from (rows[at] for _, at in expand(rows["count"].astype(np.int64)))


def is_headed(table: Table) -> bool:
    return {"phase", "magnitude"} <= {meaning_of(name).role for name in table.names[:20]}


def read(first: Table, rest: Iterator[Table], layout: Layout, entry: Entry) -> Pulses:
    meanings = _meanings(first, layout, entry)
    at = {meaning.role: n for n, meaning in enumerate(meanings) if meaning.role}
    units = {role: meanings[n].unit for role, n in at.items()}
    unit, rows = agreed_unit(units["magnitude"], entry), _Rows()
    to_seconds = _seconds_per_unit(first, at["time"], units["time"]) if "time" in at else 1.0
    _parse_all(chain([first], rest), at, to_seconds, rows)

    is_timed = rows.end_s > rows.start_s and not _is_within_a_cycle(rows, entry)
    if is_timed and not rows.is_in_order:
        rows.sort()
    if (
        "phase" in at
        and not units["phase"]
        and rows.length
        and rows.widest_phase <= math.tau + 1e-3
    ):
        words = [meaning.role or "skip" for meaning in meanings]
        layouts = (" ".join(words).replace("phase", f"phase_{u}") for u in ("rad", "cycles", "deg"))
        raise ambiguous("its phases are too small for degrees", *layouts)

    def blocks() -> Iterator[Block]:
        for some in rows:
            records = np.zeros(len(some), RECORD)
            records["magnitude"] = some["magnitude"]
            if is_timed:
                records["seconds"] = some["seconds"]
            if "phase" in at:
                yield Block(records, _cycles(some["phase"], units["phase"], rows.widest_phase))
            else:
                yield Block(records, some["seconds"] * entry.frequency_hz % 1)

    started = _started(rows, to_seconds) or first.started
    pulses = Pulses(blocks, unit, unit_is_stated=bool(units["magnitude"]), started=started)
    if "phase" not in at:
        from_zero = not is_timed or (0 <= rows.start_s < _FROM_ZERO_S and not started)
        pulses = replace(pulses, phase_source="time", phase_origin_known=from_zero)
    if not is_timed:
        return pulses
    return replace(pulses, start_s=rows.start_s, end_s=rows.end_s, duration_source="pulses")


def _started(rows: _Rows, to_seconds: float) -> datetime | None:
    if to_seconds == _DAY_S and 0 < rows.start_s < _EXCEL_DAYS[1] * _DAY_S:
        return EXCEL_EPOCH + timedelta(seconds=round(rows.start_s))
    is_since_1970 = _EPOCH_S[0] < rows.start_s < _EPOCH_S[1]
    return datetime.fromtimestamp(rows.start_s, UTC) if is_since_1970 else None


def _seconds_per_unit(table: Table, column: int, unit: str) -> float:
    """Times with no unit are seconds, unless they count from 1970 or are Excel's dates."""
    if unit or not len(times := numbers(table, column)):
        return SECONDS[unit or "s"]
    is_date = bool(re.search("date|stamp", table.names[column].lower())) and np.ptp(times) < 1
    if _EXCEL_DAYS[0] < times.min() < _EXCEL_DAYS[1] and (is_date or np.ptp(times) < 0.05):
        return _DAY_S
    since_1970 = (f for f in (1e-3, 1e-6, 1e-9) if _EPOCH_S[0] < times.min() * f < _EPOCH_S[1] / 2)
    return next(since_1970, 1.0)


def _parse_all(tables: Iterator[Table], at: dict[str, int], to_seconds: float, rows: _Rows) -> None:
    channels = set()
    for table in tables:
        if "channel" in at:
            channels |= set(map(str, table.columns[at["channel"]].tolist()))
        if len(channels) > 1:
            message = "it mixes channels. Export each to a file of its own."
            raise RejectedError("several_channels", message)
        rows.add(_parsed(table, at, to_seconds))


def _parsed(table: Table, at: dict[str, int], to_seconds: float) -> NDArray[np.void]:
    rows = np.zeros(len(table.lines), _ROW)
    with np.errstate(over="ignore"):  # binning refuses what became infinite
        rows["magnitude"] = numbers(table, at["magnitude"])
        if "time" in at:
            rows["seconds"] = numbers(table, at["time"]) * to_seconds
    if "phase" in at:
        rows["phase"] = numbers(table, at["phase"])
    rows["count"] = as_counts(numbers(table, at["count"])) if "count" in at else 1
    return rows


def _is_within_a_cycle(rows: _Rows, entry: Entry) -> bool:
    """Whether the times count from the start of each cycle, and so give no duration."""
    frequency_hz = entry.frequency_hz if entry.frequency_hz > 0 else _MAINS_HZ
    return max(-rows.start_s, rows.end_s) * frequency_hz <= 1.02


def _meanings(table: Table, layout: Layout, entry: Entry) -> Sequence[Meaning]:
    headed = _headed(table)
    if layout.columns:
        if len(layout.columns) > len(headed):
            raise RejectedError(
                "bad_layout",
                f"its `layout` in the manifest names {len(layout.columns)} columns, "
                f"but it has {len(headed)}.",
            )
        meanings = [
            _agreed(*three) for three in zip(layout.columns, headed, table.names, strict=False)
        ]
    else:
        meanings = headed if any(table.names) else _guessed(table)

    roles = [meaning.role for meaning in meanings if meaning.role]
    by_time = "phase" not in roles and {"time", "magnitude"} <= set(roles)
    if "phase" not in roles and not (by_time and entry.frequency_hz > 0):
        _refuse_without_phase(table, roles, layout)
    for role in dict.fromkeys(
        ["time" if by_time and entry.frequency_hz > 0 else "phase", "magnitude", *roles]
    ):
        if roles.count(role) != 1:
            how_many = "several columns are" if role in roles else "no column is"
            raise ambiguous(f"{how_many} named as the {role}", *_suggestions(table, meanings))
    for meaning, name, values in zip(meanings, table.names, table.columns, strict=False):
        _refuse_unreadable(meaning, name, values, entry)
    return meanings


def _headed(table: Table) -> list[Meaning]:
    """By the words of each heading, and for the roles that none of those names, by its unit."""
    meanings = []
    for name, values in zip(table.names, table.columns, strict=True):
        meaning = meaning_of(name)
        # A column of phases such as L1 is no angle. Other text is a fault, and is named later.
        is_text = values.dtype == object and any(isinstance(cell, str) for cell in values[:9])
        is_other = is_text and meaning.role == "phase" and not meaning.unit
        is_other |= meaning.role == "count" and (is_text or is_axis(values))
        meanings.append(Meaning() if is_other else meaning)
    named = {meaning.role for meaning in meanings}
    for at, (name, values) in enumerate(zip(table.names, table.columns, strict=True)):
        meaning = meaning_by_unit(name)
        is_free = not meanings[at].role and meaning.role not in named and values.dtype != object
        # Beside a phase, only times that rise are surely not the pulses' widths.
        if is_free and (
            meaning.role != "time" or len(meanings) == 2 or (np.diff(values) >= 0).all()
        ):
            meanings[at] = meaning
    charges = [m for m in meanings if m.role == "magnitude" and UNITS.get(m.unit, "?")[0] == "C"]
    if "magnitude" not in named and charges:  # volts beside them are the test voltage
        return [m if m.role != "magnitude" or m in charges else Meaning() for m in meanings]
    return meanings


def _agreed(laid_out: Meaning, headed: Meaning, name: str) -> Meaning:
    """The layout's word on a column, with the heading's unit if the layout gives none."""
    if {laid_out.role, headed.role} == {"phase", "magnitude"}:
        raise RejectedError(
            "bad_layout",
            "its `layout` in the manifest takes the column that is headed as the "
            f"{headed.role} for the {laid_out.role}. Correct one of them.",
        )
    if laid_out != Meaning(laid_out.role) or not laid_out.role:
        return laid_out
    renamed = meaning_of(f"{laid_out.role} {name}")
    return renamed if renamed.role == laid_out.role else laid_out


def _suggestions(table: Table, meanings: Sequence[Meaning]) -> Sequence[str]:
    """A layout that keeps the first column of each role, and gives free columns the others."""
    words = [meaning.role for meaning in meanings]
    words = [role if role not in words[:at] else "" for at, role in enumerate(words)]
    free = [at for at, role in enumerate(words) if not role and table.columns[at].dtype != object]
    free.sort(key=lambda at: (not _spans_a_cycle(table.columns[at]), -at))
    missing = [role for role in ("phase", "magnitude") if role not in words]
    if len(free) < len(missing):
        return _EXAMPLES
    for at, role in zip(free, missing, strict=False):
        words[at] = role
    return [" ".join(word or "skip" for word in words)]


def _refuse_unreadable(meaning: Meaning, name: str, values: Values, entry: Entry) -> None:
    if meaning.role == "time" and values.dtype == object and len(values):
        raise RejectedError(
            "bad_time",
            f"its column {name!r} holds {str(values[0])[:40]!r}, which cannot be read as a time. "
            "Export seconds or ISO stamps, or give it as `skip` under `layout` in the manifest.",
        )
    is_waived = meaning.role == "magnitude" and entry.unit == ARBITRARY
    is_clock = meaning.role == "time" and ":" in name
    if (
        meaning.strange_unit
        and not is_clock
        and not (is_waived and meaning.strange_unit[:2] != "db")
    ):
        example = {"phase": "phase_deg", "time": "time_ms"}.get(meaning.role, "magnitude_au")
        raise RejectedError(
            "unknown_unit",
            f"its column {name!r} is in a unit that is not known. Name the columns under `layout` "
            f"in the manifest, with this one's unit, as in {example}.",
        )


def _refuse_without_phase(table: Table, roles: list[str], layout: Layout) -> None:
    """A table about something else is unrecognised; one that may be a recording is rejected."""
    numeric = [values for values in table.columns if values.dtype != object]
    unnamed = len(numeric) > len(roles) and len(numeric) >= len(table.columns) - 1
    if not layout.columns and unnamed and any(map(_spans_a_cycle, numeric)):
        return
    if "magnitude" in roles and (len(table.columns) <= 4 or layout.columns):
        advice = "If one of them is the phase, name the columns under `layout` in the manifest."
        if "time" in roles:
            advice += " To take phase from its times, give the manifest's `frequency`."
        raise RejectedError("no_phase", f"it has magnitudes but no column of phase. {advice}")
    if not layout.columns:
        raise unrecognised("it has no columns named phase and magnitude, and no `layout`")


def _spans_a_cycle(values: Values) -> bool:
    return len(values) > 1 and _could_be_degrees(values) and bool(np.ptp(values) > 180)


def _guessed(table: Table) -> list[Meaning]:
    """With no header: two columns, of which only one can be the phase in degrees."""
    data = [n for n, values in enumerate(table.columns) if values.dtype != object]
    if len(data) < len(table.columns) - 1:
        raise unrecognised("it mixes text with numbers, and has no header or `layout`")
    if len(data) == len(table.columns) == 3 and (np.diff(table.columns[0]) == 1).all():
        data = data[1:]  # row numbers
    if len(data) != 2 or any(values.dtype == object for values in table.columns):
        raise ambiguous(f"it has {len(table.columns)} columns and no header", *_EXAMPLES)
    for phase, magnitude in (data, data[::-1]):
        if _surely_phase(numbers(table, phase), numbers(table, magnitude)):
            found = {phase: Meaning("phase"), magnitude: Meaning("magnitude")}
            return [found.get(n, Meaning()) for n in range(len(table.columns))]
    raise ambiguous(
        "it has no header, and its values do not show which column is the phase in degrees",
        "magnitude phase",
        "phase magnitude",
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


def _cycles(phase: Values, unit: str, widest: float) -> Values:
    """`widest` is the largest size of any phase in the file."""
    cycles = phase * CYCLES[unit or "deg"]
    if widest * CYCLES[unit or "deg"] <= 0.5 + 1e-4:  # from -180 to 180 degrees
        return cycles % 1
    # A whole cycle in radians, rounded up as 6.2832, is still a whole cycle.
    return np.where(np.abs(cycles - 1) < 1e-5, np.minimum(cycles, 1), cycles)
