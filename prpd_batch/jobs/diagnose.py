"""Diagnose recordings straight from their files, with no store, archive or manifest."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from prpd_batch.catalog import store_location
from prpd_batch.errors import EXIT_REJECTED, RejectedError, Rejection, UsageError
from prpd_batch.ingestion.decode import decode_file
from prpd_batch.locations import Location, replacing
from prpd_batch.model.batches import Patterns, diagnose_patterns, quantities_of, separate_windows
from prpd_batch.model.choice import Choice, choose_model
from prpd_batch.model.unchecked import HOW_TO_CHECK
from prpd_batch.model.unstored import PatternKeeper, kept_patterns
from prpd_batch.pd.patterns import Pattern
from prpd_batch.pd.quantities import Quantities
from prpd_batch.pd.shares import SourceQuantities
from prpd_batch.pd.units import ARBITRARY, format_magnitude
from prpd_batch.pd.verdict import REASONS

_QUANTITIES = ("duration_s", *(one.name for one in fields(Quantities)))
_PICTURES, _MOST_PLOTTED = (".png", ".svg", ".pdf"), 20
# Readers point to the manifest, whose columns are options here.
_MANIFEST_COLUMN = re.compile(r"`(unit|layout)` in the manifest|the manifest's `(unit|layout)`")


@dataclass(frozen=True)
class Diagnosis:
    path: str
    status: str
    reason: str
    labels: str  # what the model recognised; a diagnosis only if the status is `pd`
    probability: dict[str, float]  # by class
    unit: str
    quantities: dict[str, float]  # of all its pulses, as in `export quantities`
    sources: list[SourceQuantities]

    def summary(self) -> str:
        note = ": PD activity, type not confirmed" if self.reason == "unchecked_setup" else ""
        lines = [f"{self.path} is {self.status}{note}", f"  {self.reason}: {REASONS[self.reason]}"]
        if self.status == "pd":
            chances = [f"{name} ({self.probability[name]:.0%})" for name in self.labels.split("+")]
            lines.append(f"  Sources: {', '.join(chances)}")
        elif self.labels:  # a probability would claim more than is known
            lines.append(f"  Suggested, not diagnosed: {self.labels}")
        lines += [f"    {part.describe(self.unit)}" for part in self.sources]
        return "\n".join([*lines, f"  In all: {', '.join(self._totals())}"])

    def _totals(self) -> Iterator[str]:
        known = {name: value for name, value in self.quantities.items() if value > 0}
        yield f"{self.quantities['pulses']:,} pulses"
        if "repetition_rate_hz" in known:
            yield f"{known['repetition_rate_hz']:,.4g} a second"
        if "largest" in known:
            yield f"the largest {format_magnitude(known['largest'], self.unit)}"
        if "q_iec" in known and self.unit == "C":
            yield f"Q_IEC {format_magnitude(known['q_iec'], self.unit)}"


@dataclass(frozen=True)
class Diagnoses:
    model: str
    model_simulated: bool
    recordings: list[Diagnosis]
    rejected: list[Rejection]
    plot: str | None

    @property
    def exit_code(self) -> int:
        return EXIT_REJECTED if self.rejected else 0

    def summary(self) -> str:
        lines = [*(one.summary() for one in self.recordings), *map(str, self.rejected)]
        if self.recordings:
            origin = " (fitted on simulated data)" if self.model_simulated else ""
            lines.append(f"By {self.model}{origin}." + (f" Drew {self.plot}." if self.plot else ""))
        if any(one.unit == ARBITRARY for one in self.recordings):
            lines.append(
                f"{ARBITRARY} is an arbitrary unit. If you know the real one, give --unit."
            )
        if any(one.reason == "unchecked_setup" for one in self.recordings):
            lines.append(f"{HOW_TO_CHECK} All of that follows `prpd-batch ingest FOLDER`.")
        return "\n".join(lines)


def diagnose(
    files: Location | Iterable[Location],
    *,
    model: Location | None = None,
    unit: str | None = None,
    layout: str = "",
    phase_reference: str | None = None,
    setup: str | None = None,
    plot: Location | None = None,
    store: Location | None = None,
) -> Diagnoses:
    """`model` is `starter`, a model file or one in the store; by default the current one, if any.

    `unit`, `layout`, `phase_reference` and `setup` are as in a manifest.
    """
    paths = [os.fspath(f) for f in ([files] if isinstance(files, str | os.PathLike) else files)]
    _check_options(paths, phase_reference, plot)
    choice = choose_model(os.fspath(model) if model else None, store_location(store), setup)
    found, shown, rejected, images = {}, {}, [], choice.model.card.design.images
    for path in paths:
        try:
            columns, kept = _decode(choice, path, unit, layout, PatternKeeper(images))
        except RejectedError as error:
            message = _MANIFEST_COLUMN.sub(r"--\1\2", error.message)
            rejected.append(Rejection(path, error.reason, message))
            continue
        if (lead := columns["path"]) not in found:  # `*` names a recording by each of its files
            about = columns | {
                "medium": "",
                "phase_reference": phase_reference or columns["phase_reference"],
            }
            found[lead] = _diagnose(choice, path, about, kept_patterns(kept))
            if plot:
                keep = partial(_if_in_window, max(kept, key=lambda one: one.active).window)
                shown[lead] = list(filter(None, _decode(choice, path, unit, layout, keep)[1]))
    if plot and found:
        _draw(Path(plot), list(zip(found.values(), shown.values(), strict=True)))
    card, drawn = choice.model.card, os.fspath(plot) if plot and found else None
    return Diagnoses(card.id, card.simulated, list(found.values()), rejected, drawn)


def _check_options(paths: list[str], phase_reference: str | None, plot: Location | None) -> None:
    if not paths:
        raise UsageError("Name at least one file to diagnose.")
    if folders := [path for path in paths if Path(path).is_dir()]:
        raise UsageError(f"{folders[0]} is a folder. Name its files, or `prpd-batch ingest` it.")
    if phase_reference not in (None, "known", "unknown"):
        raise UsageError(f"The phase reference is known or unknown, not {phase_reference!r}.")
    if plot and Path(plot).suffix.lower() not in _PICTURES:
        raise UsageError(f"A plot's name ends in one of {', '.join(_PICTURES)}; {plot} does not.")
    if plot and len({Path(path).with_suffix("") for path in paths}) > _MOST_PLOTTED:
        raise UsageError(f"One plot holds up to {_MOST_PLOTTED} recordings. Name fewer.")


def _decode[T](
    choice: Choice, path: str, unit: str | None, layout: str, keep: Callable[[Pattern], T]
) -> tuple[dict[str, Any], list[T]]:
    try:
        return decode_file(path, unit, layout, keep)
    except RejectedError as error:
        if unit or error.reason != "not_coulombs" or choice.model.card.design.reads_magnitude:
            raise
    return decode_file(path, ARBITRARY, layout, keep)  # this model's answer needs no unit


def _diagnose(choice: Choice, path: str, columns: dict[str, Any], patterns: Patterns) -> Diagnosis:
    model = choice.model
    about = {name: [value] for name, value in columns.items()}
    about["checked"] = [choice.is_checked(columns["hash"])]
    verdicts, _ = diagnose_patterns(model, patterns, about, media={})
    diagnosis = Diagnosis(
        path=path,
        status=verdicts.status[0],
        reason=verdicts.reason[0],
        labels=verdicts.labels[0],
        probability=dict(zip(model.card.classes, verdicts.probability[0].tolist(), strict=True)),
        unit=columns["unit"],
        quantities={name: np.asarray(columns[name]).item() for name in _QUANTITIES},
        sources=[],
    )
    if not (diagnosis.labels and model.card.separates):
        return diagnosis
    pieces = separate_windows(model, patterns.windows(), about | {"labels": [diagnosis.labels]})
    return replace(diagnosis, sources=quantities_of(pieces))


def _if_in_window(window: int, pattern: Pattern) -> Pattern | None:
    return pattern if pattern.window == window else None


def _draw(path: Path, rows: Sequence[tuple[Diagnosis, list[Pattern]]]) -> None:
    """A row for each recording, with its pattern at each of its scales."""
    from matplotlib.figure import Figure

    from prpd_batch.reporting import plots

    width = max(len(patterns) for _, patterns in rows)
    figure = Figure((6 * width, 4 * len(rows)), layout="constrained")
    for row, (one, patterns) in enumerate(rows):
        named = one.labels and f", {one.labels}{'' if one.status == 'pd' else ' suggested'}"
        for column, pattern in enumerate(patterns):
            axes = figure.add_subplot(len(rows), width, row * width + column + 1)
            plots.draw_pattern(axes, pattern.counts, pattern.charge_scale, one.unit)
            plots.set_title(axes, f"{Path(one.path).name}\n{one.status}{named}")
    with replacing(path) as draft:
        figure.savefig(draft)
