"""What an asset's page shows of each of its channels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.records import Channel, Track
from prpd_batch.reporting.pages.charts import Strip, TrendChart, strip, trend_chart
from prpd_batch.reporting.pages.folder import Folder
from prpd_batch.reporting.pages.library import Library
from prpd_batch.reporting.pages.recordings import RecordingView, view_recordings
from prpd_batch.store.snapshot import Snapshot

_CHANNELS, _RECORDINGS = 12, 5  # the most that are drawn for an asset, and for a channel


@dataclass(frozen=True)
class SourceView:
    track: Track
    probability: float | None  # at its last sighting
    magnitude: TrendChart | None
    rate: TrendChart | None


@dataclass(frozen=True)
class ChannelView:
    channel: Channel
    strip: Strip
    sources: list[SourceView]
    recordings: list[RecordingView]


def view_channels(
    folder: Folder,
    snapshot: Snapshot,
    assessment: Assessment,
    library: Library,
    assets: Sequence[int],
) -> Iterator[tuple[int, list[ChannelView]]]:
    """Those with the gravest sources come first."""
    weight = assessment.basis.settings.weight
    chosen = {}
    for number, histories in assessment.evidence.histories(assets):
        pairs = list(zip(assessment.assets[number].channels, histories, strict=True))
        pairs.sort(
            key=lambda pair: (
                -max((weight(t.source) for t in pair[0].sources if not t.crosstalk_of), default=0)
            )
        )
        chosen[number] = pairs[:_CHANNELS]
    rows = {row for pairs in chosen.values() for channel, _ in pairs for row in _shown(channel)}
    recordings = view_recordings(folder, snapshot, assessment, library, sorted(rows))
    for number, pairs in chosen.items():
        views = [
            ChannelView(
                channel,
                strip(history),
                [_source(track, recordings) for track in channel.sources],
                [recordings[row] for row in _shown(channel)],
            )
            for channel, history in pairs
        ]
        yield number, views


def _shown(channel: Channel) -> list[int]:
    """The latest recording, and the last sighting of any source that it lacks."""
    tracks = sorted(channel.sources, key=lambda track: (track.confirmed, track.last_seen))
    rows = [channel.last_recording, *(track.last_recording for track in tracks[::-1])]
    return list(dict.fromkeys(rows))[:_RECORDINGS]


def _source(track: Track, recordings: dict[int, RecordingView]) -> SourceView:
    series, last = track.series, recordings.get(track.last_recording)
    charts = (
        trend_chart(series.time_ns, values, trend.before if trend else None)
        for values, trend in ((series.magnitude, track.magnitude), (series.rate_hz, track.rate_hz))
    )
    probability = last.probability.get(track.source) if last else None
    return SourceView(track, probability, *charts)
