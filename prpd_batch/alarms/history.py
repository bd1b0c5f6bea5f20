"""From one channel's recordings to the sources and faults that it has today.

A `Memory` of bounded size stands for the recordings so far, so a night reads only its own.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import compress, pairwise
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from prpd_batch.alarms.records import (
    CLIPPED,
    TOO_LITTLE,
    UNCHECKED,
    UNDIAGNOSED,
    UNKNOWN,
    Channel,
    Track,
)
from prpd_batch.alarms.settings import AlarmSettings, Quorum
from prpd_batch.pd.verdict import HEALTHY_STATUSES, STATUSES

VERDICTS = (UNDIAGNOSED, *STATUSES, UNCHECKED, TOO_LITTLE)
DAY_NS = 86_400 * 10**9

_FAULTS = ("no_signal", TOO_LITTLE, "phase_unreliable")
_FAULT_CLEARS = (3, 0.0)  # recordings, days
_USUAL_DAYS, _RECENT = 13, 60
# A trend is drawn from so many sightings, however long the history is.
_FIRST, _SPREAD, _LAST = 5, 16, 10
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

type Mask = NDArray[np.bool_]
type Positions = NDArray[np.intp]


@dataclass(frozen=True)
class History:
    """One channel's n recordings, or its latest n, in order of time."""

    channel: str
    unit: str  # of the latest
    setup: str  # of the latest
    recordings: NDArray[np.int64]
    time_ns: NDArray[np.int64]
    dated: Mask  # the time is better than an mtime
    verdict: NDArray[np.uint8]  # position in VERDICTS
    named: Mapping[str, Mask]  # by source
    certain: Mask  # the sources named need no second look
    clipped: Mask
    repaired_ns: int | None = None
    simulated: bool = False  # any of them
    stamp: int = 0  # changes with any of them

    def judged(self, *verdicts: str) -> Mask:
        return _is_among(verdicts)[self.verdict]

    @property
    def since_repair(self) -> Mask:
        return self.time_ns >= (-math.inf if self.repaired_ns is None else self.repaired_ns)

    @property
    def unexplained(self) -> Mask:
        """Where there is activity that has no confirmed name."""
        return self.judged(UNKNOWN, UNCHECKED) | self.named.get(UNKNOWN, False)

    @property
    def could_show_a_source(self) -> Mask:
        return ~self.judged(UNDIAGNOSED, *_FAULTS) & self.since_repair

    def sightings(self) -> dict[str, Mask]:
        """By source, where it counts as seen."""
        seen, telling = {**self.named, UNKNOWN: self.unexplained}, self.could_show_a_source
        return {source: at & telling for source, at in seen.items()}


@dataclass(frozen=True)
class _Signs:
    """What each recording says of one source or fault."""

    seen: Mask
    certain: Mask  # a sighting here is enough on its own
    denies: Mask  # a miss here is evidence that it has gone
    clears: tuple[int, float]  # after so many such misses, and days


class _Telling(msgspec.Struct, array_like=True):
    """The recordings since the last repair that could have shown a thing."""

    count: int = 0
    last_ns: int = 0
    first_dated: int | None = None  # its place among them


class _Sighting(NamedTuple):
    row: int
    time_ns: int
    number: int  # among all sightings
    place: int  # among the telling recordings
    is_enough: int  # on its own
    row_before: int  # the channel's last recording before it, else itself


class _Watch(msgspec.Struct, array_like=True):
    """One source or fault. A run of sightings ends once it has cleared."""

    sightings: list[_Sighting] = []  # those that can still matter, and always the last
    run: int = 0  # the number of the first sighting of the latest run
    last_undated: int = -1  # the number of a sighting
    denials: int = 0  # since the last sighting
    is_familiar: bool = False  # it was named in a pattern like those that the model knows


class Memory(msgspec.Struct, array_like=True):
    """All of a channel's recordings that its condition, now or later, can depend on."""

    name: str
    repaired_ns: int | None
    recordings: int = 0
    undated: int = 0
    last: tuple[int, int, str, str, str] = (0, 0, "", "", "")  # row, time, status, unit, set-up
    recent: list[int] = []  # rows
    days: list[int] = []  # the latest on which it recorded
    telling: dict[str, _Telling] = {}  # by the kind of thing
    sources: dict[str, _Watch] = {}
    faults: dict[str, _Watch] = {}


class Sightings(NamedTuple):
    """Rows that show a source."""

    earlier: list[int]  # the last few before its present run
    sample: list[int]  # of that run: the first, the last, and some between
    latest: list[int]


