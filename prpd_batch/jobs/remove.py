"""Take recordings out of the store."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from prpd_batch.catalog import store_location
from prpd_batch.errors import some_of
from prpd_batch.labels import settle
from prpd_batch.locations import Location
from prpd_batch.store.lookup import Name, find_recordings
from prpd_batch.store.recordings import RECORDINGS, read_current, stored_rows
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
        found = find_recordings(snapshot, names, as_named=True)
        originals = RECORDINGS.array(snapshot, "hash_key", stored_rows(snapshot, found))
        same = [*found, *RECORDINGS.find(snapshot, "hash_key", originals)]
        paths = read_current(snapshot, ["path_key"], same)["path_key"]
        # With any rejection of a later version.
        gone = read_current(snapshot, [], RECORDINGS.find(snapshot, "path_key", paths)).index
        RECORDINGS.write(snapshot, gone, {"state": ["superseded"] * len(gone)})
        settle(snapshot, gone)
        return Removed(RECORDINGS.read(snapshot, ["path"], found)["path"].tolist())

    return Store(store_location(store)).write("Remove recordings", change)
