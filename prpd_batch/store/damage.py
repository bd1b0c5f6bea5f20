"""Reading a commit's chunks and spares, to find those that are damaged."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate, islice

from prpd_batch.errors import DamagedError
from prpd_batch.store.images import SHARD_ROWS, Images
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Chunk, Snapshot
from prpd_batch.store.spares import FOLDER, REPO, Spares
from prpd_batch.terminal import progress

NEWEST_COMMITS = 20
OLDER_BYTES = 2**30  # of chunks, and as much of spares


@dataclass
class Damage:
    tables: list[str] = field(default_factory=list)  # chunks of any array but images, by key
    images: dict[str, list[int]] = field(default_factory=dict)  # rows, by stack
    files: list[str] = field(default_factory=list)  # that differ from their spare, and spares
    checked_bytes: int = 0
    total_bytes: int = 0


def find_damage(store: Store, snapshot: Snapshot, *, everything: bool) -> Damage:
    """In all that the newest commits wrote, and in older chunks drawn at random."""
    chunks = snapshot.chunks(snapshot.array_paths())
    newest = None if everything else _newest(store, snapshot)
    chosen = chunks
    if newest is not None:
        older = [chunk for chunk in chunks if (chunk.array, chunk.position) not in newest]
        random.shuffle(older)
        chosen = [chunk for chunk in chunks if (chunk.array, chunk.position) in newest]
        chosen += older[: _within_budget([chunk.size for chunk in older])]
    damage = damage_in(snapshot, chosen)
    damage.total_bytes = sum(chunk.size for chunk in chunks)
    if store.spares:
        needed = {chunk.file for chunk in chunks}
        damage.files = list(_damaged_files(store.spares, needed, everything))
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


def _newest(store: Store, snapshot: Snapshot) -> set[tuple[str, tuple[int, ...]]] | None:
    """The chunks that the newest commits wrote. None if that cannot be told."""
    *_, before = islice(store.repository.ancestry(snapshot_id=snapshot.base), NEWEST_COMMITS + 1)
    if before.parent_id is not None:
        with suppress(DamagedError), store.explained():
            diff = store.repository.diff(from_snapshot_id=before.id, to_snapshot_id=snapshot.base)
            return {(p[1:], tuple(at)) for p, some in diff.updated_chunks.items() for at in some}
    return None


def _damaged_files(spares: Spares, needed: set[str], everything: bool) -> Iterator[str]:
    bundles = spares.bundles()
    if not everything:
        older = random.sample(bundles[NEWEST_COMMITS:], len(bundles[NEWEST_COMMITS:]))
        count = _within_budget([bundle.stat().st_size for bundle in older])
        bundles = bundles[:NEWEST_COMMITS] + older[:count]
    for name in [REPO, *(bundle.stem for bundle in bundles)]:
        if spares.is_damaged(name):
            yield f"{FOLDER}/{name}.zip"
    for bundle in bundles:
        yield from (file for file, _ in spares.differing(bundle, needed))


def _within_budget(sizes: Sequence[int]) -> int:
    return sum(total <= OLDER_BYTES for total in accumulate(sizes))
