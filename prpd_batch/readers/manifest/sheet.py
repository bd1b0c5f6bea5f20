"""The manifest's table, from CSV or from a workbook, found under whatever stands above it."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice

from prpd_batch.errors import UsageError
from prpd_batch.readers.decoding import decode, find_delimiter, split
from prpd_batch.readers.protocol import File, Opener

MAX_BYTES = 512 * 2**20  # unpacked; some four million rows
PATH_HEADINGS = ("path", "paths", "filepath", "file", "filename", "folder")
_MAX_TITLE_ROWS = 100
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

type Sheet = tuple[int, list[list[str]]]  # the header's row number, and the rows from it on


class DamagedManifestError(UsageError):
    """What a failed copy leaves, rather than a slip in writing it."""


def heading_key(text: str) -> str:
    """`Phase offset (deg)` as `phaseoffsetdeg`."""
    return re.sub(r"[\W_]", "", text.lower())


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP, _OLD_EXCEL))


def read_bytes(open_file: Opener, file: File) -> bytes:
    _check_size(file.path, file.size)
    try:
        with open_file(file) as stream:
            return stream.read()
    except OSError as error:
        raise DamagedManifestError(f"{file.path} cannot be read: {error.strerror}.") from None


def read_table(name: str, data: bytes) -> Sheet:
    table = _from_workbook(name, data) if is_workbook(data) else _from_text(name, data)
    if table is None:
        raise UsageError(
            f"{name} has no header with a column named path. "
            "Start its table with a row such as: path,asset,labels"
        )
    return table


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"{name} holds {size >> 20:,} MB, and the limit is {MAX_BYTES >> 20} MB. "
            "Let one row describe a whole folder."
        )


def _header_index(rows: list[list[str]]) -> int | None:
    """The row that names a path column; of several, the widest, since a title is short."""
    widths = {
        index: sum(bool(cell.strip()) for cell in row) + ("path" in keys) * len(row)
        for index, row in enumerate(rows[:_MAX_TITLE_ROWS])
        if (keys := set(map(heading_key, row))).intersection(PATH_HEADINGS)
    }
    return max(widths, key=widths.__getitem__, default=None)


def _count_paths(cells: list[str]) -> int:
    return sum(heading_key(cell) in PATH_HEADINGS for cell in cells)


def _from_text(name: str, data: bytes) -> Sheet | None:
    text = decode(data)
    if not text.strip("\0\ufeff \r\n") or "\0" * 4 in text:
        raise DamagedManifestError(
            f"{name} is empty or filled with zeros. It needs a column named path."
        )
    top = list(islice(io.StringIO(text[:100_000], newline=None), _MAX_TITLE_ROWS))
    delimiter = find_delimiter(top, _count_paths, among=",;\t|")
    if (index := _header_index([split(line, delimiter) for line in top])) is None:
        return None
    lines = islice(io.StringIO(text, newline=None), index, None)
    # Strict, or a stray quotation mark would swallow every row after it.
    rows: list[list[str]] = []
    try:
        rows.extend(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise UsageError(
            f"{name} row {index + len(rows) + 1} cannot be read ({error}). "
            "Is a quotation mark missing?"
        ) from None
    return index + 1, rows


def _from_workbook(name: str, data: bytes) -> Sheet | None:
    from python_calamine import CalamineError

    try:
        if data.startswith(_ZIP):
            members = zipfile.ZipFile(io.BytesIO(data)).infolist()
            _check_size(name, sum(member.file_size for member in members))
        tables = {
            title: (index + 1, rows[index:])
            for title, rows in visible_sheets(data)
            if (index := _header_index(rows)) is not None
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DamagedManifestError(
            f"{name} cannot be opened as a workbook ({error}). Save it again, with no password."
        ) from None
    if len(tables) < 2:
        return next(iter(tables.values()), None)
    for title, table in tables.items():
        if heading_key(title) == "manifest":
            return table
    raise UsageError(
        f"{name} has a path column on several sheets ({', '.join(tables)}). "
        "Name the one that counts 'manifest'."
    )


def visible_sheets(data: bytes) -> Iterator[tuple[str, list[list[str]]]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for about in workbook.sheets_metadata:
        if about.visible != SheetVisibleEnum.Visible:
            continue
        sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        rows = [list(map(_as_text, row)) for row in cells]
        # A cell merged down over several rows speaks for each of them.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        yield about.name, rows


def _as_text(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)
