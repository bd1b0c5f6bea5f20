"""Cross-validation: each group is diagnosed by models that were fitted without it."""

import logging
from collections import defaultdict
from functools import partial

import numpy as np
import pandas

from prpd_batch.errors import UsageError
from prpd_batch.learn.plan import Fitted
from prpd_batch.learn.split import fold_groups, is_test
from prpd_batch.model.batches import diagnose_patterns
from prpd_batch.model.card import Card
from prpd_batch.model.loaded import DIAGNOSIS_COLUMNS, LoadedModel
from prpd_batch.model.media import Media
from prpd_batch.model.stored import stored_patterns
from prpd_batch.model.training import Trial
from prpd_batch.model.training_set import choose_training_set
from prpd_batch.pd.accuracy import CrossValidation, FoldScores
from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.pd.metrics import GroupShare, group_share, set_order, share
from prpd_batch.store.diagnoses import answers
from prpd_batch.store.recordings import RECORDINGS, read_own_labels, read_recordings
from prpd_batch.store.snapshot import Snapshot

log = logging.getLogger(__name__)

ENOUGH_GROUPS = 10
_BATCH_PATTERNS = 1024


class Folds:
    """Fit the `trials`, then ask for the `result`."""

    def __init__(self, snapshot: Snapshot, count: int, media: Media) -> None:
        self._snapshot, self._media = snapshot, media
        recordings = read_recordings(snapshot, ["labels", "group", "split", "origin"])
        judged = recordings.index.isin(read_own_labels(snapshot).index) & ~is_test(recordings)
        self._judged = recordings[judged]
        self._groups = fold_groups(self._judged, count)
        self._named: dict[str, list[pandas.Series[str]]] = defaultdict(list)  # by kind
        self._unlearnt: set[str] = set()
        self.trials = [self._trial(groups) for groups in self._groups]

    def result(self, kinds: list[str]) -> CrossValidation:
        return CrossValidation(
            folds=self._groups,
            recordings=len(self._judged),
            origin=" and ".join(sorted(self._judged["origin"].unique())),
            too_few_groups=sum(map(len, self._groups)) < ENOUGH_GROUPS,
            unlearnt=sorted(self._unlearnt),
            models={
                kind: _scores(self._judged.assign(named=pandas.concat(self._named[kind])))
                for kind in kinds
            },
        )

    def _trial(self, groups: list[str]) -> Trial:
        try:
            chosen = choose_training_set(self._snapshot, without=groups)
        except UsageError:
            raise UsageError(
                f"Too few groups to cross-validate: without {', '.join(groups[:5])}, fewer than "
                "two classes are left to learn. Label each class in more groups."
            ) from None
        labels = self._judged["labels"][self._judged["group"].isin(groups)]
        met = {name for text in labels.unique() for name in sources_in(text) or [NO_PD]}
        self._unlearnt |= met - set(chosen.members["labels"])
        return Trial(chosen, partial(self._diagnose, labels.index))

    def _diagnose(self, rows: "pandas.Index[int]", card: Card, fitted: Fitted) -> None:
        model = LoadedModel(card, fitted.weights)
        about = RECORDINGS.read(self._snapshot, [*DIAGNOSIS_COLUMNS, "pattern_count"], rows)
        for _, batch in about.groupby(about["pattern_count"].cumsum() // _BATCH_PATTERNS):
            patterns = stored_patterns(self._snapshot, batch.index)
            said, _ = diagnose_patterns(model, patterns, batch.assign(checked=True), self._media)
            frame = pandas.DataFrame({"labels": said.labels, "status": said.status}, batch.index)
            self._named[card.kind].append(answers(frame))
        log.info("Judged a fold of %s on %s recordings.", card.kind, f"{len(rows):,}")


def _scores(rows: pandas.DataFrame) -> FoldScores:
    labels, right = rows["labels"], rows["named"] == rows["labels"]
    group, mixed = pandas.factorize(rows["group"])[0], labels.str.contains("+", regex=False)

    def among(chosen: "pandas.Series[bool]", hit: "pandas.Series[bool]" = right) -> GroupShare:
        return group_share(hit[chosen].to_numpy(np.bool_), group[chosen])

    return FoldScores(
        single=among(~mixed),
        mixtures=among(mixed),
        defects_called_no_pd=among(labels != NO_PD, rows["named"] == NO_PD),
        by_labels={text: among(labels == text) for text in sorted(labels.unique(), key=set_order)},
        by_group={str(name): share(hit.to_numpy()) for name, hit in right.groupby(rows["group"])},
    )
