"""Writing one round of decoded sources into the store."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from prpd_batch.engines.dask import Pool, Task, task
from prpd_batch.ingestion.decode import PATTERN_COLUMNS, Outcome, write_images
from prpd_batch.ingestion.inventory import Inventory
from prpd_batch.ingestion.ledger import Ledger
from prpd_batch.store.images import SHARD_ROWS
from prpd_batch.store.patterns import IMAGES, PATTERNS, require_same_preprocessing
from prpd_batch.store.snapshot import Snapshot

type Pick = tuple[int, int, int, str]  # batch, source in it, pattern of it, and the source's hash


def commit_round(
    pool: Pool,
    location: str,
    inventory: Inventory,
    held: Sequence[Task],
    outcomes: Sequence[Sequence[Outcome]],
    snapshot: Snapshot,
) -> Ledger:
    """The driver gives out the rows; the workers write the images that they hold."""
    require_same_preprocessing(snapshot)
    ledger = Ledger(snapshot, inventory, [outcome for batch in outcomes for outcome in batch])
    picks: list[Pick] = []
    rows = []
    for b, batch in enumerate(outcomes):
        for s, outcome in enumerate(batch):
            if (recording := ledger.enter(outcome)) is not None:
                picks += [(b, s, p, outcome.columns["hash"]) for p in range(len(outcome.patterns))]
                rows += [(recording, *pattern) for pattern in outcome.patterns]
    if picks:
        _write_images(pool, location, snapshot, held, picks)
        columns = zip(["recording", *PATTERN_COLUMNS], zip(*rows, strict=True), strict=True)
        PATTERNS.append(snapshot, dict(columns))
    ledger.write(snapshot)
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
        low, high = share[0][0], share[-1][0]
        local = [(b - low, s, p, content) for b, s, p, content in share]
        write = partial(write_images, location, snapshot.fork(), start, local)
        tasks.append(task(write, *held[low : high + 1]))
    snapshot.merge(pool.run(tasks))
