"""The formats that `export` writes. Users' text stays text in all of them."""

import io
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pandas
import xarray as xr

from prpd_batch.errors import UsageError
from prpd_batch.locations import replacing
from prpd_batch.terminal import escaped

_SHEET_ROWS = 2**20 - 1

type Frames = Iterator[pandas.DataFrame]  # a table in parts, of which there is at least one


def _csv(frames: Frames, file: BinaryIO) -> None:
    for number, frame in enumerate(frames):
        # A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
        text: pandas.DataFrame = frame.select_dtypes("str")
        formula = r"^(\s*[=+@-]|[\t\r])"
        guarded = {name: text[name].str.replace(formula, r"'\1", regex=True) for name in text}
        frame.assign(**guarded).to_csv(file, index=False, header=not number, lineterminator="\r\n")


def _json_lines(frames: Frames, file: BinaryIO) -> None:
    import msgspec  # pandas would round picocoulombs to zero

    encoder = msgspec.json.Encoder()
    for frame in frames:
        times = frame.select_dtypes("datetimetz").map(lambda time: time.isoformat())
        for cells in frame.assign(**{str(n): times[n] for n in times}).itertuples(index=False):
            file.write(encoder.encode(dict(zip(frame.columns, cells, strict=True))) + b"\n")


def _parquet(frames: Frames, file: BinaryIO) -> None:
    from pyarrow import Table, parquet

    tables = (Table.from_pandas(frame, preserve_index=False) for frame in frames)
    with parquet.ParquetWriter(file, (first := next(tables)).schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _workbook(frames: Frames, file: BinaryIO) -> None:
    from xlsxwriter import Workbook

    parts, count = [], 0
    for part in frames:
        parts += [part] * ((count := count + len(part)) <= _SHEET_ROWS)
    if count > _SHEET_ROWS:
        raise UsageError(
            f"A sheet holds {_SHEET_ROWS:,} rows, not {count:,}. Filter them, or write .csv."
        )
    names = parts[0].columns
    options = {"constant_memory": True, "remove_timezone": True, "nan_inf_to_errors": True}
    with Workbook(file, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        sheet = book.add_worksheet()
        # Or it would take some text for a formula or a link.
        sheet.add_write_handler(str, type(sheet).write_string)
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(names) - 1, 19)
        sheet.autofilter(0, 0, count, len(names) - 1)
        sheet.write_row(0, 0, names)
        cells = (part.astype(object).where(part.notna(), None) for part in parts)
        for number, row in enumerate((r for c in cells for r in c.itertuples(index=False)), 1):
            sheet.write_row(number, 0, row)


WRITERS: dict[str, Callable[[Frames, BinaryIO], None]] = {
    "csv": _csv,
    "jsonl": _json_lines,
    "parquet": _parquet,
    "xlsx": _workbook,
}


def write_to_stdout(frames: Frames, file_format: str) -> None:
    """In UTF-8. A terminal gets text alone, with its control characters spelt out."""
    if not sys.stdout.isatty():
        WRITERS[file_format](frames, sys.stdout.buffer)
    elif file_format in ("csv", "jsonl"):
        WRITERS[file_format](frames, buffer := io.BytesIO())
        sys.stdout.buffer.write(escaped(buffer.getvalue().decode().replace("\r\n", "\n")).encode())
    else:
        raise UsageError(f"A terminal cannot show {file_format}. Name a file, or pipe it.")
    sys.stdout.buffer.flush()


def _netcdf(patterns: xr.Dataset, path: Path) -> None:
    encoding = {
        name: {"zlib": True, "complevel": 1, "chunksizes": (1, *images.shape[1:])}
        for name, images in patterns.data_vars.items()
        if images.ndim > 1 and images.size
    }
    with replacing(path) as draft:
        patterns.to_netcdf(draft, engine="h5netcdf", encoding=encoding)


def _zarr(patterns: xr.Dataset, path: Path) -> None:
    if path.exists():
        raise UsageError(f"{path} exists, and a folder is never replaced. Name a new one.")
    with replacing(path) as draft:
        patterns.to_zarr(draft, consolidated=False)


PATTERN_WRITERS = {"nc": _netcdf, "zarr": _zarr}
