"""Finding stored recordings by the names that people have for them."""

import os
from collections.abc import Iterable
from pathlib import PurePath

import numpy as np
import pandas

from prpd_batch.errors import UsageError
from prpd_batch.locations import absolute
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

type Name = int | str | os.PathLike[str]


def find_recordings(
    snapshot: Snapshot, names: Iterable[Name], *, copies_too: bool = False
) -> list[int]:
    """The rows for each name: a row, or a file or folder, in full or from its archive's root.

    A copy stands for its original, unless `copies_too`.
    """
    table = RECORDINGS.read(snapshot, ["archive", "path", "state", "hash_key"])
    table = table[table["state"].isin(["stored", "copy"])]
    table = table.assign(whole=table["archive"] + "/" + table["path"])
    stored = table[table["state"] == "stored"]
    rows: list[int] = []
    for name in names:
        found = _named(table, name)
        if found.empty:
            raise UsageError(
                f"{name} is not a stored recording, nor a folder with one. Give its path as "
                "`prpd-batch export diagnoses` or the report shows it, or its row in `recordings`."
            )
        is_copy = (found["state"] == "copy") & (not copies_too)
        rows += found.index[~is_copy].tolist()
        rows += stored.index[stored["hash_key"].isin(found["hash_key"][is_copy])].tolist()
    return list(dict.fromkeys(rows))


def find_recording(snapshot: Snapshot, name: Name) -> int:
    rows = find_recordings(snapshot, [name])
    if len(rows) != 1:
        raise UsageError(f"{name} holds {len(rows):,} stored recordings. Name one of them.")
    return rows[0]


def _named(table: pandas.DataFrame, name: Name) -> pandas.DataFrame:
    if isinstance(name, int | np.integer):
        return table[table.index == name]
    if not (text := os.fspath(name)):
        return table[:0]
    for column, path in (("path", PurePath(text).as_posix()), ("whole", absolute(text))):
        found = table[(table[column] == path) | table[column].str.startswith(f"{path}/")]
        if column == "path" and found["archive"].nunique() > 1:
            raise UsageError(f"{text} is in several archives. Give its full path.")
        if len(found):
            return found
    return _named(table, int(text)) if text.isdecimal() else found
