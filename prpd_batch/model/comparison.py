"""Two models on the labelled recordings that neither was fitted on."""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas

from prpd_batch.errors import UsageError
from prpd_batch.learn.kinds import KINDS
from prpd_batch.model.accuracy import held_out, judged, measure_accuracy
from prpd_batch.model.card import load_card
from prpd_batch.model.scoring import Scorer
from prpd_batch.pd.accuracy import SUBSETS, Accuracy
from prpd_batch.pd.labels import NO_PD
from prpd_batch.store.models import model_ids
from prpd_batch.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_Z95 = 1.645  # one-sided
_LEAST_LOSS = 0.02  # among very many recordings, a trifling loss is significant too


class Comparison(NamedTuple):
    compared_recordings: int
    worse: list[str]
    lost_classes: list[str]
    accuracy: list[Accuracy]


def best_kind(snapshot: Snapshot) -> str:
    kinds = {model_id.partition("-")[0] for model_id in model_ids(snapshot)}
    if best := next((kind for kind in KINDS if kind in kinds), None):
        return best
    raise UsageError("The store has no model of its own yet. Run `prpd-batch train` first.")


def compare(scorer: Scorer, previous: str | None, candidate: str) -> Comparison:
    snapshot = scorer.store.read()
    card, ids, lost = load_card(snapshot, candidate), [candidate], []
    if previous is not None:
        old = load_card(snapshot, previous)
        lost = [name for name in old.classes if name not in card.classes]
        if old.preprocessing == card.preprocessing:
            ids.insert(0, previous)
        else:
            log.warning("%s reads other images than this store's, so it is not shown.", previous)
    subsets = _held_out_from_all(snapshot, ids)
    for model_id in ids:
        scorer.score(model_id, subsets.index)

    snapshot = scorer.store.read()
    answers = [judged(snapshot, model_id, subsets) for model_id in ids]
    worse = list(_how_worse(*answers[0].align(answers[-1], join="inner", axis=0)))
    accuracy = [measure_accuracy(snapshot, model_id, subsets) for model_id in ids]
    return Comparison(len(subsets), worse, lost, accuracy)


def _held_out_from_all(snapshot: Snapshot, ids: list[str]) -> "pandas.Series[str]":
    """The recordings that no model was fitted on, each in the least telling subset that it has."""
    names = pandas.Series(list(SUBSETS))
    places = [held_out(snapshot, i)["subset"].map(names.tolist().index) for i in ids]
    return pandas.concat(places, axis=1, join="inner").max(axis=1).map(names)


def _how_worse(old: pandas.DataFrame, new: pandas.DataFrame) -> Iterator[str]:
    missed_before, missed = (
        (one["named"][one["labels"] != NO_PD] == NO_PD).sum() for one in (old, new)
    )
    if missed > missed_before:
        yield f"calls {missed:,} defects healthy, where the current model calls {missed_before:,}"
    right_before, right = (one["named"] == one["labels"] for one in (old, new))
    # McNemar's test: only recordings on which the models differ say which is the better.
    loss, differing = right_before.sum() - right.sum(), (right_before != right).sum()
    if loss > max(_Z95 * math.sqrt(differing), _LEAST_LOSS * len(old)):
        yield (
            f"is right in {right.sum():,} of {len(old):,} held-out recordings, where the current "
            f"model is in {right_before.sum():,}"
        )
