"""The manifest's rows as checked values, with notes on what looks like a slip."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from difflib import get_close_matches, ndiff
from functools import partial
from typing import Any, Literal, NamedTuple

from prpd_batch.errors import UsageError
from prpd_batch.pd.labels import label_names, labels_or_blank
from prpd_batch.readers.manifest import cells, times
from prpd_batch.readers.manifest.sheet import PATH_HEADINGS, heading_key, read_table

_COLUMNS = {heading_key(column): column for column in ("path", *cells.PARSERS)}
# These stand in only for a column that is not there under its own name.
_SYNONYMS = {
    **dict.fromkeys(PATH_HEADINGS, "path"),
    **dict.fromkeys(["date", "datetime", "timestamp"], "time"),
    **dict.fromkeys(["phaseoffsetdeg", "phaseoffsetdegrees"], "phase_offset"),
    **dict.fromkeys(["durations", "durationsec", "durationseconds"], "duration"),
    **dict.fromkeys(["frequencyhz", "freq", "freqhz"], "frequency"),
    "label": "labels",
    "units": "unit",
    "tz": "timezone",
    "chargescales": "charge_scale",
}
_NAMES = {"asset", "channel", "group", "setup"}
_EMPTY = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "#n/a", "na", "nan", "nat", "null"}


class Row(NamedTuple):
    number: int  # as a spreadsheet shows it
    path: str
    values: dict[str, Any]  # by column; empty cells are left out


class Manifest(NamedTuple):
    name: str
    rows: list[Row]
    notes: list[str]


def parse_manifest(name: str, data: bytes) -> Manifest:
    header_number, (header, *body) = read_table(name, data)
    positions, notes = _find_columns(name, header)
    lines = dict(_data_lines(name, header, enumerate(body, header_number + 1)))
    texts = {column: [line[at] for line in lines.values()] for column, at in positions.items()}
    if "date" in texts:
        texts["time"] = [
            f"{day} {clock}" if _tidy(day) and re.match(r" *\d\d?:", clock) else clock or day
            for day, clock in zip(texts.pop("date"), texts["time"], strict=True)
        ]

    rows = [Row(n, path.strip(), {}) for n, path in zip(lines, texts.pop("path"), strict=True)]
    for column, column_texts in texts.items():
        _fill(name, rows, column, column_texts)
    notes += [f"{name}: {note}" for note in _label_slips(set(texts.get("labels", ())))]
    return Manifest(name, rows, notes)


def _find_columns(name: str, header: list[str]) -> tuple[dict[str, int], list[str]]:
    keys = [heading_key(text) for text in header]
    positions: dict[str, int] = {}
    for at, key in enumerate(keys):
        if key in _COLUMNS and positions.setdefault(_COLUMNS[key], at) != at:
            raise UsageError(f"{name} has two columns named {_COLUMNS[key]}. Remove one.")
    if "date" in keys and "time" in keys:
        positions["date"] = keys.index("date")
    if {"folder"} < set(keys) & set(PATH_HEADINGS) and "path" not in keys:
        raise UsageError(f"{name} gives folder and file apart. Join them in a column named path.")
    for at, key in enumerate(keys):
        if key in _SYNONYMS:
            positions.setdefault(_SYNONYMS[key], at)

    absent = {key: col for key, col in (_COLUMNS | _SYNONYMS).items() if col not in positions}
    ignored = [text.strip() for at, text in enumerate(header) if at not in positions.values()]
    for text in ignored:
        # Ignoring a misspelt unit or split column would give wrong results in silence.
        stem = heading_key(re.split(r"[(\[]", text)[0])
        if close := get_close_matches(stem, absent, n=1, cutoff=0.75):
            raise UsageError(
                f"{name} has a column {text!r}. Did you mean {absent[close[0]]!r}? "
                "Rename it to that, or to something unlike it to have it ignored."
            )
    listed = ", ".join(repr(text) for text in ignored if text)
    return positions, [f"{name}: ignored the unknown columns {listed}."] if listed else []


def _data_lines(
    name: str, header: list[str], lines: Iterable[tuple[int, list[str]]]
) -> Iterator[tuple[int, list[str]]]:
    width = len(header)
    for number, line in lines:
        if len(line) != width:
            if line and line[0].startswith("#"):
                continue
            if "".join(line[width:]).strip():
                raise UsageError(
                    f"{name} row {number} has {len(line)} cells under a header of {width}. "
                    "Put quotation marks round a value that holds the separator."
                )
            line = line + [""] * (width - len(line))
        if line != header:
            yield number, line


def _tidy(text: str, column: str = "") -> str:
    # Names keep their spelling. Elsewhere a subscript or a full-width letter is the plain one.
    form: Literal["NFC", "NFKC"] = "NFC" if column in _NAMES else "NFKC"
    text = unicodedata.normalize(form, " ".join(re.sub("[\0\u200b]", "", text).split()))
    return "" if text.lower() in _EMPTY else text


def _fill(name: str, rows: list[Row], column: str, texts: list[str]) -> None:
    """Parse each distinct text of a column once, and give every row its value."""
    tidy = {text: _tidy(text, column) for text in dict.fromkeys(texts)}
    parse = cells.PARSERS[column]
    if column == "time":
        parse = partial(times.parse_time, day_first=times.day_comes_first(tidy.values()))
    values = {}
    for text, tidied in tidy.items():
        try:
            if tidied:
                values[text] = parse(tidied)
        except ValueError as error:
            number = rows[texts.index(text)].number
            raise UsageError(f"{name} row {number}: {column} {tidied!r} {error}") from None
    for row, text in zip(rows, texts, strict=True):
        if text in values:
            row.values[column] = values[text]


def _label_slips(texts: set[str]) -> Iterator[str]:
    spellings: dict[str, set[str]] = {}
    tidied = set(map(_tidy, texts)) - {""}
    if blank := sorted(text for text in tidied if not labels_or_blank(text)):
        yield f"{', '.join(map(repr, blank))} names no source, and counts as unlabelled."
    for text in tidied.difference(blank):
        for name in label_names(text):
            spellings.setdefault(name.lower(), set()).add(name)
    names = sorted(spellings)
    for index, name in enumerate(names):
        if len(spellings[name]) > 1:
            listed = " and ".join(map(repr, sorted(spellings[name])))
            yield f"the labels {listed} differ only by case, and were read as {name!r}."
        # A slip seldom changes the alphabetical order much, and this bounds the comparisons.
        for other in get_close_matches(name, names[index + 1 : index + 50], cutoff=0.75):
            letters_apart = sum(step[0] in "+-" for step in ndiff(name, other))
            # Not particle_oil and particle_sf6, nor type1 and type2.
            if letters_apart <= 3 and re.sub(r"\d", "", name) != re.sub(r"\d", "", other):
                yield f"the labels {name!r} and {other!r} count as two classes. Is one a typo?"
