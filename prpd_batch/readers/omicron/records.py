"""Files that are nothing but fixed-size records."""

from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.readers.protocol import File


def name_of(file: File) -> str:
    return file.path.rpartition("/")[2]


def kind_of(file: File) -> str:
    return file.path.rpartition(".")[2].upper()


def partial_record(file: File) -> RejectedError:
    return RejectedError(
        "partial_record", f"{name_of(file)} ends in the middle of a record. Is the copy finished?"
    )


def record_count(file: File, dtype: np.dtype[Any]) -> int:
    if file.size % dtype.itemsize:
        raise partial_record(file)
    return file.size // dtype.itemsize


def fill[A: NDArray[Any]](file: BufferedIOBase, array: A) -> A:
    if file.readinto(array.view(np.uint8).data) != array.nbytes:
        raise RejectedError("changing", "it shrank while it was read. The next run will retry it.")
    return array


def refuse_zeros(values: NDArray[np.float64], file: File) -> None:
    """A failed copy leaves zeros at the end, or in whole sectors, which hold 42 values or more."""
    some = values[::20]
    if len(some) - np.count_nonzero(some) < 2 and (len(values) < 3 or values[-1] != 0):
        return
    sampled = some == 0
    runs = [values[20 * at : 20 * at + 21] for at in np.flatnonzero(sampled[:-1] & sampled[1:])]
    if any(len(run) > 2 and not run.any() for run in (values[-4:], *runs)):
        raise RejectedError(
            "zero_filled", f"{name_of(file)} has zeros in place of its values. Copy it again."
        )
