"""How alike two patterns look, whatever the gain, the length of the recording or the model."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.inputs import LOG_ROWS, ROWS_PER_OCTAVE

_BANDS, _BAND_ROWS, _SECTORS = 16, ROWS_PER_OCTAVE // 2, 32
_STRAYS = 0.002  # the share of pulses that may lie above the top band
SKETCH_SIZE = _BANDS * _SECTORS


class Image(NamedTuple):
    """One window on the logarithmic magnitude axis."""

    log_counts: NDArray[np.uint32]
    log_base: int
    noise_floor: float

    @property
    def floor_row(self) -> int:
        """The lowest row that is clear of the noise."""
        if not self.noise_floor > 0:
            return 0
        return max(round(math.log2(self.noise_floor) * ROWS_PER_OCTAVE) - int(self.log_base), 0)


def sketch(window: Image) -> NDArray[np.float32]:
    """The top eight octaves as a unit vector. The product of two is their likeness, 0 to 1."""
    image = window.log_counts.reshape(LOG_ROWS, _SECTORS, -1).sum(axis=2, dtype=np.float64)
    floor = window.floor_row
    # Noise is at all phases. A trace of it is kept, so that two healthy patterns still compare.
    image[:floor] -= 0.99 * image[:floor].min(axis=1, keepdims=True)
    below = image.sum(axis=1).cumsum()
    top = int(below.searchsorted(below[-1] * (1 - _STRAYS))) + 1
    rows = _BANDS * _BAND_ROWS
    bands = np.pad(image, ((rows, 0), (0, 0)))[top : top + rows].reshape(_BANDS, _BAND_ROWS, -1)
    shape = np.sqrt(bands.sum(axis=1)).ravel()
    return np.asarray(shape / (np.linalg.norm(shape) or 1), np.float32)
