"""Make another model the current one, showing both on the same held-out recordings."""

import logging
from dataclasses import dataclass
from functools import partial

import pandas

from prpd_batch.catalog import store_location
from prpd_batch.errors import StoreBusyError
from prpd_batch.jobs.score import score_rows
from prpd_batch.learn.kinds import KINDS
from prpd_batch.locations import Location
from prpd_batch.model.accuracy import held_out, measure_accuracy
from prpd_batch.pd.accuracy import SUBSETS, Accuracy
from prpd_batch.reporting.tables import comparison
from prpd_batch.store.models import (
    current_model,
    model_ids,
    read_card,
    resolve_model,
    set_current_model,
)
from prpd_batch.store.patterns import require_same_preprocessing
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Promotion:
    previous: str | None
    candidate: str
    promoted: bool
    compared_recordings: int
    lost_classes: list[str]  # that the previous model knows, and the candidate does not
    accuracy: list[Accuracy]  # the previous model's, then the candidate's

    def summary(self) -> str:
        if self.previous == self.candidate:
            return f"{self.candidate} is already the current model."
        lines = [comparison(self.accuracy), ""]
        if self.lost_classes:
            lines.append(f"WARNING: {self.candidate} cannot name {', '.join(self.lost_classes)}.")
        if not self.promoted:
            lines.append(f"Nothing was changed. To promote it: prpd-batch promote {self.candidate}")
        else:
            lines.append(f"{self.candidate} is now current. `prpd-batch score` diagnoses with it.")
            if self.previous:
                lines.append(f"To go back: prpd-batch promote {self.previous}")
        return "\n".join(lines)


def promote(
    model: str | None = None, *, dry_run: bool = False, store: Location | None = None
) -> Promotion:
    """Promote the model of this id, or the newest of this kind (by default, of the best kind)."""
    opened = Store(store_location(store))
    snapshot = opened.read()
    previous = current_model(snapshot)
    candidate = resolve_model(snapshot, model or _best_kind(snapshot))
    if candidate == previous:
        return Promotion(previous, candidate, False, 0, [], [])
    card = read_card(snapshot, candidate)
    require_same_preprocessing(snapshot, card)

    compared, lost = [candidate], []
    if previous is not None:
        old = read_card(snapshot, previous)
        lost = [name for name in old["classes"] if name not in card["classes"]]
        if old["preprocessing"] == card["preprocessing"]:
            compared.insert(0, previous)
        else:
            log.warning("%s reads other images than this store's, so it is not shown.", previous)
    subsets = _held_out_from_all(snapshot, compared)
    for model_id in compared:
        score_rows(opened, model_id, subsets.index)
    accuracy = [measure_accuracy(opened.read(), model_id, subsets) for model_id in compared]

    if not dry_run:
        opened.write(f"Promote {candidate}", partial(_replace, previous, candidate))
    return Promotion(previous, candidate, not dry_run, len(subsets), lost, accuracy)


def _best_kind(snapshot: Snapshot) -> str | None:
    kinds = {read_card(snapshot, model_id)["kind"] for model_id in model_ids(snapshot)}
    return next((kind for kind in KINDS if kind in kinds), None)


def _held_out_from_all(snapshot: Snapshot, ids: list[str]) -> "pandas.Series[str]":
    """The recordings that no model was fitted on, each in the least telling subset that it has."""
    names = pandas.Series(list(SUBSETS))
    places = [held_out(snapshot, i)["subset"].map(names.tolist().index) for i in ids]
    return pandas.concat(places, axis=1, join="inner").max(axis=1).map(names)


def _replace(previous: str | None, candidate: str, snapshot: Snapshot) -> None:
    if current_model(snapshot) not in (previous, candidate):
        raise StoreBusyError("Another model was promoted meanwhile. Run again to compare with it.")
    set_current_model(snapshot, candidate)
