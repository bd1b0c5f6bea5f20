"""Decoding recordings in rounds, and writing each round into the store."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from prpd_batch.engines.dask import Pool, Task, task
from prpd_batch.ingestion.decode import (
    PATTERN_COLUMNS,
    Outcome,
    Pick,
    Windows,
    decode_batch,
    outcomes_of,
    windows_of,
    write_images,
)
from prpd_batch.ingestion.inventory import Inventory, Item
from prpd_batch.ingestion.ledger import Ledger
from prpd_batch.ingestion.plan import due
from prpd_batch.store.images import SHARD_ROWS
from prpd_batch.store.patterns import IMAGES, PATTERNS, require_same_preprocessing
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.terminal import progress

_BATCH_ITEMS, _BATCH_BYTES, _BATCHES_PER_WORKER = 32, 2**27, 16
_ROUND_BYTES_PER_WORKER = 2**27


class _Held(NamedTuple):
    batch: Task  # with its images, which stay on a worker
    outcomes: list[Outcome]


def store_what_is_due(pool: Pool, store: Store, inventory: Inventory) -> Iterator[Ledger]:
    """Yields the ledger of each round, once it is committed."""

    def decode(batches: Sequence[list[Item]]) -> Iterator[_Held]:
        work = partial(decode_batch, inventory.archive, inventory.scales)
        held = pool.hold([task(partial(work, batch)) for batch in batches])
        return map(_Held, held, pool.run([task(outcomes_of, batch) for batch in held]))

    def is_full(done: list[_Held]) -> bool:
        size = sum(outcome.image_bytes for held in done for outcome in held.outcomes)
        return size > pool.width * _ROUND_BYTES_PER_WORKER

    tried: set[int] = set()
    # Once more whenever something was read: a changed original leaves its copy to be stored.
    while items := [item for item in due(store.read(), inventory) if item.path_key not in tried]:
        tried.update(item.path_key for item in items)
        batches = _batches(items, pool.width)
        with progress("Ingesting", sum(item.size for item in items)) as advance:
            for done in pool.rounds(batches, decode, _BATCHES_PER_WORKER, is_full):
                yield store.write("Ingest", partial(_commit, pool, store.location, inventory, done))
                advance(sum(outcome.item.size for held in done for outcome in held.outcomes))


def _batches(items: list[Item], width: int) -> list[list[Item]]:
    most = min(_BATCH_ITEMS, -(-len(items) // width))
    batches: list[list[Item]] = []
    size = 0
    for item in items:
        if not batches or len(batches[-1]) == most or size > _BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(item)
        size += item.size
    return batches


def _commit(
    pool: Pool, location: str, inventory: Inventory, done: Sequence[_Held], snapshot: Snapshot
) -> Ledger:
    """The driver gives out the rows; the workers write the images that they hold."""

    def fetch_windows(batch: Task, position: int) -> Windows:
        return list(pool.run([task(partial(windows_of, position), batch)])[0])

    require_same_preprocessing(snapshot)
    ledger = Ledger(snapshot, inventory, [outcome for held in done for outcome in held.outcomes])
    picks: list[Pick] = []
    rows = []
    for number, held in enumerate(done):
        for position, outcome in enumerate(held.outcomes):
            recording = ledger.enter(outcome, partial(fetch_windows, held.batch, position))
            if recording is not None:
                digest = outcome.columns["hash"]
                picks += [Pick(number, position, n, digest) for n in range(len(outcome.patterns))]
                rows += [(recording, *pattern) for pattern in outcome.patterns]
    if picks:
        _write_images(pool, location, snapshot, [held.batch for held in done], picks)
        columns = zip(["recording", *PATTERN_COLUMNS], zip(*rows, strict=True), strict=True)
        PATTERNS.append(snapshot, dict(columns))
    ledger.write()
    return ledger


def _write_images(
    pool: Pool, location: str, snapshot: Snapshot, held: Sequence[Task], picks: Sequence[Pick]
) -> None:
    first = PATTERNS.length(snapshot)
    end = first + len(picks)
    for stack in IMAGES.values():
        stack.resize(snapshot, end)
    # No two writers share a shard.
    step = SHARD_ROWS * -(-len(picks) // (SHARD_ROWS * pool.width))
    edges = [first, *range(first - first % SHARD_ROWS + step, end, step), end]
    tasks = []
    for start, stop in pairwise(edges):
        share = picks[start - first : stop - first]
        low, high = share[0].batch, share[-1].batch
        local = [pick._replace(batch=pick.batch - low) for pick in share]
        write = partial(write_images, location, snapshot.fork(), start, local)
        tasks.append(task(write, *held[low : high + 1]))
    snapshot.merge(pool.run(tasks))
