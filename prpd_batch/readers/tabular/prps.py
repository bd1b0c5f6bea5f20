"""PRPS: a table of cycles by phase slots, whose cells are the peak magnitude in each slot."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import BLOCK_PULSES, RECORD, Block, Pulses
from prpd_batch.pd.units import ARBITRARY, DECIBELS
from prpd_batch.readers.protocol import Entry
from prpd_batch.readers.tabular.layout import Layout, agreed_unit


def read(cells: NDArray[np.float64], layout: Layout, entry: Entry, headed_unit: str = "") -> Pulses:
    """With no frequency, from the manifest's `frequency` or `duration`, it has no times."""
    cells = cells.T if layout.transposed else cells
    if not np.isfinite(cells).all():
        raise RejectedError("not_finite", "it holds a NaN or an infinite value. Export it again.")
    lit = np.flatnonzero(cells)
    magnitudes = _mapped(cells.ravel()[lit], layout)
    unit = _unit(magnitudes, layout, entry, headed_unit)
    cycles, slots = cells.shape
    frequency_hz = entry.frequency_hz if entry.frequency_hz > 0 else cycles / entry.duration_s

    def blocks() -> Iterator[Block]:
        # An even spread within the slot would lend the pulses a rhythm that they do not have.
        rng = np.random.default_rng(0)
        for first in range(0, len(lit), BLOCK_PULSES):
            cycle, slot = np.divmod(lit[first : first + BLOCK_PULSES], slots)
            phase = (slot + rng.uniform(0.001, 0.999, len(slot))) / slots
            records = np.zeros(len(slot), RECORD)
            with np.errstate(over="ignore"):  # binning refuses what became infinite
                records["magnitude"] = magnitudes[first : first + BLOCK_PULSES]
            if frequency_hz > 0:
                records["seconds"] = (cycle + phase) / frequency_hz
            yield Block(records, phase)

    pulses = Pulses(blocks, unit, frequency_hz=frequency_hz)
    if not frequency_hz > 0:
        return pulses
    span_s = (0.0, cycles / frequency_hz)
    return replace(
        pulses, start_s=span_s[0], end_s=span_s[1], clock_span_s=span_s, duration_source="cycles"
    )


def _mapped(levels: NDArray[np.float64], layout: Layout) -> NDArray[np.float64]:
    if not layout.range:
        return levels
    if layout.dtype is None or layout.dtype.kind == "f":
        message = "its `layout` gives a range, which needs whole levels: add dtype=uint8."
        raise RejectedError("bad_layout", message)
    (low, high), kind = layout.range, np.iinfo(layout.dtype)
    if len(levels) and not kind.min <= levels.min() <= levels.max() <= kind.max:
        raise RejectedError("bad_layout", f"it holds levels that are no {layout.dtype.name}.")
    return low + (levels - kind.min) * ((high - low) / (kind.max - kind.min))


def _unit(magnitudes: NDArray[np.float64], layout: Layout, entry: Entry, headed: str) -> str:
    is_stated = bool(headed) or "unit" in entry.stated
    unit = agreed_unit(headed, entry) if is_stated else ARBITRARY
    # Taken as they are, the weakest of such levels would be the largest pulses.
    is_negative = len(magnitudes) > 0 and magnitudes.max() <= 0 and magnitudes.min() < -1
    if is_negative and unit not in DECIBELS and (layout.range or unit == ARBITRARY):
        if layout.range and not is_stated:
            return "dB"
        raise RejectedError(
            "unit_mismatch",
            "its magnitudes are all negative, as levels in decibels are. "
            "Give their `unit` in the manifest, such as dBm.",
        )
    return unit
