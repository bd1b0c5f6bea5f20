"""The table in a text file."""

import io
import re
from datetime import datetime
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.readers.decoding import SPACES
from prpd_batch.readers.manifest.stamps import stamp_above, stamp_in
from prpd_batch.readers.tabular.dialect import (
    COMMENT,
    FAILED_NUMBER,
    GROUPED,
    Dialect,
    sniff,
)
from prpd_batch.readers.tabular.layout import Meaning, meaning_of
from prpd_batch.readers.tabular.table import Table

_IN_SECONDS = Meaning("time"), Meaning("time", "s")


def read_table(text: str) -> Table:
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    dialect = sniff(text)
    frame = _parse(text, dialect).dropna(how="all")
    columns = [_column(frame[at], at, dialect) for at in range(len(dialect.names) + 1)]
    keep = ~_is_remark(frame, columns, dialect)
    # Empty columns come from a separator at the end of each line, or from a sheet's margin.
    filled = frame[keep].notna().any().to_numpy()
    used = [at for at in range(len(columns)) if filled[at] or at in dialect.numeric]
    lines = frame.index.to_numpy()[keep] + dialect.first_line + 1
    if filled[-1]:
        raise _ragged(lines[frame[keep].iloc[:, -1].notna().to_numpy().argmax()])
    names = [dialect.names[at] for at in used]
    started = _first_stamp(frame[keep], dialect) or stamp_above(
        text.split("\n", dialect.first_line)[:-1]
    )
    return Table(names, [columns[at][keep] for at in used], lines, started)


def _first_stamp(frame: pandas.DataFrame, dialect: Dialect) -> datetime | None:
    for at, name in enumerate(dialect.names):
        if at not in dialect.numeric and re.search("time|date|zeit|datum", name.lower()):
            stamp = stamp_in(str(frame[at].dropna().min()))
            if stamp:
                return stamp.moment()
    return None


def _parse(text: str, dialect: Dialect) -> pandas.DataFrame:
    """The lines from the first of the data on, with a spare column that should stay empty."""
    body = "".join(text.split("\n", dialect.first_line)[dialect.first_line :])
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
        raise _ragged(dialect.first_line + int(line[1] if line else 1)) from None


def _ragged(line: int) -> RejectedError:
    return RejectedError(
        "malformed", f"it has other columns in row {line} than above it. Correct the row."
    )


def _column(cells: "pandas.Series[Any]", at: int, dialect: Dialect) -> NDArray[Any]:
    if at in dialect.numeric:
        return _as_numbers(cells, dialect.decimal)
    if at < len(dialect.names) and meaning_of(dialect.names[at]) in _IN_SECONDS:
        # Dated stamps, or times such as 10:15:02.5 and 20 ms.
        stamps = pandas.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        times = (
            stamps - stamps.min() if stamps.count() else pandas.to_timedelta(cells, errors="coerce")
        )
        if times.count():
            return times.dt.total_seconds().to_numpy(np.float64)
    return cells.to_numpy(object)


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
    frame: pandas.DataFrame, columns: list[NDArray[Any]], dialect: Dialect
) -> NDArray[np.bool_]:
    """Rows that are no data: the header again, and words after the last row of numbers."""
    numeric = sorted(dialect.numeric)
    missing = np.isnan([columns[at] for at in numeric])
    remark = np.zeros(len(frame), bool)
    footer_from = np.flatnonzero(~missing.any(axis=0)).max(initial=-1)
    for row in np.flatnonzero(missing.any(axis=0))[-1000:]:
        cells = ["" if pandas.isna(cell) else str(cell).strip() for cell in frame.iloc[row]]
        start = next(filter(None, cells), "")
        is_footer = row > footer_from and not FAILED_NUMBER.match(re.sub(r"^[-+.]", "", start))
        remark[row] = not start or cells[:-1] == dialect.names or is_footer
    return remark
