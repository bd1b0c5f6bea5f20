"""Take recordings out of the store."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from prpd_batch.catalog import store_location
from prpd_batch.errors import some_of
from prpd_batch.labels import settle
from prpd_batch.locations import Location
from prpd_batch.store.lookup import Name, find_recordings
from prpd_batch.store.recordings import RECORDINGS, read_current
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot


@dataclass(frozen=True)
class Removed:
    paths: list[str]

    def summary(self) -> str:
        return (
            f"Removed {len(self.paths):,} recordings: {some_of(self.paths)}. "
            "The next ingest stores any that are still in an archive again."
        )


def remove(recordings: Name | Iterable[Name], *, store: Location | None = None) -> Removed:
    """Name paths, folders or rows. A copy goes alone, and an original takes its copies along."""
    names = [recordings] if isinstance(recordings, str | int | os.PathLike) else list(recordings)

    def change(snapshot: Snapshot) -> Removed:
        found = find_recordings(snapshot, names, copies_too=True)
        rows = read_current(snapshot, ["path_key", "hash_key"])
        named = rows.loc[found]
        originals = named["hash_key"][named["state"] == "stored"]
        paths = rows["path_key"][rows.index.isin(found) | rows["hash_key"].isin(originals)]
        gone = rows.index[rows["path_key"].isin(paths)]  # with any rejection of a later version
        RECORDINGS.write(snapshot, gone, {"state": ["superseded"] * len(gone)})
        settle(snapshot, gone)
        return Removed(RECORDINGS.read(snapshot, ["path"], found)["path"].tolist())

    return Store(store_location(store)).write("Remove recordings", change)
