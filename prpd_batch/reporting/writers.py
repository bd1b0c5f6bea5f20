"""The formats that `export` writes. Users' text stays text in all of them."""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import pandas
import xarray as xr

from prpd_batch.errors import UsageError
from prpd_batch.locations import replacing
from prpd_batch.terminal import escaped

_SHEET_ROWS = 2**20 - 1


def _csv(frame: pandas.DataFrame, file: BinaryIO) -> None:
    # A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
    text: pandas.DataFrame = frame.select_dtypes("str")
    guarded = {
        name: text[name].str.replace(r"^(\s*[=+@-]|[\t\r])", r"'\1", regex=True) for name in text
    }
    frame.assign(**guarded).to_csv(file, index=False, lineterminator="\r\n")


def _json_lines(frame: pandas.DataFrame, file: BinaryIO) -> None:
    import msgspec  # pandas would round picocoulombs to zero

    times = frame.select_dtypes("datetimetz").map(lambda time: time.isoformat())
    frame, encoder = (
        frame.assign(**{str(name): times[name] for name in times}),
        msgspec.json.Encoder(),
    )
    for cells in frame.itertuples(index=False):
        file.write(encoder.encode(dict(zip(frame.columns, cells, strict=True))) + b"\n")


def _workbook(frame: pandas.DataFrame, file: BinaryIO) -> None:
    from xlsxwriter import Workbook

    if len(frame) > _SHEET_ROWS:
        raise UsageError(
            f"A sheet holds {_SHEET_ROWS:,} rows, not {len(frame):,}. Filter them, or write .csv."
        )
    options = {"constant_memory": True, "remove_timezone": True, "nan_inf_to_errors": True}
    with Workbook(file, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        sheet = book.add_worksheet()
        # Or it would take some text for a formula or a link.
        sheet.add_write_handler(str, type(sheet).write_string)
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(frame.columns) - 1, 19)
        sheet.autofilter(0, 0, len(frame), len(frame.columns) - 1)
        sheet.write_row(0, 0, frame.columns)
        cells = frame.astype(object).where(frame.notna(), None)
        for number, row in enumerate(cells.itertuples(index=False), 1):
            sheet.write_row(number, 0, row)


WRITERS: dict[str, Callable[[pandas.DataFrame, BinaryIO], object]] = {
    "csv": _csv,
    "jsonl": _json_lines,
    "parquet": lambda frame, file: frame.to_parquet(file, index=False),
    "xlsx": _workbook,
}


def write_to_stdout(frame: pandas.DataFrame, file_format: str) -> None:
    """In UTF-8. A terminal gets text alone, with its control characters spelt out."""
    if not sys.stdout.isatty():
        WRITERS[file_format](frame, sys.stdout.buffer)
    elif file_format in ("csv", "jsonl"):
        WRITERS[file_format](frame, buffer := io.BytesIO())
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
