"""Check the store against itself, and a sample of it against the archive."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from prpd_batch.catalog import store_location
from prpd_batch.errors import PrpdError, UsageError
from prpd_batch.ingestion.decode import decode
from prpd_batch.ingestion.inventory import item_from_recipe
from prpd_batch.locations import Location
from prpd_batch.pd.units import Scale
from prpd_batch.readers.archive import Archive
from prpd_batch.store.invariants import broken_invariants
from prpd_batch.store.patterns import IMAGES, PATTERNS, TIMED_IMAGES, pattern_rows
from prpd_batch.store.recordings import RECORDINGS, rows_in_state
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

_COLUMNS = ["archive", "path", "unit", "hash", "pulses", "reading"]


@dataclass(frozen=True)
class Verified:
    recordings: int
    compared: int  # decoded again
    unavailable: int  # sampled, but moved, changed or out of reach since ingest
    problems: list[str]

    @property
    def exit_code(self) -> int:
        return PrpdError.exit_code if self.problems else 0

    def summary(self) -> str:
        verdict = "The store is damaged" if self.problems else "The store is sound"
        line = f"{verdict}: {self.recordings:,} recordings, {self.compared:,} decoded again"
        if self.unavailable:
            line += f", {self.unavailable:,} more no longer to be had as they were ingested"
        return "\n  ".join([line, *self.problems])


def verify(*, sample: int = 20, store: Location | None = None) -> Verified:
    """Check the invariants, and decode `sample` recordings, drawn afresh each time, again."""
    if sample < 0:
        raise UsageError(f"--sample must be 0 or more, not {sample}.")
    opened = Store(store_location(store))
    snapshot = opened.read()
    with opened.explained():
        stored, problems = rows_in_state(snapshot, "stored"), broken_invariants(snapshot)
        drawn = np.sort(np.random.default_rng().permutation(stored)[: 0 if problems else sample])
        rows = RECORDINGS.read(snapshot, _COLUMNS, drawn)
    outcomes = Counter[bool]()
    for row in rows.itertuples():
        try:
            with opened.explained():
                outcomes[_compare(snapshot, row)] += 1
        except PrpdError as error:
            problems.append(f"{row.path}: {error}")
    return Verified(len(stored), outcomes[True], outcomes[False], problems)


def _compare(snapshot: Snapshot, row: Any) -> bool:
    """Whether its files could be compared. Raises if the recording's patterns are wrong."""
    numbers = pattern_rows(snapshot, [row.Index])
    patterns = PATTERNS.read(snapshot, ["charge_scale", "above_scale"], numbers)
    scales = [Scale(value, row.unit) for value in patterns.charge_scale.unique().tolist()]
    try:
        outcome, images = decode(Archive(row.archive), scales, item_from_recipe(row.reading))
    except PrpdError:  # the archive is not mounted
        images = []
    if images and outcome.columns["hash"] != row.hash and row.pulses:
        raise PrpdError("its files have changed, though their sizes and times have not.")
    pulses = int(patterns.above_scale.sum())
    for position in range(len(numbers)):
        for column, (name, stack) in enumerate(IMAGES.items()):
            [image] = stack.read(snapshot, numbers[position : position + 1])
            pulses += int(image.sum()) if name == "counts" else 0
            if name in TIMED_IMAGES and not (image.any() and images and images[position][column]):
                continue
            if images and not np.array_equal(image, stack.expand(images[position][column])):
                raise PrpdError(f"its stored {name} differs from a new decoding.")
    if pulses != row.pulses * len(scales):
        raise PrpdError("its patterns do not hold all of its pulses.")
    return bool(images)
