"""Decoding what is due in rounds, and committing each. The driver only hands out the work."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, pairwise

from prpd_batch.engines.dask import Held, Pool, Task, task
from prpd_batch.ingestion.batches import decode_batch, findings_of, write_images
from prpd_batch.ingestion.decoder import Decoder
from prpd_batch.ingestion.ledger import Tally, enter_round
from prpd_batch.ingestion.parts import PART_FILES, Survey
from prpd_batch.ingestion.plan import BATCH_BYTES, Plan, plan
from prpd_batch.ingestion.upkeep import describe_part
from prpd_batch.store.images import SHARD_ROWS
from prpd_batch.store.patterns import PATTERNS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.terminal import progress

# On a cluster each task costs the driver and the scheduler a millisecond, so there they are larger.
_BATCH_ITEMS, _CLUSTER_FACTOR, _BATCHES_PER_WORKER = 32, 8, 8


def plans(
    pool: Pool, store: Store, survey: Survey, *, only_orphans: bool
) -> Iterator[list[tuple[Held, Plan]]]:
    """Each part with its plan: as many at a time as give the workers enough to do."""
    waiting: list[tuple[Held, Plan]] = []
    size = _BATCH_ITEMS * (_CLUSTER_FACTOR if pool.is_cluster else 1)
    at_once = pool.width if pool.is_cluster else 1  # threads would only share one core
    for parts in batched(survey.parts, at_once):
        ways = -(-pool.width // len(parts))
        make = partial(plan, survey.request, store.read(), size, ways, only_orphans=only_orphans)
        inventories = pool.hold(list(map(survey.inventory, parts)))
        made = pool.run([task(make, inventory, survey.listed) for inventory in inventories])
        del inventories
        waiting += zip(parts, made, strict=True)
        if sum(one.due for _, one in waiting) > at_once * PART_FILES // 10:
            yield waiting
            waiting = []
    yield waiting


def store_what_is_due(
    pool: Pool, store: Store, survey: Survey, decoder: Decoder, due: Sequence[Plan]
) -> Tally:
    batches, tally = [batch for one in due for batch in one.batches], Tally()
    decode = partial(decode_batch, survey.request)
    if not pool.is_cluster:
        decoder.expect(sum(one.due for one in due))
        decode = partial(decode, decoder=decoder)

    def steps() -> Iterator[list[Task]]:
        step: list[Task] = []
        held, width = 0, pool.width
        for items, size in batches:
            step.append(task(partial(decode, items)))
            held += size
            is_heavy = len(step) >= width and held > width * BATCH_BYTES / 2
            if is_heavy or len(step) >= width * _BATCHES_PER_WORKER:
                yield step
                step, held, width = [], 0, pool.width
        yield from filter(None, [step])

    sizes = (size for _, size in batches)
    with progress("Ingesting", sum(size for _, size in batches)) as advance:
        for done in pool.rounds(steps()):
            tally.add(store.write("Ingest", partial(_commit, pool, survey, done)))
            advance(sum(next(sizes) for _ in done))
    return tally


def describe(pool: Pool, store: Store, survey: Survey, part: Held) -> int:
    """Apply what the manifest and the names say of a part. Returns how many recordings changed."""
    [inventory] = pool.hold([survey.inventory(part)])
    change = partial(pool.change, store.location, tasks=[task(describe_part, inventory)])
    return int(store.write("Apply the manifest", change)[0])


def _commit(pool: Pool, survey: Survey, done: Sequence[Held], snapshot: Snapshot) -> Tally:
    """One worker gives out the rows and writes them. Then all write the images that they hold."""
    location, first = survey.request.location, PATTERNS.length(snapshot)
    findings = pool.hold([task(findings_of, batch) for batch in done])
    enter = task(partial(enter_round, survey.request), survey.listed, *findings)
    [(tally, picks)] = pool.change(location, snapshot, [enter])
    if not len(picks):
        return tally  # type: ignore[no-any-return]
    end = first + len(picks)
    # No two writers share a shard.
    step = SHARD_ROWS * -(-len(picks) // (SHARD_ROWS * pool.width))
    tasks = []
    for start, stop in pairwise([first, *range(first - first % SHARD_ROWS + step, end, step), end]):
        share = picks[start - first : stop - first]
        batches = done[share["batch"][0] : share["batch"][-1] + 1]
        tasks.append(task(partial(write_images, survey.request.archive, start, share), *batches))
    pool.change(location, snapshot, tasks)
    return tally  # type: ignore[no-any-return]
