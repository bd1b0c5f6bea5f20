"""Comparing an inventory with the store, to find what must be read."""

import pandas

from prpd_batch.errors import Rejection
from prpd_batch.ingestion.inventory import Inventory, Item, digest
from prpd_batch.pd.units import Scale
from prpd_batch.store.patterns import PATTERNS, pattern_rows
from prpd_batch.store.recordings import RECORDINGS, read_current
from prpd_batch.store.snapshot import Snapshot

# These say nothing of the file's content, so they are worth another try every night.
_PASSING_REASONS = ("unreadable", "changing", "no_manifest")
_HELD_BACK = Rejection(
    "", "no_manifest", "it waits for the archive's manifest, which is missing or damaged."
)


def due(snapshot: Snapshot, inventory: Inventory) -> list[Item]:
    """The items that must be read. While the manifest is lost, they are to be held back."""
    keys = ["path_key", "hash_key", "file_key", "reading_key", "scales_key", "reader_key"]
    rows = read_current(snapshot, keys)
    latest = rows[inventory.lists(rows)].drop_duplicates("path_key", keep="last")
    if inventory.manifest.fault:
        seen = set(map(tuple, latest[["path_key", "file_key"]].to_numpy().tolist()))
        new = (i for i in inventory.items.values() if (i.path_key, i.file_key) not in seen)
        return [item._replace(fault=item.fault or _HELD_BACK) for item in new]

    if inventory.refresh:
        return _with_asked_scales(snapshot, rows, inventory)
    stale = latest.index.isin(_worth_another_try(snapshot, latest, inventory))
    stale |= latest.index.isin(_copies_without_original(snapshot, rows, latest, inventory))
    if inventory.scales:
        stale |= (latest.state == "stored") & (latest.scales_key != inventory.scales_key)
    known = latest.loc[~stale, ["path_key", "file_key", "reading_key"]]
    seen = set(map(tuple, known.to_numpy().tolist()))
    items = inventory.items.values()
    return [i for i in items if (i.path_key, i.file_key, i.reading_key) not in seen]


def _with_asked_scales(
    snapshot: Snapshot, rows: pandas.DataFrame, inventory: Inventory
) -> list[Item]:
    """Every item. Scales that a run once asked for stay until others are."""
    rows = rows[inventory.lists(rows) & (rows.state == "stored") & (rows.scales_key != digest())]
    rows = rows[:0] if inventory.scales else rows
    patterns = PATTERNS.read(
        snapshot, ["recording", "charge_scale"], pattern_rows(snapshot, rows.index)
    )
    values = patterns.groupby("recording")["charge_scale"].unique()
    units = RECORDINGS.read(snapshot, ["unit"], rows.index)["unit"]
    asked = {
        key: tuple(Scale(float(value), unit) for value in values[row])
        for row, key, unit in zip(rows.index, rows.path_key.tolist(), units, strict=True)
    }
    return [item._replace(scales=asked.get(key, ())) for key, item in inventory.items.items()]


def _worth_another_try(
    snapshot: Snapshot, latest: pandas.DataFrame, inventory: Inventory
) -> list[int]:
    unstored = latest.state.isin(["rejected", "unrecognised"])
    rows = latest[unstored | (latest.reader_key == 0)]
    reasons = RECORDINGS.read(snapshot, ["reason"], rows.index)["reason"]
    columns = [rows[name].tolist() for name in ("state", "path_key", "reader_key")]
    again = []
    for row, reason, state, path_key, reader_key in zip(rows.index, reasons, *columns, strict=True):
        item = inventory.items[path_key]
        if state in ("stored", "copy"):
            # It was read before stamps inside a file were, and has no better time.
            is_due = (item.file_set.reader, item.entry.time_source) == ("text", "mtime")
        else:
            is_due = reason in _PASSING_REASONS or reader_key != item.reader_key
        again += [row] * is_due
    return again


def _copies_without_original(
    snapshot: Snapshot, rows: pandas.DataFrame, latest: pandas.DataFrame, inventory: Inventory
) -> pandas.Index:
    copies = latest[latest.state == "copy"]
    originals = rows[(rows.state == "stored") & rows.hash_key.isin(copies.hash_key)]
    elsewhere = RECORDINGS.read(snapshot, ["archive"], originals.index).archive != inventory.root
    present = inventory.lists(originals) | elsewhere
    return copies.index[~copies.hash_key.isin(originals.hash_key[present])]
