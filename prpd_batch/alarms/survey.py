"""Working out the condition of assets from their recordings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, permutations
from statistics import mode

import msgspec
import numpy as np

from prpd_batch.alarms.crosstalk import SIMULTANEOUS_S, is_crosstalk, mark_crosstalk
from prpd_batch.alarms.evidence import Evidence
from prpd_batch.alarms.history import VERDICTS, History, Memory, Sightings, follow, remember
from prpd_batch.alarms.levels import Levels
from prpd_batch.alarms.records import UNCHECKED, UNKNOWN, Asset, Channel, Track
from prpd_batch.alarms.tables import CONDITIONS
from prpd_batch.alarms.trends import trend
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.views import read_log_images

_ASSETS_AT_ONCE, _PAIRS_AT_ONCE, _MOST_ADDED = 5000, 512, 2**21
_TRIES = 3  # so that one poor match does not part cross-talk from its origin


class _Near(msgspec.Struct, array_like=True):
    """A recording that may be the one which a channel made at the time of a sibling's sighting."""

    row: int
    time_ns: int
    shows: list[str]


class AssetMemory(msgspec.Struct, array_like=True):
    channels: dict[str, Memory] = {}
    near: dict[str, list[_Near]] = {}  # by channel, in order of time
    simulated: bool = False
    stamp: int = 0


@dataclass(frozen=True)
class _Followed:
    """A channel's condition, with what it was drawn from."""

    channel: Channel
    sightings: dict[str, Sightings]  # by source
    memory: Memory
    near: list[_Near]


def survey(evidence: Evidence, levels: Levels) -> Iterator[tuple[int, Asset, AssetMemory]]:
    """Each changed asset that has recordings."""
    for memories in batched(_memories(evidence), _ASSETS_AT_ONCE):
        yield from _conditions(evidence, levels, dict(memories))


def _memories(evidence: Evidence) -> Iterator[tuple[int, AssetMemory]]:
    """Later recordings are added to what is remembered. Any other change starts it afresh."""
    afresh = set(evidence.changed_assets)
    if len(evidence.added) <= _MOST_ADDED:
        assets = sorted(afresh - evidence.revised_assets)
        texts = dict(
            zip(assets, CONDITIONS.array(evidence.snapshot, "memory", assets), strict=True)
        )
        decode = msgspec.json.Decoder(AssetMemory).decode
        for number, histories in evidence.histories_in(evidence.added):
            if number in texts:
                memory = decode(texts[number]) if texts[number] else AssetMemory()
                if _can_take(evidence, number, memory, histories):
                    afresh.remove(number)
                    yield number, _add(evidence, memory, histories)
    for number, histories in evidence.histories(afresh) if afresh else ():
        yield number, _add(evidence, AssetMemory(), histories)


def _can_take(
    evidence: Evidence, asset: int, memory: AssetMemory, histories: Sequence[History]
) -> bool:
    first = min((history.time_ns[0], history.recordings[0]) for history in histories)
    return all(
        own.last[1::-1] < first and own.repaired_ns == evidence.repaired_ns(asset, name)
        for name, own in memory.channels.items()
    )


def _add(evidence: Evidence, memory: AssetMemory, histories: Sequence[History]) -> AssetMemory:
    for history in histories:
        own = memory.channels.setdefault(
            history.channel, Memory(history.channel, history.repaired_ns)
        )
        remember(own, history, evidence.basis.settings)
        memory.simulated |= history.simulated
        memory.stamp = (memory.stamp + history.stamp) % 2**64
    for history in histories:
        siblings = (one for one in memory.channels.values() if one.name != history.channel)
        watches = (watch for one in siblings for watch in one.sources.values())
        times_ns = {one.time_ns for watch in watches for one in watch.sightings[-_TRIES:]}
        near = memory.near.get(history.channel, [])
        memory.near[history.channel] = _nearest(near, history, [*times_ns, history.time_ns[-1]])
    return memory


def _nearest(known: list[_Near], history: History, times_ns: Iterable[int]) -> list[_Near]:
    """Of the known recordings and the history's, the nearest to each time."""
    own_ns = np.append(np.array([one.time_ns for one in known], np.int64), history.time_ns)
    chosen = sorted({int(abs(own_ns - time_ns).argmin()) for time_ns in times_ns})
    shown = history.sightings()
    return [known[n] for n in chosen if n < len(known)] + [
        _Near(
            int(history.recordings[at]),
            int(history.time_ns[at]),
            [s for s in shown if shown[s][at]],
        )
        for at in (n - len(known) for n in chosen if n >= len(known))
    ]


