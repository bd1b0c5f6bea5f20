"""Patterns that any working network can tell apart: each source is a cloud of its own."""

import numpy as np

from prpd_batch.learn.examples import Data, Examples, LazyExamples
from prpd_batch.learn.kinds import build_model
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, Inputs

CLASSES = ("corona", "void", "none")


def toy_examples(per_class, seed=0, classes=CLASSES):
    rng = np.random.default_rng(seed)
    label = np.repeat(np.arange(len(classes)), per_class)
    n = len(label)
    binary = np.zeros((n, 100, 100), np.uint8)
    log_counts = np.zeros((n, LOG_ROWS, LOG_PHASE_BINS), np.uint32)
    for i, k in enumerate(label):
        if k < len(classes) - 1:
            rows, columns = rng.normal([40, 25 + 50 * k], [3 + 9 * k, 4], (300, 2)).T
            rows, columns = rows.clip(0, 99).astype(int), columns.astype(int) % 100
            binary[i, rows, columns] = 1
            np.add.at(log_counts[i], (40 + rows, columns * LOG_PHASE_BINS // 100), 1)
    zeros = np.zeros(n, np.int32)
    inputs = Inputs(binary, log_counts, zeros, np.arange(n), zeros, np.full(n, 60.0))
    return Examples(inputs, label, np.arange(n))


def in_memory(training, validation):
    return Data(LazyExamples.of(training), validation)


def loaded(fitted, classes=CLASSES):
    return build_model(fitted.kind, classes).load(fitted.weights)


def toy_data():
    return in_memory(toy_examples(12), toy_examples(4, seed=1))
