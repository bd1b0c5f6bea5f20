"""Reading a commit's chunks and spares, to find those that are damaged."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas
from numpy.typing import ArrayLike

from prpd_batch.errors import PrpdError
from prpd_batch.store.images import SHARD_ROWS, Images
from prpd_batch.store.repository import PRUNE_MESSAGE, Store, chunk_numbers
from prpd_batch.store.snapshot import Chunk, Snapshot
from prpd_batch.store.spares import FOLDER, REPO, Spares
from prpd_batch.terminal import progress

NEWEST_COMMITS = 20
OLDER_BYTES = 2**27  # at least, of chunks, and as much of spares


@dataclass
class Damage:
    tables: list[str] = field(default_factory=list)  # chunks of any array but images, by key
    images: dict[str, list[int]] = field(default_factory=dict)  # rows, by stack
    files: list[str] = field(default_factory=list)  # that differ from their spare, and spares
    checked_bytes: int = 0
    total_bytes: int = 0


def find_damage(store: Store, snapshot: Snapshot, *, everything: bool) -> Damage:
    """In all that the newest commits wrote, and in as much again drawn at random from the rest."""
    sizes = snapshot.chunk_sizes(snapshot.array_paths())
    commits, written = (None, {}) if everything else _newest(store, snapshot)
    is_new = np.full(len(sizes), commits is None)
    for path, at in sizes.groupby("array").indices.items():
        is_new[at] |= np.isin(sizes["number"].to_numpy()[at], list(written.get(str(path), ())))
    budget, older = (
        max(OLDER_BYTES, int(sizes["size"][is_new].sum())),
        sizes[~is_new].sample(frac=1),
    )
    chosen = pandas.concat([sizes[is_new], older[: _within(budget, older["size"])]])
    numbers = {str(path): own.tolist() for path, own in chosen.groupby("array")["number"]}
    damage = damage_in(snapshot, snapshot.chunks(numbers))
    damage.total_bytes = int(sizes["size"].sum())
    if store.spares:
        damage.files = list(_damaged_files(store.spares, snapshot.files(), commits, budget))
    return damage


def damage_in(snapshot: Snapshot, chunks: Sequence[Chunk]) -> Damage:
    damage = Damage(checked_bytes=sum(chunk.size for chunk in chunks))
    stack_at = cache(partial(Images.at, snapshot))
    with progress("Verifying", damage.checked_bytes) as advance:
        for chunk in sorted(chunks):
            if stack := stack_at(chunk.array):
                shard, length = chunk.position[0], snapshot.array(chunk.array).shape[0]
                images = enumerate(stack.salvage(snapshot, shard), shard * SHARD_ROWS)
                if rows := [row for row, image in images if image is None and row < length]:
                    damage.images.setdefault(chunk.array, []).extend(rows)
            elif not snapshot.is_whole(chunk):
                damage.tables.append(chunk.key)
            advance(chunk.size)
    return damage


def _newest(store: Store, snapshot: Snapshot) -> tuple[set[str] | None, dict[str, set[int]]]:
    """The last commits and all since the last prune, and the chunks that they wrote.

    None if that cannot be told.
    """
    # The repository's first commit is empty, so all that prune has kept would differ from it.
    history = [c for c in store.repository.ancestry(snapshot_id=snapshot.base) if c.parent_id]
    pruned = next((n for n, c in enumerate(history) if c.message == PRUNE_MESSAGE), 0)
    *newest, before = history[: max(NEWEST_COMMITS, pruned) + 1]
    if newest:
        with suppress(PrpdError), store.explained():  # a log of changes may be damaged
            diff = store.repository.diff(from_snapshot_id=before.id, to_snapshot_id=snapshot.base)
            return {commit.id for commit in newest}, chunk_numbers(diff)
    return None, {}


def _damaged_files(
    spares: Spares, needed: set[str], commits: set[str] | None, budget: int
) -> Iterator[str]:
    bundles = spares.bundles()
    if commits is not None:
        older = [bundle for bundle in bundles if bundle.stem not in commits]
        random.shuffle(older)
        older = older[: _within(budget, [bundle.stat().st_size for bundle in older])]
        bundles = [bundle for bundle in bundles if bundle.stem in commits] + older
    for name in [REPO, *(bundle.stem for bundle in bundles)]:
        if spares.is_damaged(name):
            yield f"{FOLDER}/{name}.zip"
    for bundle in bundles:
        yield from (file for file, _ in spares.differing(bundle, needed))


def _within(budget: int, sizes: ArrayLike) -> int:
    """How many of the first fit."""
    return int(np.cumsum(sizes).searchsorted(budget, "right"))
