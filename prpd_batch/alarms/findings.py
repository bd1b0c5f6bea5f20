"""The alarm rules: what is wrong in a fleet at one moment, why, and how much it matters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import msgspec
import numpy as np

from prpd_batch.alarms.advice import next_step
from prpd_batch.alarms.condition import OVERDUE, UNKNOWN, Asset, Channel, Track, Trend
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.pd.units import format_magnitude

GROWTH_RULES = ("magnitude_doubled", "rate_doubled")
OUTLIER = "outlier"
LEVELS = {"high": 50, "medium": 25, "low": 0}  # from this risk on

# Risk is 100 x the weight x the sum of these, to at most 1. Magnitude itself plays no part.
_PRESENT, _APPEARED, _GROWING, _OUTLYING = 0.5, 0.2, 0.4, 0.15
_CLOCK_SLACK = timedelta(days=2)
_FAULTS = {
    "undiagnosed": "There is no diagnosis, so discharges cannot be ruled out,",
    "no_signal": "There is no pulse at all, not even noise,",
    "phase_unreliable": "Phase does not follow the voltage, so no source can be told,",
    "clipped": "Pulses are clipped, which hides growth,",
}

type _Kind = tuple[str, str, str]  # source, medium, unit


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One source or fault of one asset, with every rule that it meets."""

    asset: str
    channel: str
    also_on: str = ""  # sibling channels with the same pulses, or the same fault
    source: str
    rules: tuple[str, ...]
    near: tuple[str, ...] = ()  # rules that it meets, or would with half the margin
    risk: int
    reason: str
    next_step: str
    first_recording: int
    recording: int  # the latest that shows it
    first_seen: datetime
    last_seen: datetime
    unit: str
    magnitude: float | None = None
    rate_hz: float | None = None


def level(risk: int) -> str:
    return next(name for name, lowest in LEVELS.items() if risk >= lowest)


def find(assets: Sequence[Asset], now: datetime, settings: AlarmSettings) -> list[Finding]:
    peers: defaultdict[_Kind, dict[str, float]] = defaultdict(dict)
    for asset in assets:
        for channel, track in _own_sources(asset):
            if track.magnitude:
                like = peers[track.source, asset.medium, channel.unit]
                like[asset.name] = max(track.magnitude.now, like.get(asset.name, 0))
    usual = {
        kind: _usual_magnitudes(like)
        for kind, like in peers.items()
        if len(like) > settings.outlier_peers
    }
    findings = []
    for asset in assets:
        for channel, track in _own_sources(asset):
            of_others = usual.get((track.source, asset.medium, channel.unit), {}).get(asset.name)
            findings.append(_of_source(asset, channel, track, of_others, settings))
        findings += _of_faults(asset, now, settings)
    return findings


def _usual_magnitudes(like: dict[str, float]) -> dict[str, float]:
    """For each asset, the 90th percentile of the others."""
    ranked = sorted(like, key=like.__getitem__)
    rank = int(np.ceil(0.9 * (len(ranked) - 1))) - 1
    return {name: like[ranked[rank + (own <= rank)]] for own, name in enumerate(ranked)}


def _own_sources(asset: Asset) -> Iterator[tuple[Channel, Track]]:
    for channel in asset.channels:
        yield from ((channel, t) for t in channel.sources if t.confirmed and not t.echo_of)


def _of_source(
    asset: Asset, channel: Channel, track: Track, of_others: float | None, settings: AlarmSettings
) -> Finding:
    rules = [
        rule for rule, met in (("new_source", track.new), ("persistent", track.persistent)) if met
    ]
    rules = [UNKNOWN] if track.source == UNKNOWN else rules or ["intermittent"]
    name = "an unknown pattern" if track.source == UNKNOWN else track.source
    sentences, near = [], []
    urgency = _PRESENT + _APPEARED * (track.new and not track.from_the_start)

    for rule, trend in zip(GROWTH_RULES, (track.magnitude, track.rate_hz), strict=True):
        if trend and trend.ratio >= max(settings.growth_factor, trend.scatter):
            rules.append(rule)
            sentences.append(_growth(trend, name, channel.unit if rule == GROWTH_RULES[0] else ""))
        if trend and trend.ratio**2 >= settings.growth_factor:
            near.append(rule)
    urgency += _GROWING * bool(sentences)
    subject = "A pattern that the model cannot name" if track.source == UNKNOWN else name
    sentences.append(_presence(track, "It" if sentences else subject))

    if track.magnitude and of_others:
        ratio = track.magnitude.now / of_others
        if ratio**2 >= settings.outlier_factor:
            near.append(OUTLIER)
        if ratio >= settings.outlier_factor:
            rules.append(OUTLIER)
            urgency += _OUTLYING
            sentences.append(
                f"It is {ratio:.1f} times the {format_magnitude(of_others, channel.unit)} "
                "that nine in ten like assets with this source stay under."
            )
    origin = (channel.name, track.source)
    echoes = [c.name for c in asset.channels if any(t.echo_of == origin for t in c.sources)]
    if echoes:
        sentences.append(f"The same pulses show weaker on {', '.join(echoes)}, 120° away.")
    risk = 100 * settings.weight(track.source) * min(urgency, 1)
    finding = _finding(asset, channel, track, echoes, rules, risk, " ".join(sentences))
    return msgspec.structs.replace(finding, near=tuple(near))


