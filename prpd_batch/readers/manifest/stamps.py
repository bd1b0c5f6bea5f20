"""Finding the date and time in a file's name, or in a line above its table."""

import re
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from datetime import UTC, datetime, time
from typing import NamedTuple

from prpd_batch.readers.manifest.times import parse_zone

_MONTHS = {
    name: number
    for number, names in enumerate(
        [
            "jan january januar janvier enero ene",
            "feb february februar février febrero",
            "mar march mär märz maerz mrz mars marzo",
            "apr april avril abril abr",
            "may mai mayo",
            "jun june juni juin junio",
            "jul july juli juillet julio",
            "aug august août agosto",
            "sep sept september septembre septiembre",
            "oct october okt oktober octobre octubre",
            "nov november novembre noviembre",
            "dec december dez dezember décembre diciembre dic",
        ],
        start=1,
    )
    for name in names.split()
}
CLOCK = (
    r"(?P<H>[01]\d|2[0-3]|\d(?=[.:h]\d\d))(?P<c>[-_.:h ]?)(?P<M>[0-5]\d)"
    r"(?:(?:(?P=c)|m|min)(?P<S>[0-5]\d)(?:[s.,_]?(?P<ms>\d{3})(?:\d{3}){0,2})?)?(?!\d)"
    r"(?:[_ ]?(?P<half>[ap])m(?![a-z]))?(?P<zone>(?:z|[_ ]?utc)(?![a-z+])|\+[01]\d:?[034][05])?"
)
# A folder of its own is a time of day only if it is written like one.
_CLOCK_FOLDER = r"/(?=\d\d[-_.:h]\d\d(?:[-_.:m]\d\ds?)?(?:/|$))"
_THEN_CLOCK = rf"(?:(?:[-_ T.,]{{0,3}}| at |{_CLOCK_FOLDER}){CLOCK}|(?!\d))"
_YEAR, _GAP = r"(?P<y>19[7-9]\d|20\d\d)", r"[-_., /]{0,2}"
_MONTH = rf"(?<![^\W\d_])(?P<b>{'|'.join(sorted(_MONTHS, key=len, reverse=True))})(?![^\W\d_])"
_DAY = r"(?P<b3>[0-3]?\d)(?:st|nd|rd|th)?"
# The orders in which each form may be meant. Its numbers are y, b (a month's name) and b1 to b3.
# They are slow to compile, so that is left to their first use.
_FORMS = [
    (orders.split(), rf"(?i)(?<!\d)(?=(?P<all>{date}{_THEN_CLOCK}))")
    for orders, date in [
        ("ymd", rf"{_YEAR}(?P<s>[-_./ ])(?P<b2>[01]?\d)(?:(?P=s)|/)(?P<b3>[0-3]?\d)"),
        ("ymd", rf"{_YEAR}(?P<s>)(?P<b2>[01]\d)/?(?P<b3>[0-3]\d)"),
        ("ymd", rf"{_YEAR}(?P<s>年)(?P<b2>[01]?\d)月(?P<b3>[0-3]?\d)日"),
        ("dmy mdy", rf"(?P<b1>[0-3]?\d)(?P<s>[-_./ ])(?P<b2>[0-3]?\d)(?P=s){_YEAR}"),
        ("dmy mdy", rf"(?P<b1>[0-3]\d)(?P<s>)(?P<b2>[0-3]\d){_YEAR}"),
        ("dmy mdy ymd", r"(?<!\d[-.])(?P<b1>\d\d)(?P<s>[-./])(?P<b2>\d\d)(?P=s)(?P<b3>\d\d)"),
        ("dmy mdy ymd", r"(?P<b1>\d\d)(?P<s>)(?P<b2>[0-3]\d)(?P<b3>\d\d)(?=[-_T]\d{6}(?!\d))"),
    ]
]
_NAMED_FORMS = [
    rf"(?i)(?<!\d)(?=(?P<all>{date}{_THEN_CLOCK}))"
    for date in [
        rf"{_DAY}{_GAP}{_MONTH}{_GAP}(?P<y>19[7-9]\d|20\d\d|\d\d(?![-_., /]{{1,2}}20\d\d))",
        rf"{_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}",
        rf"{_MONTH}{_GAP}{_DAY}{_GAP}{_YEAR}",
    ]
]
_ANY_MONTH = re.compile(_MONTH, re.IGNORECASE)
# What Omicron and most loggers write, which needs no weighing of alternatives.
_PLAIN = re.compile(r"(?<!\d)(20\d\d)(\d\d)(\d\d)_(\d\d)h(\d\d)m(\d\d)s(\d{3})ms$")
_SERIAL = re.compile(r"(?:(?<![a-z])(?:s[/_-]?n|serial(?:.?n[or])?)|#)[-_ .:]{0,2}$", re.IGNORECASE)
_OWN_DATE = re.compile(r"start|record|measure|acqui|date|time|datum|zeit|mess", re.IGNORECASE)
_OTHER_DATE = re.compile(
    r"[ck]alib|export|print|version|firmware|build|licen|manufact|install|commiss|serial|due"
    r"|\b(end|ende|stop|next|last)\b",
    re.IGNORECASE,
)
_CLOCK_LINE = re.compile(
    rf"\W*(?:start.?)?(?:time|(?:uhr)?zeit)\W+(?=\d+:){CLOCK}\W*", re.IGNORECASE
)


