"""What a model says of each pattern, before windows and scales are combined."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Prediction:
    """For n patterns and a model's classes: its K sources in sorted order, then `none`."""

    probability: NDArray[np.float32]  # (n, K + 1)
    named: NDArray[np.bool_]  # (n, K + 1): the set that the model decodes
    unfamiliar: NDArray[np.bool_]  # (n,): unlike anything that the model was fitted on
