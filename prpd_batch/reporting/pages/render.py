"""The template engine. Every value is escaped, so names and paths stay text."""

import math
import shlex
from datetime import datetime
from functools import cache
from typing import Any

import jinja2

from prpd_batch.alarms.wording import format_rate, plain
from prpd_batch.pd.units import format_magnitude
from prpd_batch.reporting.colours import colour
from prpd_batch.reporting.pages.folder import asset_page


def render(template: str, made_from: str, **values: Any) -> str:
    return _environment().get_template(template).render(made_from=made_from, **values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "words": plain,
        "count": "{:,}".format,
        "day": "{:%Y-%m-%d}".format,
        "minute": _minute,
        "magnitude": lambda value, unit: format_magnitude(value, unit) if _given(value) else "–",  # noqa: RUF001
        "rate": lambda value: format_rate(value) if _given(value) else "–",  # noqa: RUF001
        "page": asset_page,
        "colour": colour,
        "shell": shlex.quote,
    }
    environment.tests["given"] = _given
    return environment


def _minute(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def _given(value: float | None) -> bool:
    return value is not None and not math.isnan(value)
