"""Units. The store holds magnitudes in coulombs, volts or arbitrary units, with no prefix."""

import math
import re
import unicodedata
from typing import Any, NamedTuple

from prpd_batch.errors import UsageError

ARBITRARY = "a.u."
_PREFIXES = {"p": 1e-12, "n": 1e-9, "µ": 1e-6, "m": 1e-3, "": 1.0}

# Each unit of magnitude that a file may be in: the stored unit, and the factor that leads to it.
UNITS = {
    "C": ("C", 1.0),
    "pC": ("C", 1e-12),
    "nC": ("C", 1e-9),
    "µC": ("C", 1e-6),
    "fC": ("C", 1e-15),
    "V": ("V", 1.0),
    "mV": ("V", 1e-3),
    "µV": ("V", 1e-6),
    "mA": (ARBITRARY, 1e-3),
    "µA": (ARBITRARY, 1e-6),
    ARBITRARY: (ARBITRARY, 1.0),
    **dict.fromkeys(["dBm", "dBV", "dBmV", "dBµV"], ("V", 1.0)),
    "dB": (ARBITRARY, 1.0),  # its reference is not known
}
# What 0 dB is, in the stored unit. For dBm it is the voltage that carries 1 mW into 50 ohms.
DECIBELS = {"dBm": 0.05**0.5, "dBV": 1.0, "dBmV": 1e-3, "dBµV": 1e-6, "dB": 1.0}
_SPELLINGS = {
    **{name.replace("µ", "u").replace(".", "").lower(): name for name in UNITS},
    **dict.fromkeys(["arb", "arbitrary", "arbunits", "arbitraryunits", "adc", "lsb"], ARBITRARY),
    **dict.fromkeys(["volt", "volts", "в"], "V"),
    **dict.fromkeys(["coulomb", "coulombs"], "C"),
    **dict.fromkeys(["picocoulomb", "picocoulombs", "пкл"], "pC"),
    **dict.fromkeys(["nanocoulomb", "nanocoulombs", "нкл"], "nC"),
    **dict.fromkeys(["millivolt", "millivolts", "мв"], "mV"),
}
SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "usec", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nsec", "nanoseconds"], 1e-9),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hour", "hours"], 3600.0),
}
CYCLES = {
    **dict.fromkeys(["deg", "degree", "degrees", "°", "grad", "grados", "graus"], 1 / 360),
    **dict.fromkeys(["gradi", "degré", "degrés", "град", "度", "도"], 1 / 360),
    **dict.fromkeys(["rad", "radian", "radians"], 1 / math.tau),
    **dict.fromkeys(["cycle", "cycles", "fraction"], 1.0),
}


class Scale(NamedTuple):
    """The top of a pattern's magnitude axis, in a stored unit."""

    value: float
    unit: str


def tidy(value: float) -> float:
    """Drop the rounding error of a unit conversion, so that 100 pC is exactly 1e-10."""
    return float(f"{value:.12g}")


def plain_spelling(unit: str) -> str:
    """`dB (µV)` as `dbuv`."""
    folded = unicodedata.normalize("NFKC", re.sub("[º˚]", "°", unit)).casefold()
    return re.sub(r"[\s._()]", "", folded.replace("\N{GREEK SMALL LETTER MU}", "u"))


def unit_named(text: str) -> str:
    """The key of UNITS, however it is spelled; empty if there is none."""
    return _SPELLINGS.get(plain_spelling(text), "")


def linear(values: Any, unit: str) -> Any:
    """A number or an array in decibels as amplitudes. In another unit it stays as it is."""
    return DECIBELS[unit] * 10 ** (values / 20) if unit in DECIBELS else values


def parse_scale(text: str, default_unit: str = "C") -> Scale:
    """Read `100pC`, `0.5 V` or a bare number, which is in `default_unit`."""
    match = re.fullmatch(r"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(.*)", text.strip().lower())
    try:
        if match is None:
            raise ValueError(text)
        unit = unit_named(match[2] or default_unit)
        stored, factor = UNITS[unit]
        value = linear(float(match[1]), unit) * factor
        if not 1e-30 < value < 1e30:
            raise ValueError(text)
    except (ValueError, KeyError, OverflowError):
        raise UsageError(
            f"{text!r} is not a charge scale. Give a positive number and one of "
            f"{', '.join(UNITS)}, such as 100pC."
        ) from None
    return Scale(tidy(value), stored)


def display_unit(value: float, unit: str) -> tuple[float, str]:
    """The factor and the prefixed unit in which people read `value`: (1e-12, "pC")."""
    if unit == ARBITRARY or not value > 0:
        return 1.0, unit
    prefix = next((p for p, f in _PREFIXES.items() if value < 999.5 * f), "")
    return _PREFIXES[prefix], prefix + unit


def format_magnitude(value: float, unit: str) -> str:
    factor, shown = display_unit(value, unit)
    return f"{value / factor:.3g} {shown}"
