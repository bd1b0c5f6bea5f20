"""An alarm as the pages show it, and an asset's standing."""

from collections.abc import Sequence
from dataclasses import dataclass

from prpd_batch.alarms.records import LEVELS, UNCHECKED, Alarm, Asset, Track
from prpd_batch.alarms.wording import plain
from prpd_batch.pd.verdict import HEALTHY_STATUSES

# From the gravest, with what the pages call them.
STANDINGS = {
    **{level: f"{level} risk" for level in LEVELS},
    "unconfirmed": "unconfirmed",
    "acknowledged": "acknowledged",
    "repaired": "repaired, not yet recorded",
    "quiet": "no PD",
}


@dataclass(frozen=True)
class AlarmView:
    alarm: Alarm
    track: Track | None  # None for a fault of the measurement

    @classmethod
    def of(cls, alarm: Alarm, asset: Asset | None) -> "AlarmView":
        channels = [one for one in (asset.channels if asset else ()) if one.name == alarm.channel]
        tracks = (track for channel in channels for track in channel.sources)
        return cls(alarm, next((track for track in tracks if track.source == alarm.source), None))

    @property
    def tone(self) -> str:
        return self.alarm.level if self.alarm.state == "open" else "acknowledged"

    @property
    def source(self) -> str:
        return UNCHECKED if "unchecked_setup" in self.alarm.rules else self.alarm.source

    @property
    def tags(self) -> dict[str, str]:
        """The rules in words. A source that was there when recording began is not called new."""
        tags = {rule: plain(rule) for rule in self.alarm.rules}
        if self.track and self.track.from_the_start and tags.pop("new_source", None):
            tags["from_the_start"] = "from the first recording"
        elif self.track and self.track.seen_before and "new_source" in tags:
            tags["new_source"] = "has come back"
        return {
            rule: tags[rule] for rule in tags if rule not in (self.alarm.source, "unchecked_setup")
        }


def standing(asset: Asset, alarms: Sequence[Alarm]) -> str:
    """`alarms` are the asset's own, by risk. Only a diagnosis of no PD makes it quiet."""
    if opened := [alarm for alarm in alarms if alarm.state == "open"]:
        return opened[0].level
    if asset.unconfirmed():
        return "unconfirmed"
    if alarms:
        return "acknowledged"
    if any(channel.awaits_recording for channel in asset.channels):
        return "repaired"
    healthy = all(channel.last_status in HEALTHY_STATUSES for channel in asset.channels)
    return "quiet" if healthy else "unconfirmed"
