"""The paper's metrics, and the stricter ones shown beside them. Rates are fractions, 0..1.

A rate that has nothing to count is NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.labels import NO_PD, join_labels, sources_in

CALIBRATION_BINS = 10
_Z95 = 1.959964

type Sets = NDArray[np.bool_]  # (n, K + 1): the sources, then `none`


@dataclass(frozen=True)
class Share:
    """`hits` of `count`, with Wilson's 95% interval."""

    hits: int
    count: int
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class GroupShare(Share):
    """The interval is over `groups`, within each of which the samples may all stand or fall."""

    groups: int


@dataclass(frozen=True)
class SetScores:
    """The samples with one true set of classes: a row of the paper's Tables 3 and 5."""

    labels: str
    exact: Share
    classification_accuracy: float  # Eq. 5
    false_negative_rate: float  # Eq. 6
    named: list[int]  # how often each class was named: the hybrid confusion matrix


@dataclass(frozen=True)
class Summary:
    """Single sources (`none` among them, as in the paper) or mixtures.

    The paper's two rates give every true set the same weight; `exact` counts samples.
    """

    exact: Share
    classification_accuracy: float
    false_negative_rate: float
    constant_labels: str  # the commonest true set
    constant_exact: float  # of always answering it
    constant_classification_accuracy: float  # of the fixed answer that suits Eq. 5 best


@dataclass(frozen=True)
class Metrics:
    classes: list[str]
    single: Summary
    mixtures: Summary
    sets: list[SetScores]
    recall: list[float]
    precision: list[float]
    pcr: float  # Eq. 3 and 4, over all K + 1 classes as in the paper's tables
    pcp: float


@dataclass(frozen=True)
class Calibration:
    """Every class probability of every sample, in ten equal bins."""

    expected_error: float
    count: list[int]
    probability: list[float]  # the mean in each bin
    observed: list[float]  # how often the class was really there


def as_sets(labels: Sequence[str], classes: Sequence[str]) -> Sets:
    distinct, inverse = np.unique(np.asarray(labels, str), return_inverse=True)
    rows = [[name in text.split("+") for name in classes] for text in distinct]
    return np.array(rows, bool).reshape(-1, len(classes))[inverse]


def share(hit: NDArray[np.bool_]) -> Share:
    hits, count = int(hit.sum()), len(hit)
    if not count:
        return Share(0, 0, math.nan, math.nan, math.nan)
    centre = (hits + _Z95**2 / 2) / (count + _Z95**2)
    half = _Z95 * math.sqrt(hits * (count - hits) / count + _Z95**2 / 4) / (count + _Z95**2)
    return Share(hits, count, hits / count, max(centre - half, 0.0), min(centre + half, 1.0))


def group_share(hit: NDArray[np.bool_], group: NDArray[np.integer]) -> GroupShare:
    """The interval is a Bayesian bootstrap of the groups, as the beta with its mean and variance.

    Jeffreys' prior adds half a group that is all right and half a group that is all wrong, so a
    few groups that agree do not vouch for the next.
    """
    from scipy.special import betaincinv

    if not len(hit):
        return GroupShare(0, 0, math.nan, math.nan, math.nan, 0)
    _, member, counts = np.unique(group, return_inverse=True, return_counts=True)
    size, value = counts.mean(), float(hit.mean())
    hits, sizes = np.append(np.bincount(member, hit), [size, 0]), np.append(counts, [size, size])
    weight = np.append(np.ones(len(counts)), [0.5, 0.5])
    mean = weight @ hits / (weight @ sizes)
    variance = weight @ (hits - mean * sizes) ** 2 / (weight @ sizes) ** 2
    variance *= weight.sum() / (weight.sum() + 1)
    # Very unequal groups can give more variance than any beta has. They are worth one group.
    strength = max(mean * (1 - mean) / variance - 1, 2)
    low, high = betaincinv(mean * strength, (1 - mean) * strength, [0.025, 0.975]).tolist()
    return GroupShare(
        int(hit.sum()), len(hit), value, min(low, value), max(high, value), len(counts)
    )


