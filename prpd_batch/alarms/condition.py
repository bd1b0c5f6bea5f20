"""What an asset's history amounts to today. It changes only when that history does."""

from datetime import datetime

import msgspec

UNKNOWN, UNDIAGNOSED, OVERDUE, CLIPPED = "unknown", "undiagnosed", "overdue", "clipped"


class Trend(msgspec.Struct, frozen=True):
    """A source's magnitude or rate, now and at the lowest that it has held."""

    now: float
    before: float | None = None  # None until there is a history to compare with
    before_time: datetime | None = None
    scatter: float = 1.0  # the factor that its own ups and downs could account for

    @property
    def ratio(self) -> float:
        return self.now / self.before if self.before else 1.0


class Track(msgspec.Struct):
    """A source, or a fault of the measurement, that a channel shows and has not cleared of."""

    source: str
    first_recording: int
    last_recording: int
    first_seen: datetime
    last_seen: datetime
    seen: int  # in so many of the recordings since it was first seen ...
    of: int  # ... that could have shown it
    from_the_start: bool
    confirmed: bool
    new: bool
    persistent: bool
    magnitude: Trend | None = None
    rate_hz: Trend | None = None
    echo_of: tuple[str, str] | None = None  # the channel and source whose cross-talk it is


class Channel(msgspec.Struct):
    name: str
    unit: str
    recordings: int
    last_recording: int
    last_time: datetime
    last_status: str  # or `undiagnosed`
    interval_days: float | None  # between the days on which it usually records
    sources: list[Track]
    faults: list[Track]


class Asset(msgspec.Struct):
    name: str
    medium: str
    simulated: bool
    channels: list[Channel]
    stamp: int = 0  # changes with any of its recordings

    def unconfirmed(self) -> list[tuple[Channel, Track]]:
        """What has been seen, but not yet often enough for an alarm."""
        return [
            (channel, track)
            for channel in self.channels
            for track in (*channel.sources, *channel.faults)
            if not track.confirmed and not track.echo_of
        ]

    @property
    def latest(self) -> Channel:
        return max(self.channels, key=lambda channel: channel.last_time)
