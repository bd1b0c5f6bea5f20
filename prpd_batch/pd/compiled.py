"""The one way in which array code is compiled."""

from collections.abc import Callable
from typing import cast

import numba


def compiled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Compile on first use, cache on disk, and release the GIL so that threads run in parallel."""
    try:
        jit = numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # neither the package nor a home can be written, so compile in each run
        jit = numba.njit(function, nogil=True, error_model="numpy")
    return cast(Callable[P, T], jit)