def moment(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(time_ns) // 1000)


def remember(memory: Memory, history: History, settings: AlarmSettings) -> None:
    """Add recordings that are later than all that `memory` holds."""
    memory.recordings += len(history.recordings)
    memory.undated += int((~history.dated).sum())
    row, time_ns, status = history.recordings[-1], history.time_ns[-1], history.verdict[-1]
    memory.last = int(row), int(time_ns), VERDICTS[status], history.unit, history.setup
    days = np.union1d(np.array(memory.days, np.int64), history.time_ns // DAY_NS)
    memory.days = days[-_USUAL_DAYS - 1 :].tolist()
    rows_before = np.append(memory.recent[-1:] or history.recordings[:1], history.recordings[:-1])
    memory.recent = (memory.recent + history.recordings[-_RECENT:].tolist())[-_RECENT:]

    never = np.zeros_like(history.certain)
    diagnosed, familiar = ~history.judged(UNDIAGNOSED), history.judged("pd")
    # Activity with no name may be the source itself, and an mtime does not say what came later.
    denies = history.judged("pd", *HEALTHY_STATUSES) & history.dated
    clears = settings.clear_recordings, settings.clear_days
    sources = {
        source: _Signs(named, history.certain, denies, clears)
        for source, named in (dict.fromkeys(memory.sources, never) | dict(history.named)).items()
    } | {UNKNOWN: _Signs(history.unexplained, history.certain & familiar, denies, clears)}
    shown = {fault: history.judged(fault) for fault in _FAULTS} | {CLIPPED: history.clipped}
    faults = {fault: _Signs(seen, never, ~never, _FAULT_CLEARS) for fault, seen in shown.items()}
    waiting = {UNDIAGNOSED: _Signs(~diagnosed, ~never, never, (1, 0))}
    for kind, could_show, watches, things in (
        ("source", history.could_show_a_source, memory.sources, sources),
        ("fault", diagnosed, memory.faults, faults),
        (UNDIAGNOSED, ~never, memory.faults, waiting),
    ):
        usable = np.flatnonzero(could_show & history.since_repair)
        telling = memory.telling.setdefault(kind, _Telling())
        for name, signs in things.items():
            if name in watches or signs.seen[usable].any():
                watch = watches.setdefault(name, _Watch())
                _watch(watch, telling, history, rows_before, usable, signs, settings)
                watch.is_familiar |= bool((signs.seen & familiar)[usable].any())
        if telling.first_dated is None and history.dated[usable].any():
            telling.first_dated = telling.count + int(history.dated[usable].argmax())
        if len(usable):
            telling.count += len(usable)
            telling.last_ns = int(history.time_ns[usable[-1]])


def follow(memory: Memory, settings: AlarmSettings) -> tuple[Channel, dict[str, Sightings]]:
    """The channel as it is today, with no trends yet, and the sightings of each of its sources."""
    clears, (quorum, stricter) = (
        (settings.clear_recordings, settings.clear_days),
        _quorums(settings),
    )

    def source(name: str, needed: Quorum) -> tuple[Track, Sightings] | None:
        return _track(
            name, memory.sources.get(name), memory.telling["source"], clears, needed, settings
        )

    # A source that is only ever named in patterns unlike any known is itself unknown.
    known = [
        name for name, watch in memory.sources.items() if watch.is_familiar and name != UNKNOWN
    ]
    sources = list(filter(None, (source(name, quorum) for name in sorted(known))))
    # A known source is misread now and then, so beside one it takes a recording more.
    is_beside = any(track.confirmed for track, _ in sources)
    sources += filter(None, [source(UNKNOWN, stricter if is_beside else quorum)])
    faults = (
        _track(name, memory.faults.get(name), memory.telling[kind], rule, quorum, settings)
        for kind, names, rule in (
            ("fault", (*_FAULTS, CLIPPED), _FAULT_CLEARS),
            (UNDIAGNOSED, (UNDIAGNOSED,), (1, 0.0)),
        )
        for name in names
    )
    _, time_ns, status, unit, setup = memory.last
    channel = Channel(
        name=memory.name,
        unit=unit,
        setup=setup,
        recordings=memory.recordings,
        undated=memory.undated,
        recent=memory.recent,
        last_time=moment(time_ns),
        last_status=status,
        interval_days=_usual_interval_days(memory.days),
        repaired=None if memory.repaired_ns is None else moment(memory.repaired_ns),
        sources=[track for track, _ in sources],
        faults=[track for track, _ in filter(None, faults)],
    )
    return channel, {track.source: sightings for track, sightings in sources}


@cache
def _is_among(verdicts: tuple[str, ...]) -> Mask:
    return np.array([verdict in verdicts for verdict in VERDICTS])


def _quorums(settings: AlarmSettings) -> tuple[Quorum, Quorum]:
    quorum = settings.confirm
    return quorum, Quorum(min(quorum.seen + 1, quorum.of), quorum.of)


def _watch(
    watch: _Watch,
    telling: _Telling,
    history: History,
    rows_before: NDArray[np.int64],
    usable: Positions,
    signs: _Signs,
    settings: AlarmSettings,
) -> None:
    """Add the sightings in the `usable` recordings, and forget those that can no longer matter."""
    denials = np.append(0, signs.denies[usable].cumsum()) + watch.denials
    if not len(at := np.flatnonzero(signs.seen[usable])):
        watch.denials = int(denials[-1])
        return
    known = np.array(watch.sightings, np.int64).reshape(-1, len(_Sighting._fields))
    last = watch.sightings[-1] if watch.sightings else _Sighting(0, 0, -1, 0, 0, 0)
    times_ns = np.append(telling.last_ns, history.time_ns[usable])
    time_ns, just_before_ns = times_ns[at + 1], times_ns[at]
    numbers, places = last.number + 1 + np.arange(len(at)), telling.count + at

    denied = denials[at] - np.append(0, denials[at[:-1] + 1])
    quiet_days = (just_before_ns - np.append(last.time_ns, time_ns[:-1])) / DAY_NS
    had_cleared = (denied >= signs.clears[0]) & (quiet_days >= signs.clears[1])
    watch.run = int(numbers[had_cleared].max(initial=watch.run))
    watch.last_undated = int(numbers[~history.dated[usable[at]]].max(initial=watch.last_undated))
    watch.denials = int(denials[-1] - denials[at[-1] + 1])

    has_waited = (time_ns - just_before_ns) / DAY_NS > settings.confirm_days
    is_enough = signs.certain[usable[at]] | (places == 0) | has_waited
    rows, before = history.recordings[usable[at]], rows_before[usable[at]]
    every = np.vstack([known, np.column_stack([rows, time_ns, numbers, places, is_enough, before])])
    numbers, count = every[:, 2], int(every[-1, 2]) + 1
    # A later sighting can move the start of the run back, but only within a quorum.
    needed = numbers >= count - max(settings.confirm.of + _LAST, settings.persistent.of)
    for quorum in _quorums(settings) if not needed.all() else ():
        since = numbers - _start(every, watch.run, quorum)[0]
        needed |= (since >= -_LAST) & ((since < quorum.seen) | _is_sampled(since, since[-1] + 1))
    watch.sightings = list(map(_Sighting._make, every[needed].tolist()))


def _is_sampled(number: NDArray[np.int64], count: int) -> Mask:
    """Of `count` sightings the first, the last, and others at a stride that only ever doubles."""
    stride = 2 ** max(math.ceil(math.log2(count / _SPREAD)), 0)
    return np.asarray((number < _FIRST) | (number % stride == 0) | (number >= count - _LAST))


def _start(sightings: NDArray[np.int64], run: int, quorum: Quorum) -> tuple[int, bool]:
    """The number of the sighting that the run counts from, and whether it is confirmed."""
    _, _, numbers, places, is_enough, _ = sightings[sightings[:, 2] >= run].T
    enough = is_enough.astype(np.bool_)
    enough |= places.searchsorted(places + quorum.of) - np.arange(len(places)) >= quorum.seen
    return (int(numbers[enough.argmax()]), True) if enough.any() else (run, False)


def _track(
    name: str,
    watch: _Watch | None,
    telling: _Telling,
    clears: tuple[int, float],
    quorum: Quorum,
    settings: AlarmSettings,
) -> tuple[Track, Sightings] | None:
    """The latest run of sightings, unless enough recordings and days have passed without one."""
    if watch is None:
        return None
    every, last = watch.sightings, watch.sightings[-1]
    is_quiet = (telling.last_ns - last.time_ns) / DAY_NS >= clears[1]
    if is_quiet and watch.denials >= clears[0]:
        return None
    start, confirmed = _start(np.array(every, np.int64), watch.run, quorum)
    if not confirmed and is_quiet and telling.count - last.place >= quorum.of:
        return None

    run, count = [one for one in every if one.number >= start], last.number + 1 - start
    first, dated = run[0], watch.last_undated < start
    age_days = (telling.last_ns - run[min(count, quorum.seen) - 1].time_ns) / DAY_NS
    lately = sum(one.place >= telling.count - settings.persistent.of for one in run)
    track = Track(
        source=name,
        first_recording=first.row,
        last_recording=last.row,
        recording_before=first.row_before,
        first_seen=moment(first.time_ns),
        last_seen=moment(last.time_ns),
        seen=count if dated else last.number + 1,
        of=telling.count - first.place * dated,
        seen_before=start,
        from_the_start=telling.first_dated is None or telling.first_dated >= first.place,
        dated=dated,
        confirmed=confirmed,
        new=dated and age_days <= settings.new_days,
        persistent=lately >= settings.persistent.seen,
    )
    is_shown = _is_sampled(np.array([one.number - start for one in run]), count)
    return track, Sightings(
        earlier=[one.row for one in every if start - _LAST <= one.number < start],
        sample=[one.row for one in compress(run, is_shown)],
        latest=[one.row for one in every[-_LAST:]],
    )


def _usual_interval_days(days: list[int]) -> float | None:
    """By whole days, so that a burst of recordings in one visit sets no schedule."""
    return float(median(b - a for a, b in pairwise(days))) if len(days) > 2 else None
