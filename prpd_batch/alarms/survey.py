"""Working out the condition of assets from their recordings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from prpd_batch.alarms.condition import Asset, Channel
from prpd_batch.alarms.crosstalk import SIMULTANEOUS_S, is_echo, mark_echoes
from prpd_batch.alarms.evidence import Evidence
from prpd_batch.alarms.history import History, Positions, follow, sample, trend
from prpd_batch.alarms.levels import Levels, Series
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.views import read_log_images

_PAIRS_AT_ONCE = 512
_TRIES = 3  # so that one poor match does not part an echo from its origin


@dataclass(frozen=True)
class Followed:
    """A channel's condition, with what it was drawn from."""

    history: History
    channel: Channel
    sightings: dict[str, Positions]  # by source, in the history
    series: dict[str, Series]  # by source


def follow_assets(
    evidence: Evidence, levels: Levels, assets: Iterable[int]
) -> dict[int, list[Followed]]:
    """The channels of these assets, with their sources' trends."""
    settings = evidence.basis.settings
    followed = {
        asset: [Followed(history, *follow(history, settings), {}) for history in histories]
        for asset, histories in evidence.histories(assets)
    }
    tracks = [(one, t) for own in followed.values() for one in own for t in one.channel.sources]
    wanted = [
        (track.source, one.history.recordings[sample(one.sightings[track.source])])
        for one, track in tracks
    ]
    for (one, track), series in zip(tracks, levels.measure(wanted), strict=True):
        one.series[track.source] = series
        track.magnitude = trend(series.time_ns, series.magnitude, settings)
        track.rate_hz = trend(series.time_ns, series.rate_hz, settings)
    return followed


def survey(evidence: Evidence, levels: Levels, assets: Iterable[int]) -> dict[int, Asset]:
    followed = follow_assets(evidence, levels, assets)
    pairs = [pair for channels in followed.values() for pair in _simultaneous(channels)]
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        _find_echoes(evidence, pairs[start : start + _PAIRS_AT_ONCE])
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
        conditions[asset] = Asset(evidence.words.text[asset], medium, simulated, channels, stamp)
    return conditions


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


def _find_echoes(evidence: Evidence, pairs: Sequence[_Pair]) -> None:
    rows = [
        (weak.history.recordings[w], strong.history.recordings[s]) for weak, w, strong, s in pairs
    ]
    images = read_log_images(evidence.snapshot, np.unique(rows))
    for (weak, w, strong, s), (weak_row, strong_row) in zip(pairs, rows, strict=True):
        echoes = [t for t in weak.channel.sources if w in weak.sightings[t.source][-_TRIES:]]
        origins = [
            t for t in strong.channel.sources if t.confirmed and s in strong.sightings[t.source]
        ]
        is_open = origins and not all(track.echo_of for track in echoes)
        if is_open and is_echo(images[weak_row], images[strong_row]):
            mark_echoes(echoes, strong.channel.name, origins, evidence.basis.settings.growth_factor)


def _lead_to_the_strongest(channels: Sequence[Channel]) -> None:
    """An echo of an echo is one of their common origin."""
    tracks = {(c.name, track.source): track for c in channels for track in c.sources}
    for key, track in tracks.items():
        passed = {key}
        while (origin := track.echo_of) and (further := tracks[origin].echo_of):
            passed.add(origin)
            # Channels that took turns at being the stronger must not silence each other.
            track.echo_of = None if further in passed else further