class Stamp(NamedTuple):
    text: str
    readings: dict[str, datetime]  # by order, such as dmy
    style: str  # the same for dates that are written alike; empty if the order is plain
    has_clock: bool

    @property
    def proven_order(self) -> list[str]:
        return list(self.readings) if len(self.readings) == 1 else []

    @property
    def could_be_clock(self) -> bool:
        return bool(re.fullmatch(r"\d\d.\d\d.\d\d", self.text))

    def moment(self, orders: Set[str] = frozenset()) -> datetime | None:
        """What it means, given the orders that dates written alike are known to have."""
        moments = {at for order, at in self.readings.items() if order in orders}
        if not moments and "." in self.style and "dmy" in self.readings:
            return self.readings["dmy"]  # the custom wherever dates have dots
        moments = moments or set(self.readings.values())
        return moments.pop() if len(moments) == 1 else None


def stamp_in(text: str) -> Stamp | None:
    """The likeliest date in the last part of a path that has one. Serial numbers are none."""
    if plain := _PLAIN.search(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(plain.expand(r"\1\2\3T\4\5\6.\7"))
            return Stamp(plain[0], {"ymd": moment}, "", True)
    return max(_candidates(text), key=lambda ranked: ranked[0], default=((), None))[1]


def stamp_above(lines: Iterable[str]) -> datetime | None:
    """The start of a recording, from the title and settings above its table."""
    lines = [re.sub(r'[,;\t"]+ *', " ", line[:200]) for line in lines]
    lines = [line for line in lines if not _OTHER_DATE.search(line)]
    # A line that says what its date is comes first.
    for line in sorted(lines, key=lambda line: not _OWN_DATE.search(line)):
        if (stamp := stamp_in(line)) and len(stamp.text) > 8 and (moment := stamp.moment()):
            clocks = filter(None, map(_CLOCK_LINE.fullmatch, lines))
            clock = None if stamp.has_clock else next(clocks, None)
            return datetime.combine(moment, clock_of(clock)) if clock else moment
    return None


def clock_of(found: re.Match[str]) -> time:
    hour, minute, second, ms = (int(part or 0) for part in found.group("H", "M", "S", "ms"))
    if found["half"] and hour <= 12:
        hour = hour % 12 + 12 * (found["half"].lower() == "p")
    zone = parse_zone(found["zone"].strip("_ ")) if found["zone"] else None
    return time(hour, minute, second, ms * 1000, zone)


def _candidates(text: str) -> Iterator[tuple[tuple[object, ...], Stamp]]:
    forms = _FORMS + [(["ymd"], form) for form in _NAMED_FORMS if _ANY_MONTH.search(text)]
    found_all = [(orders, found) for orders, form in forms for found in re.finditer(form, text)]
    for orders, found in found_all:
        parts, (start, end) = found.groupdict(), found.span("all")
        readings = dict(_readings(parts, orders, found))
        is_serial = _SERIAL.search(text, 0, start) and not (parts["H"] or parts.get("s"))
        if not readings or is_serial:
            continue
        is_short = len(parts.get("y") or "") < 4
        style = f"{parts['s']}{is_short:d}" if len(orders) > 1 else ""
        latest = max(readings.values()).replace(tzinfo=None)
        rank = (
            not is_short,
            text.count("/", 0, end),
            not text[start - 1 : start].isalpha() or bool(parts["H"]),
            orders == ["ymd"] and parts.get("s") != "",
            bool(parts["H"]),
            parts.get("s") != "",
            # Of two bare numbers the serial is the older, or lies in the future.
            latest.year <= datetime.now(UTC).year + 1,
            latest,
        )
        yield rank, Stamp(found["all"], readings, style, bool(parts["H"]))


def _readings(
    parts: dict[str, str], orders: list[str], found: re.Match[str]
) -> Iterator[tuple[str, datetime]]:
    if parts.get("b"):
        numbers = [int(parts["y"]), _MONTHS.get(parts["b"].lower(), 0), int(parts["b3"])]
    else:
        written = [name for name in found.re.groupindex if name in ("y", "b1", "b2", "b3")]
        numbers = [int(parts[name]) for name in written]
    for order in orders:
        year, month, day = (numbers[order.index(letter)] for letter in "ymd")
        if year < 100:
            year += 2000
            if year > datetime.now(UTC).year + 1:
                continue
        with suppress(ValueError):  # a number that only looks like a date
            yield order, datetime.combine(datetime(year, month, day), clock_of(found))
