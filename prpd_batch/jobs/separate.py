"""Divide a diagnosed recording's pulses among the sources that were named in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from prpd_batch.catalog import Location, store_location
from prpd_batch.errors import UsageError
from prpd_batch.pd.inputs import LOG_ROWS
from prpd_batch.pd.labels import NO_PD, sources_in
from prpd_batch.pd.shares import SourceQuantities, on_linear_axis, source_quantities, without_traces
from prpd_batch.pd.units import format_magnitude
from prpd_batch.pd.verdict import window_starts
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.lookup import find_recording
from prpd_batch.store.models import read_card, read_weights, resolve_model
from prpd_batch.store.patterns import (
    PATTERNS,
    pattern_rows,
    read_inputs,
    require_same_preprocessing,
)
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

_BATCH_PATTERNS = 512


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
        lines = [
            f"  {part.source}: {part.pulses:,.0f} pulses, {part.rate_hz:.3g} a second, "
            f"95% of them below {format_magnitude(part.magnitude, self.unit)}"
            for part in self.sources
        ]
        return "\n".join([f"{self.path}, by {self.model}{origin}", *(lines or ["  no source"])])


def can_separate(card: Mapping[str, Any]) -> bool:
    return bool(card["kind"] == "superposed")


def separate(
    recording: int | Location, *, store: Location | None = None, model: str | None = None
) -> Separation:
    """Separate the recording in this row of the store, or at this path in its archive."""
    snapshot = Store(store_location(store)).read()
    return separate_row(
        snapshot, resolve_model(snapshot, model), find_recording(snapshot, recording)
    )


def separate_row(snapshot: Snapshot, model_id: str, recording: int) -> Separation:
    labels = read_diagnoses(snapshot, model_id, [recording])["labels"]
    about = RECORDINGS.read(snapshot, ["path", "unit"], [recording]).iloc[0]
    if labels.empty:
        raise UsageError(
            f"{model_id} has not diagnosed {about['path']}. "
            f"Run `prpd-batch score --model {model_id}` first."
        )
    [(_, sources, windows)] = separate_many(snapshot, model_id, labels)
    rows = pattern_rows(snapshot, [recording])
    table = PATTERNS.read(snapshot, ["charge_scale", "log_base", "window"], rows)
    patterns = [
        PatternShares(int(row), float(scale), int(log_base), windows[window])
        for row, scale, log_base, window in table.itertuples()
    ]
    simulated = read_card(snapshot, model_id)["simulated"]
    owners = [*(part.source for part in sources), NO_PD]
    return Separation(
        recording, about["path"], about["unit"], model_id, simulated, owners, sources, patterns
    )


def quantities_by_source(snapshot: Snapshot, model_id: str, recordings: ArrayLike) -> pd.DataFrame:
    """A row for each source named in these recordings: `recording` and its `SourceQuantities`.

    Recordings with no diagnosis or no source have no row, and cost nothing.
    """
    labels = read_diagnoses(snapshot, model_id, recordings)["labels"]
    rows = [
        {"recording": recording, **vars(part)}
        for recording, sources, _ in separate_many(snapshot, model_id, labels[labels != ""])
        for part in sources
    ]
    return pd.DataFrame(rows, columns=["recording", *SourceQuantities.__annotations__])


def separate_many(
    snapshot: Snapshot, model_id: str, labels: "pd.Series[str]"
) -> Iterator[tuple[int, list[SourceQuantities], list[NDArray[np.float32]]]]:
    """For each row in `labels`, its sources' quantities and each window's shares."""
    card = read_card(snapshot, model_id)
    if not can_separate(card):
        raise UsageError(f"{model_id} cannot separate sources. Only a superposed model can.")
    if labels.empty:
        return
    require_same_preprocessing(snapshot, card)
    from prpd_batch.learn.superposed.model import Superposed

    model = Superposed(card["classes"])
    model.load(read_weights(snapshot, model_id))
    classes = np.array(card["classes"][:-1])
    ends = RECORDINGS.array(snapshot, "pattern_count", labels.index).cumsum()
    for _, batch in labels.groupby(ends // _BATCH_PATTERNS):
        inputs = read_inputs(snapshot, pattern_rows(snapshot, batch.index), ["log_counts"])
        first = window_starts(inputs)
        named = np.array([[name in sources_in(text) for name in classes] for text in batch])
        position = batch.index.get_indexer(pd.Index(inputs.recording[first]))
        shares = [without_traces(s) for s in model.shares(inputs, first, named[position])]
        for number, recording in enumerate(batch.index):
            windows = np.flatnonzero(position == number)
            own, patterns = [shares[window] for window in windows], first[windows]
            per_row = np.empty((len(own[0]), len(windows), LOG_ROWS))
            for window, pattern in enumerate(patterns):
                per_row[:, window] = (own[window] * inputs.log_counts[pattern]).sum(axis=2)
            base, duration_s = inputs.log_base[patterns], inputs.duration_s[patterns].sum()
            sources = [
                source_quantities(str(name), pulses, base, float(duration_s))
                for name, pulses in zip(classes[named[number]], per_row[:-1], strict=True)
            ]
            yield int(recording), sources, own
