"""Deciding what a decoded recording is: new, changed, moved, a copy, or rejected."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, cast

import numpy as np
import pandas
from numpy.typing import NDArray

from prpd_batch.errors import Rejection
from prpd_batch.ingestion import damage
from prpd_batch.ingestion.batches import (
    PICK,
    Columns,
    Findings,
    Row,
    entry_of,
    new_row,
    read_windows,
    whereabouts,
)
from prpd_batch.ingestion.decode import Outcome
from prpd_batch.ingestion.inventory import Item, Request
from prpd_batch.ingestion.parts import Listed, is_listed
from prpd_batch.ingestion.upkeep import describe_again
from prpd_batch.labels import record_statements, settle
from prpd_batch.locations import is_local
from prpd_batch.readers.archive import printable
from prpd_batch.store.patterns import IMAGES, PATTERNS, require_same_preprocessing
from prpd_batch.store.recordings import KEYS, RECORDINGS, STATES, in_state, is_lost
from prpd_batch.store.snapshot import Snapshot

_COLUMNS = ["archive", "path", "state", "hash", "message", "format", *KEYS]
_CURRENT = [state for state in STATES if state != "superseded"]
NOTES_KEPT = 5


@dataclass
class Tally:
    """What became of some files."""

    counts: Counter[str] = field(default_factory=Counter)
    rejected: list[Rejection] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # the first few; `noted` counts them all

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.rejected += other.rejected
        self.notes = (self.notes + other.notes)[:NOTES_KEPT]


def enter_round(
    request: Request, snapshot: Snapshot, listed: Listed, *findings: Findings
) -> tuple[Tally, NDArray[Any]]:
    """Write the rows of some batches. Returns also the PICK of each pattern that was added."""
    require_same_preprocessing(snapshot)
    record_statements(snapshot)
    ledger = _Ledger(request, snapshot, listed, findings)
    return ledger.tally, ledger.write()


class _Ledger:
    """The rows of `recordings` that a round concerns, and its changes to them.

    One runs at a time, so what is simply new, as most is, is never looked at row by row.
    """

    def __init__(
        self, request: Request, snapshot: Snapshot, listed: Listed, findings: Sequence[Findings]
    ) -> None:
        self._request, self._snapshot, self._listed = request, snapshot, listed
        self._found = found = _joined([one.rows for one in findings])
        self._patterns = _joined([one.patterns for one in findings])
        sizes = np.array([len(one.rows["path_key"]) for one in findings])
        self._batch = np.arange(len(sizes)).repeat(sizes)
        self._position = np.arange(sizes.sum()) - (sizes.cumsum() - sizes)[self._batch]
        self._first_new, self._at = RECORDINGS.length(snapshot), 0
        self._new: dict[int, Row] = {}  # by the outcome's place in the round
        self._edited: dict[int, Row] = {}
        self._items: dict[int, Item] = {}
        self._by_path: defaultdict[int, list[Row]] = defaultdict(list)
        self._by_hash: defaultdict[str, list[Row]] = defaultdict(list)

        paths, hashes, is_read = found["path_key"], found["hash_key"], found["pattern_count"] > 0
        related = np.union1d(
            RECORDINGS.find(snapshot, "path_key", paths),
            RECORDINGS.find(snapshot, "hash_key", hashes[is_read]),
        )
        names = [*_COLUMNS, "size_bytes", "time", "time_source", "pattern_count", *damage.COLUMNS]
        table = RECORDINGS.read(snapshot, names, in_state(snapshot, related, *_CURRENT))
        self._known = cast(list[Row], table.reset_index().to_dict("records"))
        for row in self._known:
            self._remember(row)
        is_known = np.isin(paths, table["path_key"]) | np.isin(hashes, table["hash_key"])
        self._is_plain = is_read & ~is_known & ~pandas.Index(hashes).duplicated(keep=False)

        plain = int(self._is_plain.sum())
        self.tally = Tally(Counter(added=plain, read=plain))
        outcomes = cache(lambda batch: findings[batch].outcomes.open())
        for at in np.flatnonzero(~self._is_plain).tolist():
            self._at = at
            self._enter(outcomes(self._batch[at])[self._position[at]])

    def _enter(self, outcome: Outcome) -> None:
        item, windows = outcome.item, partial(read_windows, self._request, outcome)
        self._items[item.path_key] = item
        self.tally.counts["read"] += item.is_claimed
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
            others = [row for row in own if row is not earlier and not is_lost(row)]
            self._reject(item, reason, message, others)
            return
        same = self._by_hash[outcome.columns["hash"]]
        twin = next((row for row in same if row["state"] == "stored"), None)
        if twin and twin not in own and not self._is_gone(twin):
            self._copy(outcome, own, twin)
        elif twin and self._was_read_alike(twin, item):
            self.tally.counts["unchanged" if twin in own else "moved"] += 1
            self._confirm(twin, outcome, own)
        else:
            self._store(outcome, [*own, *filter(is_lost, same), *filter(None, [twin])])

    def write(self) -> NDArray[Any]:
        snapshot, found = self._snapshot, self._found
        edited = [self._edited[number] for number in sorted(self._edited)]
        values = {name: [row[name] for row in edited] for name in _COLUMNS}
        RECORDINGS.write(snapshot, sorted(self._edited), values)

        decoded, places = found["pattern_count"].copy(), list(self._new)
        for name, column in RECORDINGS.columns.items():
            found[name][places] = [row.get(name, column.blank) for row in self._new.values()]
        is_added = self._is_plain.copy()
        is_added[places] = True
        numbers, counts = self._first_new + is_added.cumsum() - 1, found["pattern_count"] * is_added
        first = PATTERNS.length(snapshot) + counts.cumsum() - counts
        found["first_pattern"], found["ingested"][:] = first * (counts > 0), time.time_ns()
        RECORDINGS.append(snapshot, {name: cells[is_added] for name, cells in found.items()})
        owner, is_kept = np.arange(len(counts)).repeat(counts), (counts > 0).repeat(decoded)
        patterns = {name: cells[is_kept] for name, cells in self._patterns.items()}
        picks = np.empty(len(owner), PICK)
        picks["batch"], picks["position"] = self._batch[owner], self._position[owner]
        picks["pattern"] = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
        picks["hash_key"] = found["hash_key"][owner]
        PATTERNS.append(snapshot, patterns | {"recording": numbers[owner]})
        for stack in IMAGES.values() if len(picks) else ():
            stack.resize(snapshot, PATTERNS.length(snapshot))

        own = [row["recording"] for row in self._known if row["path_key"] in self._items]
        described = (
            [] if self._request.manifest_fault else describe_again(snapshot, self._items, own)
        )
        # Upkeep settles all new rows at the end of the run. These cannot wait for that.
        shared = [
            numbers[at]
            for at, row in self._new.items()
            if row["same_pulses_key"] or (row["hash"] and self._by_hash[row["hash"]][1:])
        ]
        if urgent := [*self._edited, *described, *shared]:
            settle(snapshot, urgent)
        noted = np.flatnonzero((counts > 0) & (found["message"] != ""))
        self.tally.notes = [
            f"{found['path'][n]}: {found['message'][n]}" for n in noted[:NOTES_KEPT]
        ]
        self.tally.counts.update(
            patterns=len(picks),
            noted=len(noted),
            updated=len(in_state(snapshot, described, "stored", "copy")),
            edited=len(edited),
        )
        return picks

    def _store(self, outcome: Outcome, replaced: list[Row]) -> None:
        is_replacement = any(row["state"] == "stored" for row in replaced)
        self.tally.counts.update(added=1, replaced=is_replacement)
        self._supersede(replaced)
        row: Row = {"pattern_count": len(outcome.patterns)}
        for earlier in replaced:
            if earlier["hash"] and _is_same_file(earlier, outcome):
                # The same files, read in another way, keep an engineer's labels and their time.
                key = earlier["same_pulses_key"] or earlier["hash_key"]
                row["same_pulses_key"] = key * (key != outcome.columns["hash_key"])
                if earlier["time_source"] == entry_of(outcome).time_source == "mtime":
                    row["time"] = earlier["time"].value
                if outcome.item.scales:
                    row["scales_key"] = earlier["scales_key"]
        self._add(outcome, "stored", row)

    def _copy(self, outcome: Outcome, own: list[Row], original: Row) -> None:
        known = [row for row in own if (row["state"], row["hash"]) == ("copy", original["hash"])]
        if known:
            self.tally.counts["unchanged"] += 1
            self._confirm(known[0], outcome, own)
        else:
            self.tally.counts["copies"] += 1
            self._supersede(own)
            self._add(outcome, "copy", {"message": f"it is a copy of {original['path']}."})

    def _confirm(self, row: Row, outcome: Outcome, own: list[Row]) -> None:
        """The files hold what `row` says, wherever they lie now."""
        self._supersede([other for other in own if other is not row])
        found = {name: outcome.columns[name] for name in ("head_key", "self_description")}
        self._edit(row, whereabouts(self._request, outcome.item) | found)

    def _reject(self, item: Item, reason: str, message: str, own: list[Row]) -> None:
        message = printable(message)
        if own and own[-1]["message"] == message:
            self.tally.counts["unchanged"] += item.is_claimed
            self._edit(own[-1], whereabouts(self._request, item))
            return
        self._supersede(own)
        state = "unrecognised" if reason == "unrecognised" else "rejected"
        self._add(Outcome(item, {"reason": reason, "message": message}), state, {})
        if state == "rejected":
            self.tally.rejected.append(Rejection(printable(item.file_set.path), reason, message))

    def _was_read_alike(self, row: Row, item: Item) -> bool:
        same_scales = row["scales_key"] == self._request.scales_key or not self._request.scales
        is_stale = self._request.refresh and row["path_key"] == item.path_key
        return bool(same_scales and row["reading_key"] == item.reading_key and not is_stale)

    def _is_gone(self, row: Row) -> bool:
        if row["archive"] == self._request.root:
            return not is_listed(self._listed, row["path_key"])
        # The whole archive may have been moved, or mounted somewhere else.
        top = f"{row['archive']}/{row['path'].partition('/')[0]}"
        return is_local(top) and not os.path.lexists(top)

    def _add(self, outcome: Outcome, state: str, extra: Row) -> None:
        """Its number is for now only later than those in the store."""
        own = {"recording": self._first_new + self._at, "state": state, "pattern_count": 0}
        self._new[self._at] = new_row(self._request, outcome) | own | extra
        self._remember(self._new[self._at])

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


def _joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _is_same_file(row: Row, outcome: Outcome) -> bool:
    """It is untouched, or it was only copied back."""
    item, now = outcome.item, outcome.columns
    is_alike = (row["size_bytes"], row["pulses"]) == (item.size, now["pulses"])
    is_alike &= math.isclose(row["largest"], now["largest"], rel_tol=1e-6)
    return bool(is_alike or row["file_key"] == item.file_key)
