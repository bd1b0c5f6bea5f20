"""Comparing an inventory with the store: what to read, and what only needs describing again."""

import logging
from dataclasses import replace

import numpy as np
import pandas

from prpd_batch.ingestion.inventory import Inventory, Item, description, entry_key, printable
from prpd_batch.readers.protocol import Entry
from prpd_batch.store.recordings import RECORDINGS, rows_in_state
from prpd_batch.store.snapshot import Snapshot

_log = logging.getLogger(__name__)

# These say nothing of the file's content, so they are worth another try every night.
_PASSING_REASONS = ("unreadable", "changing")


def due(snapshot: Snapshot, inventory: Inventory) -> list[Item]:
    """The items that must be read."""
    rows = _active_rows(snapshot, "hash_key", "file_key", "reading_key", "scales_key")
    latest = rows[_is_listed(rows, inventory)].drop_duplicates("path_key", keep="last")
    stale = np.zeros(len(latest), bool)
    if inventory.scales:
        stale |= (latest.state == "stored") & (latest.scales_key != inventory.scales_key)
    rejected = RECORDINGS.read(snapshot, ["reason"], latest.index[latest.state == "rejected"])
    stale |= latest.index.isin(rejected.index[rejected.reason.isin(_PASSING_REASONS)])
    stale |= latest.index.isin(_copies_without_original(snapshot, rows, latest, inventory))
    keys = latest.loc[~stale, ["path_key", "file_key", "reading_key"]]
    current = set(map(tuple, keys.to_numpy().tolist()))
    return [i for i in inventory.items if (i.path_key, i.file_key, i.reading_key) not in current]


def tidy_up(inventory: Inventory, snapshot: Snapshot) -> int:
    """Apply the manifest's edits and forget vanished files that held nothing. Counts the edits."""
    rows = _active_rows(snapshot, "hash_key", "entry_key", "label_source")
    listed = _is_listed(rows, inventory)
    absent = RECORDINGS.read(snapshot, ["archive"], rows.index[~listed & (rows.state != "stored")])
    gone = absent.index[absent.archive == inventory.archive.root]
    RECORDINGS.write(snapshot, gone, {"state": ["superseded"] * len(gone)})

    unclaimed = snapshot.attrs("recordings").get("unclaimed_files", {})
    if unclaimed.get(root := printable(inventory.archive.root), 0) != inventory.unrecognised:
        unclaimed = unclaimed | {root: inventory.unrecognised}
        snapshot.set_attrs("recordings", {"unclaimed_files": unclaimed})

    rows = rows[listed]
    items = {item.path_key: item for item in inventory.items}
    copies: dict[int, list[Item]] = {}
    for key, hash_key in (
        rows.loc[rows.state == "copy", ["path_key", "hash_key"]].to_numpy().tolist()
    ):
        copies.setdefault(hash_key, []).append(items[key])
    edits = {}
    columns = (rows[name].tolist() for name in ("state", "path_key", "hash_key", "entry_key"))
    for row, state, key, hash_key, stored_key in zip(rows.index, *columns, strict=True):
        entry = items[key].entry
        if state == "stored" and hash_key in copies:
            entry = _with_copies(items[key], copies[hash_key])
        if (new_key := entry_key(entry)) != stored_key:
            edits[row] = description(entry) | {"entry_key": np.uint64(new_key)}
    if edits:
        frame = pandas.DataFrame.from_dict(edits, orient="index")
        RECORDINGS.write(snapshot, frame.index, frame.drop(columns="labels"))
        unconfirmed = frame[rows.label_source[frame.index] == "manifest"]
        RECORDINGS.write(snapshot, unconfirmed.index, unconfirmed[["labels"]])
    return len(edits)


def count_unrecognised(snapshot: Snapshot, inventory: Inventory) -> int:
    """The files that are named like recordings but, once opened, turned out to be none."""
    rows = RECORDINGS.read(snapshot, ["path_key"], rows_in_state(snapshot, "unrecognised"))
    return int(_is_listed(rows, inventory).sum())


def _active_rows(snapshot: Snapshot, *columns: str) -> pandas.DataFrame:
    rows = RECORDINGS.read(snapshot, ["state", "path_key", *columns])
    return rows[rows.state != "superseded"]


def _is_listed(rows: pandas.DataFrame, inventory: Inventory) -> "pandas.Series[bool]":
    return rows.path_key.isin(np.fromiter(inventory.path_keys, np.uint64))


def _copies_without_original(
    snapshot: Snapshot, rows: pandas.DataFrame, latest: pandas.DataFrame, inventory: Inventory
) -> pandas.Index:
    copies = latest[latest.state == "copy"]
    originals = rows[(rows.state == "stored") & rows.hash_key.isin(copies.hash_key)]
    elsewhere = RECORDINGS.read(snapshot, ["archive"], originals.index).archive
    present = _is_listed(originals, inventory) | (elsewhere != inventory.archive.root)
    return copies.index[~copies.hash_key.isin(originals.hash_key[present])]


def _with_copies(original: Item, copies: list[Item]) -> Entry:
    """A copy's labels fill a blank, and a copy kept for testing keeps the original there too."""
    entries = [item.entry for item in (original, *copies)]
    labels = list(dict.fromkeys(entry.labels for entry in entries if entry.labels))
    if len(labels) > 1:
        _log.warning(
            "%s and its copies are labelled %s. It counts as unlabelled until they agree.",
            original.source.path,
            " and ".join(labels),
        )
    is_test = any(entry.split == "test" for entry in entries)
    return replace(
        original.entry,
        labels=labels[0] if len(labels) == 1 else "",
        split="test" if is_test else original.entry.split,
    )
