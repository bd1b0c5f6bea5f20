"""Tables as NumPy's .npy or MATLAB's .mat."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prpd_batch.errors import RejectedError
from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers.protocol import Entry, File, Opener
from prpd_batch.readers.tabular import interpret
from prpd_batch.readers.tabular.layout import ambiguous, meaning_of, parse_layout
from prpd_batch.readers.tabular.table import (
    MAX_COLUMNS,
    MIN_BINS,
    Table,
    check_size,
    check_width,
    unrecognised,
)

VERSION = 2
_NOT_NUMBERS = {"cell", "struct", "object", "char", "function", "opaque", "unknown"}


def find(files: Mapping[str, File]) -> Iterator[tuple[File, ...]]:
    return ((file,) for path, file in files.items() if path[-4:].lower() in {".npy", ".mat"})


def read(open_file: Opener, files: tuple[File, ...], entry: Entry) -> Pulses:
    (file,) = files
    check_size(file.size)
    with open_file(file) as stream:
        data = stream.read()
    with _explained():
        array = (
            load_npy(data) if file.path.lower().endswith(".npy") else _mat(io.BytesIO(data), entry)
        )
    return interpret(iter([_as_table(array)]), entry, file.path)


def _as_table(array: NDArray[Any]) -> Table:
    names = list(array.dtype.names or ())
    columns = [array[name].ravel() for name in names]
    if not names:
        array = array.squeeze() if array.ndim > 2 else array
        if array.ndim > 2:
            raise RejectedError(
                "not_counts",
                f"it holds an array of shape {array.shape}. Save each matrix to its own file.",
            )
        if array.ndim == 2 and 1 < len(array) < MIN_BINS and array.shape[1] > MAX_COLUMNS:
            array = array.T  # a pulse list with one row for each quantity
        check_width(array.shape[-1] if array.ndim == 2 else 0)
        columns = list(array.T) if array.ndim == 2 else []
    lengths = {len(values) for values in columns}
    if len(lengths) != 1 or any(values.dtype.kind not in "biuf" for values in columns):
        raise unrecognised("it holds no table of real numbers")
    with np.errstate(all="ignore"):
        columns = [values.astype(np.float64) for values in columns]
    return Table(names or [""] * len(columns), columns, np.arange(lengths.pop()) + 1)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RejectedError:
        raise
    except Exception as error:  # a damaged header can fail in any way inside NumPy and SciPy
        raise RejectedError(
            "malformed", f"it cannot be read ({error}). Is the copy finished?"
        ) from None


@_explained()
def load_npy(content: bytes) -> NDArray[Any]:
    npy, data = np.lib.format, io.BytesIO(content)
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
    from scipy.io.matlab import loadmat, whosmat

    try:
        listed = whosmat(data)
    except NotImplementedError:
        raise RejectedError(
            "unsupported", "it is in MATLAB's format 7.3. Save it with -v7."
        ) from None
    shapes = {
        name: shape
        for name, shape, kind in listed
        if kind not in _NOT_NUMBERS and sum(length > 1 for length in shape) > 1
    }
    vectors = [name for name, _, _ in listed if meaning_of(name).role and name not in shapes]
    if not shapes and "magnitude" in {meaning_of(name).role for name in vectors}:
        check_size(sum(math.prod(shape) * 8 for name, shape, _ in listed if name in vectors))
        loaded = loadmat(data, variable_names=vectors)
        named = {name: loaded[name].ravel() for name in vectors if loaded[name].size > 1}
        return np.rec.fromarrays(list(named.values()), names=list(named))  # type: ignore[no-any-return]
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
