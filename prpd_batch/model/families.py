"""Grouping a store's recordings by how they look, so that one label serves many."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas
import xxhash
from numpy.typing import NDArray

from prpd_batch.errors import UsageError
from prpd_batch.model.starter import STARTER_FILE, embed_recordings
from prpd_batch.pd.clustering import Space
from prpd_batch.store.diagnoses import answers, read_diagnoses
from prpd_batch.store.families import MEMBERS, NEW, family_count, read_members, read_space
from prpd_batch.store.recordings import RECORDINGS, read_recordings
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.terminal import progress

MAX_FAMILIES = 1000
# Ward's clustering takes memory by the square, so it sees this many and the rest are placed.
SAMPLE_RECORDINGS = 5000
_DISTANT, _ASSETS = 3, 8


@dataclass(frozen=True)
class Family:
    number: int  # -1 for the recordings that fit none
    recordings: int
    representative: str  # its path
    representative_row: int
    distant_rows: list[int]  # the members least like it, the furthest first
    assets: dict[str, int]  # those with the most members, and how many
    asset_count: int
    suggested: str  # the model's commonest answer for the members that it has scored
    labels: dict[str, int]  # of the members that have any, inherited or their own


def group(snapshot: Snapshot, count: int) -> tuple[Space, pandas.DataFrame]:
    """New families, and each stored recording's `family` and `distance`."""
    about = read_recordings(snapshot, ["asset", "channel", "hash_key"])
    if about.empty:
        raise UsageError("The store has no recordings. Run `prpd-batch ingest ARCHIVE`.")
    # Every channel in turn, so that a rare asset is not lost among an on-line monitor's recordings.
    shuffled = about.sort_values("hash_key")
    turn = shuffled.groupby(["asset", "channel"]).cumcount().sort_values(kind="stable")
    sample = np.sort(turn.index[:SAMPLE_RECORDINGS])
    embeddings = np.concatenate([batch for _, batch in _embedded(snapshot, sample)])
    space = Space.of(embeddings, count)
    others = _placed(snapshot, space, about.index.difference(pandas.Index(sample)).to_numpy())
    return space, pandas.concat([_table(sample, *space.place(embeddings)), others]).sort_index()


def embedding_name() -> str:
    """Families that were found with another starter cannot take new members."""
    return xxhash.xxh3_64_hexdigest(STARTER_FILE.read_bytes())


def members(snapshot: Snapshot) -> pandas.DataFrame:
    """Every stored recording's `family`, `distance` and whether it is the `representative`.

    Those that came after the grouping are placed now, and noted if the snapshot can be written.
    """
    if not family_count(snapshot):
        raise UsageError("The store has no families yet. Run `prpd-batch families` first.")
    table = read_members(snapshot)
    if len(later := table.index[table["family"] == 0].to_numpy()):
        arrays, embedding = read_space(snapshot)
        if embedding == embedding_name():
            table.loc[later] = _placed(snapshot, Space(**arrays), later)
        else:
            table.loc[later, "family"] = NEW
        if not snapshot.session.read_only:
            MEMBERS.write(snapshot, later, table.loc[later])
    nearest = table[table["family"] != NEW].groupby("family")["distance"].idxmin()
    return table.assign(representative=table.index.isin(nearest))


def describe(snapshot: Snapshot, table: pandas.DataFrame, model_id: str) -> list[Family]:
    """The families in a table of `members`, by number, and last the recordings that fit none."""
    table = table.join(read_recordings(snapshot, ["asset", "labels"]))
    table = table.join(suggestions(snapshot, model_id).rename("suggested"))
    families = []
    for number, own in table.groupby("family"):
        row, *distant = shown_rows(own)
        assets = own["asset"].value_counts()
        labels = own["labels"][own["labels"] != ""].value_counts()
        families.append(
            Family(
                number=int(str(number)),
                recordings=len(own),
                representative=RECORDINGS.read(snapshot, ["path"], [row])["path"].iloc[0],
                representative_row=row,
                distant_rows=distant,
                assets={str(name): size for name, size in assets[:_ASSETS].items()},
                asset_count=len(assets),
                suggested=next(iter(own["suggested"].mode()), ""),
                labels={str(name): size for name, size in labels.items()},
            )
        )
    return sorted(families, key=lambda family: family.number == NEW)


def shown_rows(family: pandas.DataFrame) -> list[int]:
    """Of one family's members, the representative and then the most distant."""
    first = family["distance"].nsmallest(1).index
    return [*first.tolist(), *family["distance"].drop(first).nlargest(_DISTANT).index.tolist()]


def suggestions(snapshot: Snapshot, model_id: str) -> "pandas.Series[str]":
    """By row, what the model takes each recording for, where it takes it for anything."""
    if not model_id:
        return pandas.Series(dtype="str")
    said = answers(read_diagnoses(snapshot, model_id))
    return said[said != ""]


def _embedded(
    snapshot: Snapshot, rows: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """With a feature that sets blank recordings apart, so that none stands for a defect."""
    for batch, embeddings in embed_recordings(snapshot, rows) if len(rows) else ():
        is_blank = ~embeddings.any(axis=1, keepdims=True)
        yield batch, np.hstack([embeddings, is_blank.repeat(embeddings.shape[1] // 8, axis=1)])


def _placed(snapshot: Snapshot, space: Space, rows: NDArray[np.int64]) -> pandas.DataFrame:
    # Filled in place: a small result kept from each batch would pin the memory around it.
    family, distance, done = np.empty(len(rows), np.int16), np.empty(len(rows), np.float32), 0
    with progress("Placing recordings", len(rows)) as advance:
        for batch, embeddings in _embedded(snapshot, rows):
            part = slice(done, done := done + len(batch))
            family[part], distance[part] = space.place(embeddings)
            advance(len(batch))
    return _table(rows, family, distance)


def _table(
    rows: NDArray[np.int64], family: NDArray[np.int16], distance: NDArray[np.float32]
) -> pandas.DataFrame:
    number = np.where(family < 0, NEW, family + 1).astype(np.int16)
    return pandas.DataFrame({"family": number, "distance": distance}, rows)
