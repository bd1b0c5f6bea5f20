"""What an engineer says of alarms: that one is known, or that an asset was repaired."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.ledger import acknowledged, closed
from prpd_batch.errors import UsageError
from prpd_batch.settings import require_known
from prpd_batch.store.feedback import Cells
from prpd_batch.store.recordings import RECORDINGS


def acknowledge(assessment: Assessment, alarm_ids: Iterable[str], *, withdraw: bool) -> list[Cells]:
    """Change the assessment's alarms. A withdrawal opens one again, but is no news."""
    alarms, entries = assessment.alarms, []
    states = ["acknowledged"] if withdraw else ["open", "acknowledged"]
    rows = {alarm.id: row for row, alarm in alarms.items() if alarm.state in states}
    for alarm_id in dict.fromkeys(text.strip().lower() for text in alarm_ids):
        if alarm_id not in rows:
            raise UsageError(
                f"No {states[0]} alarm has the id {alarm_id!r}. `prpd-batch status` lists them."
            )
        alarm = alarms[rows[alarm_id]]
        alarms[rows[alarm_id]] = replace(alarm, state="open") if withdraw else acknowledged(alarm)
        entries.append(
            {
                "action": "unacknowledge" if withdraw else "acknowledge",
                "asset": alarm.asset,
                "channel": alarm.channel,
                "subject": alarm.id,
                "recording": alarm.recording,
                "labels": alarm.source,
            }
        )
    return entries


def repair(
    assessment: Assessment, name: str, channel: str | None, on: datetime | None, *, withdraw: bool
) -> list[Cells]:
    """Close the assessment's alarms that began before the repair, by default before now.

    What is still seen afterwards is a new alarm, whatever was acknowledged.
    """
    numbers = {asset.name: number for number, asset in assessment.outlines.items()}
    require_known([name], sorted(numbers), "--repaired", "asset")
    [asset] = assessment.read_assets([numbers[name]]).values()
    channels = {one.name: one for one in asset.channels}
    if channel is not None:
        require_known([channel], channels, name, "channel")
        channels = {channel: channels[channel]}
    on = on or assessment.now
    if on > assessment.now:
        raise UsageError(
            f"{on:%Y-%m-%d %H:%M} UTC is in the future. Note a repair once it is done."
        )
    if withdraw:
        channels = {key: one for key, one in channels.items() if one.repaired}
        if not channels:
            raise UsageError(f"No repair of {name} has been noted.")
    for row, alarm in assessment.alarms.items():
        is_mended = alarm.asset == name and alarm.channel in channels and alarm.first_seen < on
        if is_mended and alarm.state != "closed" and not withdraw:
            assessment.alarms[row] = closed(alarm, assessment.now)
    rows = [one.last_recording for one in channels.values()]
    hashes = RECORDINGS.read(assessment.evidence.snapshot, ["hash"], rows)["hash"]
    return [
        {
            "action": "unrepair" if withdraw else "repair",
            "asset": name,
            "channel": one.name,
            "recording": one.last_recording,
            "hash": digest,
            "repaired": (one.repaired if withdraw and one.repaired else on).replace(tzinfo=None),
        }
        for one, digest in zip(channels.values(), hashes, strict=True)
    ]
