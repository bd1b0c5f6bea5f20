"""Tables in an Excel workbook or in Parquet."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from io import BufferedIOBase

import numpy as np

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import MAX_PULSES, Pulses
from prpd_batch.readers.archive import most_unpacked
from prpd_batch.readers.manifest import is_manifest
from prpd_batch.readers.manifest.sheet import visible_sheets
from prpd_batch.readers.protocol import Entry, File, Opener
from prpd_batch.readers.tabular import interpret
from prpd_batch.readers.tabular.layout import ambiguous, parse_layout
from prpd_batch.readers.tabular.table import Table, check_size, check_width, unrecognised

VERSION = 1
_BATCH_CELLS = 2**20


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    for path, file in files.items():
        if path.lower().endswith((".xlsx", ".parquet")) and not is_manifest(path):
            yield (file,)


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    import pyarrow
    from python_calamine import CalamineError

    (file,) = files
    with open_file(file) as stream:
        try:
            if file.path.lower().endswith(".parquet"):
                return interpret(_parquet(stream, file), entry, file.path)
            return _workbook(stream, file, entry)
        except (CalamineError, zipfile.BadZipFile, pyarrow.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the file's
                raise
            message = f"it cannot be opened ({str(error).strip()}). Is the copy finished?"
            raise RejectedError("malformed", message) from None


def _workbook(stream: BufferedIOBase, file: File, entry: Entry) -> Pulses:
    from prpd_batch.readers.tabular.delimited import read_tables  # and with it pandas

    check_size(file.size)
    data = stream.read()
    check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
    wanted, found = parse_layout(entry.layout).variable, {}
    refusal = unrecognised("it has no sheet of that name" if wanted else "it has no visible sheet")
    for title, rows in visible_sheets(data):
        if wanted in ("", name := title.lower().replace(" ", "_")):
            text = "".join("\t".join(map(_one_line, row)) + "\n" for row in rows)
            try:
                found[name] = interpret(read_tables(iter([text]), decimal="."), entry, file.path)
            except RejectedError as error:
                refusal = error if refusal.reason == "unrecognised" else refusal
    if len(found) > 1:
        doubt = f"the sheets {', '.join(found)} each hold a recording"
        raise ambiguous(doubt, f"variable={next(iter(found))}")
    if not found:
        raise refusal
    return found.popitem()[1]


def _one_line(cell: str) -> str:
    return " ".join(cell.replace('"', "").split())


def _parquet(stream: BufferedIOBase, file: File) -> Iterator[Table]:
    from pyarrow import parquet

    from prpd_batch.readers.tabular.delimited import Stamps

    opened = parquet.ParquetFile(stream)
    names = [name for name in opened.schema_arrow.names if not name.startswith("__index_level")]
    check_width(len(names))
    if opened.metadata.num_rows * len(names) > min(MAX_PULSES, most_unpacked(file.size)):
        raise RejectedError("too_large", "it expands too far. Split it into shorter recordings.")
    first, stamps = 1, Stamps()
    batches = opened.iter_batches(
        _BATCH_CELLS // (len(names) or 1), columns=names, use_threads=False
    )
    for batch in batches if opened.metadata.num_rows else [opened.read(names)]:
        frame = batch.to_pandas(ignore_metadata=True)
        columns = [
            cells.to_numpy(np.float64, na_value=np.nan)
            if cells.dtype.kind in "iuf"
            else stamps.column(str(name), cells.astype("str"))
            for name, cells in frame.items()
        ]
        yield Table(names, columns, first + np.arange(len(frame)), stamps.started)
        first += len(frame)
