"""Bringing the rows of an archive up to date without reading its recordings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.errors import some_of
from prpd_batch.ingestion.inventory import Inventory, Item, Request, description, entry_key
from prpd_batch.ingestion.manifest_check import CheckedManifest, remember_manifest
from prpd_batch.ingestion.parts import Listed, is_listed
from prpd_batch.ingestion.same_pulses import link_same_pulses
from prpd_batch.labels import STATED, record_statements, settle
from prpd_batch.readers.manifest import with_self_description
from prpd_batch.store.recordings import (
    RECORDINGS,
    census,
    in_state,
    is_lost,
    read_current,
    read_formats,
)
from prpd_batch.store.snapshot import Snapshot

_NAMED = 3


@dataclass(frozen=True)
class Upkeep:
    missing: int  # stored recordings whose files are gone
    unrecognised: int
    notes: list[str]


def keep_up(
    request: Request, snapshot: Snapshot, manifest: CheckedManifest, listed: Listed
) -> Upkeep:
    record_statements(snapshot)
    attrs, length = snapshot.attrs(RECORDINGS.path), RECORDINGS.length(snapshot)
    new = range(attrs.get("rows_settled", 0), length)
    missing, others = _gone(snapshot, request.root, listed)
    forgotten = _forget(snapshot, others, listed)
    same_pulses = link_same_pulses(snapshot, new)
    if len(touched := np.concatenate([np.arange(new.start, length), forgotten])):
        settle(snapshot, touched)
    if new:
        for rows in (rows for rows in RECORDINGS.chunks(snapshot) if rows.stop > new.start):
            rows = rows[max(new.start - rows.start, 0) :]
            RECORDINGS.write(snapshot, rows, {"format": read_formats(snapshot, rows)})
        snapshot.set_attrs(RECORDINGS.path, {"rows_settled": length})

    remember_manifest(snapshot, request.root, manifest)
    counts = attrs.get("unclaimed_files", {})
    if request.root in counts:  # an older store counted them, where this one has rows
        del counts[request.root]
        snapshot.set_attrs(RECORDINGS.path, {"unclaimed_files": counts})
    notes = []
    if len(missing):
        paths = RECORDINGS.array(snapshot, "path", missing[:_NAMED]).tolist()
        names = some_of(paths, _NAMED, total=len(missing))
        notes.append(f"Gone from the archive, and kept in the store: {names}.")
    if pairs := [f"{other} (as {one})" for one, other in same_pulses]:
        notes.append(
            f"The same pulses in another form: {some_of(pairs)}. They share their labels, group "
            "and split, so they cannot lie on both sides of a split."
        )
    own = census(snapshot).query("state == 'unrecognised'")
    return Upkeep(len(missing), int(own["rows"][own["archive"] == request.root].sum()), notes)


def describe_part(snapshot: Snapshot, inventory: Inventory) -> int:
    """Apply what the manifest and the names say now. Returns how many recordings it changed."""
    record_statements(snapshot)
    rows = RECORDINGS.find(snapshot, "path_key", list(inventory.items))
    settle(snapshot, changed := describe_again(snapshot, inventory.items, rows))
    return len(in_state(snapshot, changed, "stored", "copy"))


def described_otherwise(
    snapshot: Snapshot, items: Mapping[int, Item], rows: pandas.DataFrame
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row whose `entry_key` is no longer that of its `path_key`, with its new cells."""
    texts = RECORDINGS.array(snapshot, "self_description", rows.index)
    keys = rows[["path_key", "entry_key"]].to_numpy().tolist()
    for row, (path_key, stored_key), text in zip(rows.index, keys, texts, strict=True):
        entry = with_self_description(items[path_key].entry, text)
        if (key := entry_key(entry)) != stored_key:
            yield row, description(entry) | {"entry_key": np.uint64(key)}


def describe_again(snapshot: Snapshot, items: Mapping[int, Item], among: ArrayLike) -> list[int]:
    """Give these rows the descriptions of their items. Returns those that this changed."""
    rows = read_current(snapshot, ["path_key", "entry_key"], among)
    edits = dict(described_otherwise(snapshot, items, rows))
    if not edits:
        return []
    now = pandas.DataFrame.from_dict(edits, orient="index").astype({"time": "datetime64[ns]"})
    before = RECORDINGS.read(snapshot, now.columns, now.index)
    undated = (now["time_source"] == "mtime") & (before["time_source"] == "mtime")
    now["time"] = now["time"].mask(undated, before["time"])
    RECORDINGS.write(snapshot, now.index, now)
    # A group that is named like its asset is the same group, stated or not.
    for table in (now, before):
        table["stated_group"] = table["stated_group"].replace("", None).fillna(table["asset"])
    differs = now.astype(object) != before.astype(object)
    return now.index[differs.drop(columns="entry_key").any(axis=1)].tolist()


def _gone(snapshot: Snapshot, root: str, listed: Listed) -> list[NDArray[np.int64]]:
    """The archive's rows whose files it no longer has: its recordings, and the others."""
    counts, found = census(snapshot), [np.empty(0, np.int64)]
    own = counts["chunk"][(counts["archive"] == root) & (counts["state"] != "superseded")]
    for chunk in RECORDINGS.chunk_at(snapshot, own):
        absent = ~is_listed(listed, RECORDINGS.array(snapshot, "path_key", chunk))
        rows = chunk.start + np.flatnonzero(absent)
        found.append(rows[RECORDINGS.array(snapshot, "archive", rows) == root])
    gone = read_current(snapshot, ["pattern_count"], np.concatenate(found))
    is_kept = (gone["state"] == "stored") | is_lost(gone)
    return [gone.index[is_kept].to_numpy(), gone.index[~is_kept].to_numpy()]


def _forget(snapshot: Snapshot, gone: NDArray[np.int64], listed: Listed) -> NDArray[np.int64]:
    """Drop the rows of vanished files, but for copies that alone label their recordings."""
    copies = in_state(snapshot, gone, "copy")
    same = RECORDINGS.find(snapshot, "hash_key", RECORDINGS.array(snapshot, "hash_key", copies))
    current = read_current(snapshot, ["path_key"], same)
    others = current.index[is_listed(listed, current["path_key"])]
    lost, left = (RECORDINGS.read(snapshot, ["hash_key", *STATED], of) for of in (copies, others))
    needed = np.zeros(len(lost), bool)
    for name in STATED:
        needed |= (lost[name] != "") & ~lost["hash_key"].isin(left["hash_key"][left[name] != ""])
    rows = np.setdiff1d(gone, copies[needed])
    RECORDINGS.write(snapshot, rows, {"state": ["superseded"] * len(rows)})
    return rows
