"""Write a table of the store, or its patterns, for other tools."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date
from pathlib import Path

import pandas

from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location, replacing
from prpd_batch.readers.manifest.times import parse_time
from prpd_batch.reporting.exports import TABLES, Selection
from prpd_batch.reporting.writers import PATTERN_WRITERS, WRITERS, Frames, write_to_stdout
from prpd_batch.settings import require_known
from prpd_batch.store.repository import Store

STDOUT = "-"


@dataclass(frozen=True)
class Exported:
    table: str
    file: str
    rows: int
    simulated: bool  # the data or the model

    def summary(self) -> str:
        origin = " (from simulated data)" if self.simulated else ""
        return f"Wrote {self.rows:,} rows of {self.table}{origin} to {self.file}"


def export(
    table: str,
    file: Location,
    *,
    asset: Sequence[str] = (),
    since: date | str | None = None,
    until: date | str | None = None,
    status: Sequence[str] = (),
    source: Sequence[str] = (),
    file_format: str | None = None,
    model: str | None = None,
    store: Location | None = None,
) -> Exported:
    """Write `diagnoses`, `quantities`, `families`, `alarms`, `files` or `patterns`; `-` is stdout.

    The format is the file's ending. `since` and `until` are in UTC, and both are included.
    """
    require_known([table], [*TABLES, "patterns"], "export", "table")
    path, writers = Path(file), PATTERN_WRITERS if table == "patterns" else WRITERS
    file_format = file_format or ("csv" if file == STDOUT else path.suffix[1:].lower())
    if file_format not in writers or (file == STDOUT and table == "patterns"):
        raise UsageError(f"Name a file for {table} that ends in .{' or .'.join(writers)}.")
    assets, statuses, sources = (
        [one] if isinstance(one, str) else one for one in (asset, status, source)
    )
    span = _bound("--since", since, end=False), _bound("--until", until, end=True)
    snapshot = Store(store_location(store)).read()
    selection = Selection(snapshot, load_catalog().alarms, model, assets, *span, statuses, sources)

    if table == "patterns":
        patterns = selection.patterns()
        PATTERN_WRITERS[file_format](patterns, path)
        return Exported(
            table, str(path), patterns.sizes["pattern"], "simulated" in patterns["origin"]
        )
    rows, simulated = 0, False

    def frames() -> Frames:
        nonlocal rows, simulated
        for frame in TABLES[table](selection):
            rows += len(frame)
            simulated |= bool(
                frame.filter(regex="^(model_)?origin$").eq("simulated").any(axis=None)
            )
            for name in frame.select_dtypes("datetime"):
                frame[name] = frame[name].dt.tz_localize("UTC")
            yield frame

    if file == STDOUT:
        write_to_stdout(frames(), file_format)
    else:
        with replacing(path) as draft, draft.open("wb") as stream:
            WRITERS[file_format](frames(), stream)
    return Exported(table, str(path), rows, simulated)


def _bound(option: str, when: date | str | None, *, end: bool) -> pandas.Timestamp | None:
    """The first or last moment of a year, a month or a day, or else the time given."""
    if when is None:
        return None
    text = str(when).strip()
    try:
        if re.fullmatch(r"20\d\d(-\d\d)?", text):
            period = pandas.Period(text)
        elif ":" in text:
            moment = parse_time(text)
            return pandas.Timestamp(moment.replace(tzinfo=moment.tzinfo or UTC)).tz_convert(None)
        else:
            period = pandas.Period(parse_time(text).date(), "D")
    except ValueError as error:
        raise UsageError(f"{option} {text!r} {error}") from None
    return period.end_time if end else period.start_time
