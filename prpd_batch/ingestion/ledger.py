"""Deciding what a decoded source is: new, changed, moved, a copy, or rejected."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from prpd_batch.errors import Rejection
from prpd_batch.ingestion.decode import Outcome
from prpd_batch.ingestion.inventory import (
    Inventory,
    Item,
    description,
    entry_key,
    printable,
    recipe,
)
from prpd_batch.locations import is_local
from prpd_batch.store.patterns import PATTERNS
from prpd_batch.store.recordings import KEYS, RECORDINGS
from prpd_batch.store.snapshot import Snapshot

type Row = dict[str, Any]

_COLUMNS = ["archive", "path", "state", "hash", "message", "labels", "label_source", *KEYS]


class Ledger:
    """The rows of `recordings` that a round concerns, and its changes to them."""

    def __init__(
        self, snapshot: Snapshot, inventory: Inventory, outcomes: Sequence[Outcome]
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.rejected: list[Rejection] = []
        self._inventory, self._now_ns = inventory, time.time_ns()
        self._first_new, self._next_pattern = RECORDINGS.length(snapshot), PATTERNS.length(snapshot)
        self._new: list[Row] = []
        self._edited: dict[int, Row] = {}
        self._by_path: defaultdict[int, list[Row]] = defaultdict(list)
        self._by_hash: defaultdict[str, list[Row]] = defaultdict(list)

        keys = RECORDINGS.read(snapshot, ["path_key", "hash_key"])
        paths = np.array([o.item.path_key for o in outcomes], np.uint64)
        hashes = np.array([o.columns["hash_key"] for o in outcomes if o.patterns], np.uint64)
        related = keys.index[keys.path_key.isin(paths) | keys.hash_key.isin(hashes)]
        for row in RECORDINGS.read(snapshot, _COLUMNS, related).reset_index().to_dict("records"):
            self._remember({str(name): value for name, value in row.items()})

    def enter(self, outcome: Outcome) -> int | None:
        """Record an outcome. Returns its row if its patterns are to be stored."""
        item = outcome.item
        own = [
            row
            for row in self._by_path[item.path_key]
            if row["state"] != "superseded" and row["path_key"] == item.path_key
        ]
        if "reason" in outcome.columns:
            # What was read of an earlier, whole version of the file stays.
            self._reject(outcome, [row for row in own if row["state"] != "stored"])
            return None
        same = self._by_hash[outcome.columns["hash"]]
        twin = next((row for row in same if row["state"] == "stored"), None)
        if twin and twin not in own and not self._is_gone(twin):
            self._copy(outcome, own, twin)
        elif twin and self._was_read_alike(twin, item):
            self.counts["unchanged" if twin in own else "moved"] += 1
            self._supersede([row for row in own if row is not twin])
            self._edit(twin, self._whereabouts(item))
        else:
            return self._store(outcome, [*own, twin] if twin else own, same)
        return None

    def write(self, snapshot: Snapshot) -> None:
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

    def _store(self, outcome: Outcome, replaced: list[Row], same: list[Row]) -> int:
        count = len(outcome.patterns)
        self.counts.update(
            added=1, patterns=count, replaced=any(row["state"] == "stored" for row in replaced)
        )
        self._supersede(replaced)
        row = {"first_pattern": self._next_pattern, "pattern_count": count}
        self._next_pattern += count
        for earlier in same:
            if earlier["label_source"] == "engineer":
                row |= {name: earlier[name] for name in ("labels", "label_source")}
        return self._add(outcome, "stored", row)

    def _copy(self, outcome: Outcome, own: list[Row], original: Row) -> None:
        if [(row["state"], row["hash"]) for row in own] == [("copy", original["hash"])]:
            self.counts["unchanged"] += 1
            self._edit(own[0], self._whereabouts(outcome.item))
        else:
            self.counts["copies"] += 1
            self._supersede(own)
            self._add(outcome, "copy", {"message": f"it is a copy of {original['path']}."})

    def _reject(self, outcome: Outcome, own: list[Row]) -> None:
        reason, message = outcome.columns["reason"], printable(outcome.columns["message"])
        if own and own[-1]["message"] == message:
            self.counts["unchanged"] += 1
            self._edit(own[-1], self._whereabouts(outcome.item))
            return
        self._supersede(own)
        if reason == "unrecognised":
            self._add(outcome, "unrecognised", {"message": message})
        else:
            self._add(outcome, "rejected", {"message": message})
            self.rejected.append(Rejection(printable(outcome.item.source.path), reason, message))

    def _was_read_alike(self, row: Row, item: Item) -> bool:
        same_scales = row["scales_key"] == self._inventory.scales_key or not self._inventory.scales
        return bool(same_scales and row["reading_key"] == item.reading_key)

    def _is_gone(self, row: Row) -> bool:
        if row["archive"] == self._inventory.archive.root:
            return row["path_key"] not in self._inventory.path_keys
        # The whole archive may have been moved, or mounted somewhere else.
        top = f"{row['archive']}/{row['path'].partition('/')[0]}"
        return is_local(top) and not os.path.lexists(top)

    def _whereabouts(self, item: Item) -> Row:
        return {
            "archive": printable(self._inventory.archive.root),
            "path": printable(item.source.path),
            "reading": recipe(item),
            "path_key": item.path_key,
            "file_key": item.file_key,
            "reading_key": item.reading_key,
        }

    def _add(self, outcome: Outcome, state: str, extra: Row) -> int:
        item, number = outcome.item, self._first_new + len(self._new)
        row = {
            "recording": number,
            "state": state,
            "hash": "",
            "ingested": self._now_ns,
            "size_bytes": item.size,
            "label_source": "manifest",
            "medium": item.entry.medium,
            "phase_offset_deg": item.entry.phase_offset_deg,
            "entry_key": entry_key(item.entry),
            "scales_key": self._inventory.scales_key,
            **self._whereabouts(item),
            **description(item.entry),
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
