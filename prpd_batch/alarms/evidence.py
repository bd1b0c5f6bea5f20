"""A few numbers on each recording, kept up to date, from which any channel's history is quick."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import pandas
import xxhash
from numpy.typing import NDArray

from prpd_batch import __version__
from prpd_batch.alarms.history import VERDICTS, History
from prpd_batch.alarms.records import TOO_LITTLE, UNCHECKED
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.alarms.tables import EVIDENCE, STRINGS
from prpd_batch.model.card import Card, load_card
from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.pd.verdict import HEALTHY_STATUSES
from prpd_batch.store.diagnoses import diagnosis_tables
from prpd_batch.store.feedback import FEEDBACK
from prpd_batch.store.models import current_model, resolve_model
from prpd_batch.store.recordings import RECORDINGS, STATES, key_of_hash
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import TableSchema

_MIX = np.uint64(0x9E3779B97F4A7C15)
_NOTED_AT_ONCE = 2**18
_HEALTHY = [VERDICTS.index(status) for status in HEALTHY_STATUSES]
_VERDICT_BY_REASON = {"unchecked_setup": UNCHECKED, "too_few_pulses": TOO_LITTLE}


@dataclass(frozen=True)
class Basis:
    """What alarms rest on: the site's settings, and a model unless the store has none."""

    settings: AlarmSettings
    card: Card | None = None

    @classmethod
    def of(cls, snapshot: Snapshot, settings: AlarmSettings, model: str | None) -> "Basis":
        if model is None and current_model(snapshot) is None:
            return cls(settings)
        return cls(settings, load_card(snapshot, resolve_model(snapshot, model)))

    @property
    def model(self) -> str:
        return self.card.id if self.card else ""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes if self.card else ()

    @property
    def model_simulated(self) -> bool:
        return bool(self.card and self.card.simulated)

    @property
    def digest(self) -> int:
        made_from = [self.settings, self.model, __version__]
        return xxhash.xxh3_64_intdigest(msgspec.json.encode(made_from, order="sorted"))

    def separates(self, source: str) -> bool:
        return bool(self.card and self.card.separates and source in self.card.sources)


