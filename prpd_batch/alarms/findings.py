"""The alarm rules: what is wrong in a fleet at one moment, and how much it matters."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import numpy as np
from msgspec.structs import replace

from prpd_batch.alarms import wording
from prpd_batch.alarms.records import (
    GROWTH_RULES,
    OUTLIER,
    OVERDUE,
    UNDATED,
    UNKNOWN,
    Asset,
    Channel,
    Finding,
    Outline,
    Peers,
    Track,
)
from prpd_batch.alarms.settings import AlarmSettings

# Risk is 100 x the weight x the sum of these, to at most 1. Magnitude itself plays no part.
_PRESENT, _APPEARED, _GROWING, _OUTLYING = 0.5, 0.2, 0.4, 0.15
_DAY_S, _CLOCK_SLACK_DAYS, _AGES_S = 86_400, 2, 1e18

type Usual = Mapping[Peers, Mapping[str, float]]  # by asset, the magnitude of the others


def outline(asset: Asset, now: datetime, settings: AlarmSettings) -> Outline:
    channels = asset.channels
    tracks = [track for channel in channels for track in channel.sources]
    turns = [turn for channel in channels for turn in _on_time(channel, settings)]
    return Outline(
        name=asset.name,
        stamp=asset.stamp,
        simulated=asset.simulated,
        undiagnosed=asset.undiagnosed,
        undated=sum(channel.undated for channel in channels),
        suggested=any(track.suggested is not None for track in tracks),
        last_time=asset.latest.last_time,
        latest=sorted({c.last_recording for c in channels} | {t.last_recording for t in tracks}),
        magnitudes=[
            (_peers(asset, channel, track), track.magnitude.now)
            for channel, track in _own_sources(asset)
            # Only charge is calibrated. Other magnitudes compare within one named set-up alone.
            if track.magnitude and (channel.unit == "C" or channel.setup)
        ],
        steady_s=(
            max([-_AGES_S, *(turn for turn in turns if turn <= now.timestamp())]),
            min([_AGES_S, *(turn for turn in turns if turn >= now.timestamp())]),
        ),
    )


def usual_magnitudes(fleet: Iterable[Outline], settings: AlarmSettings) -> Usual:
    magnitudes: defaultdict[Peers, dict[str, float]] = defaultdict(dict)
    for asset in fleet:
        for peers, magnitude in asset.magnitudes:
            like = magnitudes[peers]
            like[asset.name] = max(magnitude, like.get(asset.name, 0))
    return {
        peers: _usual_magnitudes(like)
        for peers, like in magnitudes.items()
        if len(like) > settings.outlier_peers
    }


def nearly_stands_out(asset: Outline, usual: Usual, settings: AlarmSettings) -> bool:
    """Whether its findings depend on other assets."""
    return any(
        peers in usual and (magnitude / usual[peers][asset.name]) ** 2 >= settings.outlier_factor
        for peers, magnitude in asset.magnitudes
    )


def find(
    assets: Sequence[Asset], now: datetime, settings: AlarmSettings, usual: Usual | None = None
) -> list[Finding]:
    """`usual` is that of the fleet, if these assets are only some of it."""
    if usual is None:
        usual = usual_magnitudes((outline(asset, now, settings) for asset in assets), settings)
    findings = []
    for asset in assets:
        for channel, track in _own_sources(asset):
            of_others = usual.get(_peers(asset, channel, track), {}).get(asset.name)
            findings.append(_of_source(asset, channel, track, of_others, settings))
        findings += _of_faults(asset, now, settings)
    return findings


def _peers(asset: Asset, channel: Channel, track: Track) -> Peers:
    return track.source, asset.medium, channel.unit, channel.setup, track.separated


def _usual_magnitudes(like: dict[str, float]) -> dict[str, float]:
    """For each asset, the 90th percentile of the others."""
    ranked = sorted(like, key=like.__getitem__)
    rank = int(np.ceil(0.9 * (len(ranked) - 1))) - 1
    return {name: like[ranked[rank + (own <= rank)]] for own, name in enumerate(ranked)}


def _own_sources(asset: Asset) -> Iterator[tuple[Channel, Track]]:
    for channel in asset.channels:
        yield from ((channel, t) for t in channel.sources if t.confirmed and not t.crosstalk_of)


def _of_source(
    asset: Asset, channel: Channel, track: Track, of_others: float | None, settings: AlarmSettings
) -> Finding:
    presence = {"new_source": track.new, "persistent": track.persistent}
    if track.source == UNKNOWN:
        presence = {UNKNOWN: True, "unchecked_setup": track.suggested is not None}
    presence[UNDATED] = not track.dated
    rules, near = [rule for rule, met in presence.items() if met] or ["intermittent"], []
    urgency = _PRESENT + _APPEARED * (track.new and not track.from_the_start)

    for rule, trend in zip(GROWTH_RULES, (track.magnitude, track.rate_hz), strict=True):
        if trend and trend.ratio >= max(settings.growth_factor, trend.scatter):
            rules.append(rule)
        if trend and trend.ratio**2 >= settings.growth_factor:
            near.append(rule)
    urgency += _GROWING * (rules[-1] in GROWTH_RULES)
    sentences = [wording.source_reason(channel, track, rules)]

    if track.magnitude and of_others:
        ratio = track.magnitude.now / of_others
        if ratio**2 >= settings.outlier_factor:
            near.append(OUTLIER)
        if ratio >= settings.outlier_factor:
            rules.append(OUTLIER)
            urgency += _OUTLYING
            sentences.append(wording.outlier_reason(ratio, of_others, channel.unit))
    origin = (channel.name, track.source)
    weaker = [c.name for c in asset.channels if any(t.crosstalk_of == origin for t in c.sources)]
    if weaker:
        sentences.append(wording.crosstalk_reason(weaker))
    risk = 100 * settings.weight(track.source) * min(urgency, 1)
    finding = _finding(asset, channel, track, weaker, rules, risk, " ".join(sentences))
    return replace(finding, near=tuple(near))


def _of_faults(asset: Asset, now: datetime, settings: AlarmSettings) -> Iterator[Finding]:
    """One finding for each kind of fault, however many of the asset's channels have it."""
    faults: defaultdict[str, list[tuple[Channel, Track, str]]] = defaultdict(list)
    for channel in asset.channels:
        for track in (track for track in channel.faults if track.confirmed):
            faults[track.source].append((channel, track, wording.fault_reason(track)))
        row, time = channel.last_recording, channel.last_time
        since_s, until_s = _on_time(channel, settings)
        if (in_the_future := now.timestamp() < since_s) or now.timestamp() > until_s:
            silence = Track(
                source=OVERDUE,
                first_recording=row,
                last_recording=row,
                recording_before=row,
                first_seen=time,
                last_seen=time,
            )
            reason = wording.overdue_reason(channel, in_the_future=in_the_future)
            faults[OVERDUE].append((channel, silence, reason))
    for name, [(channel, track, reason), *others] in faults.items():
        siblings = [other.name for other, _, _ in others]
        reason += f" So too on {', '.join(siblings)}." if siblings else ""
        risk = 100 * settings.weight(name) * _PRESENT
        yield _finding(asset, channel, track, siblings, [name], risk, reason)


def _on_time(channel: Channel, settings: AlarmSettings) -> tuple[float, float]:
    """From when until when it is neither ahead of the clock nor overdue, in epoch seconds."""
    usual_days = channel.interval_days
    allowed_days = settings.overdue_factor * usual_days if usual_days else settings.overdue_days
    since = max(channel.last_time, channel.repaired or channel.last_time)
    return (
        channel.last_time.timestamp() - _CLOCK_SLACK_DAYS * _DAY_S,
        since.timestamp() + allowed_days * _DAY_S,
    )


def _finding(
    asset: Asset,
    channel: Channel,
    track: Track,
    siblings: list[str],
    rules: list[str],
    risk: float,
    reason: str,
) -> Finding:
    return Finding(
        asset=asset.name,
        channel=channel.name,
        also_on=", ".join(siblings),
        source=track.source,
        rules=tuple(rules),
        risk=round(risk),
        reason=reason,
        next_step=wording.next_step(track, rules),
        first_recording=track.first_recording,
        recording=track.last_recording,
        first_seen=track.first_seen,
        last_seen=track.last_seen,
        unit=channel.unit,
        magnitude=track.magnitude.now if track.magnitude else None,
        rate_hz=track.rate_hz.now if track.rate_hz else None,
    )
