"""What a page shows of an opened recording: its pattern, verdict, figures and commands."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pandas

from prpd_batch.alarms.evidence import Basis, Evidence
from prpd_batch.alarms.history import VERDICTS
from prpd_batch.alarms.records import UNCHECKED
from prpd_batch.alarms.wording import format_rate, plain
from prpd_batch.model.separation import window_shares
from prpd_batch.pd.labels import NO_PD, join_labels, sources_in
from prpd_batch.pd.units import format_magnitude
from prpd_batch.pd.verdict import HEALTHY_STATUSES, REASONS
from prpd_batch.reporting.colours import colour
from prpd_batch.reporting.pages.contents import Contents
from prpd_batch.reporting.pages.folder import Folder, digest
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
    folder: Folder,
    evidence: Evidence,
    library: Library,
    pages: Mapping[int, Contents],
    featured: Collection[int],
) -> None:
    """Put each of these rows in its page, unless the last one had it as it is now.

    The `featured` ones are also coloured by source, and set beside their labelled likes.
    """
    snapshot, model = evidence.snapshot, evidence.basis.model
    keys = dict(zip(sorted(pages), _keys(evidence, sorted(pages)), strict=True))
    keys |= dict.fromkeys(featured, 0)
    rows = sorted(row for row, page in pages.items() if not page.keep(row, keys[row]))
    pictures = draw_pictures(snapshot, {row: pages[row] for row in rows}, model)
    views = dict(zip(rows, _views(evidence, rows, pictures), strict=True))

    similar = library.most_like(sorted(featured))
    examples = sorted({row for found in similar.values() for row, _ in found})
    shared = draw_pictures(snapshot, dict.fromkeys(examples, folder), model)
    labelled = RECORDINGS.read(snapshot, ["labels", "asset", "time"], examples)
    captions = {
        one.Index: f"{plain(one.labels)}: {one.asset}, {one.time:%Y-%m-%d}"
        for one in _tuples(labelled)
    }
    for row, found in similar.items():
        views[row].similar = [
            Example(f"{likeness:.0%} alike, {captions[other]}", shared[other])
            for other, likeness in found
        ]
    _colour_by_source(pages, evidence, {row: pictures[row] for row in sorted(featured)})
    for row, view in views.items():
        pages[row].put(row, view, view.picture.file, view.picture.by_source)


def _keys(evidence: Evidence, rows: list[int]) -> list[int]:
    """For each row, a number that changes with all that its view is made from."""
    snapshot = evidence.snapshot
    labels = RECORDINGS.digests(snapshot, "labels", rows)
    labels += RECORDINGS.array(snapshot, "label_source", rows)
    keys: list[int] = ((evidence.of("stamp", rows) ^ labels ^ int(digest(), 16)) >> 16).tolist()
    return keys


def _tuples(table: pandas.DataFrame) -> list[Any]:
    return list(table.itertuples())


def _views(
    evidence: Evidence, rows: list[int], pictures: Mapping[int, Picture]
) -> Iterator[RecordingView]:
    snapshot, basis = evidence.snapshot, evidence.basis
    about = RECORDINGS.read(snapshot, _COLUMNS, rows)
    about = about.assign(
        time=np.datetime_as_string(about["time"].to_numpy(), "m"),
        verdict=np.array(VERDICTS)[evidence.of("verdict", rows)],
        sources=evidence.texts("labels", rows),
        suggested=evidence.texts("suggested", rows),
        reason="",
        chances="",
    )
    if basis.model:
        said = read_diagnoses(snapshot, basis.model, rows)
        chances = said[[f"p_{name}" for name in basis.classes]].to_numpy().tolist()
        said["chances"] = [_chances(own, basis.classes) for own in chances]
        about[["reason", "chances"]] = said[["reason", "chances"]].reindex(rows, fill_value="")
    return (_view(one, basis, pictures[one.Index]) for one in _tuples(about.astype(object)))


def _chances(probability: Sequence[float], classes: Sequence[str]) -> str:
    shown = [one for one in zip(probability, classes, strict=True) if one[0] >= _LEAST_SHOWN]
    return ", ".join(f"{plain(name)} {p:.0%}" for p, name in sorted(shown, reverse=True))


def _view(about: Any, basis: Basis, picture: Picture) -> RecordingView:
    labels, verdict = about.sources, about.verdict
    reason = REASONS.get(about.reason, "")
    if about.label_source == "engineer":
        reason = "An engineer has confirmed it."
    elif about.suggested:
        reason += f" The model suggests {plain(about.suggested)}."
    answer = labels if verdict == "pd" else NO_PD if verdict in HEALTHY_STATUSES else "LABELS"
    mtime = " (its file's modification time)" if about.time_source == "mtime" else ""
    return RecordingView(
        time=f"{about.time.replace('T', ' ')} UTC{mtime}",
        status=plain(verdict),
        sources=[(plain(name), colour(name, basis.classes)) for name in sorted(sources_in(labels))],
        reason=reason,
        facts=_facts(about),
        path=about.path,
        command=shlex.join(
            ["prpd-batch", "label", f"{about.archive}/{about.path}", "--as", answer]
        ),
        picture=picture,
    )


def _facts(about: Any) -> list[tuple[str, str]]:
    """What the recording cannot give is left out."""
    magnitudes = {
        "Largest": about.largest,
        "Q_IEC": about.q_iec if about.unit == "C" else 0,
        "Qm, 0 to 180°": about.qm_positive_half,
        "Qm, 180 to 360°": about.qm_negative_half,
        "Noise floor": about.noise_floor,
    }
    facts = {
        "Pulses": f"{about.pulses:,}" + f" in {about.duration_s:.4g} s" * (about.duration_s > 0),
        "Rate": about.repetition_rate_hz > 0 and format_rate(about.repetition_rate_hz),
        **{
            name: size > 0 and format_magnitude(size, about.unit)
            for name, size in magnitudes.items()
        },
        "Clipped": about.clipped_share > 0 and f"{about.clipped_share:.1%}",
        "Sync": about.sync_fault,
        "Probability": about.verdict != UNCHECKED and about.chances,
        "Labelled": about.labels and f"{plain(about.labels)}, {_LABELLED[about.label_source]}",
    }
    return [(name, text) for name, text in facts.items() if text]


def _colour_by_source(
    pages: Mapping[int, Contents], evidence: Evidence, pictures: Mapping[int, Picture]
) -> None:
    """The model is loaded only for a picture that its page lacks."""
    basis, lacking = evidence.basis, dict[int, Sequence[str]]()
    for row, named in zip(pictures, evidence.texts("labels", list(pictures)), strict=True):
        if owners := sorted(filter(basis.separates, sources_in(named))):
            pictures[row].by_source = digest(pictures[row].file, basis.model, owners)
            if not pages[row].has(pictures[row].by_source):
                lacking[row] = owners
    if not lacking:
        return
    labels = pandas.Series(lacking).map(join_labels)
    windows = {row: pictures[row].window for row in lacking}
    for row, shares in window_shares(evidence.snapshot, basis.model, labels, windows):
        colours = [colour(owner, basis.classes) for owner in (*lacking[row], NO_PD)]
        image = draw_by_source(evidence.snapshot, pictures[row], shares, colours)
        pages[row].add(pictures[row].by_source, image)
