"""The value in each of the manifest's columns. Failures are ValueErrors that give the way out."""

import re
from collections.abc import Callable, Mapping
from functools import cache

from prpd_batch.errors import UsageError
from prpd_batch.pd.labels import NotALabelError, parse_labels
from prpd_batch.pd.units import CYCLES, SECONDS, UNITS, Scale, parse_scale, unit_named
from prpd_batch.readers.manifest.times import parse_time, parse_zone

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_SECONDS = SECONDS | {"": 1.0}
_DEGREES = {name: 1.0 for name, cycles in CYCLES.items() if cycles == CYCLES["deg"]} | {"": 1.0}


def _labels(text: str) -> str:
    """`unknown` or `tbd` leaves a recording unlabelled, whatever a wider row says."""
    try:
        return parse_labels(text)
    except NotALabelError:
        return ""


def _quantity(text: str, factors: Mapping[str, float], example: str) -> float:
    found = re.fullmatch(rf"({_NUMBER}) ?(\D*)", text.lower().replace("\N{MINUS SIGN}", "-"))
    if not found or found[2] not in factors:
        raise ValueError(f"is not a number. Write it like {example}.")
    return float(found[1].replace(",", ".")) * factors[found[2]]


def _refuse_thousands(text: str, marks: str) -> None:
    if re.search(rf"(?<![\d.,])[1-9]\d{{0,2}}[{marks}]\d{{3}}(?![\de])", text):
        raise ValueError(
            "is ambiguous: the mark could set off thousands or decimals. "
            "Write it like 1500 or like 1.5."
        )


def _duration_s(text: str) -> float:
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)", text):
        seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
    else:
        _refuse_thousands(text, ",")
        seconds = _quantity(text, _SECONDS, "60, 60 s or 0:01:00")
    if not 0 < seconds < 1e8:
        raise ValueError("is not the length of a recording. Give it in seconds, or leave it empty.")
    return seconds


def _frequency_hz(text: str) -> float:
    _refuse_thousands(text, ",")
    hertz = _quantity(text, {"": 1.0, "hz": 1.0, "mhz": 1e-3, "khz": 1e3}, "50, 60 Hz or 0.1")
    if not 1e-3 <= hertz <= 1e4 or "MHz" in text:
        raise ValueError("is not the frequency of a test voltage. Give it in Hz, such as 50.")
    return hertz


def _phase_offset_deg(text: str) -> float:
    degrees = _quantity(text, _DEGREES, "30 or -120")
    if abs(degrees) > 360:
        raise ValueError("is not between -360 and 360 degrees.")
    return degrees


def _scales(text: str) -> tuple[str, ...]:
    """Each scale as text, since a bare number takes its unit from another column."""
    text = text.lower().replace("\N{MINUS SIGN}", "-")
    if text == "auto":
        return ()
    _refuse_thousands(text, ".,")
    scales: list[str] = []
    unit = ""
    separator = r"(?<!\de)\+|[;|/&]|, |(?<=[a-z.]),|(?<=[a-z.]) (?=[-\d])"
    for part in reversed(re.split(separator, text)):
        found = re.fullmatch(rf"({_NUMBER}) ?([^\d\s]*)", part.strip())
        if not found:
            raise ValueError("is not a charge scale. Write it like 100pC or 100pC+2nC.")
        unit = found[2] or unit  # in 100+200pC both are in pC
        scales.append(found[1].replace(",", ".") + unit)
    return tuple(scales)


@cache
def scales_in_unit(texts: tuple[str, ...], unit: str) -> tuple[Scale, ...]:
    try:
        scales = sorted({parse_scale(text, unit) for text in texts})
    except UsageError as error:
        raise ValueError(f"cannot be used: {error}") from None
    for scale in scales:
        if scale.unit != UNITS[unit][0]:
            raise ValueError(
                f"is in {scale.unit}, but its unit is {unit}. "
                "Correct the unit column, or write auto under charge_scale."
            )
    return tuple(scales)


def parse_unit(text: str) -> str:
    if unit := unit_named(text):
        return unit
    raise ValueError(f"is not one of {', '.join(UNITS)}.")


def _one_of(*names: str, **others: str) -> Callable[[str], str]:
    spellings = {name.lower(): name for name in names} | others

    def parse(text: str) -> str:
        if text.lower() not in spellings:
            raise ValueError(f"is not one of {', '.join(names)}".rstrip(".") + ".")
        return spellings[text.lower()]

    return parse


PARSERS: dict[str, Callable[[str], object]] = {
    "asset": str,
    "channel": str,
    "time": parse_time,
    "labels": _labels,
    "unit": parse_unit,
    "group": str,
    "split": _one_of("train", "test", training="train", testing="test"),
    "medium": str.lower,
    "phase_offset": _phase_offset_deg,
    "charge_scale": _scales,
    "timezone": parse_zone,
    "duration": _duration_s,
    "frequency": _frequency_hz,
    "layout": str.lower,
    "setup": str,
    "phase_reference": _one_of("known", "unknown", yes="known", no="unknown"),
    "origin": _one_of("measured", "simulated", "semi-synthetic"),
}
