"""A few numbers on each recording, kept up to date, from which any channel's history is quick."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import pandas
import xxhash
from numpy.typing import ArrayLike, NDArray

from prpd_batch import __version__
from prpd_batch.alarms.history import VERDICTS, History
from prpd_batch.alarms.records import TOO_LITTLE, UNCHECKED
from prpd_batch.alarms.settings import AlarmSettings
from prpd_batch.alarms.tables import CONDITIONS, EVIDENCE, NOTED, STRINGS
from prpd_batch.model.card import Card, load_card
from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.pd.pulses import key_of_hash
from prpd_batch.pd.verdict import HEALTHY_STATUSES
from prpd_batch.store.diagnoses import diagnosis_tables
from prpd_batch.store.feedback import FEEDBACK
from prpd_batch.store.models import current_model, resolve_model
from prpd_batch.store.recordings import RECORDINGS, is_lost, read_recordings
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.summaries import chunk_keys

_MIX = np.uint64(0x9E3779B97F4A7C15)
_ROWS_AT_ONCE = 2**21
_NONE = np.empty(0, np.int64)
_HEALTHY = [VERDICTS.index(status) for status in HEALTHY_STATUSES]
_VERDICT_BY_REASON = {"unchecked_setup": UNCHECKED, "too_few_pulses": TOO_LITTLE}

type Rows = NDArray[np.int64]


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
        self.text: list[str] = STRINGS.array(snapshot, "text").tolist()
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
    """The `evidence` table as it should be for a snapshot. Only changed chunks are read afresh.

    A snapshot that can be written takes the changes at once, and must then be given to `write`.
    """

    def __init__(self, snapshot: Snapshot, basis: Basis) -> None:
        self.snapshot, self.basis, self.strings = snapshot, basis, StringTable(snapshot)
        self.changed_assets: set[int] = set()
        self.revised_assets: set[int] = set()  # those in which more changed than additions
        self._diagnoses = diagnosis_tables(basis.model, basis.classes)[0]
        repairs = FEEDBACK.find(snapshot, "action", ["repair", "unrepair"])
        self._repair_entries = FEEDBACK.read(snapshot, rows=repairs)
        self._unwritten: list[tuple[Rows, dict[str, NDArray[Any]]]] = []
        self._rows, self._at_hand = _NONE, dict[str, NDArray[Any]]()

        chunks, keys = RECORDINGS.chunks(snapshot), self._keys()
        noted = NOTED.array(snapshot, "key", range(len(chunks)))
        is_begun = bool(CONDITIONS.length(snapshot))
        self._stale = [n for n, key in enumerate(keys) if key != noted[n] or not is_begun]
        added = [self._bring_up_to_date(chunks[n], is_begun=is_begun) for n in self._stale]
        self.added: Rows = np.concatenate([_NONE, *added])

    def keep_at_hand(self, rows: ArrayLike) -> None:
        """Later questions about any of these rows read each column only once."""
        self._rows, self._at_hand = np.unique(np.asarray(rows, np.int64)), {}

    def of(self, name: str, rows: ArrayLike) -> NDArray[Any]:
        """A column of `evidence` as it is stored, or the `time` or `unit` of `recordings`."""
        rows = np.asarray(rows, np.int64)
        at = self._rows.searchsorted(rows)
        if not len(self._rows) or (self._rows.take(at, mode="clip") != rows).any():
            distinct, at = np.unique(rows, return_inverse=True)
            return self._read(name, distinct)[at]
        if name not in self._at_hand:
            self._at_hand[name] = self._read(name, self._rows)
        return self._at_hand[name][at]

    def texts(self, column: str, rows: ArrayLike) -> list[str]:
        return [self.strings.text[number] for number in self.of(column, rows).tolist()]

    def alike(self, rows: Rows, others: Rows) -> NDArray[np.bool_]:
        """Whether these recordings' quantities can be compared with the others'."""
        unit, setup = (self.of(name, rows) == self.of(name, others) for name in ("unit", "setup"))
        return np.asarray(unit & setup)

    def rows_of(self, assets: Iterable[int]) -> Iterator[Rows]:
        """All the recordings of these assets, in batches of whole assets."""
        wanted = np.fromiter(assets, np.int32)
        found = [rows[np.isin(own["asset"], wanted)] for rows, own in self._unwritten]
        rows = np.sort(np.concatenate([EVIDENCE.find(self.snapshot, "asset", wanted), *found]))
        rows = rows[np.diff(rows, prepend=-1) != 0]  # np.unique would take 50 bytes a row
        asset = self._read("asset", rows)
        counts = np.isin(asset, wanted) & (self._read("stamp", rows) != 0)
        rows, asset = rows[counts], asset[counts]
        batch = (np.bincount(asset).cumsum() // _ROWS_AT_ONCE).astype(np.int16)[asset]
        return (rows[batch == number] for number in np.flatnonzero(np.bincount(batch)))

    def histories(self, assets: Iterable[int]) -> Iterator[tuple[int, list[History]]]:
        """The channels of each of these assets that has recordings."""
        return (one for rows in self.rows_of(assets) for one in self.histories_in(rows))

    def histories_in(self, rows: Rows) -> Iterator[tuple[int, list[History]]]:
        """These recordings, which ascend, by asset and channel. They are kept at hand."""
        self._rows, self._at_hand = rows, {}
        names = ["time", "unit", *EVIDENCE.columns.keys() - {"suggested"}]
        columns = self._at_hand = {name: self._read(name, rows) for name in names}
        series, distinct = pandas.factorize(
            columns["asset"].astype(np.int64) << 32 | columns["channel"], sort=True
        )
        # In the narrowest type, which NumPy sorts in linear time.
        order = series.astype(np.min_scalar_type(len(distinct))).argsort(kind="stable")
        parts = np.split(order, np.bincount(series).cumsum())[:-1]
        for number, own in groupby(parts, lambda part: int(columns["asset"][part[0]])):
            channels = (self._history(rows, columns, part) for part in own)
            yield number, sorted(channels, key=lambda history: history.channel)

    def repaired_ns(self, asset: int, channel: str) -> int | None:
        return self._repairs.get((self.strings.text[asset], channel))

    def write(self) -> None:
        keys = self._keys()
        NOTED.write(self.snapshot, self._stale, {"key": [keys[n] for n in self._stale]})
        self.strings.write(self.snapshot)

    def _keys(self) -> list[str]:
        tables = [RECORDINGS, self._diagnoses, EVIDENCE]
        repairs = Counter((self._repair_entries["recording"] // RECORDINGS.chunk_rows).tolist())
        keys = chunk_keys(self.snapshot, tables, self.basis.digest)
        return [f"{key} {repairs[number]}" for number, key in enumerate(keys)]

    def _read(self, name: str, rows: Rows) -> NDArray[Any]:
        """`rows` ascend."""
        if name not in EVIDENCE.columns:
            return RECORDINGS.array(self.snapshot, name, rows)
        values = EVIDENCE.array(self.snapshot, name, rows)
        for changed, columns in self._unwritten:
            first, stop = rows.searchsorted([changed[0], changed[-1] + 1])
            at = changed.searchsorted(rows[first:stop])
            is_changed = changed[at] == rows[first:stop]
            values[first:stop][is_changed] = columns[name][at[is_changed]]
        return values

    def _bring_up_to_date(self, chunk: range, *, is_begun: bool) -> Rows:
        """Note the rows that have changed. Returns those that are new."""
        stamp, before = self._stamps(chunk), EVIDENCE.array(self.snapshot, "stamp", chunk)
        if not len(at := np.flatnonzero((stamp != before) | ((stamp != 0) & (not is_begun)))):
            return _NONE
        rows, counts, was_noted = chunk.start + at, stamp[at] != 0, before[at] != 0
        columns = {name: column.blanks(len(rows)) for name, column in EVIDENCE.columns.items()}
        for name, values in self._note(rows[counts]).items() if counts.any() else ():
            columns[name][counts] = values
        columns["stamp"] = stamp[at]
        # A recording may have left one asset and joined another.
        left = EVIDENCE.array(self.snapshot, "asset", rows[was_noted])
        revised = np.union1d(left, columns["asset"][counts & was_noted]).tolist()
        self.revised_assets.update(revised)
        self.changed_assets.update(revised, np.unique(columns["asset"][counts]).tolist())
        if self.snapshot.session.read_only:
            self._unwritten.append((rows, columns))
        else:
            verdicts = np.array(VERDICTS, object)[columns["verdict"]]
            EVIDENCE.write(self.snapshot, rows, columns | {"verdict": verdicts})
        return rows[~was_noted]  # type: ignore[no-any-return]

    def _history(self, rows: Rows, columns: dict[str, NDArray[Any]], at: Rows) -> History:
        at, text = at[columns["time"][at].argsort(kind="stable")], self.strings.text
        labels, channel = columns["labels"][at], text[columns["channel"][at[0]]]
        named: dict[str, NDArray[np.bool_]] = {}
        for number in np.unique(labels).tolist():
            for source in sources_in(text[number]):
                named[source] = (labels == number) | named.get(source, False)
        return History(
            channel=channel,
            setup=text[columns["setup"][at[-1]]],
            repaired_ns=self.repaired_ns(columns["asset"][at[0]], channel),
            unit=RECORDINGS.columns["unit"].dtype[columns["unit"][at[-1]]],
            recordings=rows[at],
            time_ns=columns["time"][at],
            named=dict(sorted(named.items())),
            simulated=bool(columns["simulated"][at].any()),
            stamp=int(columns["stamp"][at].sum()),
            **{name: columns[name][at] for name in ("dated", "verdict", "certain", "clipped")},
        )

    @cached_property
    def _repairs(self) -> dict[tuple[str, str], int]:
        """By asset and channel, the latest. It follows the channel's recordings to a new name."""
        entries = self._repair_entries
        keys = [key_of_hash(digest) for digest in entries["hash"]]
        # Most are still in the row that the entry names, which spares a search.
        names, noted = ["hash_key", "asset", "channel"], entries["recording"]
        there = read_recordings(self.snapshot, names, noted.unique())
        elsewhere = RECORDINGS.find(
            self.snapshot, "hash_key", list(set(keys) - set(there["hash_key"].tolist()))
        )
        found = pandas.concat([there, read_recordings(self.snapshot, names, elsewhere)])
        stored = {key: (asset, channel) for key, asset, channel in found.itertuples(index=False)}
        times: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        cells = (entries[name] for name in ("action", "asset", "channel", "repaired"))
        for key, action, asset, channel, time in zip(keys, *cells, strict=True):
            place = stored.get(key, (asset, channel))
            (set.add if action == "repair" else set.discard)(times[place], time.value)
        return {place: max(noted) for place, noted in times.items() if noted}

    def _stamps(self, chunk: range) -> NDArray[np.uint64]:
        """For each row, a digest of all that its note is made from; 0 if it does not count."""
        stamp = np.full(len(chunk), self.basis.digest, np.uint64)
        for table, names in (
            (RECORDINGS, ["entry_key", "path_key", "time", "unit", "clipped_share", "state"]),
            (self._diagnoses, ["scored", "status"]),
        ):
            for values in (table.array(self.snapshot, name, chunk) for name in names):
                stamp = stamp * _MIX + values.view(f"u{values.itemsize}")
        for name in ("asset", "channel"):
            stamp = stamp * _MIX + RECORDINGS.digests(self.snapshot, name, chunk)
        repaired = self._repair_entries["recording"].to_numpy() - chunk.start
        np.add.at(stamp, repaired[(repaired >= 0) & (repaired < len(chunk))], _MIX)
        about = RECORDINGS.read(self.snapshot, ["label_source", "state", "pattern_count"], chunk)
        confirmed = np.flatnonzero(about["label_source"] == "engineer")
        stamp[confirmed] += RECORDINGS.digests(self.snapshot, "labels", chunk.start + confirmed)
        return np.where((about["state"] == "stored") | is_lost(about), stamp << 1 | 1, 0)

    def _note(self, rows: Rows) -> dict[str, Any]:
        names = ["asset", "channel", "setup", "time_source", "labels", "label_source", "origin"]
        about = RECORDINGS.read(
            self.snapshot, [*names, "clipped_share", "state", "pattern_count"], rows
        )
        lost, nothing = is_lost(about).to_numpy(), self.strings.number("")
        verdict = self._diagnoses.array(self.snapshot, "status", rows) * ~lost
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

        confirmed = (about["label_source"] == "engineer").to_numpy() & ~lost
        given = about["labels"][confirmed]
        labels[confirmed], certain[confirmed] = self.strings.numbers(given), True
        verdict[confirmed] = np.where(given == NO_PD, *map(VERDICTS.index, ("no_pd", "pd")))
        return {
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
        }

    def _diagnosed(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        labels = self.strings.numbers(
            self._diagnoses.read(self.snapshot, ["labels"], rows)["labels"]
        )
        distinct, which = np.unique(labels, return_inverse=True)
        sets = [sources_in(self.strings.text[number]) for number in distinct]
        named = np.array([[name in sources for name in self.basis.classes] for sources in sets])
        probability = self._diagnoses.array(self.snapshot, "probability", rows)
        return labels, ((probability >= self.basis.settings.certain) | ~named[which]).all(axis=1)
