"""The shapes of a pattern, the small images that models read in its place, and their answer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CHARGE_BINS, PHASE_BINS = 400, 500
BINARY_SIZE = 100
LOG_ROWS, LOG_PHASE_BINS, ROWS_PER_OCTAVE = 160, 64, 8
GAP_ROWS, GAP_COLUMNS, GAP_BINS = 40, 32, 7
WINDOW_S = 60.0
TRAIN_PULSES = 2**15  # only so many of a window's first pulses are timed

# The store and every model record this. Change it with anything that changes the images.
PREPROCESSING = "binary-100x100-1,log-160x64-1"


@dataclass(frozen=True)
class Inputs:
    """What is known of n patterns without reading `counts`. Row 0 is the lowest magnitude.

    The patterns of a recording are adjacent, in order of window and then of charge scale.
    Those of one window share their `log_counts`, which holds every pulse, noise included.
    """

    binary: NDArray[np.uint8]  # (n, 100, 100): the paper's image, noise removed, 0 or 1
    log_counts: NDArray[np.uint32]  # (n, 160, 64): row r starts at 2 ** ((log_base + r) / 8)
    log_base: NDArray[np.int32]  # (n,)
    recording: NDArray[np.int64]  # (n,)
    window: NDArray[np.int32]  # (n,): 0 for a recording's first
    duration_s: NDArray[np.float64]  # (n,): of the window; NaN if unknown
    # (n, 40, 32 * 7): the timed pulses by half octave from the lowest row of `log_counts` that is
    # in use, by phase, and by their gap to the last like pulse. All zero, or None, without times.
    gaps: NDArray[np.uint16] | None = None

    def __len__(self) -> int:
        return len(self.recording)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "Inputs":
        return Inputs(**{name: v[rows] for name, v in vars(self).items() if v is not None})


@dataclass(frozen=True)
class Prediction:
    """What a model says of n patterns. Its classes are K sources, sorted, then `none`."""

    probability: NDArray[np.float32]  # (n, K + 1)
    named: NDArray[np.bool_]  # (n, K + 1): the set that the model decodes
    unfamiliar: NDArray[np.bool_]  # (n,): unlike anything that the model was fitted on
