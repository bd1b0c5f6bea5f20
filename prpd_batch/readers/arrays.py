"""Tables as NumPy's .npy or MATLAB's .mat."""

import io
import math
import struct
import zlib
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
    MAX_BYTES,
    MAX_COLUMNS,
    MIN_BINS,
    Table,
    check_size,
    check_width,
    unrecognised,
)

VERSION = 2
_NUMBERS = {"double", "single", "logical"} | {
    f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)
}
# The codes of MATLAB's format 5.
_COMPRESSED, _NUMBER_TYPES = 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13}
_SPARSE_CLASS, _NUMBER_CLASSES = 5, range(6, 16)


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
    from scipy.io.matlab import loadmat, matfile_version, whosmat

    try:
        if matfile_version(data)[0] == 1:  # type: ignore[arg-type]
            _check_elements(data.getvalue())
        listed = whosmat(data)
    except NotImplementedError:
        raise RejectedError(
            "unsupported", "it is in MATLAB's format 7.3. Save it with -v7."
        ) from None
    shapes = {
        name: shape
        for name, shape, kind in listed
        if kind in _NUMBERS | {"sparse"} and sum(length > 1 for length in shape) > 1
    }
    vectors = [n for n, _, kind in listed if meaning_of(n).role and kind in _NUMBERS]
    if not shapes and "magnitude" in {meaning_of(name).role for name in vectors}:
        check_size(sum(math.prod(shape) * 8 for name, shape, _ in listed if name in vectors))
        loaded = loadmat(data, variable_names=vectors)
        named = {name: loaded[name].ravel() for name in vectors if loaded[name].size > 1}
        return np.rec.fromarrays(list(named.values()), names=list(named))
    if not shapes:
        raise unrecognised("none of its variables is a matrix of numbers")
    wanted = parse_layout(entry.layout).variable
    names = [name for name in shapes if wanted in ("", name.lower())]
    if len(names) != 1:
        doubt = f"it holds the matrices {', '.join(shapes)}"
        raise ambiguous(doubt, f"variable={next(iter(shapes))}")
    check_size(math.prod(shapes[names[0]]) * 8)
    matrix = loadmat(data, variable_names=names, spmatrix=False)[names[0]]
    if hasattr(matrix, "toarray"):
        (matrix := matrix.tocsc()).check_format(full_check=True)
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # which that lets pass if it is empty
            raise ValueError("a variable is damaged")
        matrix = matrix.toarray()
    return np.asarray(matrix)


def _check_elements(content: bytes) -> None:
    """SciPy trusts the types in a .mat file, and a damaged one would crash the whole process."""
    order = "<" if content[126:128] == b"IM" else ">"
    for kind, body in _elements(memoryview(content)[128:], order, is_padded=False):
        if kind == _COMPRESSED:
            unpacked = zlib.decompressobj().decompress(body, MAX_BYTES + 1)
            check_size(len(unpacked))
            [(_, body)] = _elements(memoryview(unpacked), order, is_padded=False)
        # SciPy takes the flags to fill 16 bytes, whatever their tag says.
        flags = struct.unpack_from(f"{order}I", body, 8)[0]
        is_sparse, is_complex = flags & 0xFF == _SPARSE_CLASS, bool(flags & 0x800)
        if flags & 0xFF in _NUMBER_CLASSES or is_sparse or flags & 0x200:
            kinds = [kind for kind, _ in _elements(body[16:], order, is_padded=True)][2:]
            if len(kinds) != 1 + 2 * is_sparse + is_complex or not set(kinds) <= _NUMBER_TYPES:
                raise ValueError("a variable is damaged")


def _elements(data: memoryview, order: str, *, is_padded: bool) -> Iterator[tuple[int, memoryview]]:
    while data:
        kind, size = struct.unpack_from(f"{order}II", data)
        kind, size = (kind & 0xFFFF, 0) if kind >> 16 else (kind, size)  # a small one is inline
        if len(data) < 8 + size:
            raise ValueError("a variable is cut short")
        yield kind, data[8 : 8 + size]
        data = data[8 + size + -size % 8 * is_padded :]
