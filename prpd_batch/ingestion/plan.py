"""Comparing an inventory with the store, to find what must be read."""

from dataclasses import dataclass

import numpy as np
import pandas

from prpd_batch.engines.dask import Parcel
from prpd_batch.errors import Rejection
from prpd_batch.ingestion.inventory import Inventory, Item, Request, digest
from prpd_batch.ingestion.parts import Listed, is_listed
from prpd_batch.ingestion.upkeep import described_otherwise
from prpd_batch.pd.units import Scale
from prpd_batch.readers.archive import printable
from prpd_batch.store.patterns import PATTERNS, pattern_rows
from prpd_batch.store.recordings import RECORDINGS, read_current, read_recordings, rows_in_state
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import Rows

BATCH_BYTES = 2**27
# These say nothing of the file's content, so they are worth another try every night.
_PASSING_REASONS = ("unreadable", "changing", "no_manifest")
_HELD_BACK = Rejection(
    "", "no_manifest", "it waits for the archive's manifest, which is missing or damaged."
)


@dataclass(frozen=True)
class Plan:
    """For one part of an archive. Only the workers look into its batches."""

    batches: list[tuple[Parcel[list[Item]], int]]  # each with the size of its files
    due: int
    claimed: int
    simulated: bool
    in_other_units: int
    notes: list[str]
    is_redescribed: bool  # the manifest or the names say something new of what is not due


def plan(
    request: Request,
    snapshot: Snapshot,
    batch_items: int,
    ways: int,
    inventory: Inventory,
    listed: Listed,
    *,
    only_orphans: bool,
) -> Plan:
    """In batches of at most `batch_items`, and in no fewer than `ways` if there are so many."""
    Store.require_shared(request.location, snapshot)
    keys = ["path_key", "hash_key", "file_key", "reading_key", "scales_key", "reader_key"]
    found = RECORDINGS.find(snapshot, "path_key", list(inventory.items))
    rows = read_current(snapshot, [*keys, "entry_key"], found)
    latest = rows.drop_duplicates("path_key", keep="last")
    orphans = _copies_without_original(snapshot, request, latest, listed)
    if only_orphans:
        items = [inventory.items[key] for key in latest["path_key"][orphans].tolist()]
    else:
        items = _due(snapshot, request, inventory, rows, orphans)
    others = rows[~rows["path_key"].isin(np.array([item.path_key for item in items], np.uint64))]
    is_settled = only_orphans or request.manifest_fault
    every = inventory.items.values()
    return Plan(
        batches=_batches(items, min(batch_items, -(-len(items) // ways))),
        due=len(items),
        claimed=sum(item.is_claimed for item in every),
        simulated=any(item.entry.origin == "simulated" for item in every),
        in_other_units=inventory.in_other_units,
        notes=inventory.notes,
        is_redescribed=not is_settled
        and any(described_otherwise(snapshot, inventory.items, others)),
    )


def has_orphans(request: Request, snapshot: Snapshot, listed: Listed) -> bool:
    """Whether the archive has a copy whose original has changed or gone."""
    copies = read_current(snapshot, ["path_key", "hash_key"], rows_in_state(snapshot, "copy"))
    copies = copies[is_listed(listed, copies["path_key"])]
    return not _copies_without_original(snapshot, request, copies, listed).empty


def _batches(items: list[Item], most: int) -> list[tuple[Parcel[list[Item]], int]]:
    batches: list[list[Item]] = []
    sizes: list[int] = []
    for item in items:
        if not batches or len(batches[-1]) == most or sizes[-1] + item.size > BATCH_BYTES:
            batches.append([])
            sizes.append(0)
        batches[-1].append(item)
        sizes[-1] += item.size
    return list(zip(map(Parcel, batches), sizes, strict=True))


def _due(
    snapshot: Snapshot,
    request: Request,
    inventory: Inventory,
    rows: pandas.DataFrame,
    orphans: pandas.Index,
) -> list[Item]:
    """The items that must be read. While the manifest is lost, they are to be held back."""
    latest = rows.drop_duplicates("path_key", keep="last")
    if request.manifest_fault:
        seen = set(map(tuple, latest[["path_key", "file_key"]].to_numpy().tolist()))
        new = (i for i in inventory.items.values() if (i.path_key, i.file_key) not in seen)
        return [item._replace(fault=item.fault or _HELD_BACK) for item in new]

    stale = latest.index.isin([*_worth_another_try(snapshot, latest, inventory), *orphans])
    if request.scales:
        stale |= (latest.state == "stored") & (latest.scales_key != request.scales_key)
    known = latest.loc[~(stale | request.refresh), ["path_key", "file_key", "reading_key"]]
    seen = set(map(tuple, known.to_numpy().tolist()))
    items = [
        i for i in inventory.items.values() if (i.path_key, i.file_key, i.reading_key) not in seen
    ]
    if request.scales or not items:
        return items
    # Scales that a run once asked for stay until others are, also where `verify` lost the images.
    refreshed = rows.index[(rows.state == "stored") & request.refresh]
    asked = _asked_scales(snapshot, np.append(rows_in_state(snapshot, "rejected"), refreshed))
    if not asked:
        return items
    return [item._replace(scales=asked.get(printable(item.file_set.path), ())) for item in items]


def _asked_scales(snapshot: Snapshot, among: Rows) -> dict[str, tuple[Scale, ...]]:
    """By path, which a move of the archive does not change."""
    rows = RECORDINGS.read(snapshot, ["scales_key", "pattern_count"], among)
    rows = rows[(rows.scales_key != digest()) & (rows.pattern_count > 0)]
    patterns = PATTERNS.read(
        snapshot, ["recording", "charge_scale"], pattern_rows(snapshot, rows.index)
    )
    values = patterns.groupby("recording")["charge_scale"].unique()
    return {
        path: tuple(Scale(float(value), unit) for value in values[row])
        for row, path, unit in RECORDINGS.read(snapshot, ["path", "unit"], rows.index).itertuples()
    }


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
    snapshot: Snapshot, request: Request, rows: pandas.DataFrame, listed: Listed
) -> pandas.Index:
    copies = rows[rows.state == "copy"]
    same = RECORDINGS.find(snapshot, "hash_key", copies.hash_key)
    originals = read_recordings(snapshot, ["archive", "path_key", "hash_key"], same)
    present = is_listed(listed, originals.path_key) | (originals.archive != request.root)
    return copies.index[~copies.hash_key.isin(originals.hash_key[present])]
