"""A source's magnitude and rate in each of a channel's recordings, all measured in one way."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.alarms.evidence import Evidence
from prpd_batch.alarms.tables import SEPARATED
from prpd_batch.model.separation import separate_many
from prpd_batch.pd.labels import sources_in
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

type Rows = NDArray[np.int64]


class Series(NamedTuple):
    """NaN where a value is missing, or cannot be compared with the last."""

    time_ns: list[int]
    magnitude: list[float]
    rate_hz: list[float]


class Levels:
    """Separates each recording's sources once, and remembers the result."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._snapshot = evidence, evidence.snapshot
        self._new: list[tuple[int, int, int, int, float, float]] = []

    def measure(self, wanted: Sequence[tuple[str, Rows]]) -> list[Series]:
        """For each source, in these recordings of one channel."""
        if not wanted:
            return []
        columns, words = self._evidence.columns, self._evidence.words
        lengths = [len(rows) for _, rows in wanted]
        rows = np.concatenate([rows for _, rows in wanted])
        last = np.repeat([rows[-1] for _, rows in wanted], lengths)
        source = np.repeat([words.number(source) for source, _ in wanted], lengths)
        apart = np.repeat([self.separates(*one) for one in wanted], lengths)

        values = np.empty((len(rows), 2))
        values[apart] = self._separated(rows[apart], source[apart])
        values[~apart] = self._whole(rows[~apart])
        # A source that joins another would pass for its growth.
        values[~apart & (columns["labels"][rows] != columns["labels"][last])] = np.nan
        values[columns["unit"][rows] != columns["unit"][last]] = np.nan
        parts = (np.split(v, np.cumsum(lengths)[:-1]) for v in (columns["time"][rows], *values.T))
        return [Series(*(part.tolist() for part in one)) for one in zip(*parts, strict=True)]

    def of_recordings(self, rows: Rows) -> Series:
        """Of all pulses, whatever their source."""
        values, unit = self._whole(rows), self._evidence.columns["unit"][rows]
        values[unit != unit[-1]] = np.nan
        return Series(self._evidence.columns["time"][rows].tolist(), *values.T.tolist())

    def separates(self, source: str, rows: Rows) -> bool:
        basis, simulated = self._evidence.basis, self._evidence.columns["simulated"][rows].all()
        return basis.separates and source in basis.classes and basis.applies(bool(simulated))

    def write(self, snapshot: Snapshot) -> None:
        SEPARATED.append(snapshot, pandas.DataFrame(self._new, columns=list(SEPARATED.columns)))

    def _whole(self, rows: Rows) -> NDArray[np.float64]:
        names = ["q_iec", "largest", "repetition_rate_hz"]
        whole = RECORDINGS.read(self._snapshot, names, rows)
        return np.column_stack([whole["q_iec"].fillna(whole["largest"]), whole[names[2]]])

    def _separated(self, rows: Rows, source: NDArray[np.int64]) -> NDArray[np.float64]:
        if not len(rows):
            return np.empty((0, 2))
        labels, words = self._evidence.columns["labels"], self._evidence.words
        model = words.number(self._evidence.basis.model)
        known = SEPARATED.read(self._snapshot)
        is_wanted = np.zeros(len(labels), np.bool_)
        is_wanted[rows] = True
        at = known["recording"].to_numpy()
        known = known[is_wanted[at] & (known["model"] == model) & (known["labels"] == labels[at])]
        is_wanted[known["recording"]] = False
        first_new = len(self._new)
        self._separate(np.flatnonzero(is_wanted), model)
        if fresh := self._new[first_new:]:
            known = pandas.concat(
                [known, pandas.DataFrame(fresh, columns=known.columns).astype(known.dtypes)]
            )
        known.index = pandas.Index(known["recording"].to_numpy() << 24 | known["source"].to_numpy())
        found = known.reindex(rows << 24 | source)
        return found[["magnitude", "rate_hz"]].to_numpy(np.float64)

    def _separate(self, rows: Rows, model: int) -> None:
        labels, words = self._evidence.columns["labels"], self._evidence.words
        texts = pandas.Series([words.text[number] for number in labels[rows]], rows, "str")
        for row, parts, _ in separate_many(self._snapshot, self._evidence.basis.model, texts):
            found = {part.source: (part.magnitude, part.rate_hz) for part in parts}
            for source in sorted(sources_in(words.text[labels[row]])):
                levels = found.get(source, (math.nan, math.nan))
                self._new.append((row, model, labels[row], words.number(source), *levels))
