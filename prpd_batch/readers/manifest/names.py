"""What a recording's path says of its asset, channel and time."""

import re
from datetime import datetime
from functools import lru_cache

# The asset of recordings that lie at the archive's root.
UNASSIGNED = "unassigned"

_CLOCK = (
    r"(?:[-_ T]{0,3}(?P<H>[01]\d|2[0-3])[-_.:h]?(?P<M>[0-5]\d)"
    r"(?:[-_.:m]?(?P<S>[0-5]\d)(?:[s.](?P<ms>\d{3}))?)?)?(?!\d)"
)
_STAMPS = (
    re.compile(
        r"(?<!\d)(?P<y>19[7-9]\d|20\d\d)(?P<_>[-_./ ]?)(?P<m>[01]\d)(?P=_)(?P<d>[0-3]\d)" + _CLOCK,
        re.IGNORECASE,
    ),
    re.compile(r"(?<![\d.])(?P<d>[0-3]?\d)\.(?P<m>[01]?\d)\.(?P<y>20\d\d)" + _CLOCK, re.IGNORECASE),
)
_CHANNEL = re.compile(r"unit\d+\.\d+|(?<![\d.])\d\d?\.\d\d?\.\d\d?(?!\.?\d)", re.IGNORECASE)
_RENAMED_CHANNEL = re.compile(r"(.+)-\d{8}_\d\dh\d\dm\d\ds", re.IGNORECASE)


def asset_in(folder: str) -> str:
    first = folder.partition("/")[0]
    return (first[:-4] if first.lower().endswith(".zip") else first) or UNASSIGNED


def channel_in(stem: str) -> str:
    """`2.1.1` or `unit1.1`, else the name that the user gave the channel in Omicron's software."""
    if found := _CHANNEL.search(stem):
        return found[0].lower()
    return found[1] if (found := _RENAMED_CHANNEL.match(stem)) else ""


def time_in(stem: str, folder: str) -> tuple[datetime | None, str]:
    """The local time in the stem, else in the nearest folder with one, and which it was."""
    if moment := _last_stamp(stem):
        return moment, "stem"
    if moment := _folder_stamp(folder):
        return moment, "folder"
    return None, "mtime"


def _last_stamp(text: str) -> datetime | None:
    stamps = [found for pattern in _STAMPS for found in pattern.finditer(text)]
    for found in sorted(stamps, key=re.Match.start, reverse=True):
        year, month, day, hour, minute, second, ms = (
            int(part or 0) for part in found.group("y", "m", "d", "H", "M", "S", "ms")
        )
        try:
            return datetime(year, month, day, hour, minute, second, ms * 1000)
        except ValueError:
            continue  # a serial number that only looks like a date
    return None


_folder_stamp = lru_cache(maxsize=1024)(_last_stamp)
