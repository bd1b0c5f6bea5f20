"""Bring an archive's new recordings into the store."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from prpd_batch.catalog import store_location
from prpd_batch.engines.dask import Pool, open_pool, task
from prpd_batch.errors import EXIT_REJECTED, Rejection, UsageError
from prpd_batch.ingestion.commit import describe, plans, store_what_is_due
from prpd_batch.ingestion.decoder import Decoder
from prpd_batch.ingestion.inventory import Request
from prpd_batch.ingestion.ledger import Tally
from prpd_batch.ingestion.parts import Survey, survey_archive
from prpd_batch.ingestion.plan import has_orphans
from prpd_batch.ingestion.upkeep import keep_up
from prpd_batch.locations import Location, absolute
from prpd_batch.pd.scales import MAX_SCALES
from prpd_batch.pd.units import parse_scale
from prpd_batch.readers.archive import Archive
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

_log = logging.getLogger(__name__)

_REJECTIONS_SHOWN, _MOST_NOTES = 20, 50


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
    request = Request(Archive(absolute(archive)), location, scales, refresh)
    request.archive.require()
    notes: list[str] = []

    def note(*texts: str) -> None:
        for text in (text for text in texts if text not in notes):
            notes.append(text)
            _log.warning(text)

    # The pool's threads end before the decoder that they use.
    with ExitStack() as later, open_pool(workers, scheduler) as pool:
        decoder = later.enter_context(closing(Decoder(request, pool.width)))
        survey = survey_archive(pool, request, _as_it_stands(location))
        target = Store(location, create=True)
        tally = _read_archive(pool, target, survey, decoder, note)
        finish = task(partial(keep_up, survey.request), survey.manifest, survey.listed)
        [upkeep] = target.write(
            "Apply the manifest", partial(pool.change, location, tasks=[finish])
        )

    counts = tally.counts
    if others := counts["in_other_units"]:
        note(f"{others:,} recordings are in no unit of --charge-scale, and keep their own.")
    note(*tally.notes)
    if more := counts["noted"] - len(tally.notes):
        note(f"{more:,} more recordings have such a note, in their `message`.")
    note(*upkeep.notes)
    return Ingested(
        archive=request.archive.root,
        store=location,
        added=counts["added"],
        patterns=counts["patterns"],
        replaced=counts["replaced"],
        moved=counts["moved"],
        copies=counts["copies"],
        updated=counts["updated"],
        unchanged=counts["unchanged"] + counts["claimed"] - counts["read"],
        unrecognised=upkeep.unrecognised,
        missing=upkeep.missing,
        rejected=tally.rejected,
        manifest_lost=bool(survey.request.manifest_fault),
        simulated=bool(counts["simulated"]),
        notes=notes,
    )


def _read_archive(
    pool: Pool, store: Store, survey: Survey, decoder: Decoder, note: Callable[..., None]
) -> Tally:
    request, tally = survey.request, Tally()
    note(*filter(None, [request.manifest_fault]))
    doubts: dict[str, None] = {}
    for planned in plans(pool, store, survey, only_orphans=False):
        for _, plan in planned:
            tally.counts.update(claimed=plan.claimed, simulated=plan.simulated)
            if not request.manifest_fault:
                tally.counts["in_other_units"] += plan.in_other_units
                doubts |= dict.fromkeys(plan.notes)
        note(*list(doubts)[:_MOST_NOTES])
        tally.add(store_what_is_due(pool, store, survey, decoder, [plan for _, plan in planned]))
        for part in (part for part, plan in planned if plan.is_redescribed):
            tally.counts["updated"] += describe(pool, store, survey, part)

    # An original that has changed leaves its copy to be stored.
    edited = 0
    while edited < (edited := tally.counts["edited"]) and not request.manifest_fault:
        if pool.run([task(partial(has_orphans, request, store.read()), survey.listed)])[0]:
            for planned in plans(pool, store, survey, only_orphans=True):
                tally.add(
                    store_what_is_due(pool, store, survey, decoder, [plan for _, plan in planned])
                )
    return tally


def _as_it_stands(location: str) -> Snapshot | None:
    try:
        return Store(location).read()
    except UsageError:  # it is made once the archive has been found in order
        return None
