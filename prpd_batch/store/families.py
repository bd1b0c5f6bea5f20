"""The `families` group. Row n of its table is the place of recording n, once it has one."""

from typing import Any

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.store.recordings import RECORDINGS, stored_rows
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import Column, TableSchema

NEW = -1  # the family of a recording that fits none
MEMBERS = TableSchema(
    "families/members",
    "family_member",
    {
        "family": Column("int16", "from 1; -1 if it fits none; 0 until it is placed"),
        "distance": Column("float32", "from its family's representative, or from the nearest"),
    },
)
_SPACE = "families/space"


def read_members(snapshot: Snapshot, among: ArrayLike) -> pandas.DataFrame:
    """`family` and `distance` of the stored recordings among these, by row."""
    return MEMBERS.read(snapshot, rows=stored_rows(snapshot, among))


def unplaced_rows(snapshot: Snapshot) -> NDArray[np.int64]:
    later = np.arange(MEMBERS.length(snapshot), RECORDINGS.length(snapshot))
    return stored_rows(snapshot, np.append(MEMBERS.find(snapshot, "family", [0]), later))


def family_count(snapshot: Snapshot) -> int:
    return int(snapshot.attrs(_SPACE).get("families", 0))


def read_space(snapshot: Snapshot) -> tuple[dict[str, NDArray[Any]], str]:
    """The arrays that place a recording, and the embedding that they are in."""
    return snapshot.get(_SPACE), snapshot.attrs(_SPACE)["embedding"]


def replace_families(
    snapshot: Snapshot, space: dict[str, NDArray[Any]], embedding: str, members: pandas.DataFrame
) -> None:
    snapshot.put("families", {}, {})
    count = int(np.max(members["family"]))
    snapshot.put(_SPACE, space, {"families": count, "embedding": embedding})
    MEMBERS.write(snapshot, members.index, members)
