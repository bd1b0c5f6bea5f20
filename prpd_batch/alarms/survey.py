"""Working out the condition of assets from their recordings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import mode

import numpy as np

from prpd_batch.alarms.crosstalk import SIMULTANEOUS_S, is_crosstalk, mark_crosstalk
from prpd_batch.alarms.evidence import Evidence
from prpd_batch.alarms.history import History, Positions, follow
from prpd_batch.alarms.levels import Levels
from prpd_batch.alarms.records import UNCHECKED, UNKNOWN, Asset, Channel, Track
from prpd_batch.alarms.trends import sample, trend
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.views import read_log_images

_PAIRS_AT_ONCE = 512
_TRIES = 3  # so that one poor match does not part cross-talk from its origin


_EARLIER_SHOWN = 10


@dataclass(frozen=True)
class Followed:
    """A channel's condition, with what it was drawn from."""

    history: History
    channel: Channel
    sightings: dict[str, Positions]  # by source, in the history


def survey(evidence: Evidence, levels: Levels, assets: Iterable[int]) -> dict[int, Asset]:
    followed = {
        asset: [
            Followed(history, *follow(history, evidence.basis.settings)) for history in histories
        ]
        for asset, histories in evidence.histories(assets)
    }
    tracks = [(one, t) for own in followed.values() for one in own for t in one.channel.sources]
    _add_trends(evidence, levels, tracks)
    for one, track in tracks:
        if track.source == UNKNOWN:
            track.suggested = _suggestion(evidence, one.history, one.sightings[UNKNOWN])
    pairs = [pair for channels in followed.values() for pair in _simultaneous(channels)]
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        _find_crosstalk(evidence, pairs[start : start + _PAIRS_AT_ONCE])
    latest = {
        asset: max((one.channel for one in own), key=lambda c: c.last_time).last_recording
        for asset, own in followed.items()
    }
    media = RECORDINGS.read(evidence.snapshot, ["medium"], list(latest.values()))["medium"]
    conditions = {}
    for (asset, own), medium in zip(followed.items(), media, strict=True):
        rows = np.concatenate([one.history.recordings for one in own])
        simulated = bool(evidence.columns["simulated"][rows].any())
        stamp = int(evidence.columns["stamp"][rows].sum() >> 1)
        channels = [one.channel for one in own]
        _lead_to_the_strongest(channels)
        conditions[asset] = Asset(evidence.strings.text[asset], medium, simulated, channels, stamp)
    return conditions


def _add_trends(
    evidence: Evidence, levels: Levels, tracks: Sequence[tuple[Followed, Track]]
) -> None:
    """Sightings before the present run are shown, but set no baseline: they may be misreadings."""
    wanted, skipped = [], []
    for one, track in tracks:
        earlier, run = np.split(one.sightings[track.source], [track.seen_before])
        shown = earlier[-_EARLIER_SHOWN:]
        wanted.append((track.source, one.history.recordings[np.r_[shown, sample(run)]]))
        skipped.append(len(shown))
    for (_, track), series, first in zip(tracks, levels.measure(wanted), skipped, strict=True):
        dated = evidence.columns["dated"][series.recordings].tolist()
        track.series, track.separated = series, evidence.basis.separates(track.source)
        track.magnitude, track.rate_hz = (
            trend(
                list(zip(series.time_ns, values, dated, strict=True))[first:],
                evidence.basis.settings,
            )
            for values in (series.magnitude, series.rate_hz)
        )


def _suggestion(evidence: Evidence, history: History, sightings: Positions) -> str | None:
    """What an unchecked model has most often suggested of late; None if it is checked."""
    latest = sightings[-_EARLIER_SHOWN:]
    rows = history.recordings[latest[history.judged(UNCHECKED)[latest]]]
    return mode(evidence.text("suggested", row) for row in rows[::-1]) if len(rows) else None


type _Pair = tuple[Followed, int, Followed, int]  # two channels, each with a position in it


def _simultaneous(channels: Sequence[Followed]) -> Iterable[_Pair]:
    """Each source's latest sightings, with what a sibling saw at that time."""
    for weak, strong in permutations([one for one in channels if one.sightings], 2):
        for position in sorted({int(n) for at in weak.sightings.values() for n in at[-_TRIES:]}):
            apart_ns = abs(strong.history.time_ns - weak.history.time_ns[position])
            nearest = int(apart_ns.argmin())
            if (
                apart_ns[nearest] <= SIMULTANEOUS_S * 1e9
                and weak.channel.unit == strong.channel.unit
            ):
                yield weak, position, strong, nearest


def _find_crosstalk(evidence: Evidence, pairs: Sequence[_Pair]) -> None:
    rows = [
        (weak.history.recordings[w], strong.history.recordings[s]) for weak, w, strong, s in pairs
    ]
    images = read_log_images(evidence.snapshot, np.unique(rows))
    for (weak, w, strong, s), (weak_row, strong_row) in zip(pairs, rows, strict=True):
        copies = [t for t in weak.channel.sources if w in weak.sightings[t.source][-_TRIES:]]
        origins = [
            t for t in strong.channel.sources if t.confirmed and s in strong.sightings[t.source]
        ]
        is_open = origins and not all(track.crosstalk_of for track in copies)
        if is_open and is_crosstalk(images[weak_row], images[strong_row]):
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
