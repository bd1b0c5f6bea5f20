"""The labelled recordings, as examples to set beside a new one."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.likeness import SKETCH_SIZE, sketch
from prpd_batch.reporting.pages.folder import digest
from prpd_batch.store.recordings import RECORDINGS, read_own_labels
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.views import read_log_images

_EXAMPLES, _SIMILAR, _READ_AT_ONCE = 2000, 3, 512
_LEAST_LIKENESS = 0.3


class Library:
    """The newest recordings of each set of labels, and engineers' before the manifest's."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        table = RECORDINGS.read(
            snapshot, ["labels", "label_source"], read_own_labels(snapshot).index
        )
        table = table.sort_values("label_source", kind="stable")
        each = max(_EXAMPLES // max(table["labels"].nunique(), 1), 1)
        self._rows = np.sort(table.groupby("labels").tail(each).index)
        about = RECORDINGS.read(snapshot, ["labels", "entry_key", "path_key"], self._rows)
        self.digest = digest(list(about.itertuples(name=None)))

    def most_like(self, rows: Sequence[int]) -> dict[int, list[tuple[int, float]]]:
        """For each recording, the rows of the examples most like it, with their likeness."""
        if not len(self._rows):
            return {row: [] for row in rows}
        found = {}
        for row, likeness in zip(rows, self._sketch(rows) @ self._sketches.T, strict=True):
            likeness[self._rows == row] = 0
            best = (-likeness).argsort()[:_SIMILAR]
            best = best[likeness[best] >= _LEAST_LIKENESS]
            found[row] = list(zip(self._rows[best].tolist(), likeness[best].tolist(), strict=True))
        return found

    @cached_property
    def _sketches(self) -> NDArray[np.float32]:
        return self._sketch(self._rows.tolist())

    def _sketch(self, rows: Sequence[int]) -> NDArray[np.float32]:
        sketches = [
            sketch(image)
            for start in range(0, len(rows), _READ_AT_ONCE)
            for image in read_log_images(
                self._snapshot, rows[start : start + _READ_AT_ONCE]
            ).values()
        ]
        return np.reshape(sketches, (-1, SKETCH_SIZE))
