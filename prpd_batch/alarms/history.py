"""From one channel's recordings to the sources and faults that it has today, and their trends."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from statistics import median

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prpd_batch.alarms.condition import CLIPPED, UNDIAGNOSED, UNKNOWN, Channel, Track, Trend
from prpd_batch.alarms.settings import AlarmSettings, Quorum
from prpd_batch.pd.verdict import STATUSES

VERDICTS = (UNDIAGNOSED, *STATUSES)
DAY_NS = 86_400 * 10**9

_FAULTS = ("no_signal", "phase_unreliable")
# Any other recording says nothing of whether a source is there.
_TELLING = np.array([verdict not in (UNDIAGNOSED, *_FAULTS) for verdict in VERDICTS])
_FAULT_CLEARS = (3, 0.0)  # recordings, days
_USUAL_DAYS = 13
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A trend is drawn from so many sightings, however long the history is.
_FIRST, _SPREAD, _LAST = 5, 16, 10
_RECENT, _HELD = 3, 5
_SIGMAS, _MOST_SCATTER = 3.0, 8.0

type Mask = NDArray[np.bool_]
type Positions = NDArray[np.intp]


@dataclass(frozen=True)
class History:
    """One channel's n recordings, in order of time."""

    channel: str
    unit: str  # of the latest
    recordings: NDArray[np.int64]
    time_ns: NDArray[np.int64]
    verdict: NDArray[np.uint8]  # position in VERDICTS
    named: Mapping[str, Mask]  # by source
    certain: Mask  # the sources named need no second look
    clipped: Mask


