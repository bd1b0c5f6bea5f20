"""What an asset's page shows of a recording: its plots, its figures, and others like it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.alarms.assessment import Assessment
from prpd_batch.alarms.evidence import Basis
from prpd_batch.alarms.history import VERDICTS
from prpd_batch.model.separation import separate_many
from prpd_batch.pd.labels import NO_PD, join_labels, sources_in
from prpd_batch.pd.shares import on_linear_axis
from prpd_batch.pd.verdict import REASONS
from prpd_batch.reporting.colours import colour
from prpd_batch.reporting.pages import pictures
from prpd_batch.reporting.pages.folder import Folder
from prpd_batch.reporting.pages.library import Library
from prpd_batch.reporting.plots import coarsened, count_decades
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.patterns import IMAGES
from prpd_batch.store.recordings import QUANTITIES, RECORDINGS
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.views import telling_patterns

_ABOUT = ["archive", "path", "hash", "asset", "time", "labels", "label_source", "origin", "unit"]
_MEASURED = ["duration_s", "phase_offset_deg", "sync_fault", *QUANTITIES]

type Cells = dict[Any, Any]  # a row of a table, by column


@dataclass(frozen=True)
class RecordingView:
    about: Cells
    verdict: str
    reason: str
    suggested: str  # by a model that is not checked on its set-up
    sources: list[str]
    owners: list[str]  # those that the model can tell apart, then `none`; empty if it cannot
    probability: dict[str, float]
    plots: list[Cells]  # the largest scale first
    similar: list[Cells]


def view_recordings(
    folder: Folder, snapshot: Snapshot, assessment: Assessment, library: Library, rows: list[int]
) -> dict[int, RecordingView]:
    basis, evidence = assessment.basis, assessment.evidence
    probability, reasons = _diagnoses(snapshot, basis, rows)
    similar = library.most_like(rows)
    examples = {example for found in similar.values() for example, _ in found}
    about, plots = plot_recordings(
        folder, snapshot, sorted({*rows, *examples}), basis.model, list(probability)
    )

    views = {}
    for row in rows:
        sources = sorted(sources_in(evidence.text("labels", row)))
        apart = [s for s in basis.classes if s in sources and basis.separates(s)]
        likes = [
            about[example] | plots[example][0] | {"likeness": likeness}
            for example, likeness in similar[row]
        ]
        verdict, owners = (
            VERDICTS[evidence.columns["verdict"][row]],
            [*apart, NO_PD] if apart else [],
        )
        confirmed = about[row]["label_source"] == "engineer"
        reason = "An engineer has confirmed it." if confirmed else reasons.get(row, "")
        chances = probability.get(row, {})
        views[row] = RecordingView(
            about[row],
            verdict,
            reason,
            evidence.text("suggested", row),
            sources,
            owners,
            chances,
            plots[row],
            likes,
        )
    _colour_by_source(folder, snapshot, basis, views)
    return views


def plot_recordings(
    folder: Folder,
    snapshot: Snapshot,
    rows: list[int],
    model: str = "",
    diagnosed: Sequence[int] = (),
) -> tuple[dict[Any, Cells], dict[int, list[Cells]]]:
    """By row, each recording's columns and its plots, the largest scale first."""
    about = RECORDINGS.read(snapshot, [*_ABOUT, *_MEASURED], rows).to_dict("index")
    plots: dict[int, list[Cells]] = {row: [] for row in rows}
    for pattern in (
        telling_patterns(snapshot, rows, model, diagnosed).reset_index().to_dict("records")
    ):
        row = pattern["recording"]
        plots[row].insert(0, _plot(folder, snapshot, pattern, about[row]))
    return about, plots


def _diagnoses(
    snapshot: Snapshot, basis: Basis, rows: list[int]
) -> tuple[dict[int, dict[str, float]], dict[int, str]]:
    """Each diagnosed recording's probabilities, and the reason for its status in words."""
    if not basis.model:
        return {}, {}
    table = read_diagnoses(snapshot, basis.model, rows)
    chances = table[[f"p_{name}" for name in basis.classes]].itertuples()
    reasons = {row: REASONS.get(code, "") for row, code in table[["reason"]].itertuples()}
    return {row: dict(zip(basis.classes, own, strict=True)) for row, *own in chances}, reasons


def _cells(snapshot: Snapshot, pattern: Cells) -> NDArray[np.uint32]:
    return coarsened(IMAGES["counts"].read(snapshot, np.array([pattern["pattern"]]))[0])


def _plot(folder: Folder, snapshot: Snapshot, pattern: Cells, about: Cells) -> Cells:
    """The pattern's columns, with the names of the files that show it."""
    cells, axes = _cells(snapshot, pattern), (pattern["charge_scale"], about["unit"])
    decades = count_decades(cells)
    content = (
        about["hash"],
        about["phase_offset_deg"],
        pattern["window"],
        pattern["pattern"],
        axes,
    )
    layers = {
        "by_count": (".png", content, partial(pictures.by_count, cells)),
        "frame": (".svg", axes, partial(pictures.frame, *axes)),
        "colour_bar": (".svg", decades, partial(pictures.colour_bar, decades)),
    }
    return (pattern | {"by_source": None}) | {
        layer: folder.plot(folder.plot_name(suffix, layer, made_from), draw)
        for layer, (suffix, made_from, draw) in layers.items()
    }


def _colour_by_source(
    folder: Folder, snapshot: Snapshot, basis: Basis, views: Mapping[int, RecordingView]
) -> None:
    """The model is loaded only for a picture that the folder lacks."""
    lacking = {}
    for row, view in views.items():
        for plot in view.plots if view.owners else ():
            plot["by_source"] = folder.plot_name(".png", plot["by_count"], basis.model, view.owners)
            if not folder.has(plot["by_source"]):
                lacking[row] = join_labels(view.owners[:-1])
    if not lacking:
        return
    for row, _, windows in separate_many(snapshot, basis.model, pandas.Series(lacking)):
        colours = [colour(owner, basis.classes) for owner in views[row].owners]
        for plot in views[row].plots:
            folder.plot(plot["by_source"], partial(_by_owner, snapshot, plot, windows, colours))


def _by_owner(
    snapshot: Snapshot, plot: Cells, windows: Sequence[NDArray[np.float32]], colours: list[str]
) -> bytes:
    shares = on_linear_axis(windows[plot["window"]], plot["log_base"], plot["charge_scale"])
    return pictures.by_owner(_cells(snapshot, plot), shares, colours)