def _conditions(
    evidence: Evidence, levels: Levels, memories: dict[int, AssetMemory]
) -> Iterator[tuple[int, Asset, AssetMemory]]:
    followed = {
        asset: [
            _Followed(*follow(own, evidence.basis.settings), own, memory.near[name])
            for name, own in sorted(memory.channels.items())
        ]
        for asset, memory in memories.items()
    }
    every = [one for own in followed.values() for one in own]
    tracks = [(t, one.sightings[t.source]) for one in every for t in one.channel.sources]
    evidence.keep_at_hand([row for _, sightings in tracks for rows in sightings for row in rows])
    _add_trends(evidence, levels, tracks)
    for track, sightings in tracks:
        if track.source == UNKNOWN:
            track.suggested = _suggestion(evidence, sightings.latest)
    pairs = [pair for channels in followed.values() for pair in _simultaneous(channels)]
    for some in batched(pairs, _PAIRS_AT_ONCE):
        _find_crosstalk(evidence, some)
    latest = [max((o.channel for o in own), key=lambda c: c.last_time) for own in followed.values()]
    media = RECORDINGS.array(evidence.snapshot, "medium", [one.last_recording for one in latest])
    for (asset, own), medium in zip(followed.items(), media, strict=True):
        channels, memory = [one.channel for one in own], memories[asset]
        _lead_to_the_strongest(channels)
        name = evidence.strings.text[asset]
        yield asset, Asset(name, medium, memory.simulated, channels, memory.stamp >> 1), memory


def _add_trends(
    evidence: Evidence, levels: Levels, tracks: Sequence[tuple[Track, Sightings]]
) -> None:
    """Sightings before the present run are shown, but set no baseline: they may be misreadings."""
    wanted = [(track.source, np.array(seen.earlier + seen.sample)) for track, seen in tracks]
    for (track, seen), series in zip(tracks, levels.measure(wanted), strict=True):
        dated = evidence.of("dated", series.recordings).tolist()
        track.series, track.separated = series, evidence.basis.separates(track.source)
        track.magnitude, track.rate_hz = (
            trend(
                list(zip(series.time_ns, values, dated, strict=True))[len(seen.earlier) :],
                evidence.basis.settings,
            )
            for values in (series.magnitude, series.rate_hz)
        )


def _suggestion(evidence: Evidence, latest: list[int]) -> str | None:
    """What an unchecked model has most often suggested of late; None if it is checked."""
    unchecked = evidence.of("verdict", latest) == VERDICTS.index(UNCHECKED)
    said = evidence.of("suggested", latest)[unchecked][::-1].tolist()
    return evidence.strings.text[mode(said)] if said else None


type _Pair = tuple[_Followed, int, _Followed, _Near]  # two channels, each with a recording


def _simultaneous(channels: Sequence[_Followed]) -> Iterable[_Pair]:
    """Each source's latest sightings, with what a sibling saw at that time."""
    for weak, strong in permutations([one for one in channels if one.sightings], 2):
        watches = (weak.memory.sources[source] for source in weak.sightings)
        latest = {(one.time_ns, one.row) for watch in watches for one in watch.sightings[-_TRIES:]}
        for time_ns, row in sorted(latest):
            apart_ns, nearest = min(
                (abs(o.time_ns - time_ns), n) for n, o in enumerate(strong.near)
            )
            near, is_alike = strong.near[nearest], weak.channel.unit == strong.channel.unit
            if apart_ns <= SIMULTANEOUS_S * 1e9 and is_alike and near.shows:
                yield weak, row, strong, near


def _find_crosstalk(evidence: Evidence, pairs: Sequence[_Pair]) -> None:
    images = read_log_images(evidence.snapshot, np.unique([(p[1], p[3].row) for p in pairs]))
    for weak, row, strong, near in pairs:
        copies = [
            t for t in weak.channel.sources if row in weak.sightings[t.source].latest[-_TRIES:]
        ]
        origins = [t for t in strong.channel.sources if t.confirmed and t.source in near.shows]
        is_open = origins and not all(track.crosstalk_of for track in copies)
        if is_open and is_crosstalk(images[row], images[near.row]):
            mark_crosstalk(
                copies, strong.channel.name, origins, evidence.basis.settings.growth_factor
            )


def _lead_to_the_strongest(channels: Sequence[Channel]) -> None:
    """Cross-talk of cross-talk is that of their common origin."""
    tracks = {(c.name, track.source): track for c in channels for track in c.sources}
    for key, track in tracks.items():
        passed = {key}
        while (origin := track.crosstalk_of) and (further := tracks[origin].crosstalk_of):
            passed.add(origin)
            # Channels that took turns at being the stronger must not silence each other.
            track.crosstalk_of = None if further in passed else further
