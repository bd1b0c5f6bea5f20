import numpy as np
import pytest
from numcodecs import Blosc

from prpd_batch.store.packing import compress
from prpd_batch.store.patterns import IMAGES


@pytest.mark.parametrize("fullest", [0, 1, 255, 256, 2**32 - 1])
@pytest.mark.parametrize("share", [0.01, 1])
def test_blosc_itself_reads_counts_however_full_their_cells_are(fullest, share):
    rng, stack = np.random.default_rng(0), IMAGES["counts"]
    image = rng.integers(0, fullest, stack.shape, np.uint32, True)
    image *= rng.random(stack.shape) < share
    image[-1, -1] = fullest
    assert Blosc().decode(compress(image)) == image.tobytes()
