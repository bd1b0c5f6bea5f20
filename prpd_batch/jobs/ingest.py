"""Bring an archive's new recordings into the store."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from prpd_batch.catalog import store_location
from prpd_batch.engines.dask import open_pool
from prpd_batch.errors import EXIT_REJECTED, Rejection, UsageError, some_of
from prpd_batch.ingestion.commit import store_what_is_due
from prpd_batch.ingestion.inventory import take_inventory
from prpd_batch.ingestion.upkeep import Upkeep, keep_up
from prpd_batch.locations import Location, absolute
from prpd_batch.pd.scales import MAX_SCALES
from prpd_batch.pd.units import parse_scale
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

_log = logging.getLogger(__name__)

_REJECTIONS_SHOWN, _NOTES_SHOWN = 20, 5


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
    missing: int  # stored recordings whose files are gone
    rejected: list[Rejection]  # by this run; `status` lists earlier ones too
    manifest_lost: bool  # it is missing or damaged, and what it said is kept
    simulated: bool
    notes: list[str]

    @property
    def exit_code(self) -> int:
        return EXIT_REJECTED if self.rejected or self.manifest_lost else 0

    def summary(self) -> str:
        others = {
            "replaced an older version": self.replaced,
            "moved": self.moved,
            "copies, stored once": self.copies,
            "updated from the manifest": self.updated,
            "unchanged": self.unchanged,
            "unrecognised files": self.unrecognised,
            "gone from the archive, and kept": self.missing,
            "newly rejected": len(self.rejected),
        }
        kind = "recordings (simulated data)" if self.simulated else "recordings"
        lines = [f"Added {self.added:,} {kind} as {self.patterns:,} patterns to {self.store}"]
        lines += [f"  {count:,} {what}" for what, count in others.items() if count]
        lines += [f"    {rejection}" for rejection in self.rejected[:_REJECTIONS_SHOWN]]
        if len(self.rejected) > _REJECTIONS_SHOWN:
            lines.append("    ... `prpd-batch status` lists them all.")
        if self.manifest_lost:
            lines.append("  The manifest is missing or damaged, and what it said is kept.")
        return "\n".join(lines)


def ingest(
    archive: Location,
    *,
    store: Location | None = None,
    charge_scales: Sequence[str] = (),
    refresh: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Ingested:
    """Decode what is new in `archive`, at `charge_scales` ("100pC") or at scales of its own.

    `refresh` reads the stored recordings again too. They keep their labels.
    """
    if len(charge_scales) > MAX_SCALES:
        raise UsageError(f"Ask for at most {MAX_SCALES} charge scales.")
    scales = tuple(sorted({parse_scale(text) for text in charge_scales}))
    location = absolute(store_location(store))
    inventory = take_inventory(absolute(archive), scales, location, _as_it_stands(location))
    inventory = replace(inventory, refresh=refresh)
    for note in inventory.notes:
        _log.warning(note)

    counts: Counter[str] = Counter()
    rejected: list[Rejection] = []
    set_aside: list[str] = []
    with open_pool(workers, scheduler) as pool:
        target = Store(location, create=True)
        for ledger in store_what_is_due(pool, target, inventory):
            counts.update(ledger.counts, read=ledger.read)
            rejected += ledger.rejected
            set_aside += ledger.notes

    upkeep = target.write("Apply the manifest", partial(keep_up, inventory))
    for note in (findings := list(_notes(upkeep, set_aside))):
        _log.warning(note)

    return Ingested(
        archive=inventory.archive.root,
        store=location,
        added=counts["added"],
        patterns=counts["patterns"],
        replaced=counts["replaced"],
        moved=counts["moved"],
        copies=counts["copies"],
        updated=upkeep.updated,
        unchanged=counts["unchanged"] + inventory.claimed - counts["read"],
        unrecognised=upkeep.unrecognised,
        missing=len(upkeep.missing),
        rejected=rejected,
        manifest_lost=bool(inventory.manifest.fault),
        simulated=any(item.entry.origin == "simulated" for item in inventory.items.values()),
        notes=inventory.notes + findings,
    )


def _as_it_stands(location: str) -> Snapshot | None:
    try:
        return Store(location).read()
    except UsageError:  # it is made once the archive has been found in order
        return None


def _notes(upkeep: Upkeep, set_aside: list[str]) -> Iterator[str]:
    yield from set_aside[:_NOTES_SHOWN]
    if more := len(set_aside[_NOTES_SHOWN:]):
        yield f"{more:,} more recordings have such a note, in their `message`."
    if upkeep.missing:
        yield f"Gone from the archive, and kept in the store: {some_of(upkeep.missing)}."
    if pairs := [f"{other} (as {one})" for one, other in upkeep.same_pulses]:
        yield (
            f"The same pulses in another form: {some_of(pairs)}. They share their labels, group "
            "and split, so they cannot lie on both sides of a split."
        )
