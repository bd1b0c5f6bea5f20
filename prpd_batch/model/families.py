"""Grouping a store's recordings by how they look, so that one label serves many."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas
import xxhash
from numpy.typing import ArrayLike, NDArray

from prpd_batch.errors import UsageError
from prpd_batch.learn.kinds import STARTER_FILE
from prpd_batch.model.starter import embed_recordings
from prpd_batch.pd.clustering import Space
from prpd_batch.store.diagnoses import answers, diagnosis_tables, read_diagnoses
from prpd_batch.store.families import (
    MEMBERS,
    NEW,
    family_count,
    read_members,
    read_space,
    unplaced_rows,
)
from prpd_batch.store.recordings import RECORDINGS, own_labels_in, read_recordings, rows_in_state
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.summaries import summarised
from prpd_batch.terminal import progress

MAX_FAMILIES = 1000
# Ward's clustering takes memory by the square, so it sees this many and the rest are placed.
SAMPLE_RECORDINGS = 5000
_DISTANT, _ASSETS, _CHUNKS_AT_ONCE = 3, 8, 16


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
    about = read_recordings(snapshot, names := ["asset", "channel", "hash_key"], [])
    for rows in RECORDINGS.chunks(snapshot):
        # Every channel in turn, so that a rare asset is not lost among an on-line monitor's.
        about = pandas.concat([about, read_recordings(snapshot, names, rows)]).sort_values(
            "hash_key"
        )
        turn = about.groupby(["asset", "channel"]).cumcount().sort_values(kind="stable")
        about = about.loc[turn.index[:SAMPLE_RECORDINGS]]
    if about.empty:
        raise UsageError("The store has no recordings. Run `prpd-batch ingest ARCHIVE`.")
    sample = np.sort(about.index)
    embeddings = np.concatenate([batch for _, batch in _embedded(snapshot, sample)])
    space = Space.of(embeddings, count)
    stored = rows_in_state(snapshot, "stored")
    others = _placed(snapshot, space, np.delete(stored, stored.searchsorted(sample)))
    return space, pandas.concat([_table(sample, *space.place(embeddings)), others]).sort_index()


def embedding_name() -> str:
    """Families that were found with another starter cannot take new members."""
    return xxhash.xxh3_64_hexdigest(STARTER_FILE.read_bytes())


def require_families(snapshot: Snapshot) -> None:
    if not family_count(snapshot):
        raise UsageError("The store has no families yet. Run `prpd-batch families` first.")


def members(snapshot: Snapshot, among: ArrayLike) -> pandas.DataFrame:
    """The `family` and `distance` of the stored recordings among these.

    Those that came after the grouping are placed now.
    """
    table = read_members(snapshot, among)
    if len(later := table.index[table["family"] == 0].to_numpy()):
        arrays, embedding = read_space(snapshot)
        if embedding == embedding_name():
            table.loc[later] = _placed(snapshot, Space(**arrays), later)
        else:
            table.loc[later, "family"] = NEW
    return table


def place_later_recordings(snapshot: Snapshot) -> None:
    require_families(snapshot)
    later = members(snapshot, unplaced_rows(snapshot))
    MEMBERS.write(snapshot, later.index, later)


def telling_members(snapshot: Snapshot, model_id: str) -> pandas.DataFrame:
    """A few members that stand for all, by row: among them the nearest and the furthest.

    Each has its `family`, `distance`, `labels`, whether those are its `own`, and what the model
    has `said`. Summed over those that are alike in all but distance, `rows` counts the members.
    """
    kinds = ["family", "labels", "own", "said"]

    def summarise(rows: range) -> pandas.DataFrame:
        about = read_recordings(snapshot, ["labels", "label_source"], rows)
        said = (
            answers(read_diagnoses(snapshot, model_id, rows)) if model_id else about["labels"][:0]
        )
        table = members(snapshot, rows).assign(
            labels=about["labels"],
            own=own_labels_in(about) != "",
            said=said.reindex(about.index, fill_value=""),
        )
        table = table.sort_values("distance", ascending=False, kind="stable")
        alike = table.groupby(kinds)
        table["rows"] = alike["distance"].transform("size") * (alike.cumcount() == 0)
        is_far = table.groupby(["family", "own"]).cumcount() <= _DISTANT
        is_nearest = table.index.isin(representatives(table.sort_index()))
        return table[(table["rows"] > 0) | is_far | is_nearest].reset_index(names="row")

    dtypes = dict(zip(kinds, ["int16", "str", "bool", "str"], strict=True))
    dtypes |= {"row": "int64", "distance": "float32", "rows": "int64"}
    tables = [RECORDINGS, MEMBERS, diagnosis_tables(model_id or "none", [])[0]]
    also = MEMBERS.stamps(snapshot)[:1]  # which changes with the families themselves
    found = summarised(snapshot, f"families_{model_id}", tables, summarise, dtypes, also)
    return found.set_index("row").sort_index()


def representatives(table: pandas.DataFrame) -> "pandas.Series[int]":
    """By family, the row of the nearest of these members."""
    return table.groupby("family")["distance"].idxmin()


def describe(snapshot: Snapshot, model_id: str) -> list[Family]:
    """The families by number, and last the recordings that fit none."""
    by_asset = dict(iter(_count_by_asset(snapshot).groupby("family")))
    table = telling_members(snapshot, model_id)
    paths = RECORDINGS.read(snapshot, ["path"], representatives(table))["path"]
    families = []
    for number, own in table.groupby("family"):
        row, *distant = shown_rows(own)
        assets, labels = _commonest(by_asset[number], "asset"), _commonest(own, "labels")
        families.append(
            Family(
                number=int(str(number)),
                recordings=int(own["rows"].sum()),
                representative=paths[row],
                representative_row=row,
                distant_rows=distant,
                assets=dict(islice(assets.items(), _ASSETS)),
                asset_count=len(assets),
                suggested=next(iter(_commonest(own, "said")), ""),
                labels=labels,
            )
        )
    return sorted(families, key=lambda family: family.number == NEW)


def shown_rows(family: pandas.DataFrame) -> list[int]:
    """Of one family's members, the representative and then the most distant."""
    first = family["distance"].nsmallest(1).index
    return [*first.tolist(), *family["distance"].drop(first).nlargest(_DISTANT).index.tolist()]


def _count_by_asset(snapshot: Snapshot) -> pandas.DataFrame:
    def count(rows: range) -> pandas.DataFrame:
        table = members(snapshot, rows).join(read_recordings(snapshot, ["asset"], rows))
        return table.groupby(["family", "asset"]).size().reset_index(name="rows")

    dtypes, also = (
        {"family": "int16", "asset": "str", "rows": "int64"},
        MEMBERS.stamps(snapshot)[:1],
    )
    tables = [RECORDINGS, MEMBERS]
    return summarised(snapshot, "families_by_asset", tables, count, dtypes, also, _CHUNKS_AT_ONCE)


def _commonest(table: pandas.DataFrame, column: str) -> dict[str, int]:
    """The `rows` of each text but the empty one, the commonest first."""
    counts = table.groupby(column)["rows"].sum().drop("", errors="ignore")
    counts = counts.sort_values(ascending=False, kind="stable")
    return dict(zip(counts.index.tolist(), counts.tolist(), strict=True))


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