class StringTable:
    """Names by number. New ones are numbered as they come."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.text: list[str] = STRINGS.read(snapshot)["text"].tolist()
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
        STRINGS.append(snapshot, {"text": self.text[self._stored :]})


class Evidence:
    """The `evidence` table as it should be for a snapshot. Only changed rows are read afresh."""

    def __init__(self, snapshot: Snapshot, basis: Basis) -> None:
        self.snapshot, self.basis, self.strings = snapshot, basis, StringTable(snapshot)
        self._length = RECORDINGS.length(snapshot)
        self._diagnoses = diagnosis_tables(basis.model, basis.classes)[0]
        self._status = self._whole(self._diagnoses, "status")
        is_repair = FEEDBACK.read(snapshot, ["action"])["action"].isin(["repair", "unrepair"])
        self._repair_entries = FEEDBACK.read(snapshot, rows=np.flatnonzero(is_repair))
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

    def text(self, column: str, row: int | np.integer) -> str:
        return self.strings.text[self.columns[column][row]]  # type: ignore[no-any-return]

    def alike(self, rows: NDArray[np.int64], others: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether these recordings' quantities can be compared with the others'."""
        unit, setup = self.columns["unit"], self.columns["setup"]
        return np.asarray((unit[rows] == unit[others]) & (setup[rows] == setup[others]))

    def histories(self, assets: Iterable[int]) -> Iterator[tuple[int, list[History]]]:
        """The channels of each of these assets that has recordings."""
        wanted = np.zeros(len(self.strings.text), np.bool_)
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
        self.strings.write(snapshot)

    def _history(self, rows: NDArray[np.int64]) -> History:
        columns = self.columns
        time_ns = columns["time"][rows]
        order = time_ns.argsort(kind="stable")
        rows = rows[order]
        labels = columns["labels"][rows]
        named: dict[str, NDArray[np.bool_]] = {}
        for number in sorted(set(labels.tolist())):
            for source in sources_in(self.strings.text[number]):
                named[source] = (labels == number) | named.get(source, False)
        return History(
            channel=self.text("channel", rows[0]),
            setup=self.text("setup", rows[-1]),
            repaired_ns=self._repairs.get(
                (self.text("asset", rows[0]), self.text("channel", rows[0]))
            ),
            unit=RECORDINGS.columns["unit"].dtype[columns["unit"][rows[-1]]],
            recordings=rows,
            time_ns=time_ns[order],
            named=dict(sorted(named.items())),
            **{name: columns[name][rows] for name in ("dated", "verdict", "certain", "clipped")},
        )

    @cached_property
    def _repairs(self) -> dict[tuple[str, str], int]:
        """By asset and channel, the latest. It follows the channel's recordings to a new name."""
        entries = self._repair_entries[["action", "asset", "channel", "hash", "repaired"]]
        if entries.empty:
            return {}
        keys = self._whole(RECORDINGS, "hash_key")
        wanted = np.array([key_of_hash(digest) for digest in entries["hash"]], np.uint64)
        stored = {
            int(keys[row]): row
            for row in np.flatnonzero(np.isin(keys, wanted) & (self._stamp != 0))
        }
        times: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        for action, asset, channel, digest, time in entries.itertuples(index=False):
            if (row := stored.get(key_of_hash(digest))) is not None:
                asset, channel = self.text("asset", row), self.text("channel", row)
            (set.add if action == "repair" else set.discard)(times[asset, channel], time.value)
        return {place: max(noted) for place, noted in times.items() if noted}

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
        np.add.at(stamp, self._repair_entries["recording"].to_numpy(), _MIX)
        engineer = RECORDINGS.columns["label_source"].encode(["engineer"])
        confirmed = np.flatnonzero(self._whole(RECORDINGS, "label_source") == engineer)
        labels = RECORDINGS.read(self.snapshot, ["labels"], confirmed)["labels"]
        stamp[confirmed] += pandas.util.hash_array(labels.to_numpy(object))
        is_stored = self._whole(RECORDINGS, "state") == STATES.index("stored")
        return np.where(is_stored, stamp << 1 | 1, 0)

    def _note(self, rows: NDArray[np.int64]) -> None:
        names = ["asset", "channel", "setup", "time_source", "labels", "label_source", "origin"]
        about = RECORDINGS.read(self.snapshot, [*names, "clipped_share"], rows)
        verdict, nothing = self._status[rows], self.strings.number("")
        labels, certain = np.full(len(rows), nothing), np.zeros(len(rows), np.bool_)
        if (diagnosed := verdict != 0).any():
            labels[diagnosed], certain[diagnosed] = self._diagnosed(rows[diagnosed])
        doubtful = np.flatnonzero(verdict == VERDICTS.index("unknown"))
        reasons = self._diagnoses.read(self.snapshot, ["reason"], rows[doubtful])["reason"]
        for reason, name in _VERDICT_BY_REASON.items():
            verdict[doubtful[reasons == reason]] = VERDICTS.index(name)
        unchecked = verdict == VERDICTS.index(UNCHECKED)
        suggested = np.where(unchecked, labels, nothing)
        labels[unchecked | np.isin(verdict, _HEALTHY)] = nothing

        confirmed = (about["label_source"] == "engineer").to_numpy()
        given = about["labels"][confirmed]
        labels[confirmed], certain[confirmed] = self.strings.numbers(given), True
        verdict[confirmed] = np.where(given == NO_PD, *map(VERDICTS.index, ("no_pd", "pd")))
        for name, values in {
            "asset": self.strings.numbers(about["asset"]),
            "channel": self.strings.numbers(about["channel"]),
            "setup": self.strings.numbers(about["setup"]),
            "dated": about["time_source"] != "mtime",
            "labels": labels,
            "suggested": suggested,
            "verdict": verdict,
            "certain": certain,
            "clipped": about["clipped_share"] > self.basis.settings.clipped_share,
            "simulated": about["origin"] == "simulated",
        }.items():
            self.columns[name][rows] = values

    def _diagnosed(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        labels = self.strings.numbers(
            self._diagnoses.read(self.snapshot, ["labels"], rows)["labels"]
        )
        distinct, which = np.unique(labels, return_inverse=True)
        sets = [sources_in(self.strings.text[number]) for number in distinct]
        named = np.array([[name in sources for name in self.basis.classes] for sources in sets])
        probability = self._diagnoses.array(self.snapshot, "probability", rows)
        return labels, ((probability >= self.basis.settings.certain) | ~named[which]).all(axis=1)
