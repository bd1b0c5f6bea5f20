"""Dates, times and zones as people spell them. Failures are ValueErrors that give the way out."""

import re
import zoneinfo
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EXCEL_EPOCH = datetime(1899, 12, 30)
_MICROSECOND = timedelta(microseconds=1)
YEARS = range(1970, 2200)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d)(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)(.*)")
_ADVICE = "Write it like 2026-04-03 or 2026-04-03 14:30."


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Whether a column's dates put the day first, if some of them show it and none disagrees."""
    orders = {
        int(found[1]) > 12
        for found in map(_YEAR_LAST.match, texts)
        if found and found[2] != "." and (int(found[1]) > 12) != (int(found[3]) > 12)
    }
    return orders.pop() if len(orders) == 1 else None


def parse_time(text: str, day_first: bool | None = None) -> datetime:
    """A moment, with a zone only if the text gives one."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse_spelled(text, day_first)
    if moment.year not in YEARS:
        raise ValueError(f"is not between {YEARS[0]} and {YEARS[-1]}. {_ADVICE}")
    return moment


def _parse_spelled(text: str, day_first: bool | None) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # a date cell that lost its format
        return EXCEL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    # dateutil would read UTC+1 the POSIX way, as an hour behind.
    text = re.sub(r"(?i)\s*(UTC|GMT)(?=[-+]\d)", "", _year_first(text, day_first))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse

    try:
        # Two defaults show whether the text itself gave the year, the month and the day.
        one, other = (
            parse(text, default=default, tzinfos=_named_offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
    except (ValueError, OverflowError):
        raise ValueError(f"is not a date. {_ADVICE} A zone goes under timezone.") from None
    if one != other:
        raise ValueError(f"is not a whole date. {_ADVICE}")
    return one


def _year_first(text: str, day_first: bool | None) -> str:
    if found := _YEAR_FIRST.match(text):
        year, _, month, day, clock = found.groups()
    elif found := _YEAR_LAST.match(text):
        day, separator, month, year, clock = found.groups()
        if len(year) == 2 and separator == "-":
            raise ValueError(f"is ambiguous: the year could come first or last. {_ADVICE}")
        if max(int(day), int(month)) > 12 or int(day) == int(month):
            day_first = int(month) <= 12
        elif separator == ".":  # nobody writes the month first with dots
            day_first = True
        elif day_first is None:
            raise ValueError(f"is ambiguous: the day or the month could come first. {_ADVICE}")
        if not day_first:
            day, month = month, day
        if len(year) == 2:
            year = str(datetime.strptime(year, "%y").year)
    else:
        return text
    if int(month) > 12:
        raise ValueError(f"is not a date. {_ADVICE}")
    return f"{year}-{month:0>2}-{day:0>2} {clock.lstrip('.,_T ')}".strip()


def _named_offset(name: str | None, offset_s: int | None) -> int | None:
    if name and offset_s is None:  # IST and CST each name several zones
        raise ValueError(name)
    return offset_s


def parse_zone(text: str) -> tzinfo:
    """`Europe/Vienna` in any case, `UTC`, or an offset such as `+01:00` or `UTC-5`."""
    name = text.lower().replace("\N{MINUS SIGN}", "-")
    if name in {"utc", "gmt", "z"}:
        return UTC
    offset = re.fullmatch(r"(?:utc|gmt)? ?([-+]?)(0?\d|1[0-4])(?::?([0-5]\d))?", name)
    if offset:
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-shift if offset[1] == "-" else shift)
    if known := _zone_names().get(name.replace(" ", "_")):
        return zoneinfo.ZoneInfo(known)
    raise ValueError("is not a time zone. Write it like Europe/Vienna, UTC or +01:00.")


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def epoch_ns(moment: datetime, zone: tzinfo) -> int:
    """Nanoseconds since 1970 UTC. `zone` applies if `moment` has none of its own."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
    return (moment - _EPOCH) // _MICROSECOND * 1000
