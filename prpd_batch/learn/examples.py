"""Labelled patterns, held in memory or read a pool at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.gaps import PulseTrain
from prpd_batch.pd.inputs import Inputs

# A pattern's inputs take 69 kB, so this many take 0.6 GB.
POOL_PATTERNS = 8192
VALIDATION_PATTERNS = 2048
# Neighbouring rows share a chunk in the store, so a pool is drawn in runs of up to this many.
_RUN_PATTERNS = 8


@dataclass(frozen=True)
class Examples:
    """n patterns, each of a single source or of none."""

    inputs: Inputs
    label: NDArray[np.int64]  # (n,): a position in the model's classes
    group: NDArray[np.int64]  # (n,): equal for patterns that are not independent examples
    pulse_trains: Sequence[PulseTrain] | None = None  # of their windows; empty without times

    def __len__(self) -> int:
        return len(self.label)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "Examples":
        trains = _take(self.pulse_trains, np.arange(len(self))[rows])
        return Examples(self.inputs.take(rows), self.label[rows], self.group[rows], trains)


@dataclass(frozen=True)
class LazyExamples:
    """Examples that stay where they are until a sample of them is asked for."""

    read: Callable[[NDArray[np.int64]], Inputs]  # picklable, since workers call it
    rows: NDArray[np.int64]  # (n,): what `read` calls each pattern
    label: NDArray[np.int64]
    group: NDArray[np.int64]
    read_trains: Callable[[NDArray[np.int64]], Sequence[PulseTrain] | None] | None = None

    @staticmethod
    def of(examples: Examples) -> "LazyExamples":
        rows = np.arange(len(examples), dtype=np.int64)
        trains = partial(_take, examples.pulse_trains)
        return LazyExamples(examples.inputs.take, rows, examples.label, examples.group, trains)

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, limit: int, seed: Sequence[int] = (0,)) -> Examples:
        """All the examples if they fit in `limit`, else that many, shared evenly among classes."""
        chosen = np.arange(len(self))
        if len(self) > limit:
            rng = np.random.default_rng(seed)
            turn = np.empty(len(self), np.int64)
            for label in np.unique(self.label):
                members = np.flatnonzero(self.label == label)
                run = min(_RUN_PATTERNS, 1 + len(members) // limit)
                runs = np.arange(len(members)) // run
                turn[members] = rng.permutation(runs[-1] + 1)[runs] * run
            chosen = np.sort(np.argsort(turn, kind="stable")[:limit])
        rows = self.rows[chosen]
        trains = self.read_trains(rows) if self.read_trains else None
        return Examples(self.read(rows), self.label[chosen], self.group[chosen], trains)


def _take[T](values: Sequence[T] | None, rows: NDArray[np.int64]) -> list[T] | None:
    return None if values is None else [values[row] for row in rows]


@dataclass(frozen=True)
class Data:
    """What a training run learns from. Beyond `pool_patterns`, each epoch reads a fresh pool."""

    training: LazyExamples
    validation: Examples
    pool_patterns: int = POOL_PATTERNS

    @staticmethod
    def read(
        training: LazyExamples, validation: LazyExamples, pool_patterns: int = POOL_PATTERNS
    ) -> "Data":
        """Read whatever fits in memory now, so that workers need no access to the store."""
        if len(training) <= pool_patterns:
            training = LazyExamples.of(training.sample(pool_patterns))
        return Data(training, validation.sample(VALIDATION_PATTERNS), pool_patterns)

    @property
    def streams(self) -> bool:
        return len(self.training) > self.pool_patterns
