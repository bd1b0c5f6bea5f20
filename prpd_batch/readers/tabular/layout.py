"""What a column's heading, or the manifest's `layout`, says that the numbers mean."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from prpd_batch.errors import RejectedError
from prpd_batch.pd.units import ARBITRARY, CYCLES, SECONDS, UNITS, plain_spelling, unit_named
from prpd_batch.readers.protocol import Entry

_ROLES = {
    "phase": {"phase", "phases", "phi", "φ", "angle", "deg", "degree", "degrees", "°"}
    | {"phasenwinkel"},
    "time": {"time", "times", "t", "timestamp", "datetime", "seconds", "zeit"},
    "count": {"count", "counts", "n", "anzahl"},
    "channel": {"channel", "kanal"},
    "magnitude": {"magnitude", "mag", "charge", "q", "amplitude", "amp", "peak", "ladung"}
    | {"magnitudes", "charges", "amplitudes", "pc", "nc", "mv", "dbm"},
}
# `rise time` and `phase offset` are neither the time nor the phase of a pulse.
_OTHER_THINGS = {"rise", "fall", "width", "dead", "offset", "source", "scale", "half", "iec"}
_NOT_SECONDS = {"cycle", "cycles", "sample", "samples", "ticks", "index"}
# In brackets or at the end of a heading, these are no units.
_REMARKS = {"", "max", "peak", "abs", "pk", "utc", "local", "raw", "signed", "el", "rel", "iso"}
_LIKE_A_UNIT = re.compile(r"db\w*|[kmunp][vawc]|percent|%")
_GRID_WORDS = ("matrix", "transposed", "descending", "bipolar", "prps")
_SETTINGS = {
    "variable": r".+",
    "header": r"\d{1,9}",
    "shape": r"([1-9]\d{0,8})[x*\N{MULTIPLICATION SIGN}]([1-9]\d{0,8})",
    "dtype": r"([<>]?)(u?int(?:8|16|32)|float(?:32|64)|[ui][124]|f[48])(be|le|)",
    "range": r"([-+]?\d{1,9}(?:\.\d+)?):([-+]?\d{1,9}(?:\.\d+)?)",
}


class AmbiguousError(RejectedError):
    layout = ""  # one that would settle it


class Meaning(NamedTuple):
    role: str = ""  # a key of _ROLES; empty for a column that plays no part
    unit: str = ""  # a key of the role's table of units; empty if none is given
    strange_unit: str = ""  # what stands where a unit would


@dataclass(frozen=True)
class Layout:
    columns: tuple[Meaning, ...] = ()
    matrix: bool = False
    prps: bool = False
    transposed: bool = False  # rows are phase
    descending: bool = False  # the highest magnitude comes first
    bipolar: bool = False  # magnitude runs from minus to plus full scale
    variable: str = ""  # in a .mat file, or a workbook's sheet
    range: tuple[float, float] | None = None  # of a matrix's rows, or of `dtype`
    header: int = 0  # bytes
    shape: tuple[int, int] | None = None
    dtype: np.dtype[Any] | None = None


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z]|dB|[mnpuµ][VCA])", " ", name[:200]).casefold()
    spaced = re.sub(r"db[ (]{1,2}(?=[muμ]?v|m\b)", "db", re.sub("[º˚]", "°", spaced))
    joined = re.sub(r"\b(?:([pnm]) ([cv])|(a)\. ?(u))\b", r"\1\2\3\4", spaced)
    return re.findall(r"°[cf]\b|[^\W\d_]+|[°%]", joined)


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
    # Of `Q C [pC]`, the last.
    if unit := next(filter(None, (_unit_of(role, word) for word in reversed(words))), ""):
        return Meaning(role, unit)
    bracketed = [word for part in re.findall(r"[(\[/][^(\[]*", name[:200]) for word in _words(part)]
    strange = [word for word in words if _LIKE_A_UNIT.fullmatch(plain_spelling(word))]
    strange += [word for word in bracketed if word not in _REMARKS | _ROLES[role]]
    return Meaning(
        role, "", next(iter(strange), "") if role in ("magnitude", "phase", "time") else ""
    )


def meaning_by_unit(name: str) -> Meaning:
    """`Carga (pC)` as a magnitude, whatever the language."""
    words = _words(name)
    if words and not _OTHER_THINGS.intersection(words):
        for role in ("phase", "magnitude", "time"):
            if (unit := _unit_of(role, words[-1])) and unit not in _NOT_SECONDS:
                return Meaning(role, unit)
    return Meaning()


def agreed_unit(headed: str, entry: Entry) -> str:
    """A unit in the file replaces the default, but may not contradict the manifest."""
    if not headed or (headed == "dB" and entry.unit.startswith("dB")):
        return entry.unit
    if entry.unit not in (headed, UNITS[headed][0]) and (
        "unit" in entry.stated or entry.unit != Entry.unit
    ):
        advice = "Correct one of them."
        if UNITS[headed][0] == ARBITRARY:
            advice = f"Give {headed} there, or for decibels their reference, such as dBmV."
        raise RejectedError(
            "unit_mismatch",
            f"it says that its magnitudes are in {headed}, but the manifest's `unit` is "
            f"{entry.unit}. {advice}",
        )
    return headed


def parse_layout(text: str) -> Layout:
    """`time_ms,phase,magnitude` for columns; `phase,magnitude,descending` for a matrix's axes."""
    text = re.sub(r"\s*([(\[=:])\s*", r"\1", text.replace("\N{MINUS SIGN}", "-"))
    words = re.findall(r"[^\s,;|/]+", re.sub(r"(?<![=:])\+", " ", text))
    settings, columns = {}, []
    for word in words:
        name, _, value = word.partition("=")
        if name in _SETTINGS and (found := re.fullmatch(_SETTINGS[name], value)):
            settings[name] = found
        elif (meaning_of(word).role and not value) or word in {"skip", "ignore", "-", "_"}:
            columns.append(meaning_of(word))
        elif word not in _GRID_WORDS:
            raise RejectedError(
                "bad_layout",
                f"its `layout` in the manifest says {word!r}. Name each column in order, as "
                f"magnitude, phase, time, count or skip; or use {', '.join(_GRID_WORDS)}, "
                "and settings such as header=167 shape=3600x128 dtype=uint8 range=-55:0.",
            )
    span, shape, dtype = (settings.get(name) for name in ("range", "shape", "dtype"))
    if span and not float(span[1]) < float(span[2]):
        raise RejectedError("bad_layout", "the range in its `layout` must run from low to high.")
    order = ">" if dtype and (dtype[1] == ">" or dtype[3] == "be") else "<"
    return Layout(
        columns=tuple(columns),
        matrix="prps" not in words and bool(set(_GRID_WORDS).intersection(words)),
        prps="prps" in words,
        transposed="transposed" in words or (bool(columns) and columns[0].role == "phase"),
        descending="descending" in words,
        bipolar="bipolar" in words,
        variable=settings["variable"][0] if "variable" in settings else "",
        range=(float(span[1]), float(span[2])) if span else None,
        header=int(settings["header"][0]) if "header" in settings else 0,
        shape=(int(shape[1]), int(shape[2])) if shape else None,
        dtype=np.dtype(dtype[2]).newbyteorder(order) if dtype else None,  # type: ignore[arg-type]
    )


def ambiguous(doubt: str, *layouts: str) -> AmbiguousError:
    error = AmbiguousError(
        "ambiguous_layout",
        f"it is ambiguous: {doubt}. Settle it under `layout` in the manifest, "
        f"for example with {' or '.join(f'`{layout}`' for layout in layouts)}.",
    )
    error.layout = layouts[0]
    return error
