"""Alarms in words, for the terminal and the pages alike."""

from collections.abc import Iterable, Sequence

from prpd_batch.alarms.condition import UNDIAGNOSED, Asset
from prpd_batch.alarms.findings import Finding
from prpd_batch.alarms.ledger import Alarm

LISTED = 20


def by_risk(alarms: Iterable[Alarm]) -> list[Alarm]:
    return sorted(alarms, key=lambda alarm: (-alarm.risk, alarm.asset, alarm.channel, alarm.source))


def place(finding: Finding) -> str:
    return f"{finding.asset}, {finding.channel}" if finding.channel else finding.asset


def alarm_lines(alarms: Sequence[Alarm]) -> list[str]:
    lines = [f"  {a.id}  risk {a.risk:>3}  {place(a)}: {a.reason}" for a in alarms[:LISTED]]
    if len(alarms) > LISTED:
        lines.append(f"  ... and {len(alarms) - LISTED:,} more; --json lists them all.")
    return lines


def count_undiagnosed(assets: Iterable[Asset]) -> int:
    faults = (track for asset in assets for channel in asset.channels for track in channel.faults)
    return sum(track.seen for track in faults if track.source == UNDIAGNOSED)


def caveats(
    assets: Iterable[Asset], model: str, model_simulated: bool, withheld: bool
) -> list[str]:
    """What a reader must know before trusting any figure."""
    fleet = list(assets)
    undiagnosed = count_undiagnosed(fleet)
    simulated, notes = sum(asset.simulated for asset in fleet), []
    if not fleet:
        notes.append("The store has no recordings. Run `prpd-batch ingest ARCHIVE`.")
    if simulated:
        whose = "The" if simulated == len(fleet) else f"For {simulated:,} assets, the"
        notes.append(f"{whose} recordings are simulated.")
    if not model:
        notes.append("The store has no model, so nothing is diagnosed. Run `prpd-batch train`.")
    elif withheld and simulated < len(fleet):
        notes.append(
            f"{model} was fitted on simulated data, and is not applied to measured recordings. "
            f"Train on measured labels and promote that model, or insist with --model {model}."
        )
    elif model_simulated:
        notes.append(f"{model} was fitted on simulated data.")
    if model and undiagnosed:
        notes.append(f"{undiagnosed:,} recordings have NO diagnosis.")
    return notes
