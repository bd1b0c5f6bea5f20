"""What a recording's path says of its asset, channel and time."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache
from typing import NamedTuple

from prpd_batch.errors import some_of
from prpd_batch.readers.manifest.stamps import CLOCK, Stamp, clock_of, stamp_in
from prpd_batch.readers.protocol import Entry

# The asset of recordings that lie at the archive's root.
UNASSIGNED = "unassigned"

_OMICRON = re.compile(r"unit\d+\.\d+|(?<![\d.])\d\d?\.\d\d?\.\d\d?(?!\.?\d)", re.IGNORECASE)
_OMICRON_RENAMED = re.compile(r"(.+)-\d{8}_\d\dh\d\dm\d\ds", re.IGNORECASE)
_LONE_CLOCK = re.compile(
    rf"(?<![\d.])(?=\d\d?[h:]\d\d|\d\d([-_.])\d\d\1\d\d){CLOCK}", re.IGNORECASE
)
_WORD = r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
_PHASE = re.compile(
    rf"{_WORD}(?:(?:(?:phase|fase|ph)[-_ .]?)?L[-_ ]?(?P<line>[123])(?!\d)"
    r"|(?:phase[-_ .]?|fase[-_ .]?|ph[-_ .]|(?-i:[Pp]h(?=[A-Z])))"
    r"(?P<name>[abcuvwrsty](?![a-z])|[123](?!\d)|red|yellow|blue)"
    r"|(?P<before>[abcuvwrsty]|red|yellow|blue)[-_ ]?phase(?![-_ .]?[a-z123](?![a-z\d])|[a-z]))",
    re.IGNORECASE,
)
_SENSOR = re.compile(
    rf"{_WORD}(?:(?P<kind>channel|chan|kanal|canal|ch|sensor|coupler)[-_ .#]?"
    r"(?:0*(?P<number>\d{1,3})(?!\d)|(?-i:(?P<letter>[A-H]))(?![a-z]))"
    r"|(?P<type>uhf|hfct|tev)(?:[-_ ]?0*(?P<index>\d\d?)(?!\d))?(?![a-z]))",
    re.IGNORECASE,
)
_LONE_PHASE = re.compile(r"(?:^|[-_ ]*\0[-_ ]*)([ABCUVWRSTY])(?:[-_ ]*\0|$)")


class Named(NamedTuple):
    path: str
    asset: str
    channel: str
    moment: datetime | None  # with a zone only if the name gives one
    time_source: str  # stem, folder or mtime
    is_ambiguous: bool  # it holds a date that can be read in several ways


type _Parts = tuple[str, str, time | None, dict[str, Stamp]]
type Orders = set[tuple[str, str, str]]  # an asset or "" for any, a style of date, and its order


def proven_orders(paths: Sequence[str]) -> Orders:
    """What these names prove of whether the day comes first."""
    return _orders(map(_parts, paths))


def _orders(parts: Iterable[_Parts]) -> Orders:
    return {
        (scope, stamp.style, order)
        for asset, _, _, stamps in parts
        for stamp in stamps.values()
        if stamp.style
        for order in stamp.proven_order
        for scope in (asset, "")
    }


def read_names(paths: Sequence[str], whole: Orders | None = None) -> list[Named]:
    """Whether the day comes first is taken from the asset's other names, else the archive's.

    If the paths are a part of an archive, `whole` is what all its names prove.
    """
    parts = [_parts(path) for path in paths]
    orders: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for scope, style, order in _orders(parts) if whole is None else whole:
        orders[scope, style].add(order)

    named = []
    for path, (asset, channel, clock, stamps) in zip(paths, parts, strict=True):
        moment, time_source, is_ambiguous = None, "mtime", False
        for place, stamp in stamps.items():
            if moment := stamp.moment(orders[asset, stamp.style] or orders["", stamp.style]):
                if clock and not stamp.has_clock:
                    moment = datetime.combine(moment, clock)
                time_source = place
                break
            is_ambiguous = True
        named.append(Named(path, asset, channel, moment, time_source, is_ambiguous))
    return named


def doubts(named: Sequence[Named], entries: Sequence[Entry]) -> list[str]:
    """Notes on what neither the names nor the manifest settle."""
    ambiguous = []
    series: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, entry in zip(named, entries, strict=True):
        if name.is_ambiguous and entry.time_source != "manifest":
            ambiguous.append(name.path)
        if not entry.channel and entry.time_source == "folder":
            series[entry.asset, name.path.rpartition("/")[2]].append(name.path)
    recurring = defaultdict(list)
    for (asset, _), paths in series.items():
        if len(paths) > 1:
            recurring[asset].append(paths[0])

    notes = []
    if ambiguous:
        notes.append(
            f"The date in the name of {some_of(ambiguous)} is ambiguous, and was not used. "
            "Give it in the manifest's `time` column, or write it like 2026-04-03."
        )
    if unnamed := [path for paths in recurring.values() if len(paths) > 1 for path in paths]:
        notes.append(
            f"Names such as {some_of(unnamed)} recur from date to date, and count as one channel. "
            "If they are different sensors, name them in the manifest's `channel` column."
        )
    return notes


def _parts(path: str) -> _Parts:
    """The asset, the channel, a time of day that stands alone, and the dates by their place."""
    folder, _, name = path.rpartition("/")
    stem = name.removesuffix(".gz").rpartition(".")[0] or name
    asset, outer, phase, sensor = _in_folder(folder)
    stamp, clock, rest = stamp_in(stem), None, stem
    if outer and (not stamp or stamp.could_be_clock) and (found := _LONE_CLOCK.search(stem)):
        with suppress(ValueError):
            stamp, clock, rest = None, clock_of(found), stem.replace(found[0], "\0")
    if stamp:
        rest = stem.replace(stamp.text, "\0")
        if not stamp.has_clock and (found := _LONE_CLOCK.search(rest)):
            clock, rest = clock_of(found), rest.replace(found[0], "\0")

    if found := _OMICRON.search(rest):
        own = [phase, found[0].lower()]
    elif found := _OMICRON_RENAMED.match(stem):
        own = [phase * (not _phase_in(found[1])), found[1]]
    else:
        lone = _LONE_PHASE.search(rest) if stamp or outer else None
        own = [_phase_in(rest) or (f"phase {lone[1]}" if lone else phase), _sensor_in(rest, sensor)]
    stamps = {place: found for place, found in (("stem", stamp), ("folder", outer)) if found}
    return asset, " ".join(filter(None, own)), clock, stamps


@lru_cache(maxsize=1024)
def _in_folder(folder: str) -> tuple[str, Stamp | None, str, str]:
    """The asset, the nearest date, and the phase and the sensor that the folders below it name."""
    first = folder.partition("/")[0]
    asset = (first[:-4] if first.lower().endswith(".zip") else first) or UNASSIGNED
    stamp = stamp_in(folder)
    below = (folder.replace(stamp.text, "\0") if stamp else folder).partition("/")[2]
    nearest_first = "/".join(reversed(below.split("/")))
    return asset, stamp, _phase_in(nearest_first), _sensor_in(nearest_first)


def _phase_in(text: str) -> str:
    if not (found := _PHASE.search(text)):
        return ""
    name = found["line"] or found["name"] or found["before"]
    return f"L{name}" if name.isdigit() else f"phase {name.capitalize()}"


def _sensor_in(text: str, default: str = "") -> str:
    sensors = []
    for found in _SENSOR.finditer(text):
        if found["type"]:
            sensors.append(found["type"].upper() + (found["index"] or ""))
        else:
            kind = found["kind"].lower()
            prefix = f"{kind} " if kind in ("sensor", "coupler") else "Ch"
            sensors.append(prefix + (found["number"] or found["letter"]))
    return " ".join(dict.fromkeys([*default.split("\0"), *sensors])).strip()
