"""Which recordings a model is fitted on, and which tell it when to stop."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas

from prpd_batch.errors import UsageError
from prpd_batch.learn.kinds import MAX_CLASSES
from prpd_batch.pd.labels import NO_PD, sources_in

# Validation aims at this share of each class, and at no more than so many of its recordings.
VALIDATION_SHARE, VALIDATION_RECORDINGS = 0.15, 500
# What it costs to leave a class out of validation, against missing that share by 1.
_UNCOVERED_COST = 0.5

_HOW_TO_LABEL = (
    "Add a `labels` column to manifest.csv at the archive's root (such as corona, void, or none "
    "for no PD) and ingest again, or use `prpd-batch label`."
)


@dataclass(frozen=True)
class Split:
    role: "pandas.Series[str]"  # train or validation, for the recordings that are used
    classes: tuple[str, ...]  # the sources in sorted order, then none
    unvalidated: tuple[str, ...]  # classes of which validation holds nothing
    leaky_groups: tuple[str, ...]  # groups that are used here and also hold test recordings


def is_test(recordings: pandas.DataFrame) -> "pandas.Series[bool]":
    """Marked so, or with a blank `split` in the `group` of one that is."""
    group, asked = recordings["group"], recordings["split"]
    return group.isin(group[asked == "test"]) & (asked != "train")


def split_recordings(recordings: pandas.DataFrame) -> Split:
    """Split by the columns `labels`, `group` and `split`. No seed: models stay comparable."""
    labels, group, asked = recordings["labels"], recordings["group"], recordings["split"]
    if (labels == "").all():
        raise UsageError(f"No recording has labels, so there is nothing to learn. {_HOW_TO_LABEL}")
    single = labels.isin([text for text in labels.unique() if text and len(sources_in(text)) < 2])
    allowed, follows = single & (asked != "test"), is_test(recordings)
    in_test_group = group.isin(group[asked == "test"])
    # A class that would have nothing left keeps its recordings with a blank split.
    used = allowed & (~follows | ~labels.isin(labels[allowed & ~follows]))

    names = sorted(labels[used].unique())
    if len(names) < 2:
        found = f"only {names[0]}" if names else "none"
        raise UsageError(
            "Training needs single-source recordings of at least two classes (`none` is one) "
            f"that are not marked split=test, and the store has {found}. {_HOW_TO_LABEL}"
        )
    if len(names) > MAX_CLASSES:
        raise UsageError(
            f"The labels name {len(names)} classes, and the limit is {MAX_CLASSES}. A label names "
            f"a kind of source, not one defect. The first are: {', '.join(names[:5])}."
        )
    validates = group[used].isin(_validation_groups(pandas.crosstab(group[used], labels[used])))
    classes = (*(name for name in names if name != NO_PD), NO_PD)
    validated = set(labels[used][validates])
    return Split(
        role=validates.map({False: "train", True: "validation"}),
        classes=classes,
        unvalidated=tuple(name for name in classes if name not in validated),
        leaky_groups=tuple(sorted(group[used & in_test_group].unique())),
    )


def _validation_groups(counts: pandas.DataFrame) -> list[str]:
    """Add the group that helps most until none helps. `counts` is groups by classes."""
    names = _shuffled(counts.index)
    remaining = counts.loc[names].to_numpy()
    total = remaining.sum(axis=0)
    aim = np.minimum(VALIDATION_SHARE, VALIDATION_RECORDINGS / total)
    held = np.zeros_like(total)
    chosen: list[str] = []
    while names:
        options = np.vstack([held, held + remaining])  # the first is to stop
        cost = np.abs(options / total - aim) + _UNCOVERED_COST * (options == 0)
        cost[options == total] = np.inf  # every class keeps a group in training
        best = int(cost.sum(axis=1).round(9).argmin())
        if best == 0:
            break
        held, remaining = options[best], np.delete(remaining, best - 1, axis=0)
        chosen.append(names.pop(best - 1))
    return chosen


def fold_groups(recordings: pandas.DataFrame, folds: int) -> list[list[str]]:
    """Deal out the groups so that each of the `labels` is spread as evenly as it can be."""
    counts = pandas.crosstab(recordings["group"], recordings["labels"])
    if len(counts) < folds:
        fewer = f"Use --folds {len(counts)}, label" if len(counts) > 1 else "Label"
        raise UsageError(
            f"Too few groups for {folds} folds: only {len(counts)} hold recordings that have a "
            f"label of their own, not their family's, and are not test. {fewer} recordings from "
            "more assets, or name finer independent groups (such as days or specimens) in the "
            "manifest's `group` column."
        )
    shares = (counts / counts.sum()).loc[_shuffled(counts.index)]
    shares = shares.iloc[np.argsort(-shares.sum(axis=1).to_numpy(), kind="stable")]
    held, dealt = np.zeros((folds, shares.shape[1])), [list[str]() for _ in range(folds)]
    for name, share in zip(shares.index, shares.to_numpy(), strict=True):
        emptiest = np.lexsort([held.sum(axis=1), held @ share])[0]
        held[emptiest] += share
        dealt[emptiest].append(name)
    return [sorted(names) for names in dealt]


def _shuffled(names: Iterable[str]) -> list[str]:
    """By a digest, so that ties favour neither the first assets nor the oldest days."""
    return sorted(names, key=lambda name: (zlib.crc32(name.encode()), name))


def whole_windows(patterns: pandas.DataFrame) -> "pandas.Series[bool]":
    """False for a window under half as long as its recording's longest: it shows too little."""
    longest = patterns.groupby("recording")["duration_s"].transform("max")
    return ~(patterns["duration_s"] < longest / 2)
