"""What a page shows of an opened recording: its pattern, verdict, figures and commands."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import pandas

from prpd_batch.alarms.evidence import Basis, Evidence
from prpd_batch.alarms.history import VERDICTS
from prpd_batch.alarms.wording import format_rate, plain
from prpd_batch.model.separation import window_shares
from prpd_batch.pd.labels import NO_PD, join_labels, sources_in
from prpd_batch.pd.units import format_magnitude
from prpd_batch.pd.verdict import HEALTHY_STATUSES, REASONS
from prpd_batch.reporting.colours import colour
from prpd_batch.reporting.pages.folder import Folder
from prpd_batch.reporting.pages.library import Library
from prpd_batch.reporting.pages.pictures import Picture, draw_by_source, draw_pictures
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.recordings import QUANTITIES, RECORDINGS

_COLUMNS = ["archive", "path", "time", "time_source", "labels", "label_source", "unit"]
_COLUMNS += ["duration_s", "sync_fault", *QUANTITIES]
_LABELLED = {
    "engineer": "by an engineer",
    "manifest": "in the manifest",
    "family": "with its family",
}
_LEAST_SHOWN = 0.05  # of a probability


class Example(msgspec.Struct):
    caption: str
    picture: Picture


class RecordingView(msgspec.Struct, kw_only=True, omit_defaults=True):
    """It goes into the page as JSON."""

    time: str
    status: str
    sources: list[tuple[str, str]] = []  # name and colour
    reason: str
    facts: list[tuple[str, str]]
    path: str
    command: str
    picture: Picture
    similar: list[Example] = []


def view_recordings(
    folder: Folder, evidence: Evidence, library: Library, rows: list[int], featured: list[int]
) -> dict[int, RecordingView]:
    """The `featured` ones are also coloured by source, and set beside their labelled likes."""
    snapshot, basis = evidence.snapshot, evidence.basis
    evidence.keep_at_hand([*rows, *featured])
    similar = library.most_like(featured)
    examples = sorted({row for found in similar.values() for row, _ in found})
    pictures = draw_pictures(folder, snapshot, sorted({*rows, *examples}), basis.model)
    said = read_diagnoses(snapshot, basis.model, rows).to_dict("index") if basis.model else {}
    views = {
        about.Index: _view(evidence, about, said.get(about.Index, {}), pictures[about.Index])
        for about in _tuples(RECORDINGS.read(snapshot, _COLUMNS, rows))
    }
    labelled = RECORDINGS.read(snapshot, ["labels", "asset", "time"], examples)
    captions = {
        one.Index: f"{plain(one.labels)}: {one.asset}, {one.time:%Y-%m-%d}"
        for one in _tuples(labelled)
    }
    for row, found in similar.items():
        views[row].similar = [
            Example(f"{likeness:.0%} alike, {captions[other]}", pictures[other])
            for other, likeness in found
        ]
    _colour_by_source(folder, evidence, {row: pictures[row] for row in featured})
    return views


def _tuples(table: pandas.DataFrame) -> list[Any]:
    return list(table.itertuples())


def _view(
    evidence: Evidence, about: Any, said: Mapping[Any, Any], picture: Picture
) -> RecordingView:
    basis, labels = evidence.basis, evidence.text("labels", about.Index)
    verdict = VERDICTS[evidence.of("verdict", [about.Index])[0]]
    reason = REASONS.get(said.get("reason", ""), "")
    if about.label_source == "engineer":
        reason = "An engineer has confirmed it."
    elif suggested := evidence.text("suggested", about.Index):
        reason += f" The model suggests {plain(suggested)}."
    answer = labels if verdict == "pd" else NO_PD if verdict in HEALTHY_STATUSES else "LABELS"
    mtime = " (its file's modification time)" if about.time_source == "mtime" else ""
    return RecordingView(
        time=f"{about.time:%Y-%m-%d %H:%M} UTC{mtime}",
        status=plain(verdict),
        sources=[(plain(name), colour(name, basis.classes)) for name in sorted(sources_in(labels))],
        reason=reason,
        facts=_facts(about, basis, said if verdict != "unchecked" else {}),
        path=about.path,
        command=shlex.join(
            ["prpd-batch", "label", f"{about.archive}/{about.path}", "--as", answer]
        ),
        picture=picture,
    )


def _facts(about: Any, basis: Basis, said: Mapping[Any, Any]) -> list[tuple[str, str]]:
    """What the recording cannot give is left out."""
    magnitudes = {
        "Largest": about.largest,
        "Q_IEC": about.q_iec if about.unit == "C" else 0,
        "Qm, 0 to 180°": about.qm_positive_half,
        "Qm, 180 to 360°": about.qm_negative_half,
        "Noise floor": about.noise_floor,
    }
    chances = sorted(((said.get(f"p_{name}", 0), name) for name in basis.classes), reverse=True)
    facts = {
        "Pulses": f"{about.pulses:,}" + f" in {about.duration_s:.4g} s" * (about.duration_s > 0),
        "Rate": about.repetition_rate_hz > 0 and format_rate(about.repetition_rate_hz),
        **{
            name: size > 0 and format_magnitude(size, about.unit)
            for name, size in magnitudes.items()
        },
        "Clipped": about.clipped_share > 0 and f"{about.clipped_share:.1%}",
        "Sync": about.sync_fault,
        "Probability": ", ".join(
            f"{plain(name)} {p:.0%}" for p, name in chances if p >= _LEAST_SHOWN
        ),
        "Labelled": about.labels and f"{plain(about.labels)}, {_LABELLED[about.label_source]}",
    }
    return [(name, text) for name, text in facts.items() if text]


def _colour_by_source(folder: Folder, evidence: Evidence, pictures: Mapping[int, Picture]) -> None:
    """The model is loaded only for a picture that the folder lacks."""
    basis, lacking = evidence.basis, dict[int, Sequence[str]]()
    for row, picture in pictures.items():
        if owners := sorted(filter(basis.separates, sources_in(evidence.text("labels", row)))):
            picture.by_source = folder.plot_name(".png", picture.file, basis.model, owners)
            if not folder.has(picture.by_source):
                lacking[row] = owners
    if not lacking:
        return
    labels = pandas.Series(lacking).map(join_labels)
    windows = {row: pictures[row].window for row in lacking}
    for row, shares in window_shares(evidence.snapshot, basis.model, labels, windows):
        colours = [colour(owner, basis.classes) for owner in (*lacking[row], NO_PD)]
        draw_by_source(folder, evidence.snapshot, pictures[row], shares, colours)
