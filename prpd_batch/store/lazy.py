"""The store's arrays as xarray variables that read only the rows which are asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from xarray.core import indexing

from prpd_batch.store.checksums import reading
from prpd_batch.store.images import Images
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import TEXT, TIME, TIME_UNITS, Column, Rows, TableSchema

_BYTES_AT_ONCE = 2**27

type Members = dict[str, zarr.Group | zarr.Array[Any]]


@dataclass(frozen=True)
class Source(xr.backends.BackendArray):
    """An array, by a function that gives its rows. It can be pickled to a worker."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Rows], NDArray[Any]]
    attrs: dict[str, Any]
    encoding: dict[str, Any]

    def through(self, dimension: str, length: int, rows_of: Callable[[Rows], Rows]) -> "Source":
        """An array of this length, whose rows `rows_of` finds in this one."""
        dims, shape = (dimension, *self.dims[1:]), (length, *self.shape[1:])
        encoding = self.encoding if dims == self.dims else {}
        read = partial(_read_through, self.read, rows_of)
        return replace(self, dims=dims, shape=shape, read=read, encoding=encoding)

    def variable(self) -> Any:
        lazy: Any = indexing.LazilyIndexedArray(self)
        data = indexing.CopyOnWriteArray(lazy)
        # As `open_dataset` has it: what was read once is kept.
        return xr.Variable(self.dims, indexing.MemoryCachedArray(data), self.attrs, self.encoding)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if not isinstance(key, indexing.VectorizedIndexer):  # xarray's adapter would copy it all
            return self._get(key.tuple)
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._get)

    def _get(self, key: tuple[Any, ...]) -> Any:
        if not key:
            return self.read(np.zeros(1, np.int64)).reshape(())
        first, *others = key
        rows = np.arange(*first.indices(self.shape[0])) if isinstance(first, slice) else first
        parts = np.ravel(rows).astype(np.int64)
        parts[parts < 0] += self.shape[0]
        if not ((parts >= 0) & (parts < self.shape[0])).all():
            raise IndexError(f"{self.dims[0]} has only {self.shape[0]:,} rows.")
        # Images are read whole, so of many only the wanted cells are kept.
        is_cut = any(not isinstance(one, slice) or one != slice(None) for one in others)
        count = len(parts) * np.prod(self.shape[1:]) * self.dtype.itemsize // _BYTES_AT_ONCE
        if is_cut:
            cut = indexing.OuterIndexer((slice(None), *others))
            some = map(self.read, np.array_split(parts, count + 1))
            values = np.concatenate(
                [indexing.NumpyIndexingAdapter(s).oindex[cut].copy() for s in some]
            )
        else:
            values = self.read(parts)
        return values if np.ndim(rows) else values[0, ...]


def sources(snapshot: Snapshot, group: zarr.Group, members: Members) -> dict[str, Source]:
    """A group's arrays. Times are decoded, and so are the words of a column of choices."""
    found = {}
    for name, array in sorted(members.items()):
        if not isinstance(array, zarr.Array):
            continue
        dims, attrs = tuple(map(str, array.metadata.dimension_names or ())), dict(array.attrs)  # type: ignore[union-attr]
        encoding: dict[str, Any] = {
            "preferred_chunks": dict(zip(dims, array.shards or array.chunks, strict=True))
        }
        dtype, read = array.dtype, partial(_read_whole, snapshot, array.path)
        if array.shards:
            size = array.shape[1], array.shape[2]
            read = partial(Images(array.path, ("", "", ""), size, str(dtype), "").read, snapshot)
        elif "rows" in group.attrs:
            kind: str | tuple[str, ...] = TEXT if dtype.kind == "T" else dtype.name
            if "choices" in attrs:
                kind, dtype = tuple(attrs.pop("choices")), np.dtype(object)  # type: ignore[arg-type]
            elif attrs.get("units") == TIME_UNITS:
                kind, dtype, encoding["units"] = TIME, np.dtype(TIME), attrs.pop("units")
            across = (dims[1], array.shape[1]) if array.ndim > 1 else None
            table = TableSchema(group.path, dims[0], {name: Column(kind, "", across=across)})
            read = partial(_read_column, snapshot, table, name)
        found[name] = Source(dims, array.shape, dtype, read, attrs, encoding)
    return found


def _read_through(
    read: Callable[[Rows], NDArray[Any]], rows_of: Callable[[Rows], Rows], rows: Rows
) -> NDArray[Any]:
    return read(rows_of(rows))


def _read_whole(snapshot: Snapshot, path: str, rows: Rows) -> NDArray[Any]:
    with reading(path):
        return np.atleast_1d(snapshot.array(path)[...])[rows]


def _read_column(snapshot: Snapshot, table: TableSchema, name: str, rows: Rows) -> NDArray[Any]:
    kind = table.columns[name].dtype
    if kind == TEXT:  # in parts, since Python's strings are several times as large
        parts = np.array_split(rows, len(rows) // 2**20 + 1)
        return np.concatenate([table.array(snapshot, name, part).astype(TEXT) for part in parts])
    stored = table.array(snapshot, name, rows)
    return np.array(kind, object)[stored] if isinstance(kind, tuple) else stored.view(kind)
