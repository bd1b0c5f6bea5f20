"""The table in a text file."""

import io
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.units import SECONDS
from prpd_batch.readers.decoding import SPACES
from prpd_batch.readers.manifest.stamps import stamp_above, stamp_in
from prpd_batch.readers.tabular.dialect import (
    COMMENT,
    FAILED_NUMBER,
    GROUPED,
    Dialect,
    sniff,
)
from prpd_batch.readers.tabular.layout import meaning_of
from prpd_batch.readers.tabular.table import Table

_CLOCK = (
    r"^(?P<day>.*?)[T_ ,]*(?:(?P<H>\d\d?):)?(?P<M>\d\d?):(?P<S>\d\d(?:[.,:]\d+)?)"
    r" ?(?P<half>[AaPp][Mm])?$"
)
_TOTAL = re.compile(r"(total|sum|summe|mean|average):?", re.IGNORECASE)
_DAY_S = 86_400


class Stamps:
    """Turns times written as text into seconds, on one clock for all the pieces of a file."""

    def __init__(self) -> None:
        self.started: datetime | None = None
        self._origin: Any = None
        self._latest_s = np.nan

    def column(self, name: str, cells: "pandas.Series[Any]") -> NDArray[Any]:
        """Seconds for a column of times that can be read; otherwise the text."""
        if not self.started and cells.count() and re.search("time|date|zeit|datum", name.lower()):
            stamp = stamp_in(str(cells.dropna().min())[:60])
            self.started = stamp.moment() if stamp else None
        if meaning_of(name).role == "time" and cells.count():
            for parse in (self._iso, self._clock, self._durations):
                if np.isfinite(seconds := parse(cells.astype("str"))).any():
                    return np.asarray(seconds / SECONDS[meaning_of(name).unit or "s"])
        return cells.to_numpy(object)

    def _iso(self, cells: "pandas.Series[str]") -> NDArray[Any]:
        if not re.match(r"\d{4}-\d\d-\d\d[^,]*$", str(cells.dropna().iloc[0])):
            return np.empty(0)
        stamps = pandas.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        if not stamps.count():
            return np.empty(0)
        if not isinstance(self._origin, pandas.Timestamp):
            self._origin = stamps.min()
        return (stamps - self._origin).dt.total_seconds().to_numpy(np.float64)

    def _clock(self, cells: "pandas.Series[str]") -> NDArray[Any]:
        """Times of day, after a date in any spelling or none. Each midnight adds a day."""
        parts = cells.str.slice(0, 60).str.strip().str.extract(_CLOCK)
        seconds = parts["S"].str.replace("[,:]", ".", regex=True).astype(float)
        hours, half = parts["H"].astype(float), parts["half"].str.lower()
        # Without hours, 10:15 could be either, but 10:15.2 is minutes and seconds.
        hours = hours.mask(hours.isna() & parts["S"].str.contains("[.,]", na=False), 0.0)
        hours = hours.mask(half.isin(["am", "pm"]), hours % 12 + 12 * (half == "pm"))
        times = (hours * 3600 + parts["M"].astype(float) * 60 + seconds).to_numpy(
            np.float64, copy=True
        )
        if (known := np.isfinite(times)).any():
            first = times[known][0] if np.isnan(self._latest_s) else self._latest_s
            times[known] = np.unwrap(np.r_[first, times[known]], period=_DAY_S)[1:]
            self._latest_s = times[known][-1]
        return times

    def _durations(self, cells: "pandas.Series[str]") -> NDArray[Any]:
        """Such as 20 ms."""
        cells = cells.where(cells.str.contains("[a-zµ]", na=False))
        times = pandas.to_timedelta(cells, errors="coerce")
        return times.dt.total_seconds().to_numpy(np.float64)


