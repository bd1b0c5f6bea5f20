"""The network's view of a logarithmic image: four rows an octave, from its lowest pulse up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.inputs import (
    GAP_BINS,
    GAP_COLUMNS,
    GAP_ROWS,
    LOG_PHASE_BINS,
    LOG_ROWS,
    ROWS_PER_OCTAVE,
    Inputs,
)

OCTAVE = 4  # rows
_MERGED = ROWS_PER_OCTAVE // OCTAVE
ROWS, COLUMNS = LOG_ROWS // _MERGED, LOG_PHASE_BINS
# Most instruments fill half the rows at most, and leaving out the rest halves the work.
SHORT_ROWS = ROWS // 2


class Canvas(NamedTuple):
    counts: NDArray[np.float32]  # (n, 80, 64)
    floor: NDArray[np.float32]  # (n,): row 0 starts at a magnitude of 2 ** (floor / OCTAVE)
    height: NDArray[np.int64]  # (n,): the rows in use
    first_log_row: NDArray[np.int64]  # (n,)


def to_canvas(inputs: Inputs, patterns: NDArray[np.intp]) -> Canvas:
    counts = np.zeros((len(patterns), ROWS, COLUMNS), np.float32)
    first, height = _lay_out(inputs.log_counts, patterns, counts)
    floor = (inputs.log_base[patterns] + first) / _MERGED
    return Canvas(counts, floor.astype(np.float32), height, first)


def gaps_of(inputs: Inputs, patterns: NDArray[np.intp], rows: int) -> NDArray[np.float32]:
    """(n, rows / 2, 32, 7), to go with so many rows of their canvases."""
    shape = (len(patterns), rows * GAP_ROWS // ROWS, GAP_COLUMNS, GAP_BINS)
    if inputs.gaps is None:
        return np.zeros(shape, np.float32)
    return inputs.gaps[patterns, : shape[1]].astype(np.float32).reshape(shape)


def to_log_rows(values: NDArray[np.float32], first_log_row: int) -> NDArray[np.float32]:
    """Put (k, rows, 64) values of one canvas on the 160 rows of its logarithmic image."""
    rows = (np.arange(LOG_ROWS) - first_log_row) // _MERGED
    return values[:, rows.clip(0, values.shape[1] - 1)]


@compiled
def _lay_out(
    log_counts: NDArray[np.uint32], patterns: NDArray[np.intp], counts: NDArray[np.float32]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    first, height = np.zeros(len(patterns), np.int64), np.zeros(len(patterns), np.int64)
    for i, pattern in enumerate(patterns):
        # Row 0 gathers whatever lies below the image, zeros included, so it has no shape.
        for row in range(1, LOG_ROWS):
            cells, occupied = log_counts[pattern, row], np.uint32(0)
            for column in range(COLUMNS):
                occupied |= cells[column]
            if occupied:
                first[i] = first[i] or row
                height[i] = (row - first[i]) // _MERGED + 1
                merged = counts[i, height[i] - 1]
                for column in range(COLUMNS):
                    merged[column] += cells[column]
    return first, height
