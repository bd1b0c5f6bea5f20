"""A few numbers on each recording, kept up to date, from which any channel's history is quick."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.alarms.basis import Basis
from prpd_batch.alarms.history import VERDICTS, History
from prpd_batch.alarms.tables import EVIDENCE, WORDS
from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.store.diagnoses import diagnosis_tables
from prpd_batch.store.feedback import FEEDBACK
from prpd_batch.store.recordings import RECORDINGS, STATES
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import TableSchema

_MIX = np.uint64(0x9E3779B97F4A7C15)
_NOTED_AT_ONCE = 2**18


class StringTable:
    """Names by number. New ones are numbered as they come."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.text: list[str] = WORDS.read(snapshot)["text"].tolist()
        self._stored = len(self.text)
        self._numbers = {text: number for number, text in enumerate(self.text)}

    def number(self, text: str) -> int:
        if text not in self._numbers:
            self._numbers[text] = len(self.text)
            self.text.append(text)
        return self._numbers[text]

    def numbers(self, texts: "pandas.Series[str]") -> NDArray[np.int32]:
        codes, distinct = pandas.factorize(texts)
        return np.array([self.number(text) for text in distinct], np.int32)[codes]

    def write(self, snapshot: Snapshot) -> None:
        WORDS.append(snapshot, {"text": self.text[self._stored :]})


