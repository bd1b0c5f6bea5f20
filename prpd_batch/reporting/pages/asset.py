"""An asset's page: its alarms, and for each channel its history, trends and recordings."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.evidence import Evidence
from prpd_batch.alarms.history import moment
from prpd_batch.alarms.records import Alarm, Asset, Channel, Track
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.alarms.wording import caveats
from prpd_batch.reporting.pages.alarms import STANDINGS, AlarmView, standing
from prpd_batch.reporting.pages.charts import Strip, strip, trend_chart
from prpd_batch.reporting.pages.contents import Contents
from prpd_batch.reporting.pages.folder import Folder, asset_page, digest
from prpd_batch.reporting.pages.library import Library
from prpd_batch.reporting.pages.recordings import view_recordings
from prpd_batch.reporting.pages.render import write_page
from prpd_batch.store.feedback import FeedbackEntry, own_entries, read_feedback
from prpd_batch.store.models import current_model
from prpd_batch.terminal import progress

_ASSETS_AT_ONCE, _RECORDINGS_AT_ONCE = 5000, 40_000
_CHANNELS, _NOTES_SHOWN = 12, 20


@dataclass(frozen=True)
class ChannelView:
    channel: Channel
    strip: Strip
    times: dict[int, int]  # of the recordings that can be opened, by row, in order, in seconds
    baselines: dict[str, int]  # by source, the recording to compare its last sighting with
    pair: tuple[int, int]  # the recordings that the page opens with

    @classmethod
    def of(cls, channel: Channel, evidence: Evidence) -> "ChannelView":
        baselines = {track.source: _baseline(track) for track in channel.sources}
        rows, settings = _listed(channel), evidence.basis.settings
        in_order = sorted(zip(evidence.of("time", rows).tolist(), rows, strict=True))
        pair = (channel.recent[0], channel.last_recording)
        if gravest := max(channel.sources, key=lambda t: _gravity(t, settings), default=None):
            pair = (baselines[gravest.source], channel.last_recording)
        times = {row: time_ns // 10**9 for time_ns, row in in_order}
        return cls(channel, strip(evidence, channel.recent), times, baselines, pair)

    @property
    def featured(self) -> set[int]:
        return {*self.pair[1:], *(track.last_recording for track in self.channel.sources)}


def write_asset_pages(
    folder: Folder, assessment: Assessment, alarms: Mapping[str, Sequence[Alarm]]
) -> dict[int, str]:
    """Returns what each asset's page is made from."""
    evidence, basis, outlines = assessment.evidence, assessment.basis, assessment.outlines
    snapshot, library = evidence.snapshot, Library(evidence.snapshot)
    option = "" if basis.model == (current_model(snapshot) or "") else f" --model {basis.model}"
    entries = read_feedback(snapshot, own_entries(snapshot))
    acknowledgements = {one.subject: one for one in entries if one.action == "acknowledge"}
    notes: dict[str, list[FeedbackEntry]] = {}
    for entry in entries[::-1]:
        notes.setdefault(entry.asset, []).append(entry)
    # An asset with no alarm waits for its next recording to be set beside newer labels.
    alarming = {
        name: digest([(a.id, a.state, a.risk, a.reason, a.raised) for a in own], library.digest)
        for name, own in alarms.items()
    }
    made_from = {
        number: digest(one.name, one.stamp, alarming.get(one.name), notes.get(one.name), option)
        for number, one in outlines.items()
    }

    def write(number: int, asset: Asset, channels: list[ChannelView], contents: Contents) -> None:
        own = alarms.get(asset.name, [])
        write_page(
            folder,
            asset_page(asset.name),
            "asset.html",
            made_from[number],
            asset=asset,
            standing=standing(asset, own),
            standings=STANDINGS,
            alarms=[AlarmView.of(alarm, asset) for alarm in own],
            acknowledgements=acknowledgements,
            channels=channels,
            recordings=contents,
            trend_chart=trend_chart,
            notes=notes.get(asset.name, [])[:_NOTES_SHOWN],
            caveats=caveats([outlines[number]], basis.model, basis.model_simulated),
            now=assessment.now,
            model=basis.model,
            classes=basis.classes,
            model_option=option,
        )

    due = [
        n
        for n, key in made_from.items()
        if not folder.is_current(asset_page(outlines[n].name), key)
    ]
    with progress("Writing pages", len(due)) as advance:
        for batch in _batches(assessment, due):
            drawn = [channel for _, channels in batch.values() for channel in channels]
            evidence.keep_at_hand([row for channel in drawn for row in _listed(channel)])
            pages, holders, featured = [], dict[int, Contents](), set[int]()
            for number, (asset, channels) in batch.items():
                views = [ChannelView.of(channel, evidence) for channel in channels]
                contents = Contents(folder.read_page(asset_page(asset.name)))
                pages.append((number, asset, views, contents))
                holders |= {row: contents for view in views for row in view.times}
                featured.update(*(view.featured for view in views))
            view_recordings(folder, evidence, library, holders, featured)
            for page in pages:
                write(*page)
                advance(1)
            gc.collect()  # templates leave cycles, which hold on to whole pages
    return made_from


def _batches(
    assessment: Assessment, numbers: Sequence[int]
) -> Iterator[dict[int, tuple[Asset, list[Channel]]]]:
    """Assets with the channels to draw, in the order in which the store first met them."""
    batch, recordings = {}, 0
    for some in batched(sorted(numbers), _ASSETS_AT_ONCE):
        for number, asset in sorted(assessment.read_assets(some).items()):
            batch[number] = asset, _drawn(asset.channels, assessment.basis.settings)
            recordings += sum(len(channel.recent) for channel in batch[number][1])
            if recordings >= _RECORDINGS_AT_ONCE:
                yield batch
                batch, recordings = {}, 0
    if batch:
        yield batch


def _drawn(channels: Sequence[Channel], settings: AlarmSettings) -> list[Channel]:
    """Of many channels, those with the gravest sources."""
    gravity = [max((_gravity(t, settings) for t in c.sources), default=0) for c in channels]
    chosen = sorted(range(len(channels)), key=lambda n: -gravity[n])[:_CHANNELS]
    return [channels[n] for n in sorted(chosen)]


def _listed(channel: Channel) -> list[int]:
    """The recordings that can be opened."""
    tracks = channel.sources
    return list(
        {*channel.recent, *map(_baseline, tracks)}.union(*(t.series.recordings for t in tracks))
    )


def _gravity(track: Track, settings: AlarmSettings) -> float:
    is_alarm = track.confirmed and not track.crosstalk_of
    return settings.weight(track.source) * (1 + (track.growth >= settings.growth_factor)) + is_alarm


def _baseline(track: Track) -> int:
    """The recording from which the source has grown most, else the last before it appeared."""
    trends = [trend for trend in (track.magnitude, track.rate_hz) if trend and trend.before_time]
    if trend := max(trends, key=lambda one: one.ratio, default=None):
        times: list[object] = list(map(moment, track.series.time_ns))
        return track.series.recordings[times.index(trend.before_time)]
    return track.recording_before