def read_tables(pieces: Iterator[str], decimal: str = "") -> Iterator[Table]:
    """A table for each piece of whole lines. The first piece shows how all are written."""
    text = next(pieces)
    dialect, stamps, used = sniff(text.rstrip("\x1a"), decimal), Stamps(), None
    *above, text = (text + "\n" * dialect.first_line).split("\n", dialect.first_line)
    text, first_line = text.removesuffix("\n" * dialect.first_line), dialect.first_line
    while True:
        following = next(pieces, None)
        frame = _parse(text.rstrip("\x1a"), dialect, first_line)
        present, next_line = frame.notna().to_numpy(), first_line + len(frame)
        frame, present = _kept(frame, present, present.any(axis=1))
        numbers = {at: _as_numbers(frame[at], dialect.decimal) for at in sorted(dialect.numeric)}
        keep = ~_is_remark(frame, list(numbers.values()), dialect, is_last=following is None)
        frame, present = _kept(frame, present, keep)
        # Empty columns come from a separator at the end of each line, or from a sheet's margin.
        filled, lines = present.any(axis=0), frame.index.to_numpy() + first_line + 1
        if filled[-1]:
            raise _ragged(lines[present[:, -1].argmax()])
        names = dialect.names
        used = used or [
            at for at, name in enumerate(names) if filled[at] or at in numbers or _is_needed(name)
        ]
        columns = [
            numbers[at][keep] if at in numbers else stamps.column(names[at], frame[at])
            for at in used
        ]
        yield Table(
            [names[at] for at in used], columns, lines, stamps.started or stamp_above(above)
        )
        if following is None:
            return
        text, first_line = following, next_line


def _kept(
    frame: pandas.DataFrame, present: NDArray[np.bool_], rows: NDArray[np.bool_]
) -> tuple[pandas.DataFrame, NDArray[np.bool_]]:
    return (frame, present) if rows.all() else (frame[rows], present[rows])


def _is_needed(name: str) -> bool:
    return meaning_of(name).role in ("phase", "magnitude")


def _parse(body: str, dialect: Dialect, first_line: int) -> pandas.DataFrame:
    """With a spare column that should stay empty."""
    if "\0" in body:
        raise RejectedError(
            "malformed", "it holds zero bytes among its rows. Is the copy finished?"
        )
    if "#" in body:
        body = COMMENT.sub("", body)
    try:
        return pandas.read_csv(
            io.BytesIO(body.encode()),
            sep=r"\s+" if dialect.delimiter == SPACES else dialect.delimiter,
            decimal=dialect.decimal,
            names=range(len(dialect.names) + 1),
            index_col=False,
            skipinitialspace=dialect.delimiter != "\t",
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except pandas.errors.ParserError as error:
        line = re.search(r"(?:line|row) (\d+)", str(error))
        raise _ragged(first_line + int(line[1] if line else 1)) from None


def _ragged(line: int) -> RejectedError:
    return RejectedError(
        "malformed", f"it has other columns in row {line} than above it. Correct the row."
    )


def _as_numbers(column: "pandas.Series[Any]", decimal: str) -> NDArray[np.float64]:
    """NaN for whatever is not a number."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float64)
    text = column.astype("str").str.strip()
    text = text.str.replace("\N{MINUS SIGN}", "-")
    ungrouped = text.str.replace(f"[^-0-9{decimal}]", "", regex=True)
    text = text.mask(text.str.fullmatch(GROUPED[decimal]), ungrouped).str.replace(decimal, ".")
    return pandas.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)


def _is_remark(
    frame: pandas.DataFrame, columns: list[NDArray[Any]], dialect: Dialect, *, is_last: bool
) -> NDArray[np.bool_]:
    """Rows that are no data: the header again, and words after the last row of numbers."""
    missing = np.isnan(columns)
    remark = np.zeros(len(frame), bool)
    footer_from = np.flatnonzero(~missing.any(axis=0)).max(initial=-1) if is_last else len(frame)
    for row in np.flatnonzero(missing.any(axis=0))[-1000:]:
        cells = ["" if pandas.isna(cell) else str(cell).strip() for cell in frame.iloc[row]]
        start = next(filter(None, cells), "")
        is_footer = row > footer_from and not FAILED_NUMBER.match(re.sub(r"^[-+.]", "", start))
        remark[row] = not start or cells[:-1] == dialect.names or is_footer
    if is_last and len(frame):
        remark[-1] |= bool(_TOTAL.fullmatch(str(frame.iloc[-1].dropna().iloc[0]).strip()))
    return remark
