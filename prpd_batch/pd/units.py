"""Units of magnitude. The store holds coulombs, volts or arbitrary units, with no prefix."""

import re
from typing import Any, NamedTuple

from prpd_batch.errors import UsageError

ARBITRARY = "a.u."
_PREFIXES = {"p": 1e-12, "n": 1e-9, "µ": 1e-6, "m": 1e-3, "": 1.0}

# Each unit that a file may be in: the stored unit, and the factor that leads to it.
UNITS = {
    "C": ("C", 1.0),
    "pC": ("C", 1e-12),
    "nC": ("C", 1e-9),
    "V": ("V", 1.0),
    "mV": ("V", 1e-3),
    "dBm": ("V", 1.0),
    ARBITRARY: (ARBITRARY, 1.0),
}


class Scale(NamedTuple):
    """The top of a pattern's magnitude axis, in a stored unit."""

    value: float
    unit: str


def tidy(value: float) -> float:
    """Drop the rounding error of a unit conversion, so that 100 pC is exactly 1e-10."""
    return float(f"{value:.12g}")


def dbm_to_volts(dbm: Any) -> Any:
    """The voltage that carries this power into 50 ohms, for a number or an array."""
    return (50e-3 * 10 ** (dbm / 10)) ** 0.5


def parse_scale(text: str, default_unit: str = "C") -> Scale:
    """Read `100pC`, `0.5 V` or a bare number, which is in `default_unit`."""
    units = {name.lower(): name for name in UNITS}
    match = re.fullmatch(r"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*(.*)", text.strip().lower())
    try:
        if match is None:
            raise ValueError(text)
        number, unit = float(match[1]), units[match[2] or default_unit.lower()]
        stored, factor = UNITS[unit]
        value = dbm_to_volts(number) if unit == "dBm" else number * factor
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