class Evidence:
    """The `evidence` table as it should be for a snapshot. Only changed rows are read afresh."""

    def __init__(self, snapshot: Snapshot, basis: Basis) -> None:
        self.snapshot, self.basis, self.words = snapshot, basis, StringTable(snapshot)
        self._length = RECORDINGS.length(snapshot)
        self._diagnoses = diagnosis_tables(basis.model, basis.classes)[0]
        self._status = self._whole(self._diagnoses, "status")
        self._stamp, before = self._stamps(), self._whole(EVIDENCE, "stamp")
        self._changed = np.flatnonzero(self._stamp != before)
        self.changed_assets: set[int] = set()
        if len(self._changed):
            # A recording may have left one asset and joined another.
            asset, stored = self.columns["asset"], self._changed[self._stamp[self._changed] != 0]
            self.changed_assets.update(
                np.unique(asset[self._changed[before[self._changed] != 0]]).tolist()
            )
            for start in range(0, len(stored), _NOTED_AT_ONCE):
                self._note(stored[start : start + _NOTED_AT_ONCE])
            self.changed_assets.update(np.unique(asset[stored]).tolist())

    @cached_property
    def columns(self) -> dict[str, NDArray[Any]]:
        """By row of `recordings`, with its `time` and `unit` too."""
        noted = {name: self._whole(EVIDENCE, name) for name in EVIDENCE.columns if name != "stamp"}
        own = {name: self._whole(RECORDINGS, name) for name in ("time", "unit")}
        return noted | own | {"stamp": self._stamp}

    def histories(self, assets: Iterable[int]) -> Iterator[tuple[int, list[History]]]:
        """The channels of each of these assets that has recordings."""
        wanted = np.zeros(len(self.words.text), np.bool_)
        wanted[list(assets)] = True
        if not wanted.any():
            return
        asset, channel = self.columns["asset"], self.columns["channel"]
        rows = np.flatnonzero(wanted[asset] & (self._stamp != 0))
        series, distinct = pandas.factorize(
            asset[rows].astype(np.int64) << 32 | channel[rows], sort=True
        )
        # In the narrowest type, which NumPy sorts in linear time.
        rows = rows[series.astype(np.min_scalar_type(len(distinct))).argsort(kind="stable")]
        parts = np.split(rows, np.bincount(series).cumsum())[:-1]
        for number, own in groupby(parts, lambda part: int(asset[part[0]])):
            yield number, sorted(map(self._history, own), key=lambda history: history.channel)

    def write(self, snapshot: Snapshot) -> None:
        if len(rows := self._changed):
            values = {name: self.columns[name][rows] for name in EVIDENCE.columns}
            EVIDENCE.write(
                snapshot, rows, values | {"verdict": np.array(VERDICTS)[values["verdict"]]}
            )
        self.words.write(snapshot)

    def _history(self, rows: NDArray[np.int64]) -> History:
        columns = self.columns
        time_ns = columns["time"][rows]
        order = time_ns.argsort(kind="stable")
        rows = rows[order]
        labels = columns["labels"][rows]
        named: dict[str, NDArray[np.bool_]] = {}
        for number in sorted(set(labels.tolist())):
            for source in sources_in(self.words.text[number]):
                named[source] = (labels == number) | named.get(source, False)
        return History(
            channel=self.words.text[columns["channel"][rows[0]]],
            unit=RECORDINGS.columns["unit"].dtype[columns["unit"][rows[-1]]],
            recordings=rows,
            time_ns=time_ns[order],
            named=dict(sorted(named.items())),
            **{name: columns[name][rows] for name in ("verdict", "certain", "clipped")},
        )

    def _whole(self, table: TableSchema, name: str) -> NDArray[Any]:
        """A column as it is stored, with a row for every recording."""
        values = np.zeros(self._length, table.columns[name].encode([]).dtype)
        if length := table.length(self.snapshot):
            values[:length] = table.array(self.snapshot, name)[: self._length]
        return values

    def _stamps(self) -> NDArray[np.uint64]:
        stamp = self._whole(RECORDINGS, "entry_key") ^ np.uint64(self.basis.digest)
        stamp = stamp * _MIX + self._whole(RECORDINGS, "path_key")
        scored = self._whole(self._diagnoses, "scored").view(np.uint64)
        stamp = (stamp * _MIX + scored) * _MIX + self._status
        feedback = FEEDBACK.read(self.snapshot, ["action", "recording"])
        labelled = feedback["recording"][feedback["action"] != "acknowledge"]
        np.add.at(stamp, labelled.to_numpy(), _MIX)
        is_stored = self._whole(RECORDINGS, "state") == STATES.index("stored")
        return np.where(is_stored, stamp << 1 | 1, 0)

    def _note(self, rows: NDArray[np.int64]) -> None:
        names = ["asset", "channel", "labels", "label_source", "origin", "clipped_share"]
        about = RECORDINGS.read(self.snapshot, names, rows)
        simulated = (about["origin"] == "simulated").to_numpy()
        verdict = self._status[rows] * (simulated | self.basis.applies(simulated=False))
        labels, certain = np.full(len(rows), self.words.number("")), np.zeros(len(rows), np.bool_)
        if (diagnosed := verdict != 0).any():
            labels[diagnosed], certain[diagnosed] = self._diagnosed(rows[diagnosed])

        confirmed = (about["label_source"] == "engineer").to_numpy()
        given = about["labels"][confirmed]
        labels[confirmed], certain[confirmed] = self.words.numbers(given), True
        verdict[confirmed] = np.where(given == NO_PD, *map(VERDICTS.index, ("no_pd", "pd")))
        for name, values in {
            "asset": self.words.numbers(about["asset"]),
            "channel": self.words.numbers(about["channel"]),
            "labels": labels,
            "verdict": verdict,
            "certain": certain,
            "clipped": about["clipped_share"] > self.basis.settings.clipped_share,
            "simulated": simulated,
        }.items():
            self.columns[name][rows] = values

    def _diagnosed(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        labels = self.words.numbers(self._diagnoses.read(self.snapshot, ["labels"], rows)["labels"])
        distinct, which = np.unique(labels, return_inverse=True)
        sets = [sources_in(self.words.text[number]) for number in distinct]
        named = np.array([[name in sources for name in self.basis.classes] for sources in sets])
        probability = self._diagnoses.array(self.snapshot, "probability", rows)
        return labels, ((probability >= self.basis.settings.certain) | ~named[which]).all(axis=1)
