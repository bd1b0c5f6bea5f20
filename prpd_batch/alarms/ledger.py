"""Alarms: findings with a memory, so that each is announced once, and again only if it worsens."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import xxhash
from msgspec.structs import asdict, replace

from prpd_batch.alarms.records import (
    GROWTH_RULES,
    LEVELS,
    OUTLIER,
    OVERDUE,
    UNDATED,
    UNDIAGNOSED,
    Alarm,
    Finding,
)
from prpd_batch.alarms.settings import AlarmSettings


def by_risk(alarms: Iterable[Alarm]) -> list[Alarm]:
    return sorted(alarms, key=lambda alarm: (-alarm.risk, alarm.asset, alarm.channel, alarm.source))


def reconcile(
    alarms: Sequence[Alarm],
    findings: Sequence[Finding],
    now: datetime,
    settings: AlarmSettings,
    model: str,
    model_simulated: bool,
    simulated: Collection[str],
) -> Iterator[tuple[int | None, Alarm]]:
    """Each of the standing `alarms` by its position, brought up to date, and new ones by None.

    `simulated` names the assets whose recordings are.
    """
    # Until its recordings are diagnosed, as after a change of model, nothing clears on an asset.
    blind = {finding.asset for finding in findings if finding.source == UNDIAGNOSED}
    held = [alarm.asset in blind and alarm.source not in (UNDIAGNOSED, OVERDUE) for alarm in alarms]
    matches = _match(alarms, findings)
    for number, finding in enumerate(findings):
        facts: dict[str, Any] = asdict(finding) | {
            "level": next(name for name, lowest in LEVELS.items() if finding.risk >= lowest),
            "model": model,
            "simulated": model_simulated or finding.asset in simulated,
        }
        if (position := matches.get(number)) is None:
            identity = (finding.asset, finding.channel, finding.source, finding.first_seen)
            digest = xxhash.xxh3_64_hexdigest(ascii(identity).encode())[:10]
            yield None, Alarm(**facts, id=digest, raised=now, **_told(finding, finding.rules, now))
            continue
        alarm = alarms[position]
        if news := _worsening(alarm, finding, settings):
            told = _told(finding, news, now, alarm)
            yield position, replace(alarm, **facts, **told)
        elif held[position]:
            yield position, alarm
        else:
            known = tuple(rule for rule in alarm.known_rules if rule in finding.near)
            yield position, replace(alarm, **facts, known_rules=known)
    for position in sorted(set(range(len(alarms))) - set(matches.values())):
        yield position, alarms[position] if held[position] else closed(alarms[position], now)


def closed(alarm: Alarm, now: datetime) -> Alarm:
    return replace(alarm, state="closed", changed=now, news=(), reported=False)


def acknowledged(alarm: Alarm) -> Alarm:
    return replace(
        alarm, state="acknowledged", known_magnitude=alarm.magnitude, known_rate_hz=alarm.rate_hz
    )


def _told(
    finding: Finding, news: tuple[str, ...], now: datetime, earlier: Alarm | None = None
) -> dict[str, Any]:
    untold = earlier.news if earlier and not earlier.reported else ()
    known = (*(earlier.known_rules if earlier else ()), *finding.rules)
    return {
        "state": "open",
        "changed": now,
        "news": tuple(dict.fromkeys((*untold, *news))),
        "reported": False,
        "known_rules": tuple(rule for rule in finding.near if rule in known),
        "known_magnitude": finding.magnitude,
        "known_rate_hz": finding.rate_hz,
    }


def _worsening(alarm: Alarm, finding: Finding, settings: AlarmSettings) -> tuple[str, ...]:
    news = [rule for rule in (*GROWTH_RULES, OUTLIER) if rule not in alarm.known_rules]
    levels = [(alarm.known_magnitude, finding.magnitude), (alarm.known_rate_hz, finding.rate_hz)]
    for rule, (known, now) in zip(GROWTH_RULES, levels, strict=True):
        if known and now and now >= known * settings.growth_factor:
            news.append(rule)
    news = [rule for rule in finding.rules if rule in news]
    # An acknowledged fault of one channel does not cover its spread to another.
    if finding.source in finding.rules and not finding.channels <= alarm.channels:
        news.append(finding.source)
    return tuple(news)


def _match(alarms: Sequence[Alarm], findings: Sequence[Finding]) -> dict[int, int]:
    """By the position of a finding, that of the alarm which it continues."""
    by_recording = {(a.source, a.first_recording): n for n, a in enumerate(alarms)}
    by_asset: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for position, alarm in enumerate(alarms):
        by_asset[alarm.asset, alarm.source].append(position)
    # The same first recording carries an alarm across an edit of its asset's name or its times.
    matches = {
        number: by_recording[key]
        for number, finding in enumerate(findings)
        if (key := (finding.source, finding.first_recording)) in by_recording
    }
    taken = set(matches.values())
    for number, finding in enumerate(findings):
        for position in by_asset[finding.asset, finding.source]:
            alarm = alarms[position]
            # Copying files moves their mtimes, so undated sightings never count as later ones.
            is_later = finding.first_seen > alarm.last_seen and UNDATED not in finding.rules
            if number in matches or position in taken or is_later:
                continue
            if finding.channels & alarm.channels:
                matches[number] = position
                taken.add(position)
    return matches
