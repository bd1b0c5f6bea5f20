"""Bringing the rows of an archive up to date without reading its recordings."""

from dataclasses import dataclass

import numpy as np
import pandas

from prpd_batch.ingestion.inventory import Inventory, description, entry_key
from prpd_batch.ingestion.manifest_check import remember_manifest
from prpd_batch.ingestion.same_pulses import link_same_pulses
from prpd_batch.labels import STATED, record_statements, settle
from prpd_batch.readers.manifest import with_self_description
from prpd_batch.store.recordings import RECORDINGS, read_current, read_formats
from prpd_batch.store.snapshot import Snapshot


@dataclass(frozen=True)
class Upkeep:
    updated: int  # recordings and copies that are described otherwise than before
    missing: list[str]  # stored recordings whose files are gone
    same_pulses: list[tuple[str, str]]  # newly found
    unrecognised: int


def keep_up(inventory: Inventory, snapshot: Snapshot) -> Upkeep:
    record_statements(snapshot)
    attrs, length = snapshot.attrs(RECORDINGS.path), RECORDINGS.length(snapshot)
    new = np.arange(attrs.get("rows_settled", 0), length)
    rows = read_current(snapshot, ["path_key", "hash_key", "entry_key"])
    listed = rows[inventory.lists(rows)]
    absent = RECORDINGS.read(snapshot, ["archive"], rows.index.difference(listed.index))
    gone = rows.loc[absent.index[absent["archive"] == inventory.root]]

    described = [] if inventory.manifest.fault else _describe_again(snapshot, inventory, listed)
    forgotten = _forget(snapshot, gone, listed)
    same_pulses = link_same_pulses(snapshot, new)
    if len(touched := np.concatenate([new, described, forgotten])):
        settle(snapshot, touched)
    if len(new):
        blank = new[RECORDINGS.array(snapshot, "format", new) == ""]
        RECORDINGS.write(snapshot, blank, {"format": read_formats(snapshot, blank)})
        snapshot.set_attrs(RECORDINGS.path, {"rows_settled": length})

    remember_manifest(snapshot, inventory.root, inventory.manifest)
    counts = attrs.get("unclaimed_files", {})
    if inventory.root in counts:  # an older store counted them, where this one has rows
        del counts[inventory.root]
        snapshot.set_attrs(RECORDINGS.path, {"unclaimed_files": counts})
    missing = RECORDINGS.read(snapshot, ["path"], gone.index[gone["state"] == "stored"])
    return Upkeep(
        updated=int(rows.loc[described, "state"].isin(["stored", "copy"]).sum()),
        missing=missing["path"].tolist(),
        same_pulses=same_pulses,
        unrecognised=int((listed["state"] == "unrecognised").sum()),
    )


def _describe_again(snapshot: Snapshot, inventory: Inventory, rows: pandas.DataFrame) -> list[int]:
    """Apply what the manifest and the names say now. Returns the rows that this changed."""
    texts = RECORDINGS.read(snapshot, ["self_description"], rows.index)["self_description"].tolist()
    keys = rows[["path_key", "entry_key"]].to_numpy().tolist()
    edits = {}
    for row, (path_key, stored_key), text in zip(rows.index, keys, texts, strict=True):
        entry = with_self_description(inventory.items[path_key].entry, text)
        if (key := entry_key(entry)) != stored_key:
            edits[row] = description(entry) | {"entry_key": np.uint64(key)}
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


def _forget(snapshot: Snapshot, gone: pandas.DataFrame, listed: pandas.DataFrame) -> list[int]:
    """Drop the rows of vanished files, but for recordings, and copies that alone label them."""
    gone = gone[gone["state"] != "stored"]
    copies = gone.index[gone["state"] == "copy"]
    others = listed.index[listed["hash_key"].isin(gone["hash_key"][copies])]
    lost, left = (RECORDINGS.read(snapshot, ["hash_key", *STATED], of) for of in (copies, others))
    needed = np.zeros(len(lost), bool)
    for name in STATED:
        needed |= (lost[name] != "") & ~lost["hash_key"].isin(left["hash_key"][left[name] != ""])
    rows = gone.index.difference(lost.index[needed])
    RECORDINGS.write(snapshot, rows, {"state": ["superseded"] * len(rows)})
    return rows.tolist()
