"""Count matrices, and pulse lists, as NumPy's .npy or MATLAB's .mat."""

import io
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers.protocol import Entry, File, Opener
from prpd_batch.readers.tabular import interpret
from prpd_batch.readers.tabular.layout import ambiguous, parse_layout
from prpd_batch.readers.tabular.table import Table, check_size, check_width, unrecognised

_NOT_NUMBERS = {"cell", "struct", "object", "char", "function", "opaque", "unknown"}


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    return ((file,) for path, file in files.items() if path[-4:].lower() in {".npy", ".mat"})


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    (file,) = files
    check_size(file.size)
    with open_file(file) as stream:
        data = io.BytesIO(stream.read())
    try:
        array = _npy(data) if file.path.lower().endswith(".npy") else _mat(data, entry)
    except (ValueError, TypeError, IndexError, EOFError, OSError, zlib.error) as error:
        raise RejectedError(
            "malformed", f"it cannot be read ({error}). Is the copy finished?"
        ) from None
    if array.ndim > 2:
        array = array.squeeze()
    if array.ndim < 2 or array.dtype.kind not in "biuf":
        raise unrecognised("it holds no table of real numbers")
    if array.ndim > 2:
        raise RejectedError(
            "not_counts",
            f"it holds an array of shape {array.shape}. Save each matrix to its own file.",
        )
    check_width(array.shape[1])
    columns = list(array.astype(np.float64).T)
    table = Table([""] * len(columns), columns, np.arange(len(array)) + 1)
    return interpret(table, entry)


def _npy(data: io.BytesIO) -> NDArray[Any]:
    npy = np.lib.format
    is_first_version = npy.read_magic(data) == (1, 0)
    shape, _, dtype = (
        npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    )(data)
    if dtype.hasobject:
        raise unrecognised("it holds pickled objects, which are never loaded")
    check_size(math.prod(shape) * max(dtype.itemsize, 8))
    data.seek(0)
    return npy.read_array(data, allow_pickle=False)


def _mat(data: io.BytesIO, entry: Entry) -> NDArray[Any]:
    from scipy.io.matlab import MatReadError, loadmat, whosmat

    try:
        listed = whosmat(data)
    except NotImplementedError:
        raise RejectedError(
            "unsupported", "it is in MATLAB's format 7.3. Save it with -v7."
        ) from None
    except MatReadError as error:
        raise ValueError(error) from None
    shapes = {
        name: shape
        for name, shape, kind in listed
        if kind not in _NOT_NUMBERS and sum(length > 1 for length in shape) > 1
    }
    if not shapes:
        raise unrecognised("none of its variables is a matrix of numbers")
    wanted = parse_layout(entry.layout).variable
    names = [name for name in shapes if wanted in ("", name.lower())]
    if len(names) != 1:
        doubt = f"it holds the matrices {', '.join(shapes)}"
        raise ambiguous(doubt, f"variable={next(iter(shapes))}")
    check_size(math.prod(shapes[names[0]]) * 8)
    matrix = loadmat(data, variable_names=names, spmatrix=False)[names[0]]
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
