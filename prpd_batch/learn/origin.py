"""Giving a pattern an origin of phase of its own, where the true one is not known."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def centred[T: np.generic](images: NDArray[T]) -> NDArray[T]:
    """(n, rows, columns) images, each turned so that its pulses gather around 0 and 180 degrees.

    Wherever an image's phase started, the result is the same, but for a flip of 180 degrees.
    """
    columns = images.shape[2]
    profile: NDArray[Any] = np.log1p(images, dtype=np.float32).sum(axis=1)
    second = profile @ np.exp(4j * np.pi * np.arange(columns) / columns)
    shift = np.round(np.angle(second) * columns / (4 * np.pi)).astype(np.intp)
    turned = (np.arange(columns) + shift[:, None, None]) % columns
    return np.take_along_axis(images, turned, axis=2)
