"""Divide a diagnosed recording's pulses among the sources that were named in it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from prpd_batch.catalog import store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location
from prpd_batch.model.card import load_card
from prpd_batch.model.separation import separate_one
from prpd_batch.pd.labels import NO_PD
from prpd_batch.pd.shares import SourceQuantities, on_linear_axis
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.lookup import find_recording
from prpd_batch.store.models import resolve_model
from prpd_batch.store.patterns import PATTERNS, pattern_rows
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store


@dataclass(frozen=True)
class PatternShares:
    """Each owner's share of each cell of one pattern. The shares of a cell sum to 1."""

    pattern: int
    charge_scale: float
    log_base: int
    of_log_counts: NDArray[np.float32] = field(repr=False)  # (owners, 160, 64)

    @property
    def of_counts(self) -> NDArray[np.float32]:
        """(owners, 400, 500)."""
        return on_linear_axis(self.of_log_counts, self.log_base, self.charge_scale)


@dataclass(frozen=True)
class Separation:
    recording: int
    path: str
    unit: str
    model: str
    model_simulated: bool
    owners: list[str]  # the sources named, then `none` for the background
    sources: list[SourceQuantities]
    patterns: list[PatternShares]

    def summary(self) -> str:
        origin = " (fitted on simulated data)" if self.model_simulated else ""
        lines = [f"  {part.describe(self.unit)}" for part in self.sources]
        return "\n".join([f"{self.path}, by {self.model}{origin}", *(lines or ["  no source"])])


def separate(
    recording: int | Location, *, store: Location | None = None, model: str | None = None
) -> Separation:
    """Separate the recording in this row of the store, or at this path in its archive."""
    snapshot = Store(store_location(store)).read()
    model_id, row = resolve_model(snapshot, model), find_recording(snapshot, recording)
    labels = read_diagnoses(snapshot, model_id, [row])["labels"]
    about = RECORDINGS.read(snapshot, ["path", "unit"], [row]).iloc[0]
    if labels.empty:
        raise UsageError(
            f"{model_id} has not diagnosed {about['path']}. "
            f"Run `prpd-batch score --model {model_id}` first."
        )
    sources, windows = separate_one(snapshot, model_id, labels)
    names = ["charge_scale", "log_base", "window"]
    table = PATTERNS.read(snapshot, names, pattern_rows(snapshot, [row]))
    patterns = [
        PatternShares(int(pattern), float(scale), int(log_base), windows[window])
        for pattern, scale, log_base, window in table.itertuples()
    ]
    simulated = load_card(snapshot, model_id).simulated
    owners = [*(part.source for part in sources), NO_PD]
    return Separation(
        row, about["path"], about["unit"], model_id, simulated, owners, sources, patterns
    )