def _presence(track: Track, subject: str) -> str:
    day, share = f"{track.first_seen:%Y-%m-%d}", f"{track.seen:,} of {track.of:,}"
    if track.of == 1:
        which = "is in the only" if track.from_the_start else "appeared in the latest"
        return f"{subject} {which} usable recording, of {day}."
    if track.from_the_start:
        return f"{subject} has been there from the first recording ({day}), in {share}."
    return f"{subject} appeared on {day}, and is in {share} recordings from then on."


def _growth(trend: Trend, name: str, unit: str) -> str:
    """Of a magnitude in `unit`, or with none, of a rate."""
    before, now = (
        format_magnitude(value or 0, unit) if unit else format_rate(value or 0)
        for value in (trend.before, trend.now)
    )
    return (
        f"The {'magnitude' if unit else 'pulse rate'} of {name} has grown {trend.ratio:.1f} times "
        f"since {trend.before_time:%Y-%m-%d}, from {before} to {now}."
    )


def format_rate(rate_hz: float) -> str:
    return f"{rate_hz:,.0f}/s" if rate_hz >= 100 else f"{rate_hz:.3g}/s"


def _of_faults(asset: Asset, now: datetime, settings: AlarmSettings) -> Iterator[Finding]:
    """One finding for each kind of fault, however many of the asset's channels have it."""
    faults: defaultdict[str, list[tuple[Channel, Track, str]]] = defaultdict(list)
    for channel in asset.channels:
        for track in (track for track in channel.faults if track.confirmed):
            count = f"{track.seen:,} of the last {track.of:,} recordings"
            where = count if track.of > 1 else "the latest recording"
            faults[track.source].append((channel, track, f"{_FAULTS[track.source]} in {where}."))
        if reason := _lateness(channel, now, settings):
            last, time = channel.last_recording, channel.last_time
            silence = Track(OVERDUE, last, last, time, time, 1, 1, False, True, False, False)
            faults[OVERDUE].append((channel, silence, reason))
    for name, [(channel, track, reason), *others] in faults.items():
        siblings = [other.name for other, _, _ in others]
        reason += f" So too on {', '.join(siblings)}." if siblings else ""
        risk = 100 * settings.weight(name) * _PRESENT
        yield _finding(asset, channel, track, siblings, [name], risk, reason)


def _lateness(channel: Channel, now: datetime, settings: AlarmSettings) -> str:
    last, usual_days = channel.last_time, channel.interval_days
    if last > now + _CLOCK_SLACK:
        return f"A recording is dated {last:%Y-%m-%d}, in the future, and hides newer ones."
    allowed_days = settings.overdue_factor * usual_days if usual_days else settings.overdue_days
    if (now - last) / timedelta(days=1) <= allowed_days:
        return ""
    rhythm = "day" if usual_days == 1 else f"{usual_days or 0:g} days"
    usually = f", though there is usually one every {rhythm}" if usual_days else ""
    return f"There has been no recording since {last:%Y-%m-%d}{usually}."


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
        next_step=next_step(track.source, rules),
        first_recording=track.first_recording,
        recording=track.last_recording,
        first_seen=track.first_seen,
        last_seen=track.last_seen,
        unit=channel.unit,
        magnitude=track.magnitude.now if track.magnitude else None,
        rate_hz=track.rate_hz.now if track.rate_hz else None,
    )
