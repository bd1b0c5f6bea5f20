"""From one channel's recordings to the sources and faults that it has today."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median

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
_USUAL_DAYS = 13
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

type Mask = NDArray[np.bool_]
type Positions = NDArray[np.intp]


@dataclass(frozen=True)
class History:
    """One channel's n recordings, in order of time."""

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

    def judged(self, *verdicts: str) -> Mask:
        return np.array([verdict in verdicts for verdict in VERDICTS])[self.verdict]

    @property
    def since_repair(self) -> Mask:
        return self.time_ns >= (-math.inf if self.repaired_ns is None else self.repaired_ns)

    @property
    def unexplained(self) -> Mask:
        """Where there is activity that has no confirmed name."""
        return self.judged(UNKNOWN, UNCHECKED) | self.named.get(UNKNOWN, False)


@dataclass(frozen=True)
class _Signs:
    """What each recording says of one source or fault."""

    seen: Mask
    telling: Mask  # it could have shown it
    certain: Mask  # a sighting here is enough on its own
    denies: Mask  # a miss here is evidence that it has gone
    clears: tuple[int, float]  # after so many such misses, and days
    quorum: Quorum


def moment(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(time_ns) // 1000)


def follow(history: History, settings: AlarmSettings) -> tuple[Channel, dict[str, Positions]]:
    """The channel as it is today, with no trends yet, and all sightings of each of its sources."""
    sources = _sources(history, settings)
    never = np.zeros_like(history.certain)
    diagnosed = ~history.judged(UNDIAGNOSED)
    shown = {fault: history.judged(fault) for fault in _FAULTS} | {CLIPPED: history.clipped}
    faults = {
        fault: _Signs(seen, diagnosed, never, ~never, _FAULT_CLEARS, settings.confirm)
        for fault, seen in shown.items()
    }
    faults[UNDIAGNOSED] = _Signs(~diagnosed, ~never, ~never, never, (1, 0), settings.confirm)
    tracks = (_track(fault, history, signs, settings) for fault, signs in faults.items())
    channel = Channel(
        name=history.channel,
        unit=history.unit,
        setup=history.setup,
        recordings=len(history.recordings),
        undated=int((~history.dated).sum()),
        last_recording=int(history.recordings[-1]),
        last_time=moment(history.time_ns[-1]),
        last_status=VERDICTS[history.verdict[-1]],
        interval_days=_usual_interval_days(history.time_ns),
        repaired=None if history.repaired_ns is None else moment(history.repaired_ns),
        sources=[track for track, _ in sources],
        faults=[track for track, _ in filter(None, tracks)],
    )
    return channel, {track.source: at for track, at in sources}


def _sources(history: History, settings: AlarmSettings) -> list[tuple[Track, Positions]]:
    telling, familiar = ~history.judged(UNDIAGNOSED, *_FAULTS), history.judged("pd")
    # Activity with no name may be the source itself, and an mtime does not say what came later.
    denies = history.judged("pd", *HEALTHY_STATUSES) & history.dated
    clears, quorum = (settings.clear_recordings, settings.clear_days), settings.confirm
    found = [
        _track(
            source,
            history,
            _Signs(named, telling, history.certain, denies, clears, quorum),
            settings,
        )
        for source, named in history.named.items()
        # A source that is only ever named in patterns unlike any known is itself unknown.
        if source != UNKNOWN and (named & familiar & history.since_repair).any()
    ]
    if any(track.confirmed for track, _ in filter(None, found)):
        # A known source is misread now and then, so beside one it takes a recording more.
        quorum = Quorum(min(quorum.seen + 1, quorum.of), quorum.of)
    signs = _Signs(history.unexplained, telling, history.certain & familiar, denies, clears, quorum)
    return list(filter(None, [*found, _track(UNKNOWN, history, signs, settings)]))


def _track(
    name: str, history: History, signs: _Signs, settings: AlarmSettings
) -> tuple[Track, Positions] | None:
    """The latest run of sightings, unless enough recordings and days have passed without one."""
    if not signs.seen.any():
        return None
    usable = np.flatnonzero(signs.telling & history.since_repair)
    time_ns, every = history.time_ns[usable], np.flatnonzero(signs.seen[usable])
    if not len(every):
        return None
    last_miss = np.append(every[1:], len(usable)) - 1
    denials, quiet_days = (
        signs.denies[usable].cumsum(),
        (time_ns[last_miss] - time_ns[every]) / DAY_NS,
    )
    cleared = (denials[last_miss] - denials[every] >= signs.clears[0]) & (
        quiet_days >= signs.clears[1]
    )
    at = every[np.flatnonzero(cleared).max(initial=-1) + 1 :]
    if not len(at):
        return None

    quorum = signs.quorum
    waited_days = (time_ns[at] - time_ns[at - 1]) / DAY_NS
    enough = signs.certain[usable[at]] | (at == 0) | (waited_days > settings.confirm_days)
    enough |= at.searchsorted(at + quorum.of) - np.arange(len(at)) >= quorum.seen
    if confirmed := bool(enough.any()):
        at = at[enough.argmax() :]
    elif len(usable) - at[-1] >= quorum.of and quiet_days[-1] >= signs.clears[1]:
        return None
    first, last = usable[at[0]], usable[at[-1]]
    dated = bool(history.dated[usable[at]].all())
    age_days = (time_ns[-1] - time_ns[at[min(len(at), quorum.seen) - 1]]) / DAY_NS
    lately = len(at) - at.searchsorted(len(usable) - settings.persistent.of)
    track = Track(
        source=name,
        first_recording=int(history.recordings[first]),
        last_recording=int(history.recordings[last]),
        first_seen=moment(history.time_ns[first]),
        last_seen=moment(history.time_ns[last]),
        seen=len(at) if dated else len(every),
        of=len(usable) - int(at[0]) * dated,
        seen_before=len(every) - len(at),
        from_the_start=not history.dated[usable[: at[0]]].any(),
        dated=dated,
        confirmed=confirmed,
        new=dated and bool(age_days <= settings.new_days),
        persistent=bool(lately >= settings.persistent.seen),
    )
    return track, usable[every]


def _usual_interval_days(time_ns: NDArray[np.int64]) -> float | None:
    """By whole days, so that a burst of recordings in one visit sets no schedule."""
    gaps = np.diff(time_ns // DAY_NS)
    gaps = gaps[gaps > 0][-_USUAL_DAYS:]
    return float(median(gaps.tolist())) if len(gaps) > 1 else None
