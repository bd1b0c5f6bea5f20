"""Bytes to text and lines to cells, for the manifest and for recordings alike."""

import csv
import re
from collections.abc import Callable, Sequence

SPACES = " "
DELIMITERS = ("\t", ";", "|", ",", SPACES)


def decode(data: bytes) -> str:
    """The text of a file in UTF-8, in UTF-16 with its mark, or as Western Windows saves it."""
    from bs4 import UnicodeDammit

    encodings = ["utf-8", "cp1252", "latin-1"]
    return (UnicodeDammit(data, user_encodings=encodings).unicode_markup or "") if data else ""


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
