"""What `superposed` says of patterns, whichever runtime runs its stages. It imports no torch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from prpd_batch.learn.superposed.canvas import (
    COLUMNS,
    ROWS,
    SHORT_ROWS,
    Canvas,
    gaps_of,
    to_canvas,
    to_log_rows,
)
from prpd_batch.pd.inputs import Inputs, Prediction
from prpd_batch.pd.verdict import window_starts

type Arrays = list[NDArray[Any]]

_LAID_OUT = 256  # patterns at a time, at least


class View(NamedTuple):
    """What a stage reads: n canvases, each with its phase turned in t ways."""

    counts: NDArray[np.float32]  # (t, n, rows, 64)
    gaps: NDArray[np.float32]  # (t, n, rows / 2, 32, 7)
    floor: NDArray[np.float32]  # (t, n)


class Runtime(Protocol):
    batch: int  # canvases at a time

    def run(self, stage: str, view: View) -> Arrays:
        """One of the functions in `stages.STAGES`."""

    def map[A, B](self, function: Callable[[A], B], batches: Iterable[A]) -> Iterable[B]:
        """Side by side, if that is faster."""


@dataclass(frozen=True)
class Inference:
    runtime: Runtime
    classes: int

    def predict(self, inputs: Inputs, any_origin: bool = False) -> Prediction:
        windows = window_starts(inputs)
        probability = np.empty((len(windows), self.classes), np.float32)
        named, unfamiliar = np.empty(probability.shape, np.bool_), np.empty(len(windows), np.bool_)
        for rows, _, found in self._run("predict", inputs, windows, _turns(any_origin)):
            probability[rows], named[rows], unfamiliar[rows] = found
        # The scales of a window share one logarithmic image, and so one answer.
        window = np.searchsorted(windows, np.arange(len(inputs)), side="right") - 1
        return Prediction(probability[window], named[window], unfamiliar[window])

    def shares(
        self,
        inputs: Inputs,
        patterns: NDArray[np.intp],
        named: NDArray[np.bool_],
        any_origin: bool = False,
    ) -> list[NDArray[np.float32]]:
        """Divide each cell of these patterns' `log_counts` among their `named` (n, K) sources.

        For each, (sources named + 1, 160, 64) shares that sum to 1. The last is the background's.
        """
        shares, turns = {}, _turns(any_origin)
        for rows, first_rows, [turned] in self._run("own", inputs, patterns, turns):
            views = turned.reshape(len(turns), len(rows), *turned.shape[1:])
            logits = np.mean([np.roll(views[turn], -turn, axis=3) for turn in turns], axis=0)
            for row, everyone, first in zip(rows, logits, first_rows, strict=True):
                own = everyone[np.append(named[row], True)]
                odds = np.exp(own - own.max(axis=0))
                shares[row] = to_log_rows(odds / odds.sum(axis=0), first)
        return [shares[row] for row in sorted(shares)]

    def embed(self, inputs: Inputs) -> NDArray[np.float32]:
        """(n, features), for an n above 0: the shape and texture of each pattern as a whole."""
        parts = list(self._run("embed", inputs, np.arange(len(inputs)), _turns(False)))
        order = np.concatenate([rows for rows, _, _ in parts]).argsort()
        return np.concatenate([embeddings for _, _, [embeddings] in parts])[order]

    def _run(
        self, stage: str, inputs: Inputs, patterns: NDArray[np.intp], turns: range
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.int64], Arrays]]:
        """By batch: positions in `patterns`, their first log rows, and what the stage gives."""
        size, laid_out = (
            max(self.runtime.batch // len(turns), 1),
            max(self.runtime.batch, _LAID_OUT),
        )
        for start in range(0, len(patterns), laid_out):
            some = patterns[start : start + laid_out]
            canvas = to_canvas(inputs, some)
            heights = np.where(canvas.height <= SHORT_ROWS, SHORT_ROWS, ROWS)
            alike = [np.flatnonzero(heights == height) for height in (SHORT_ROWS, ROWS)]
            batches = [at[i : i + size] for at in alike for i in range(0, len(at), size)]
            run = partial(self._run_batch, stage, inputs, some, canvas, heights, turns)
            for at, found in zip(batches, self.runtime.map(run, batches), strict=True):
                yield start + at, canvas.first_log_row[at], found

    def _run_batch(
        self,
        stage: str,
        inputs: Inputs,
        patterns: NDArray[np.intp],
        canvas: Canvas,
        heights: NDArray[np.int64],
        turns: range,
        at: NDArray[np.intp],
    ) -> Arrays:
        counts, gaps = (
            canvas.counts[at, : heights[at[0]]],
            gaps_of(inputs, patterns[at], heights[at[0]]),
        )
        view = View(counts[None], gaps[None], np.tile(canvas.floor[at], (len(turns), 1)))
        if len(turns) > 1:
            view = view._replace(
                counts=np.stack([np.roll(counts, turn, axis=2) for turn in turns]),
                gaps=np.stack([np.roll(gaps, turn // 2, axis=2) for turn in turns]),
            )
        return self.runtime.run(stage, view)


def _turns(any_origin: bool) -> range:
    """In columns. Half a cycle of them will do, since the network ignores a flip."""
    return range(COLUMNS // 2 if any_origin else 1)
