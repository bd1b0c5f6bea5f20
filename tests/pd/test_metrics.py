"""The metrics against the hybrid confusion matrices of Mantach et al., Tables 5 and 8."""

import math

import numpy as np
import pytest
from scipy.stats import binomtest

from prpd_batch.pd.metrics import as_sets, calibration, evaluate, share

CLASSES = list("1234567")
SAMPLES = {"1": 100, "2": 140, "3": 130, "4": 97, "5": 130, "6": 120, "7": 200}
SAMPLES |= {"1+4": 50, "1+6": 50, "4+6": 50, "1+4+6": 50}
TABLE_5 = [
    [100, 0, 49, 37, 0, 0, 0],
    [0, 140, 10, 0, 1, 0, 10],
    [0, 0, 130, 0, 0, 0, 0],
    [0, 0, 10, 97, 0, 1, 0],
    [0, 0, 0, 0, 130, 0, 0],
    [0, 0, 5, 90, 10, 120, 0],
    [0, 0, 0, 0, 0, 0, 200],
    [50, 0, 50, 50, 0, 0, 0],
    [50, 0, 14, 14, 0, 6, 0],
    [50, 0, 26, 50, 0, 50, 0],
    [50, 0, 45, 25, 0, 0, 0],
]
TABLE_8 = [
    [100, 0, 0, 0, 0, 0, 0],
    [0, 140, 0, 0, 0, 0, 0],
    [0, 0, 130, 0, 0, 0, 0],
    [0, 0, 0, 97, 0, 12, 0],
    [0, 0, 0, 0, 130, 0, 0],
    [0, 0, 0, 0, 0, 120, 0],
    [0, 0, 0, 0, 0, 0, 200],
    [50, 0, 0, 37, 0, 0, 0],
    [50, 0, 0, 0, 0, 50, 0],
    [0, 0, 0, 50, 0, 50, 0],
    [50, 0, 0, 17, 0, 50, 0],
]


def metrics_of(matrix):
    truth = as_sets([labels for labels, n in SAMPLES.items() for _ in range(n)], CLASSES)
    named = [np.arange(n)[:, None] < row for n, row in zip(SAMPLES.values(), matrix, strict=True)]
    return evaluate(truth, np.vstack(named), CLASSES)


# Where a printed cell does not follow from the paper's own matrix, this is the value that does.
@pytest.mark.parametrize(
    ("matrix", "accuracy", "false_negatives", "recall", "precision", "means"),
    [
        (
            TABLE_5,
            [87.71, 97.86, 100, 98.38, 100, 87.50, 100, 85.71, 79.43, 78.29, 65.71],
            [0, 0, 0, 0, 0, 0, 0, 0, 44, 0, 50],
            [1, 1, 1, 0.899, 1, 0.652, 1],
            [0.833, 1, 0.383, 0.612, 0.922, 0.994, 0.952],
            (0.936, 0.814),
        ),
        (
            TABLE_8,
            [100, 100, 100, 98.23, 100, 100, 100, 96.29, 100, 100, 90.57],
            [0, 0, 0, 0, 0, 0, 0, 13, 0, 0, 22],
            [1, 1, 1, 0.814, 1, 1, 1],
            [1, 1, 1, 1, 1, 0.957, 1],
            (0.973, 0.994),
        ),
    ],
    ids=["baseline", "joint"],
)
def test_the_papers_tables(matrix, accuracy, false_negatives, recall, precision, means):
    metrics = metrics_of(matrix)
    assert [row.named for row in metrics.sets] == matrix
    assert [round(100 * row.classification_accuracy, 2) for row in metrics.sets] == accuracy
    assert [round(100 * row.false_negative_rate) for row in metrics.sets] == false_negatives
    assert metrics.recall == pytest.approx(recall, abs=5e-4)
    assert metrics.precision == pytest.approx(precision, abs=5e-4)
    assert (metrics.pcr, metrics.pcp) == pytest.approx(means, abs=5e-4)


def test_the_papers_headline_beside_the_exact_set_and_a_constant_answer():
    mixtures = metrics_of(TABLE_8).mixtures
    assert mixtures.classification_accuracy == pytest.approx(0.967, abs=5e-4)
    assert mixtures.false_negative_rate == pytest.approx(0.0875)
    assert mixtures.constant_classification_accuracy == pytest.approx(0.893, abs=5e-4)
    assert (mixtures.exact.hits, mixtures.exact.count, mixtures.constant_exact) == (154, 200, 0.25)


@pytest.mark.parametrize(("hits", "count"), [(154, 200), (0, 7), (7, 7)])
def test_intervals_are_wilsons(hits, count):
    found = share(np.arange(count) < hits)
    expected = binomtest(hits, count).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-6)


def test_a_class_never_named_lowers_the_mean_and_an_absent_one_does_not():
    classes = ["a", "b", "none"]
    metrics = evaluate(as_sets(["a", "b"], classes), as_sets(["a", ""], classes), classes)
    assert (metrics.pcr, metrics.pcp) == (0.5, 0.5)
    assert math.isnan(metrics.recall[2])
    assert metrics.mixtures.exact.count == 0


def test_calibration_error_is_the_gap_between_probability_and_frequency():
    truth = (np.arange(10) < 6)[:, None] == [True, False]
    assert calibration(truth, np.tile([0.6, 0.4], (10, 1))).expected_error == pytest.approx(0)
    assert calibration(truth, np.tile([1.0, 0.0], (10, 1))).expected_error == pytest.approx(0.4)
