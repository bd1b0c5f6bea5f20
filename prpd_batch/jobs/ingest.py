"""Bring an archive's new recordings into the store."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from prpd_batch.catalog import store_location
from prpd_batch.engines.dask import Pool, Task, open_pool, task
from prpd_batch.errors import EXIT_REJECTED, Rejection, UsageError
from prpd_batch.ingestion.commit import commit_round
from prpd_batch.ingestion.decode import Outcome, decode_batch, outcomes_of
from prpd_batch.ingestion.inventory import Inventory, Item, take_inventory
from prpd_batch.ingestion.plan import count_unrecognised, due, tidy_up
from prpd_batch.locations import Location, absolute
from prpd_batch.pd.scales import MAX_SCALES
from prpd_batch.pd.units import parse_scale
from prpd_batch.progress import progress
from prpd_batch.store.repository import Store

_log = logging.getLogger(__name__)

_BATCH_SOURCES, _BATCH_BYTES, _BATCHES_PER_WORKER = 32, 2**27, 16
# Work is committed this often, which bounds what a kill loses and what the workers hold.
_ROUND_S, _ROUND_BYTES_PER_WORKER = 10.0, 2**27
_REJECTIONS_SHOWN = 20


@dataclass(frozen=True)
class Ingested:
    archive: str
    store: str
    added: int  # recordings, the new versions of changed ones included
    patterns: int
    replaced: int
    moved: int
    copies: int
    updated: int  # by an edit of the manifest
    unchanged: int
    unrecognised: int  # files that belong to no recording
    rejected: list[Rejection]  # by this run; `status` lists earlier ones too
    simulated: bool
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return EXIT_REJECTED if self.rejected else 0

    def summary(self) -> str:
        others = {
            "replaced an older version": self.replaced,
            "moved": self.moved,
            "copies, stored once": self.copies,
            "updated from the manifest": self.updated,
            "unchanged": self.unchanged,
            "unrecognised files": self.unrecognised,
            "newly rejected": len(self.rejected),
        }
        kind = "recordings (simulated data)" if self.simulated else "recordings"
        lines = [f"Added {self.added:,} {kind} as {self.patterns:,} patterns to {self.store}"]
        lines += [f"  {count:,} {what}" for what, count in others.items() if count]
        lines += [f"    {rejection}" for rejection in self.rejected[:_REJECTIONS_SHOWN]]
        if len(self.rejected) > _REJECTIONS_SHOWN:
            lines.append("    ... `prpd-batch status` lists them all.")
        return "\n".join(lines)


def ingest(
    archive: Location,
    *,
    store: Location | None = None,
    charge_scales: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
) -> Ingested:
    """Decode what is new in `archive`, at `charge_scales` ("100pC") or at scales of its own."""
    if len(charge_scales) > MAX_SCALES:
        raise UsageError(f"Ask for at most {MAX_SCALES} charge scales.")
    scales = tuple(sorted({parse_scale(text) for text in charge_scales}))
    location = absolute(store_location(store))
    inventory = take_inventory(absolute(archive), scales, skip=location)
    for note in inventory.notes:
        _log.warning(note)

    counts: Counter[str] = Counter()
    rejected: list[Rejection] = []
    tried: set[int] = set()
    with open_pool(workers, scheduler) as pool:
        target = Store(location, create=True)
        # Once more whenever something was read: a changed original leaves its copy to be stored.
        while items := [i for i in due(target.read(), inventory) if i.path_key not in tried]:
            tried.update(item.path_key for item in items)
            batches = _batches(items, pool.width)
            with progress("Ingesting", sum(item.size for item in items)) as advance:
                while batches:
                    held, outcomes = _decode_round(pool, inventory, batches)
                    change = partial(commit_round, pool, location, inventory, held, outcomes)
                    settled = target.write("Ingest", change)
                    counts += settled.counts
                    rejected += settled.rejected
                    advance(sum(o.item.size for batch in outcomes for o in batch))
    updated = target.write("Apply the manifest", partial(tidy_up, inventory))

    return Ingested(
        archive=inventory.archive.root,
        store=location,
        added=counts["added"],
        patterns=counts["patterns"],
        replaced=counts["replaced"],
        moved=counts["moved"],
        copies=counts["copies"],
        updated=updated,
        unchanged=len(inventory.items) - len(tried) + counts["unchanged"],
        unrecognised=inventory.unrecognised + count_unrecognised(target.read(), inventory),
        rejected=rejected,
        simulated=any(item.entry.origin == "simulated" for item in inventory.items),
        notes=inventory.notes,
    )


def _batches(items: list[Item], width: int) -> list[list[Item]]:
    most = min(_BATCH_SOURCES, -(-len(items) // width))
    batches: list[list[Item]] = []
    size = 0
    for item in items:
        if not batches or len(batches[-1]) == most or size > _BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(item)
        size += item.size
    return batches


def _decode_round(
    pool: Pool, inventory: Inventory, batches: list[list[Item]]
) -> tuple[list[Task], list[list[Outcome]]]:
    """Decode and remove the first of `batches`. Their images stay with the workers."""
    held: list[Task] = []
    outcomes: list[list[Outcome]] = []
    width, deadline, held_bytes = pool.width, time.monotonic() + _ROUND_S, 0
    while batches:
        step = batches[: width * _BATCHES_PER_WORKER]
        del batches[: len(step)]
        decode = partial(decode_batch, inventory.archive, inventory.scales)
        decoded = pool.hold([task(partial(decode, batch)) for batch in step])
        fresh = pool.run([task(outcomes_of, batch) for batch in decoded])
        held_bytes += sum(outcome.image_bytes for batch in fresh for outcome in batch)
        held += decoded
        outcomes += fresh
        if time.monotonic() > deadline or held_bytes > width * _ROUND_BYTES_PER_WORKER:
            break
    return held, outcomes
