"""A pattern or an asset's trend as a Matplotlib figure, and a pattern's phase distributions."""

from collections.abc import Sequence
from difflib import get_close_matches

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.evidence import Basis, Evidence
from prpd_batch.alarms.history import History
from prpd_batch.alarms.levels import Levels
from prpd_batch.alarms.records import UNKNOWN
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location
from prpd_batch.pd.distributions import Distributions, distributions
from prpd_batch.pd.units import format_magnitude, parse_scale
from prpd_batch.reporting import plots
from prpd_batch.reporting.colours import INK, colour
from prpd_batch.store.lookup import Name, find_recording
from prpd_batch.store.patterns import PATTERNS, pattern_rows
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.views import Counts, read_counts


def plot_pattern(
    recording: Name,
    *,
    charge_scale: str | None = None,
    window: int = 0,
    axes: Axes | None = None,
    store: Location | None = None,
) -> Figure:
    """The PRPD plot of the recording at this path or row, by default at its largest scale."""
    snapshot = Store(store_location(store)).read()
    row = find_recording(snapshot, recording)
    pattern = _pattern(snapshot, row, charge_scale, window)
    about = RECORDINGS.read(snapshot, ["asset", "channel", "time", "origin"], [row]).iloc[0]
    axes = axes or pyplot.subplots(figsize=(7, 4.2), layout="constrained")[1]
    plots.draw_pattern(axes, pattern.counts, pattern.charge_scale, pattern.unit)
    title = [
        *(about["asset"], about["channel"], f"{about['time']:%Y-%m-%d %H:%M} UTC"),
        "simulated" if about["origin"] == "simulated" else "",
        f"{pattern.above_scale:,} pulses above the scale" if pattern.above_scale else "",
    ]
    plots.set_title(axes, ", ".join(filter(None, title)))
    return axes.get_figure(root=True)  # type: ignore[return-value]


def phase_distributions(
    recording: Name,
    *,
    charge_scale: str | None = None,
    window: int = 0,
    store: Location | None = None,
) -> Distributions:
    """Hn, Hqn and Hqmax of the pattern that `plot_pattern` shows, with skewness and kurtosis."""
    snapshot = Store(store_location(store)).read()
    return distributions(
        *_pattern(snapshot, find_recording(snapshot, recording), charge_scale, window)
    )


def plot_trend(
    asset: str,
    *,
    channel: str | None = None,
    model: str | None = None,
    store: Location | None = None,
) -> Figure:
    """Each source's magnitude and rate in all of an asset's recordings, and their own Q_IEC."""
    snapshot = Store(store_location(store)).read()
    evidence = Evidence(snapshot, basis := Basis.of(snapshot, load_catalog().alarms, model))
    histories = _histories(evidence, asset, channel)
    lines, colours, levels = {}, [], Levels(evidence)
    for history in histories:
        prefix = f"{history.channel}: " if len(histories) > 1 else ""
        meter = " (Q_IEC)" if history.unit == "C" else ""
        lines[f"{prefix}all pulses{meter}"] = levels.of_recordings(history.recordings)
        seen = {**history.named, UNKNOWN: history.unexplained}
        wanted = [(source, history.recordings[at]) for source, at in seen.items() if at.any()]
        for (source, _), series in zip(wanted, levels.measure(wanted), strict=True):
            lines[f"{prefix}{source}"] = series
        colours += [f"{INK}55", *(colour(source, basis.classes) for source, _ in wanted)]

    figure, (magnitude, rate) = pyplot.subplots(
        2, sharex=True, figsize=(8, 5), layout="constrained"
    )
    plots.draw_trends(magnitude, rate, lines, colours, histories[0].unit)
    notes = {
        "simulated recordings": any(history.simulated for history in histories),
        "model fitted on simulated data": basis.model_simulated,
        "some recordings have no diagnosis": not all(
            history.verdict.all() for history in histories
        ),
    }
    plots.set_title(magnitude, ", ".join([asset, *(note for note in notes if notes[note])]))
    return figure


def _pattern(snapshot: Snapshot, row: int, charge_scale: str | None, window: int) -> Counts:
    [(path, unit)] = RECORDINGS.read(snapshot, ["path", "unit"], [row]).itertuples(index=False)
    patterns = PATTERNS.read(snapshot, ["window", "charge_scale"], pattern_rows(snapshot, [row]))
    scales = patterns["charge_scale"][patterns["window"] == window]
    if scales.empty:
        raise UsageError(f"{path} has windows 0 to {patterns['window'].max()}, not {window}.")
    if charge_scale is None:
        return read_counts(snapshot, int(scales.index[-1]))
    asked = parse_scale(charge_scale, unit)
    if asked.unit != unit or asked.value not in scales.to_numpy():
        known = ", ".join(format_magnitude(scale, unit) for scale in scales)
        raise UsageError(f"{path} is stored at {known}, not at {charge_scale}.")
    return read_counts(snapshot, int(scales.index[scales == asked.value][0]))


def _histories(evidence: Evidence, asset: str, channel: str | None) -> Sequence[History]:
    found = [h for _, own in evidence.histories([evidence.strings.number(asset)]) for h in own]
    if not found:
        names = [
            one.name for one in assess(evidence.snapshot, evidence.basis.settings).outlines.values()
        ]
        near = get_close_matches(asset, names, n=1, cutoff=0)
        raise UsageError(
            f"There is no asset {asset!r}." + (f" Did you mean {near[0]!r}?" if near else "")
        )
    chosen = [history for history in found if channel in (None, history.channel)]
    if len({history.unit for history in chosen}) != 1:
        known = ", ".join(f"{history.channel!r} ({history.unit})" for history in found)
        raise UsageError(f"Name one of the channels of {asset}: {known}.")
    return chosen
