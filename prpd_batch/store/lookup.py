"""Finding stored recordings by the names that people have for them."""

import os
from collections.abc import Iterable
from pathlib import PurePath

import numpy as np
import pandas
from numpy.typing import ArrayLike

from prpd_batch.errors import UsageError
from prpd_batch.locations import absolute
from prpd_batch.store.recordings import RECORDINGS, census, in_state, is_lost
from prpd_batch.store.snapshot import Snapshot

type Name = int | str | os.PathLike[str]


def find_recordings(
    snapshot: Snapshot, names: Iterable[Name], *, as_named: bool = False
) -> list[int]:
    """The rows for each name: a row, or a file or folder, in full or from its archive's root.

    A copy stands for its original, and a lost recording is not found, unless `as_named`.
    """
    archives = census(snapshot)["archive"].unique().tolist()
    rows: list[int] = []
    for name in names:
        found = _named(snapshot, archives, name)
        found = found[as_named | ~is_lost(found)]
        if found.empty:
            raise UsageError(
                f"{name} is not a stored recording, nor a folder with one. Give its path as "
                "`prpd-batch export diagnoses` or the report shows it, or its row in `recordings`."
            )
        is_copy = (found["state"] == "copy") & (not as_named)
        rows += found.index[~is_copy].tolist()
        same = RECORDINGS.find(snapshot, "hash_key", found["hash_key"][is_copy])
        rows += in_state(snapshot, same, "stored").tolist()
    return list(dict.fromkeys(rows))


def find_recording(snapshot: Snapshot, name: Name) -> int:
    rows = find_recordings(snapshot, [name])
    if len(rows) != 1:
        raise UsageError(f"{name} holds {len(rows):,} stored recordings. Name one of them.")
    return rows[0]


def _named(snapshot: Snapshot, archives: list[str], name: Name) -> pandas.DataFrame:
    if isinstance(name, int | np.integer):
        return _live(snapshot, [name] if 0 <= name < RECORDINGS.length(snapshot) else [])
    if not (text := os.fspath(name)):
        return _live(snapshot, [])
    whole = f"{absolute(text)}/"
    # Files come first, since the index finds them, and a folder takes a look at every path.
    for search in (_files, _in_folder):
        found = _live(
            snapshot, [] if whole == f"{text}/" else search(snapshot, PurePath(text).as_posix())
        )
        if found["archive"].nunique() > 1:
            raise UsageError(f"{text} is in several archives. Give its full path.")
        if len(found):
            return found
        for archive in archives:
            if whole.startswith(f"{archive}/") and (path := whole[len(archive) + 1 : -1]):
                under = _live(snapshot, search(snapshot, path))
                found = pandas.concat([found, under[under["archive"] == archive]])
            elif search is _in_folder and f"{archive}/".startswith(whole):
                everything = RECORDINGS.find(snapshot, "archive", [archive])
                found = pandas.concat([found, _live(snapshot, everything)])
        if len(found):
            return found.sort_index()
    return _named(snapshot, archives, int(text)) if text.isdecimal() else found


def _files(snapshot: Snapshot, path: str) -> ArrayLike:
    return RECORDINGS.find(snapshot, "path", [path.encode(errors="backslashreplace").decode()])


def _in_folder(snapshot: Snapshot, folder: str) -> ArrayLike:
    start = f"{folder}/"
    return RECORDINGS.where(
        snapshot, "path", lambda paths: [path.startswith(start) for path in paths]
    )


def _live(snapshot: Snapshot, rows: ArrayLike) -> pandas.DataFrame:
    found = RECORDINGS.read(snapshot, ["archive", "state", "hash_key", "pattern_count"], rows)
    is_live: pandas.Series[bool] = found["state"].isin(["stored", "copy"]) | is_lost(found)
    return found[is_live]
