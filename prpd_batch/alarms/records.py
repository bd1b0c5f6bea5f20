"""An asset's condition, which changes only with its history, and the alarms that rest on it."""

from datetime import datetime

import msgspec

UNKNOWN, UNDIAGNOSED, OVERDUE, CLIPPED = "unknown", "undiagnosed", "overdue", "clipped"
# The status `unknown`, where the model is not checked and where there is too little to judge.
UNCHECKED, TOO_LITTLE = "unchecked", "too_little"

GROWTH_RULES = ("magnitude_doubled", "rate_doubled")
OUTLIER, UNDATED = "outlier", "undated"
LEVELS = {"high": 50, "medium": 25, "low": 0}  # from this risk on
STATES = ("open", "acknowledged", "closed")


class Series(msgspec.Struct, frozen=True):
    """A source in some of a channel's recordings. None where a value cannot be compared."""

    recordings: list[int] = []
    time_ns: list[int] = []
    magnitude: list[float | None] = []
    rate_hz: list[float | None] = []


class Trend(msgspec.Struct, frozen=True):
    """A source's magnitude or rate, now and at the lowest that it has held."""

    now: float
    before: float | None = None  # None until there is a history to compare with
    before_time: datetime | None = None
    scatter: float = 1.0  # the factor that its own ups and downs could account for

    @property
    def ratio(self) -> float:
        return self.now / self.before if self.before else 1.0


class Track(msgspec.Struct, kw_only=True):
    """A source, or a fault of the measurement, that a channel shows and has not cleared of."""

    source: str
    first_recording: int
    last_recording: int
    recording_before: int  # the channel's last before `first_recording`, else that one
    first_seen: datetime
    last_seen: datetime
    seen: int = 1  # in so many of the recordings since it was first seen ...
    of: int = 1  # ... that could have shown it
    seen_before: int = 0  # in sightings that had cleared, or were never confirmed
    from_the_start: bool = False
    dated: bool = True  # no sighting's time is a mere mtime
    confirmed: bool = True
    new: bool = False
    persistent: bool = False
    suggested: str | None = None  # by a model that is not checked here; may be empty
    separated: bool = False  # its magnitude and rate are its own, not those of all activity
    series: Series = Series()
    magnitude: Trend | None = None
    rate_hz: Trend | None = None
    crosstalk_of: tuple[str, str] | None = None  # the channel and source that it is a copy of

    @property
    def title(self) -> str:
        return self.source if self.suggested is None else UNCHECKED

    @property
    def growth(self) -> float:
        return max([1.0, *(trend.ratio for trend in (self.magnitude, self.rate_hz) if trend)])


class Channel(msgspec.Struct):
    name: str
    unit: str
    setup: str  # as the manifest names it
    recordings: int
    undated: int  # recordings whose time is a mere mtime
    recent: list[int]  # its latest recordings, in order of time
    last_time: datetime
    last_status: str  # one of history.VERDICTS
    interval_days: float | None  # between the days on which it usually records
    repaired: datetime | None  # earlier recordings do not count
    sources: list[Track]
    faults: list[Track]

    @property
    def last_recording(self) -> int:
        return self.recent[-1]

    @property
    def awaits_recording(self) -> bool:
        """Whether nothing has been recorded since a repair."""
        return self.repaired is not None and self.last_time < self.repaired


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
            if not track.confirmed and not track.crosstalk_of
        ]

    @property
    def latest(self) -> Channel:
        return max(self.channels, key=lambda channel: channel.last_time)

    @property
    def undiagnosed(self) -> int:
        faults = (track for channel in self.channels for track in channel.faults)
        return sum(track.seen for track in faults if track.source == UNDIAGNOSED)


type Peers = tuple[str, str, str, str, bool]  # source, medium, unit, set-up, whether separated


class Outline(msgspec.Struct, array_like=True, gc=False):
    """What the fleet as a whole needs of an asset, which is quick to read for thousands."""

    name: str
    stamp: int  # changes with any of its recordings
    simulated: bool
    undiagnosed: int
    undated: int
    suggested: bool  # a model that is not checked here has named a source
    last_time: datetime
    latest: list[int]  # the last recording of each channel, and the last sighting of each source
    magnitudes: list[tuple[Peers, float]]  # of the sources that compare with other assets'
    steady_s: tuple[float, float]  # between these times, no channel becomes or ceases to be overdue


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

    @property
    def channels(self) -> set[str]:
        return {self.channel, *filter(None, self.also_on.split(", "))}


class Alarm(Finding, frozen=True, kw_only=True):
    id: str
    state: str
    level: str
    model: str
    simulated: bool  # its recordings or the model
    raised: datetime
    changed: datetime  # when it was last raised, worsened or closed
    news: tuple[str, ...]  # the rules behind that; none for closing
    reported: bool  # whether a report has told of that
    # What the engineer was last told, or acknowledged. Only what is worse than this is news.
    known_rules: tuple[str, ...]
    known_magnitude: float | None
    known_rate_hz: float | None
