"""How a text file writes its table: separator, decimal mark, header, and where the data starts."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import product

from prpd_batch.errors import RejectedError
from prpd_batch.readers.decoding import DELIMITERS, find_delimiter, split
from prpd_batch.readers.tabular.layout import is_unit, meaning_by_unit, meaning_of
from prpd_batch.readers.tabular.table import MIN_BINS, check_width, unrecognised

_SAMPLE_CHARACTERS, _SAMPLE_LINES = 200_000, 300
_FOOTER_CHARACTERS = 200
_SIGN, _EXPONENT = "[-+\N{MINUS SIGN}]?", "(?:[eE][-+]?\\d+)?"
_PLAIN = {mark: rf"{_SIGN}(?:\d+(?:[{mark}]\d+)?|[{mark}]\d+){_EXPONENT}" for mark in ".,"}
_GAPS = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
# By decimal mark: numbers whose thousands are set off, as 1,234.5 and 1.234,5.
GROUPED = {
    mark: rf"{_SIGN}[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+(?:[{mark}]\d+)?"
    for mark, other in (".,", ",.")
}
_NUMBER = {
    mark: re.compile(rf"{_PLAIN[mark]}|{GROUPED[mark]}|{_SIGN}(?:\d+\.|(?i:nan|inf|infinity))")
    for mark in ".,"
}
COMMENT = re.compile(r"^#(?!N/A|[A-Z/0]+[!?])[^\n]*", re.MULTILINE)  # but not Excel's #DIV/0!
FAILED_NUMBER = re.compile(r"\d|^(?:n/?a|nan?|inf|null|none|[-+.?]?|#.*[!?]|#n/a)$", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str
    first_line: int  # of the data, from 0
    names: list[str]  # one for each column; all empty if there is no header
    numeric: frozenset[int]  # the columns that hold numbers


def sniff(text: str, decimal: str = "") -> Dialect:
    """From the top of `text`, whose lines end in a line feed alone."""
    if text and not text[:_SAMPLE_CHARACTERS].strip("\0"):
        raise RejectedError("zero_filled", "it holds nothing but zero bytes. Copy it again.")
    lines = text[:_SAMPLE_CHARACTERS].split("\n")[:_SAMPLE_LINES]
    tail = [line[:1000] for line in lines if line.strip() and not COMMENT.match(line)][-30:]
    delimiter = find_delimiter(tail, count_numbers)
    rows = {n: cells for n, line in enumerate(lines) if any(cells := _split(line, delimiter))}
    check_width(max(map(len, rows.values()), default=0))

    found = {n: _numeric_cells(cells) for n, cells in rows.items()}
    shapes = Counter(shape for shape in reversed(found.values()) if len(shape) > 1)
    if not shapes:
        return _without_two_numbers(lines, decimal)
    numeric = shapes.most_common(1)[0][0]
    first = _first_line(rows, found, numeric)
    data = [n for n in rows if n >= first]
    # A document may quote a table too, but then prose follows it and outweighs it.
    words = sum(len(lines[n]) for n in data if not found[n])
    if words > max(_FOOTER_CHARACTERS, sum(len(lines[n]) for n in data) / 2):
        _refuse_damaged(lines[:1])
        raise unrecognised("it is mostly prose")
    if 2 * sum(len(found[n]) > 1 for n in data) <= len(data):
        _refuse_damaged(lines)
        raise unrecognised("most of its lines are not rows of numbers")

    above = [
        _split(re.sub(r"^[#%]+ *", "", line), delimiter)
        for line in lines[:first]
        if re.search(r"\w|°", line)
    ]
    width = max(len(rows[n]) for n in data if found[n] == numeric)
    written = {rows[n][at] for n in data for at in found[n]}
    decimal = decimal or _decimal_mark(written, delimiter, are_counts=len(numeric) >= MIN_BINS)
    return Dialect(delimiter, decimal, first, _names(above, numeric, width), numeric)


def _split(line: str, delimiter: str) -> list[str]:
    return [] if COMMENT.match(line) else split(line, delimiter)


def _numeric_cells(cells: list[str]) -> frozenset[int]:
    numbers = {c for c in set(cells) if _NUMBER["."].fullmatch(c) or _NUMBER[","].fullmatch(c)}
    return frozenset(at for at, cell in enumerate(cells) if cell in numbers)


def count_numbers(cells: list[str]) -> int:
    return found if (found := len(_numeric_cells(cells))) > 1 else 0


def _first_line(
    rows: dict[int, list[str]], found: dict[int, frozenset[int]], numeric: frozenset[int]
) -> int:
    """Where the data starts. A damaged first row must not pass for a title, and so be lost."""
    first = next(n for n in rows if found[n] >= numeric)
    # Settings above the header can look like data.
    header = next((n for n in rows if not found[n] and _is_header(rows[n])), -1)
    if header > first and 2 * sum(found[n] >= numeric for n in rows if n > header) > len(rows):
        first = next(n for n in rows if n > header and found[n] >= numeric)
    for n in reversed([n for n in rows if n < first]):
        others = [rows[n][at] for at in numeric - found[n] if at < len(rows[n])]
        if 2 * len(found[n] & numeric) < len(numeric) or not all(map(FAILED_NUMBER.search, others)):
            break
        first = n
    return first


def _is_header(cells: list[str]) -> bool:
    return {"phase", "magnitude"} <= _roles(cells)


def _roles(cells: list[str]) -> set[str]:
    return {meaning_of(name).role or meaning_by_unit(name).role for name in cells[:100]}


def _without_two_numbers(lines: list[str], decimal: str) -> Dialect:
    """A header alone is a recording with no pulses, and stamps may stand beside one number."""
    filled = [n for n, line in enumerate(lines) if line.strip() and not line.startswith("#")]
    for delimiter in DELIMITERS if filled else ():
        names, *rows = (_split(lines[n], delimiter) for n in filled)
        if not rows and _is_header(names) and len(names) < 6:
            return Dialect(delimiter, ".", len(lines), names, frozenset(range(len(names))))
        numeric = _numeric_cells(rows[0]) if rows else frozenset()
        if numeric and len(names) == len(rows[0]) == 2 and _roles(names) == {"time", "magnitude"}:
            written = {row[at] for row in rows for at in _numeric_cells(row)}
            decimal = decimal or _decimal_mark(written, delimiter, are_counts=False)
            return Dialect(delimiter, decimal, filled[1], names, numeric)
    _refuse_damaged(lines)
    raise unrecognised("it holds no table of numbers")


def _refuse_damaged(lines: list[str]) -> None:
    """Under the header of a pulse list, rows that lack their numbers are a damaged recording."""
    for line, delimiter in product(lines[:30], DELIMITERS[:-1]):
        names = _split(line.replace("\0", ""), delimiter)
        if (
            1 < len(names) < 30
            and max(len(name.split()) for name in names) < 4
            and _is_header(names)
        ):
            raise RejectedError(
                "malformed",
                "it has the header of a pulse list, but most rows lack their phase or "
                "magnitude. Export it again.",
            )


def _names(above: list[list[str]], numeric: frozenset[int], width: int) -> list[str]:
    """The nearest line that heads every column of numbers, with a line of units below it."""
    padded = [(cells + [""] * width)[:width] for cells in above if not any(cells[width:])]
    units = [""] * width
    if len(padded) > 1 and (
        _is_header(padded[-2]) > _is_header(padded[-1])
        or all(map(is_unit, filter(None, padded[-1])))
    ):
        units = padded.pop()
    for cells in padded[-1:]:
        # pandas and R leave the heading of their row numbers empty.
        needed = numeric - {0} if len(numeric) > 2 else numeric
        if all(cells[at] for at in needed) and not _numeric_cells(cells) & needed:
            return [f"{cell} {unit}".strip() for cell, unit in zip(cells, units, strict=True)]
        if len(needed) > 4 and needed <= _numeric_cells(cells):
            return cells  # a matrix's axis, after a word in the corner
    return units


def _decimal_mark(cells: set[str], delimiter: str, *, are_counts: bool) -> str:
    possible = [mark for mark in ".," if all(map(_NUMBER[mark].fullmatch, cells))]
    if len(possible) == 1:
        return possible[0]
    if possible and are_counts:  # whole numbers, so any mark sets off thousands
        return "," if any("." in cell for cell in cells) else "."
    usual, other = ",." if delimiter == ";" else ".,"
    doubtful = min((cell for cell in cells if other in cell), default=None)
    if doubtful is None:
        return usual
    raise RejectedError(
        "ambiguous_number",
        f"it holds {doubtful}, where {other!r} could set off thousands or decimals. "
        "Export it with one decimal mark and no separator of thousands.",
    )
