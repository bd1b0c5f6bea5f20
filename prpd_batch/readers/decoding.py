"""Bytes to text and lines to cells, for the manifest and for recordings alike."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bs4 import UnicodeDammit

PIECE_BYTES = 2**21
SPACES = " "
DELIMITERS = ("\t", ";", "|", ",", SPACES)


def decode(data: bytes) -> str:
    """The text of a file in UTF-8, in UTF-16 with its mark, or as Western Windows saves it."""
    return (_decoded(data).unicode_markup or "") if data else ""


def decode_stream(stream: io.BufferedIOBase) -> Iterator[str]:
    """The same in pieces of whole lines, each of which ends in a line feed alone."""
    head = stream.read(PIECE_BYTES)
    if len(head) < PIECE_BYTES:
        whole = decode(head)
        yield whole.replace("\r\n", "\n").replace("\r", "\n") if "\r" in whole else whole
        return
    encoding = _decoded(head[: head.rfind(b"\n") & ~1]).original_encoding
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding, errors="replace")  # type: ignore[type-var]
    while piece := text.read(PIECE_BYTES) + text.readline(PIECE_BYTES):
        yield piece.removeprefix("\ufeff")


def _decoded(data: bytes) -> "UnicodeDammit":
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"])


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        # A unit in brackets belongs to the heading before it.
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [(\[]\S*[)\]])?', line)]
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def find_delimiter(
    lines: Sequence[str], count_known: Callable[[list[str]], int], among: Sequence[str] = DELIMITERS
) -> str:
    """The one that leaves the largest share of cells that are known, as numbers or as headings."""

    def share(delimiter: str) -> float:
        rows = [[cell for cell in split(line, delimiter) if cell] for line in lines]
        total = sum(count_known(row) / len(row) for row in rows if row)
        return total * 0.8 if delimiter == SPACES else total  # spaces stand inside cells too

    return max(among, key=share)