def moment(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(time_ns) // 1000)


def follow(history: History, settings: AlarmSettings) -> tuple[Channel, dict[str, Positions]]:
    """The channel as it is today, with no trends yet, and where each of its sources was seen."""
    verdict, doubtful = history.verdict, np.zeros_like(history.certain)
    telling, diagnosed = _TELLING[verdict], verdict != 0
    clears = (settings.clear_recordings, settings.clear_days)
    # A source that is only ever named in patterns unlike any known is itself unknown.
    familiar = verdict == VERDICTS.index("pd")
    found = [
        _track(source, history, named, telling, history.certain, clears, settings)
        for source, named in history.named.items()
        if source != UNKNOWN and (named & familiar).any()
    ]
    unknown = (verdict == VERDICTS.index(UNKNOWN)) | history.named.get(UNKNOWN, doubtful)
    # A known source is misread now and then, so beside one it takes a recording more.
    beside = any(track.confirmed for track, _ in filter(None, found))
    quorum = Quorum(min(settings.confirm.seen + beside, settings.confirm.of), settings.confirm.of)
    wary, labelled = replace(settings, confirm=quorum), history.certain & familiar
    found.append(_track(UNKNOWN, history, unknown, telling, labelled, clears, wary))
    shown = {fault: verdict == VERDICTS.index(fault) for fault in _FAULTS}
    faults = [
        _track(fault, history, seen, diagnosed, doubtful, _FAULT_CLEARS, settings)
        for fault, seen in (shown | {CLIPPED: history.clipped}).items()
    ]
    faults.append(
        _track(UNDIAGNOSED, history, ~diagnosed, ~doubtful, ~doubtful, (0, math.inf), settings)
    )
    channel = Channel(
        name=history.channel,
        unit=history.unit,
        recordings=len(verdict),
        last_recording=int(history.recordings[-1]),
        last_time=moment(history.time_ns[-1]),
        last_status=VERDICTS[verdict[-1]],
        interval_days=_usual_interval_days(history.time_ns),
        sources=[track for track, _ in filter(None, found)],
        faults=[track for track, _ in filter(None, faults)],
    )
    return channel, {track.source: at for track, at in filter(None, found)}


def _track(
    name: str,
    history: History,
    seen: Mask,
    telling: Mask,
    certain: Mask,
    clears: tuple[int, float],
    settings: AlarmSettings,
) -> tuple[Track, Positions] | None:
    """The latest run of sightings, unless enough recordings and days have passed without one."""
    if not seen.any():
        return None
    looks = np.flatnonzero(telling)
    time_ns, at = history.time_ns[looks], np.flatnonzero(seen[looks])
    if not len(at):
        return None
    misses = np.append(at[1:], len(looks)) - at - 1
    quiet_days = (time_ns[at + misses] - time_ns[at]) / DAY_NS
    ends = np.flatnonzero((misses >= clears[0]) & (quiet_days >= clears[1]))
    at = at[ends[-1] + 1 :] if len(ends) else at
    if not len(at):
        return None

    quorum = settings.confirm
    waited_days = (time_ns[at] - time_ns[at - 1]) / DAY_NS
    enough = certain[looks[at]] | (at == 0) | (waited_days > settings.confirm_days)
    enough |= at.searchsorted(at + quorum.of) - np.arange(len(at)) >= quorum.seen
    if confirmed := bool(enough.any()):
        at = at[enough.argmax() :]
    elif misses[-1] >= quorum.of - 1 and quiet_days[-1] >= clears[1]:
        return None
    first, last, of = looks[at[0]], looks[at[-1]], len(looks) - int(at[0])
    lately = len(at) - at.searchsorted(len(looks) - settings.persistent.of)
    track = Track(
        source=name,
        first_recording=int(history.recordings[first]),
        last_recording=int(history.recordings[last]),
        first_seen=moment(history.time_ns[first]),
        last_seen=moment(history.time_ns[last]),
        seen=len(at),
        of=of,
        from_the_start=bool(at[0] == 0),
        confirmed=confirmed,
        new=bool(
            (time_ns[-1] - time_ns[at[min(len(at), quorum.seen) - 1]]) / DAY_NS <= settings.new_days
        ),
        persistent=bool(lately >= settings.persistent.seen),
    )
    return track, looks[at]


def _usual_interval_days(time_ns: NDArray[np.int64]) -> float | None:
    """By whole days, so that a burst of recordings in one visit sets no schedule."""
    gaps = np.diff(time_ns // DAY_NS)
    gaps = gaps[gaps > 0][-_USUAL_DAYS:]
    return float(median(gaps.tolist())) if len(gaps) > 1 else None


def sample(sightings: Positions) -> Positions:
    """The first, the last, and others at a stride that seldom changes as more are added."""
    if len(sightings) <= _FIRST + _LAST:
        return sightings
    stride = 2 ** max(math.ceil(math.log2(len(sightings) / _SPREAD)), 0)
    chosen = np.zeros(len(sightings), np.bool_)
    chosen[:_FIRST] = chosen[::stride] = chosen[-_LAST:] = True
    return sightings[chosen]


def trend(time_ns: Sequence[int], values: Sequence[float], settings: AlarmSettings) -> Trend | None:
    """Compare the latest values with the lowest level held before, so that slow growth adds up."""
    times = [time for time, value in zip(time_ns, values, strict=True) if value > 0]
    values = [value for value in values if value > 0]
    if not values:
        return None
    if len(times) > 1 and times[-1] - times[-2] > settings.confirm_days * DAY_NS:
        now, earlier = values[-1], values[:-1]
    else:
        now, earlier = median(values[-_RECENT:]), values[: 1 - _RECENT]
        if len(earlier) < _RECENT:
            return Trend(now)
    width = min(_HELD, len(earlier))
    before, start = min(
        (median(earlier[start : start + width]), start) for start in range(len(earlier) - width + 1)
    )
    return Trend(now, before, moment(times[start + width // 2]), _scatter(earlier))


def _scatter(values: Sequence[float]) -> float:
    """From the steps between neighbours, less the usual step, which is growth and not scatter."""
    steps = [math.log(b / a) for a, b in pairwise(values)]
    if len(steps) < _HELD - 1:
        return 1.0
    usual = median(steps)
    # For normal scatter, the median step is about one standard deviation of the values.
    sigma = median(abs(step - usual) for step in steps)
    return min(math.exp(_SIGMAS * sigma), _MOST_SCATTER)
