"""The one way in which array code is compiled.

The first run after an install compiles every kernel, and each NumPy function that one calls. So
kernels keep to loops: one assignment of an array to a slice takes as long as ten small kernels.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def compiled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Compile on first use, cache on disk, and release the GIL so that threads run in parallel."""
    try:
        jit = numba.njit(function, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:  # neither the package nor a home can be written, so compile in each run
        jit = numba.njit(function, nogil=True, **_OPTIONS)
    return cast(Callable[P, T], jit)


def is_first_use() -> bool:
    """Whether kernels can be kept on disk, and none is yet."""
    folder = cast(Any, compiled(total)).stats.cache_path
    return bool(folder) and not any(Path(folder).glob("*.nbi"))


def inner[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """A part of compiled functions that neither makes nor returns an array."""
    return register_jitable(_nrt=False, **_OPTIONS)(function)


def summing[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """An inner function whose sums may be taken in any order, and so as vectors."""
    return register_jitable(_nrt=False, fastmath={"reassoc"}, **_OPTIONS)(function)


@inner
def total(values: NDArray[Any], start: int, stop: int) -> float:
    """`values[start:stop].sum()` of one dimension, for a `start` that is not negative."""
    found = 0.0
    for i in range(start, min(stop, len(values))):
        found += values[i]
    return found


@inner
def pulses_in(cells: NDArray[np.uint32], start: int, count: int) -> int:
    """The sum of `count` cells from `start` on."""
    found = 0
    for i in range(count):
        found += cells[np.uint64(start + i)]  # unsigned, so that no index is tested for a wrap
    return found