def is_mixture(truth: Sets) -> NDArray[np.bool_]:
    return np.asarray(truth.sum(axis=1) > 1)


def is_exact(truth: Sets, named: Sets) -> NDArray[np.bool_]:
    return np.asarray((truth == named).all(axis=1))


def evaluate(truth: Sets, named: Sets, classes: Sequence[str]) -> Metrics:
    distinct, inverse = np.unique(truth, axis=0, return_inverse=True)
    sets = sorted(
        (_set_scores(row, named[inverse == n], classes) for n, row in enumerate(distinct)),
        key=lambda scores: set_order(scores.labels),
    )
    found, present, claimed = (each.sum(axis=0) for each in (truth & named, truth, named))
    recall = _ratio(found, present)
    # A class that is there and is never named scores 0, or silence would raise the mean.
    precision = _ratio(found, np.maximum(claimed, present > 0))
    mixed = is_mixture(truth)
    return Metrics(
        classes=list(classes),
        single=_summary(sets, is_exact(truth, named)[~mixed], classes, mixtures=False),
        mixtures=_summary(sets, is_exact(truth, named)[mixed], classes, mixtures=True),
        sets=sets,
        recall=recall.tolist(),
        precision=precision.tolist(),
        pcr=_mean(recall[~np.isnan(recall)].tolist()),
        pcp=_mean(precision[~np.isnan(precision)].tolist()),
    )


def set_order(labels: str) -> tuple[int, bool, str]:
    """Single sources, then `none`, then mixtures by size."""
    return labels.count("+"), labels == NO_PD, labels


def calibration(truth: Sets, probability: NDArray[np.floating]) -> Calibration:
    bins = np.minimum(probability.ravel() * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    count = np.bincount(bins, minlength=CALIBRATION_BINS)
    said = np.bincount(bins, probability.ravel(), CALIBRATION_BINS)
    seen = np.bincount(bins, truth.ravel(), CALIBRATION_BINS)
    error = float(np.abs(said - seen).sum() / truth.size) if truth.size else math.nan
    return Calibration(
        error, count.tolist(), _ratio(said, count).tolist(), _ratio(seen, count).tolist()
    )


def _set_scores(truth: NDArray[np.bool_], named: Sets, classes: Sequence[str]) -> SetScores:
    return SetScores(
        labels=join_labels(name for name, there in zip(classes, truth, strict=True) if there),
        exact=share(is_exact(truth, named)),
        classification_accuracy=float((named == truth).mean()),
        false_negative_rate=float(1 - named[:, truth].mean()),
        named=named.sum(axis=0).tolist(),
    )


def _summary(
    sets: list[SetScores], exact: NDArray[np.bool_], classes: Sequence[str], *, mixtures: bool
) -> Summary:
    sets = [row for row in sets if (len(sources_in(row.labels)) > 1) == mixtures]
    if not sets:
        return Summary(share(exact), math.nan, math.nan, "", math.nan, math.nan)
    commonest = max(sets, key=lambda row: row.exact.count)
    prevalence = as_sets([row.labels for row in sets], classes).mean(axis=0)
    return Summary(
        exact=share(exact),
        classification_accuracy=_mean([row.classification_accuracy for row in sets]),
        false_negative_rate=_mean([row.false_negative_rate for row in sets]),
        constant_labels=commonest.labels,
        constant_exact=commonest.exact.count / len(exact),
        constant_classification_accuracy=float(np.maximum(prevalence, 1 - prevalence).mean()),
    )


def _ratio(part: NDArray[np.number], whole: NDArray[np.number]) -> NDArray[np.float64]:
    return np.asarray(part / np.where(whole > 0, whole, np.nan), np.float64)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan
