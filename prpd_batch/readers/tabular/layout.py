"""What a column's heading, or the manifest's `layout`, says that the numbers mean."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from prpd_batch.errors import RejectedError
from prpd_batch.pd.units import CYCLES, SECONDS, plain_spelling, unit_named

_ROLES = {
    "phase": {"phase", "phi", "φ", "angle", "deg", "degree", "degrees", "°", "phasenwinkel"},
    "time": {"time", "t", "timestamp", "seconds", "zeit"},
    "count": {"count", "counts", "n", "anzahl"},
    "channel": {"channel", "kanal"},
    "magnitude": {"magnitude", "mag", "charge", "q", "amplitude", "amp", "peak", "ladung"}
    | {"pc", "nc", "mv", "dbm"},
}
# `rise time` and `phase offset` are neither the time nor the phase of a pulse.
_OTHER_THINGS = {"rise", "fall", "width", "dead", "offset", "source", "scale", "half", "iec"}

_NOT_SECONDS = {"cycle", "cycles", "sample", "samples", "ticks", "index"}
_MATRIX_WORDS = {"matrix", "transposed", "descending", "bipolar"}


class Meaning(NamedTuple):
    role: str = ""  # a key of _ROLES; empty for a column that plays no part
    unit: str = ""  # a key of the role's table of units; empty if none is given


@dataclass(frozen=True)
class Layout:
    columns: tuple[Meaning, ...] = ()
    matrix: bool = False
    transposed: bool = False  # rows are phase
    descending: bool = False  # the highest magnitude comes first
    bipolar: bool = False  # magnitude runs from minus to plus full scale
    variable: str = ""  # in a .mat file


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])", " ", name)
    joined = re.sub(r"\b(?:([pnm]) ([cv])|(a)\. ?(u))\b", r"\1\2\3\4", spaced.casefold())
    return re.findall(r"[^\W\d_]+|°", joined)


def _unit_of(role: str, word: str) -> str:
    if role == "magnitude":
        return unit_named(word)
    word = plain_spelling(word)
    return word if word in {"phase": CYCLES, "time": SECONDS}.get(role, ()) else ""


def is_unit(name: str) -> bool:
    words = _words(name)
    return len(words) == 1 and any(_unit_of(role, words[0]) for role in _ROLES)


def meaning_of(name: str) -> Meaning:
    """`Charge [pC]` as a magnitude in pC."""
    words = _words(name)
    role = next((role for role, names in _ROLES.items() if names.intersection(words)), "")
    if not role or _OTHER_THINGS.union(_NOT_SECONDS if role == "time" else ()).intersection(words):
        return Meaning()
    return Meaning(role, next(filter(None, (_unit_of(role, word) for word in words)), ""))


def parse_layout(text: str) -> Layout:
    """`time_ms,phase,magnitude` for columns; `phase,magnitude,descending` for a matrix's axes."""
    words = re.findall(r"[^\s,;+|/]+", re.sub(r"\s*([(\[=])\s*", r"\1", text))
    variables = [word for word in words if word.startswith("variable=")]
    names = [word for word in words if word not in {*_MATRIX_WORDS, *variables}]
    columns = tuple(map(meaning_of, names))
    for name, meaning in zip(names, columns, strict=True):
        if not meaning.role and name not in {"skip", "ignore", "-", "_"}:
            raise RejectedError(
                "bad_layout",
                f"its `layout` in the manifest says {name!r}. Name each column in order, "
                "as magnitude, phase, time, count or skip; or describe a matrix with "
                f"{', '.join(sorted(_MATRIX_WORDS))}.",
            )
    return Layout(
        columns=columns,
        matrix=bool(_MATRIX_WORDS.intersection(words)),
        transposed="transposed" in words or (bool(columns) and columns[0].role == "phase"),
        descending="descending" in words,
        bipolar="bipolar" in words,
        variable=variables[0].partition("=")[2] if variables else "",
    )


def ambiguous(doubt: str, example: str) -> RejectedError:
    return RejectedError(
        "ambiguous_layout",
        f"it is ambiguous: {doubt}. Settle it under `layout` in the manifest, "
        f"for example with {example}.",
    )
