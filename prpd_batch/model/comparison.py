"""Two models: on the labelled recordings that neither was fitted on, and where they differ."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas

from prpd_batch.errors import UsageError
from prpd_batch.learn.kinds import KINDS
from prpd_batch.model.accuracy import held_out, judged, measure_accuracy
from prpd_batch.model.card import load_card
from prpd_batch.model.scoring import Scorer
from prpd_batch.pd.accuracy import SUBSETS, Accuracy
from prpd_batch.pd.labels import NO_PD
from prpd_batch.pd.verdict import HEALTHY_STATUSES
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.models import model_ids
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_Z95 = 1.645  # one-sided
_LEAST_LOSS = 0.02  # among very many recordings, a trifling loss is significant too
LISTED_CHANGES = 1000
_BLOCK_ROWS = 2**18


class Comparison(NamedTuple):
    compared_recordings: int
    worse: list[str]
    lost_classes: list[str]
    accuracy: list[Accuracy]


@dataclass(frozen=True)
class Change:
    """Each diagnosis is a status, and then any sources that are named: `pd: corona+void`."""

    archive: str
    path: str
    asset: str
    before: str
    after: str


@dataclass(frozen=True)
class Changes:
    compared: int = 0  # recordings that both models have diagnosed
    changed: int = 0
    now_healthy: int = 0  # of those; these are the changes that can hide a defect
    counts: dict[str, int] = field(default_factory=dict)  # by `before -> after`
    recordings: list[Change] = field(default_factory=list)  # now healthy first, then the newest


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


def changed_diagnoses(snapshot: Snapshot, previous: str, candidate: str) -> Changes:
    """Every change is counted, and LISTED_CHANGES of them are listed."""
    compared, now_healthy, counts = 0, 0, Counter[tuple[bool, str]]()
    listed, rows = [], range(RECORDINGS.length(snapshot))
    for start in rows[::_BLOCK_ROWS]:
        block = rows[start : start + _BLOCK_ROWS]
        old, new = (read_diagnoses(snapshot, model_id, block) for model_id in (previous, candidate))
        old, new = old.align(new, join="inner", axis=0)
        cleared = new["status"].isin(HEALTHY_STATUSES) & ~old["status"].isin(HEALTHY_STATUSES)
        both = pandas.DataFrame({"before": _worded(old), "after": _worded(new), "cleared": cleared})
        changed = both[both["before"] != both["after"]]
        compared, now_healthy = compared + len(both), now_healthy + int(cleared.sum())
        words = changed["before"] + " -> " + changed["after"]
        counts.update(zip(changed["cleared"], words, strict=True))
        listed.append(_most_serious(changed))
    if not counts:
        return Changes(compared)
    first = _most_serious(pandas.concat(listed))
    first = first.join(RECORDINGS.read(snapshot, ["archive", "path", "asset"], sorted(first.index)))
    by_weight = sorted(counts.items(), key=lambda item: (not item[0][0], -item[1], item[0]))
    return Changes(
        compared=compared,
        changed=counts.total(),
        now_healthy=now_healthy,
        counts={words: count for (_, words), count in by_weight},
        recordings=[
            Change(*row) for row in first[["archive", "path", "asset", "before", "after"]].values
        ],
    )


def _worded(diagnoses: pandas.DataFrame) -> "pandas.Series[str]":
    status, labels = diagnoses["status"].astype("str"), diagnoses["labels"].astype("str")
    return status.mask((labels != "") & status.isin(["pd", "unknown"]), status + ": " + labels)


def _most_serious(changed: pandas.DataFrame) -> pandas.DataFrame:
    newest = changed.sort_index(ascending=False)
    return newest.sort_values("cleared", ascending=False, kind="stable")[:LISTED_CHANGES]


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
