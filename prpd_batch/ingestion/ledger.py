"""Deciding what a decoded recording is: new, changed, moved, a copy, or rejected."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from prpd_batch.errors import Rejection
from prpd_batch.ingestion import damage
from prpd_batch.ingestion.decode import Outcome, Windows
from prpd_batch.ingestion.inventory import Inventory, Item, description, entry_key, recipe
from prpd_batch.labels import record_statements, settle
from prpd_batch.locations import is_local
from prpd_batch.readers.archive import printable
from prpd_batch.readers.manifest import with_self_description
from prpd_batch.readers.protocol import Entry
from prpd_batch.store.patterns import PATTERNS
from prpd_batch.store.recordings import KEYS, RECORDINGS
from prpd_batch.store.snapshot import Snapshot

type Row = dict[str, Any]

_COLUMNS = ["archive", "path", "state", "hash", "message", "format", *KEYS]


class Ledger:
    """The rows of `recordings` that a round concerns, and its changes to them."""

    def __init__(
        self, snapshot: Snapshot, inventory: Inventory, outcomes: Sequence[Outcome]
    ) -> None:
        record_statements(snapshot)
        self.read = sum(outcome.item.is_claimed for outcome in outcomes)
        self.counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self.rejected: list[Rejection] = []
        self._snapshot, self._inventory, self._now_ns = snapshot, inventory, time.time_ns()
        self._first_new, self._next_pattern = RECORDINGS.length(snapshot), PATTERNS.length(snapshot)
        self._new: list[Row] = []
        self._edited: dict[int, Row] = {}
        self._by_path: defaultdict[int, list[Row]] = defaultdict(list)
        self._by_hash: defaultdict[str, list[Row]] = defaultdict(list)

        keys = RECORDINGS.read(snapshot, ["path_key", "hash_key"])
        paths = np.array([o.item.path_key for o in outcomes], np.uint64)
        hashes = np.array([o.columns["hash_key"] for o in outcomes if o.patterns], np.uint64)
        related = keys.index[keys.path_key.isin(paths) | keys.hash_key.isin(hashes)]
        table = RECORDINGS.read(
            snapshot, [*_COLUMNS, "size_bytes", "time", "time_source", *damage.COLUMNS], related
        )
        for row in table.reset_index().to_dict("records"):
            self._remember({str(name): value for name, value in row.items()})

    def enter(self, outcome: Outcome, windows: Callable[[], Windows]) -> int | None:
        """Record an outcome. Returns its row if its patterns are to be stored."""
        item = outcome.item
        own = [
            row
            for row in self._by_path[item.path_key]
            if row["state"] != "superseded" and row["path_key"] == item.path_key
        ]
        # What was read of an earlier, whole version of the files stays.
        earlier = next((row for row in own if row["state"] in ("stored", "copy")), None)
        reason, message = (outcome.columns.get(name, "") for name in ("reason", "message"))
        if earlier and reason == "unrecognised":
            reason, message = "damaged", f"it was a recording, but now {message} {damage.KEPT}"
        elif earlier and not reason:
            message = damage.damage_to(self._snapshot, earlier, outcome, windows)
            reason = "damaged" if message else ""
        if reason:
            self._reject(item, reason, message, [row for row in own if row is not earlier])
            return None
        same = self._by_hash[outcome.columns["hash"]]
        twin = next((row for row in same if row["state"] == "stored"), None)
        if twin and twin not in own and not self._is_gone(twin):
            self._copy(outcome, own, twin)
        elif twin and self._was_read_alike(twin, item):
            self.counts["unchanged" if twin in own else "moved"] += 1
            self._confirm(twin, outcome, own)
        else:
            return self._store(outcome, [*own, twin] if twin else own)
        return None

    def write(self) -> None:
        snapshot = self._snapshot
        edited = [self._edited[number] for number in sorted(self._edited)]
        values = {name: [row[name] for row in edited] for name in _COLUMNS}
        RECORDINGS.write(snapshot, sorted(self._edited), values)
        RECORDINGS.append(
            snapshot,
            {
                name: [row.get(name, column.blank) for row in self._new]
                for name, column in RECORDINGS.columns.items()
            },
        )
        # Upkeep settles all new rows at the end of the run. These cannot wait for that.
        shared = [row for row in self._new if row["hash"] and self._by_hash[row["hash"]][1:]]
        relinked = [row for row in self._new if row["same_pulses_key"]]
        if urgent := [row["recording"] for row in (*edited, *shared, *relinked)]:
            settle(snapshot, urgent)

    def _store(self, outcome: Outcome, replaced: list[Row]) -> int:
        count = len(outcome.patterns)
        self.counts.update(
            added=1, patterns=count, replaced=any(row["state"] == "stored" for row in replaced)
        )
        self._supersede(replaced)
        if note := outcome.columns["message"]:
            self.notes.append(f"{printable(outcome.item.file_set.path)}: {note}")
        row = {"first_pattern": self._next_pattern, "pattern_count": count}
        self._next_pattern += count
        for earlier in replaced:
            if earlier["hash"] and _is_same_file(earlier, outcome):
                # The same files, read in another way, keep an engineer's labels and their time.
                key = earlier["same_pulses_key"] or earlier["hash_key"]
                row["same_pulses_key"] = key * (key != outcome.columns["hash_key"])
                if earlier["time_source"] == self._entry(outcome).time_source == "mtime":
                    row["time"] = earlier["time"].value
                if outcome.item.scales:
                    row["scales_key"] = earlier["scales_key"]
        return self._add(outcome, "stored", row)

    def _copy(self, outcome: Outcome, own: list[Row], original: Row) -> None:
        known = [row for row in own if (row["state"], row["hash"]) == ("copy", original["hash"])]
        if known:
            self.counts["unchanged"] += 1
            self._confirm(known[0], outcome, own)
        else:
            self.counts["copies"] += 1
            self._supersede(own)
            self._add(outcome, "copy", {"message": f"it is a copy of {original['path']}."})

    def _confirm(self, row: Row, outcome: Outcome, own: list[Row]) -> None:
        """The files hold what `row` says, wherever they lie now."""
        self._supersede([other for other in own if other is not row])
        found = {name: outcome.columns[name] for name in ("head_key", "self_description")}
        self._edit(row, self._whereabouts(outcome.item) | found)

    def _reject(self, item: Item, reason: str, message: str, own: list[Row]) -> None:
        message = printable(message)
        if own and own[-1]["message"] == message:
            self.counts["unchanged"] += item.is_claimed
            self._edit(own[-1], self._whereabouts(item))
            return
        self._supersede(own)
        state = "unrecognised" if reason == "unrecognised" else "rejected"
        self._add(Outcome(item, {"reason": reason, "message": message}), state, {})
        if state == "rejected":
            self.rejected.append(Rejection(printable(item.file_set.path), reason, message))

    def _was_read_alike(self, row: Row, item: Item) -> bool:
        same_scales = row["scales_key"] == self._inventory.scales_key or not self._inventory.scales
        is_stale = self._inventory.refresh and row["path_key"] == item.path_key
        return bool(same_scales and row["reading_key"] == item.reading_key and not is_stale)

    def _is_gone(self, row: Row) -> bool:
        if row["archive"] == self._inventory.root:
            return row["path_key"] not in self._inventory.items
        # The whole archive may have been moved, or mounted somewhere else.
        top = f"{row['archive']}/{row['path'].partition('/')[0]}"
        return is_local(top) and not os.path.lexists(top)

    def _whereabouts(self, item: Item) -> Row:
        return {
            "archive": self._inventory.root,
            "path": printable(item.file_set.path),
            "format": item.file_set.reader,
            "reading": recipe(item),
            "path_key": item.path_key,
            "file_key": item.file_key,
            "reading_key": item.reading_key,
            "reader_key": item.reader_key,
        }

    @staticmethod
    def _entry(outcome: Outcome) -> Entry:
        said = outcome.columns.get("self_description", "")
        return with_self_description(outcome.item.entry, said)

    def _add(self, outcome: Outcome, state: str, extra: Row) -> int:
        item, number = outcome.item, self._first_new + len(self._new)
        entry = self._entry(outcome)
        row = {
            "recording": number,
            "state": state,
            "hash": "",
            "ingested": self._now_ns,
            "size_bytes": item.size,
            "same_pulses_key": 0,
            "labels": entry.labels,
            "group": printable(entry.group or entry.asset),
            "split": entry.split,
            "medium": item.entry.medium,
            "phase_offset_deg": item.entry.phase_offset_deg,
            "entry_key": entry_key(entry),
            "scales_key": self._inventory.scales_key,
            **self._whereabouts(item),
            **description(entry),
            **outcome.columns,
            **extra,
        }
        self._new.append(row)
        self._remember(row)
        return number

    def _supersede(self, rows: list[Row]) -> None:
        for row in rows:
            self._edit(row, {"state": "superseded"})

    def _edit(self, row: Row, changes: Row) -> None:
        if not changes.items() <= row.items():
            row |= changes
            if row["recording"] < self._first_new:
                self._edited[row["recording"]] = row

    def _remember(self, row: Row) -> None:
        self._by_path[row["path_key"]].append(row)
        self._by_hash[row["hash"]].append(row)


def _is_same_file(row: Row, outcome: Outcome) -> bool:
    """It is untouched, or it was only copied back."""
    item, now = outcome.item, outcome.columns
    is_alike = (row["size_bytes"], row["pulses"]) == (item.size, now["pulses"])
    is_alike &= math.isclose(row["largest"], now["largest"], rel_tol=1e-6)
    return bool(is_alike or row["file_key"] == item.file_key)
