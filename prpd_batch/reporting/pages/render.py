"""The template engine. Every value is escaped, so names and paths stay text."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from prpd_batch.alarms.wording import format_rate, plain
from prpd_batch.pd.units import format_magnitude
from prpd_batch.reporting.colours import COUNT_COLOURS, colour
from prpd_batch.reporting.pages.folder import (
    DATE_SCRIPT,
    PLOTS,
    TEMPLATES,
    Folder,
    asset_page,
    plot_name,
)


def write_page(folder: Folder, page: str, template: str, made_from: str, **values: Any) -> None:
    """The style sheet and the scripts are files that all pages share."""
    root = "../" * page.count("/")

    def shared(name: str) -> str:
        return f"{root}{PLOTS}/{folder.plot(*_shared(name))}"

    values |= {"made_from": made_from, "root": root, "shared": shared}
    folder.write_page(page, render(template, **values).encode())


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _shared(name: str) -> tuple[str, Callable[[], bytes]]:
    source = TEMPLATES / name
    return plot_name(source.suffix, name), source.read_bytes


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(
        value
    ).decode()
    environment.globals |= {"count_colours": COUNT_COLOURS, "date_script": DATE_SCRIPT}
    environment.filters |= {
        "words": plain,
        "count": "{:,}".format,
        "day": "{:%Y-%m-%d}".format,
        "minute": "{:%Y-%m-%d %H:%M} UTC".format,
        "magnitude": format_magnitude,
        "rate": format_rate,
        "page": asset_page,
        "colour": colour,
        "prose": _prose,
    }
    return environment


def _prose(text: str) -> Markup:
    """Sentences that quote a command or a column are for the screen, not for an asset's owner."""
    sentences = []
    for sentence in re.split(r"(?<=\.) ", text):
        if "`" not in sentence:
            sentences.append(Markup.escape(sentence))
            continue
        parts = enumerate(sentence.split("`"))
        quoted = (Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in parts)
        sentences.append(Markup('<span class="screen">{}</span>').format(Markup().join(quoted)))
    return Markup(" ").join(sentences)
