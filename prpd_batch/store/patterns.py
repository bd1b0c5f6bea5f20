"""The `patterns` group: counts, the small model inputs, and where each pattern came from."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prpd_batch.errors import PrpdError
from prpd_batch.pd.inputs import (
    BINARY_SIZE,
    CHARGE_BINS,
    GAP_BINS,
    GAP_COLUMNS,
    GAP_ROWS,
    LOG_PHASE_BINS,
    LOG_ROWS,
    PHASE_BINS,
    PREPROCESSING,
    TRAIN_PULSES,
    Inputs,
)
from prpd_batch.store.images import Images
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import Column, TableSchema

PATTERNS = TableSchema(
    "patterns",
    "pattern",
    {
        "recording": Column("int64", "row in recordings"),
        "window": Column("int32", "number of the time window"),
        "start_s": Column("float64", "start of the window within the recording", "s"),
        "duration_s": Column("float64", "length of the window", "s"),
        "charge_scale": Column("float64", "top of the magnitude axis", "{unit}"),
        "above_scale": Column("uint32", "pulses above the scale, which counts leaves out"),
        "noise_removed": Column("uint32", "pulses that binary leaves out as background noise"),
        "log_base": Column("int32", "row r of log_counts starts at 2**((log_base + r) / 8)"),
        "timed_pulses": Column("uint32", "the window's first pulses, from which gaps is made"),
    },
)
IMAGES = {
    name: Images(f"patterns/{name}", ("pattern", *dims), shape, dtype, description)
    for name, dims, shape, dtype, description in [
        (
            "counts",
            ("charge_bin", "phase_bin"),
            (CHARGE_BINS, PHASE_BINS),
            "uint32",
            "pulses by |magnitude| from 0 to charge_scale and by phase from 0 to 360 degrees",
        ),
        (
            "binary",
            ("binary_charge_bin", "binary_phase_bin"),
            (BINARY_SIZE, BINARY_SIZE),
            "uint8",
            "counts reduced, with background noise removed, as 0 or 1",
        ),
        (
            "log_counts",
            ("log_charge_bin", "log_phase_bin"),
            (LOG_ROWS, LOG_PHASE_BINS),
            "uint32",
            "all the window's pulses on a logarithmic magnitude axis",
        ),
        (
            "gaps",
            ("gap_charge_bin", "gap_phase_and_bin"),
            (GAP_ROWS, GAP_COLUMNS * GAP_BINS),
            "uint16",
            "the window's first pulses by magnitude, phase and gap to the last like pulse",
        ),
        (
            "pulse_train",
            ("step_or_level", "pulse"),
            (2, TRAIN_PULSES),
            "int32",
            "a labelled window's first pulses: 4096ths of a cycle since the last, and level",
        ),
    ]
}
# These are zero wherever times are not known or not kept. A store of format 1 lacks them.
TIMED_IMAGES = ("gaps", "pulse_train")
_INPUT_IMAGES = ("binary", "log_counts", "gaps")


def add_timed_images(snapshot: Snapshot) -> None:
    """To a store of format 1. Its patterns have no times until they are read again."""
    for name in TIMED_IMAGES:
        IMAGES[name].create(snapshot)
        IMAGES[name].resize(snapshot, PATTERNS.length(snapshot))


def require_same_preprocessing(
    snapshot: Snapshot, used: str = PREPROCESSING, model: str = ""
) -> None:
    """Refuse a model, or by default this program, whose images are not made as the store's are."""
    stored = snapshot.attrs("")["preprocessing"]
    if used != stored:
        who, remedy = (model, "Train again") if model else ("This program", "Use a new store")
        raise PrpdError(
            f"{who} has the preprocessing {used!r}, but the store has {stored!r}. {remedy}."
        )


def pattern_rows(snapshot: Snapshot, recordings: ArrayLike) -> NDArray[np.int64]:
    """The patterns of these recordings, in their order."""
    spans = RECORDINGS.read(snapshot, ["first_pattern", "pattern_count"], recordings)
    first, count = spans.to_numpy(np.int64).T
    return np.asarray(np.repeat(first - (count.cumsum() - count), count) + np.arange(count.sum()))


def window_rows(snapshot: Snapshot, recordings: ArrayLike) -> NDArray[np.int64]:
    """The first pattern of each of their windows. Its others differ only in the linear images."""
    windows = PATTERNS.read(snapshot, ["recording", "window"], pattern_rows(snapshot, recordings))
    return windows.drop_duplicates().index.to_numpy()


def read_inputs(
    snapshot: Snapshot, patterns: ArrayLike, images: Iterable[str] = _INPUT_IMAGES
) -> Inputs:
    """The model inputs of these patterns. An image not named is all zero and takes no memory."""
    rows = np.asarray(patterns, np.int64)
    stacks = {
        name: np.broadcast_to(np.zeros((), stack.dtype), (len(rows), *stack.shape))
        for name, stack in IMAGES.items()
        if name in _INPUT_IMAGES
    } | {name: IMAGES[name].read(snapshot, rows) for name in images}
    table = PATTERNS.read(snapshot, ["log_base", "recording", "window", "duration_s"], rows)
    return Inputs(**stacks, **{str(name): table[name].to_numpy() for name in table})
