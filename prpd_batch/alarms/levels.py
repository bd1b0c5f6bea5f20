"""A source's magnitude and rate in each of a channel's recordings, all measured in one way."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.alarms.evidence import Evidence
from prpd_batch.alarms.records import UNKNOWN, Series
from prpd_batch.alarms.tables import SEPARATED
from prpd_batch.model.separation import measure_sources
from prpd_batch.pd.activity import unexplained_pulses
from prpd_batch.pd.labels import sources_in
from prpd_batch.pd.shares import source_quantities
from prpd_batch.store.patterns import read_inputs, window_rows
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

type Rows = NDArray[np.int64]
type _Level = tuple[int, str, float, float]  # a recording's row, a source, its magnitude and rate

_BATCH_PATTERNS = 1024


class Levels:
    """Measures each recording once, and remembers the result.

    A source that the model can separate has its own pulses. Any other has all that is not noise.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._snapshot = evidence, evidence.snapshot
        self._new: list[pandas.DataFrame] = []

    def measure(self, wanted: Sequence[tuple[str, Rows]]) -> list[Series]:
        """For each source, in these recordings of one channel."""
        if not wanted:
            return []
        of, strings = self._evidence.of, self._evidence.strings
        lengths = [len(rows) for _, rows in wanted]
        rows = np.concatenate([rows for _, rows in wanted])
        last = np.repeat([rows[-1] for _, rows in wanted], lengths)
        source = np.repeat([strings.number(source) for source, _ in wanted], lengths)
        apart = np.repeat([self._evidence.basis.separates(source) for source, _ in wanted], lengths)

        values = np.empty((len(rows), 2))
        values[apart] = self._recalled(rows[apart], source[apart], self._evidence.basis.model)
        values[~apart] = self._recalled(rows[~apart], strings.number(UNKNOWN), model="")
        # A source that joins another would pass for its growth, and so would another sensor.
        values[~apart & (of("labels", rows) != of("labels", last))] = np.nan
        values[~self._evidence.alike(rows, last)] = np.nan
        cuts = np.cumsum(lengths)[:-1]
        return list(map(_series, *(np.split(a, cuts) for a in (rows, of("time", rows), values))))

    def of_recordings(self, rows: Rows) -> Series:
        """Of all pulses, noise included: the meter's reading, or with no times the largest."""
        whole = RECORDINGS.read(self._snapshot, ["q_iec", "largest", "repetition_rate_hz"], rows)
        magnitude = whole["q_iec"] if whole["q_iec"].notna().any() else whole["largest"]
        values = np.column_stack([magnitude, whole["repetition_rate_hz"]])
        values[~self._evidence.alike(rows, rows[-1:])] = np.nan
        return _series(rows, self._evidence.of("time", rows), values)

    def write(self, snapshot: Snapshot) -> None:
        if self._new:
            SEPARATED.append(snapshot, pandas.concat(self._new))

    def _recalled(self, rows: Rows, source: Rows | int, model: str) -> NDArray[np.float64]:
        """(n, 2) magnitudes and rates, by the separation of `model` or else of all activity."""
        if not len(rows):
            return np.empty((0, 2))
        of, strings = self._evidence.of, self._evidence.strings
        known = SEPARATED.read(
            self._snapshot, rows=SEPARATED.find(self._snapshot, "recording", rows)
        )
        known = known[known["model"] == strings.number(model)]
        known = known[known["labels"] == of("labels", known["recording"])]
        lacking = np.setdiff1d(rows, known["recording"])
        if len(lacking):
            levels = self._separated(lacking, model) if model else self._activity(lacking)
            labels = dict(zip(lacking.tolist(), of("labels", lacking).tolist(), strict=True))
            cells = [
                (row, strings.number(model), labels[row], strings.number(name), *values)
                for row, name, *values in levels
            ]
            self._new.append(pandas.DataFrame(cells, columns=known.columns).astype(known.dtypes))
            known = pandas.concat([known, self._new[-1]])
        known.index = pandas.Index(known["recording"].to_numpy() << 24 | known["source"].to_numpy())
        return known.reindex(rows << 24 | source)[["magnitude", "rate_hz"]].to_numpy(np.float64)

    def _separated(self, rows: Rows, model: str) -> Iterator[_Level]:
        texts = pandas.Series(self._evidence.texts("labels", rows), rows, "str")
        for row, parts in measure_sources(self._snapshot, model, texts):
            found = {part.source: (part.magnitude, part.rate_hz) for part in parts}
            for source in sorted(sources_in(texts[row])):
                yield row, source, *found.get(source, (math.nan, math.nan))

    def _activity(self, rows: Rows) -> Iterator[_Level]:
        ends = RECORDINGS.array(self._snapshot, "pattern_count", rows).cumsum()
        for batch in np.split(rows, np.flatnonzero(np.diff(ends // _BATCH_PATTERNS)) + 1):
            inputs = read_inputs(self._snapshot, window_rows(self._snapshot, batch), ["log_counts"])
            starts = np.flatnonzero(np.diff(inputs.recording, prepend=-1)).tolist()
            for own in map(slice, starts, [*starts[1:], None]):
                durations_s = inputs.duration_s[own]
                active = map(unexplained_pulses, inputs.log_counts[own], durations_s)
                per_row = np.array([pulses.sum(axis=1) for pulses in active])
                found = source_quantities(UNKNOWN, per_row, inputs.log_base[own], durations_s.sum())
                yield int(inputs.recording[own.start]), UNKNOWN, found.magnitude, found.rate_hz


def _series(rows: Rows, time_ns: NDArray[np.int64], values: NDArray[np.float64]) -> Series:
    given = ([value if value > 0 else None for value in part] for part in values.T.tolist())
    return Series(rows.tolist(), time_ns.tolist(), *given)
