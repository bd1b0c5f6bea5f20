"""Check the store against its checksums and itself, and a sample against the archive. Mend it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas

from prpd_batch.alarms.assessment import assess
from prpd_batch.alarms.feedback import acknowledge
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.errors import DamagedError, PrpdError, UsageError, some_of
from prpd_batch.ingestion.decode import Compressed, decode, visit_images
from prpd_batch.ingestion.inventory import item_from_recipe
from prpd_batch.labels import settle
from prpd_batch.locations import Location, absolute
from prpd_batch.pd.units import Scale
from prpd_batch.readers.archive import Archive
from prpd_batch.store.damage import Damage, find_damage
from prpd_batch.store.invariants import broken_invariants
from prpd_batch.store.patterns import IMAGES, PATTERNS, TIMED_IMAGES, pattern_rows
from prpd_batch.store.recordings import RECORDINGS, census, stored_rows
from prpd_batch.store.repair import Repair, repair_store
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.spares import UNREADABLE

_COLUMNS = ["archive", "path", "unit", "hash", "pulses", "reading"]


@dataclass(frozen=True)
class Verified:
    recordings: int = 0
    compared: int = 0  # decoded again
    unavailable: int = 0  # sampled, but moved, changed or out of reach since ingest
    problems: list[str] = field(default_factory=list)
    checked_share: float = 0.0  # of the store's bytes, against their checksums
    repair: Repair | None = None  # what was mended, and what was lost

    @property
    def exit_code(self) -> int:
        return PrpdError.exit_code if self.problems else 0

    def summary(self) -> str:
        lines = list(_repaired(self.repair)) if self.repair else []
        if self.problems:
            advice = [] if self.repair else ["`prpd-batch verify --repair` mends what it can."]
            return "\n".join(
                [*lines, "\n  ".join(["The store is damaged:", *self.problems]), *advice]
            )
        line = (
            f"The store is sound: {self.recordings:,} recordings, "
            f"{math.floor(100 * self.checked_share)}% of the bytes checked, "
            f"{self.compared:,} decoded again"
        )
        if self.unavailable:
            line += f", {self.unavailable:,} more no longer to be had as they were ingested"
        return "\n".join([*lines, line])


def verify(
    *,
    sample: int = 20,
    everything: bool = False,
    repair: bool = False,
    store: Location | None = None,
) -> Verified:
    """Check the checksums of the newest commits and a random part of the rest, or of `everything`.
    Then check the invariants, and decode `sample` recordings, drawn afresh each time, again.

    `repair` first reads all of the store and mends it.
    """
    if sample < 0:
        raise UsageError(f"--sample must be 0 or more, not {sample}.")
    location = absolute(store_location(store))
    done = repair_store(location, _reapply) if repair else None
    try:
        opened = Store(location)
        with opened.explained():
            return replace(_verified(opened, sample, everything), repair=done)
    except DamagedError as error:
        return Verified(problems=[f"{error.args[0]} is not as it was written."], repair=done)


def _verified(store: Store, sample: int, everything: bool) -> Verified:
    snapshot = store.read()
    damage = find_damage(store, snapshot, everything=everything)
    if problems := list(_described(snapshot, damage)):
        return Verified(problems=problems)
    problems = broken_invariants(snapshot, everything=everything)
    stored, drawn = _draw(snapshot, 0 if problems else sample)
    outcomes = Counter[bool]()
    for row in RECORDINGS.read(snapshot, _COLUMNS, drawn).itertuples():
        try:
            outcomes[_compare(snapshot, row)] += 1
        except PrpdError as error:
            problems.append(f"{row.path}: {error}")
    share = damage.checked_bytes / damage.total_bytes if damage.total_bytes else 1.0
    return Verified(stored, outcomes[True], outcomes[False], problems, share)


def _draw(snapshot: Snapshot, count: int) -> tuple[int, list[int]]:
    """How many recordings are stored, and the rows of some."""
    rng, chunks = np.random.default_rng(), RECORDINGS.chunks(snapshot)
    counts = census(snapshot).query("state == 'stored'").groupby("chunk")["rows"].sum()
    total = int(counts.sum())
    places = rng.choice(total, min(count, total), replace=False)
    rows = []
    for chunk, share in Counter(
        counts.index[counts.cumsum().searchsorted(places, "right")]
    ).items():
        rows += rng.choice(stored_rows(snapshot, chunks[chunk]), share, replace=False).tolist()
    return total, sorted(rows)


def _described(snapshot: Snapshot, damage: Damage) -> Iterator[str]:
    for part in (*damage.tables, *damage.files):
        yield f"{part} is not as it was written."
    for stack, patterns in damage.images.items():
        whose = f"{len(patterns):,} patterns"
        if not damage.tables:
            owners = PATTERNS.read(snapshot, ["recording"], patterns)["recording"].unique()
            whose = some_of(RECORDINGS.read(snapshot, ["path"], owners)["path"].tolist())
        yield f"{stack} is not as it was written, for {whose}."


def _repaired(done: Repair) -> Iterator[str]:
    if done == Repair():
        yield "There was nothing to repair."
        return
    if done.restored:
        yield f"Mended {some_of(done.restored)}."
    for what, names in (
        ("commits", done.lost_commits),
        ("models, to train or import again", done.lost_models),
        ("recordings", done.lost_recordings),
    ):
        if names:
            yield "\n  ".join([f"Lost {len(names):,} {what}:", *names])
    if done.carried_feedback:
        yield f"Kept the {done.carried_feedback:,} labels and acknowledgements that they held."
    if any(line.endswith(UNREADABLE) for line in done.lost_commits):
        yield "If an unreadable commit held labels or acknowledgements, give them again."
    is_loss = done.lost_commits or done.lost_recordings
    yield "Run `prpd-batch ingest` and `score` to rebuild them." if is_loss else "Nothing was lost."


def _reapply(snapshot: Snapshot, rows: Sequence[int], entries: pandas.DataFrame) -> None:
    settle(snapshot, rows)
    said = entries[entries["action"].isin(["acknowledge", "unacknowledge"])]
    if len(said):
        assessment = assess(snapshot, load_catalog().alarms)
        for alarm_id, action in zip(said["subject"], said["action"], strict=True):
            with suppress(UsageError):  # its evidence was lost too, and is yet to be rebuilt
                acknowledge(assessment, [alarm_id], withdraw=action == "unacknowledge")
        assessment.write(snapshot)


def _compare(snapshot: Snapshot, row: Any) -> bool:
    """Whether its files could be compared. Raises if the recording's patterns are wrong."""
    numbers = pattern_rows(snapshot, [row.Index])
    patterns = PATTERNS.read(snapshot, ["charge_scale", "above_scale"], numbers)
    scales = [Scale(value, row.unit) for value in patterns.charge_scale.unique().tolist()]
    stored = zip(*(stack.each(snapshot, numbers) for stack in IMAGES.values()), strict=True)

    def compare(again: Compressed) -> None:
        for (name, stack), image in zip(IMAGES.items(), next(stored), strict=True):
            if name in TIMED_IMAGES and not (again[name] and image.any()):
                continue
            if not np.array_equal(image, stack.expand(again[name])):
                raise PrpdError(f"its stored {name} differs from a new decoding.")

    try:
        decoded = decode(archive := Archive(row.archive), scales, item_from_recipe(row.reading))
        is_there = bool(decoded.outcome.patterns)
    except PrpdError:  # the archive is not mounted
        is_there = False
    if is_there:
        if decoded.outcome.columns["hash"] != row.hash and row.pulses:
            raise PrpdError("its files have changed, though their sizes and times have not.")
        if len(decoded.outcome.patterns) != len(numbers):
            raise PrpdError("its number of patterns differs from a new decoding.")
        visit_images(archive, decoded, range(len(numbers)), compare)
    pulses = sum(int(image.sum()) for image in IMAGES["counts"].each(snapshot, numbers))
    if pulses + patterns.above_scale.sum() != row.pulses * len(scales):
        raise PrpdError("its patterns do not hold all of its pulses.")
    return is_there
