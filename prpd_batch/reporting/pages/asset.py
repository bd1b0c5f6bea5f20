"""An asset's page: its alarms, and for each channel its history, trends and recordings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.history import History, moment
from prpd_batch.alarms.records import Alarm, Channel, Track
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.alarms.wording import caveats
from prpd_batch.reporting.pages.alarms import STANDINGS, AlarmView, standing
from prpd_batch.reporting.pages.charts import Strip, strip, trend_chart
from prpd_batch.reporting.pages.folder import Folder, asset_page, digest
from prpd_batch.reporting.pages.library import Library
from prpd_batch.reporting.pages.recordings import view_recordings
from prpd_batch.reporting.pages.render import write_page
from prpd_batch.store.feedback import FeedbackEntry, own_entries, read_feedback
from prpd_batch.store.models import current_model
from prpd_batch.terminal import progress

_ASSETS_AT_ONCE, _CHANNELS, _NOTES_SHOWN = 500, 12, 20


@dataclass(frozen=True)
class ChannelView:
    channel: Channel
    strip: Strip
    times: dict[int, int]  # of the recordings that can be opened, by row, in order, in seconds
    baselines: dict[str, int]  # by source, the recording to compare its last sighting with
    pair: tuple[int, int]  # the recordings that the page opens with

    @classmethod
    def of(cls, channel: Channel, history: History, settings: AlarmSettings) -> "ChannelView":
        cells, rows = strip(history), history.recordings.tolist()
        baselines = {track.source: _baseline(track, rows) for track in channel.sources}
        listed = {*cells.rows, *baselines.values()}
        listed.update(*(track.series.recordings for track in channel.sources))
        seconds = zip(rows, (history.time_ns // 10**9).tolist(), strict=True)
        pair = (cells.rows[0], channel.last_recording)
        if gravest := max(channel.sources, key=lambda t: _gravity(t, settings), default=None):
            pair = (baselines[gravest.source], channel.last_recording)
        return cls(channel, cells, {row: s for row, s in seconds if row in listed}, baselines, pair)

    @property
    def featured(self) -> set[int]:
        return {*self.pair[1:], *(track.last_recording for track in self.channel.sources)}


def write_asset_pages(
    folder: Folder, assessment: Assessment, alarms: Mapping[str, Sequence[Alarm]]
) -> None:
    snapshot, basis, assets = assessment.evidence.snapshot, assessment.basis, assessment.assets
    library = Library(snapshot)
    option = "" if basis.model == (current_model(snapshot) or "") else f" --model {basis.model}"
    entries = read_feedback(snapshot, own_entries(snapshot))
    acknowledgements = {one.subject: one for one in entries if one.action == "acknowledge"}
    notes: defaultdict[str, list[FeedbackEntry]] = defaultdict(list)
    for entry in entries[::-1]:
        notes[entry.asset].append(entry)
    made_from = {
        number: digest(
            asset,
            [(a.id, a.state, a.risk, a.reason, a.raised) for a in alarms.get(asset.name, [])],
            notes[asset.name],
            library.digest,
            option,
        )
        for number, asset in assets.items()
    }
    due = [n for n in assets if not folder.is_current(asset_page(assets[n].name), made_from[n])]
    with progress("Writing pages", len(due)) as advance:
        for batch in batched(due, _ASSETS_AT_ONCE):
            channels = _view_channels(assessment, batch)
            views = [view for own in channels.values() for view in own]
            rows = sorted({row for view in views for row in view.times})
            featured = sorted({row for view in views for row in view.featured})
            recordings = view_recordings(folder, assessment.evidence, library, rows, featured)
            for number, own in channels.items():
                asset, standing_alarms = assets[number], alarms.get(assets[number].name, [])
                write_page(
                    folder,
                    asset_page(asset.name),
                    "asset.html",
                    made_from[number],
                    asset=asset,
                    standing=standing(asset, standing_alarms),
                    standings=STANDINGS,
                    alarms=[AlarmView.of(alarm, asset) for alarm in standing_alarms],
                    acknowledgements=acknowledgements,
                    channels=own,
                    recordings={row: recordings[row] for view in own for row in view.times},
                    trend_chart=trend_chart,
                    notes=notes[asset.name][:_NOTES_SHOWN],
                    caveats=caveats(
                        [assessment.outlines[number]], basis.model, basis.model_simulated
                    ),
                    now=assessment.now,
                    model=basis.model,
                    classes=basis.classes,
                    model_option=option,
                )
                advance(1)


def _view_channels(assessment: Assessment, assets: Sequence[int]) -> dict[int, list[ChannelView]]:
    """Of an asset with many channels, those with the gravest sources."""
    settings, views = assessment.basis.settings, {}
    for number, histories in assessment.evidence.histories(assets):
        channels = assessment.assets[number].channels
        gravity = [max((_gravity(t, settings) for t in c.sources), default=0) for c in channels]
        chosen = sorted(range(len(channels)), key=lambda n: -gravity[n])[:_CHANNELS]
        views[number] = [
            ChannelView.of(channels[n], histories[n], settings) for n in sorted(chosen)
        ]
    return views


def _gravity(track: Track, settings: AlarmSettings) -> float:
    is_alarm = track.confirmed and not track.crosstalk_of
    return settings.weight(track.source) * (1 + (track.growth >= settings.growth_factor)) + is_alarm


def _baseline(track: Track, rows: list[int]) -> int:
    """The recording from which the source has grown most, else the last before it appeared."""
    trends = [trend for trend in (track.magnitude, track.rate_hz) if trend and trend.before_time]
    if trend := max(trends, key=lambda one: one.ratio, default=None):
        times: list[object] = list(map(moment, track.series.time_ns))
        return track.series.recordings[times.index(trend.before_time)]
    return rows[max(rows.index(track.first_recording) - 1, 0)]
