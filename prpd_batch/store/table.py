"""Tables: a group of one-dimensional arrays that grow together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray
from zarr.codecs import BloscCodec

from prpd_batch.store.checksums import CHECKSUM
from prpd_batch.store.snapshot import Snapshot

TEXT, TIME = "T", "datetime64[ns]"
CHUNK_ROWS = 32_768


@dataclass(frozen=True)
class Column:
    """`dtype` is a NumPy name, TEXT, TIME (UTC), or a tuple of the words that it may hold.

    A word is stored as its position, so new ones go at the end.
    """

    dtype: str | tuple[str, ...]
    description: str
    units: str = ""
    across: tuple[str, int] | None = None  # the name and length of a second dimension

    @cached_property
    def blank(self) -> Any:
        """What a cell that was never written holds."""
        if isinstance(self.dtype, tuple):
            return self.dtype[0]
        return "" if self.dtype == TEXT else np.nan if self.dtype.startswith("float") else 0

    @cached_property
    def stored_blank(self) -> NDArray[Any]:
        return self.encode([self.blank]).reshape(())

    @property
    def width(self) -> tuple[int, ...]:
        return self.across[1:] if self.across else ()

    def attrs(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {"long_name": self.description}
        if self.units:
            attrs["units"] = self.units
        if self.dtype == TIME:
            attrs |= {"units": "nanoseconds since 1970-01-01", "time_zone": "UTC"}
        if isinstance(self.dtype, tuple):
            attrs["choices"] = list(self.dtype)
        return attrs

    def encode(self, values: ArrayLike) -> NDArray[Any]:
        if isinstance(self.dtype, tuple):
            codes = {word: code for code, word in enumerate(self.dtype)}
            return np.array([codes[word] for word in np.asarray(values).tolist()], np.uint8)
        array = np.asarray(values, self.dtype)
        return array.view(np.int64) if self.dtype == TIME else array

    def decode(self, stored: NDArray[Any]) -> Any:
        if isinstance(self.dtype, tuple):
            return pandas.Categorical.from_codes(stored, pandas.Index(self.dtype))
        if self.dtype == TEXT:
            return pandas.array(stored.astype(object), "str")
        return stored.view(TIME) if self.dtype == TIME else stored


@dataclass(frozen=True)
class TableSchema:
    """A table's schema. Rows keep their number for ever; a table never written is empty."""

    path: str
    dimension: str
    columns: Mapping[str, Column]

    def length(self, snapshot: Snapshot) -> int:
        return int(snapshot.attrs(self.path).get("rows", 0))

    def has(self, snapshot: Snapshot, name: str) -> bool:
        """A column that is newer than the store is blank, until the table is next written."""
        return snapshot.has_array(f"{self.path}/{name}")

    def array(self, snapshot: Snapshot, name: str, rows: ArrayLike | None = None) -> NDArray[Any]:
        """One column as it is stored: all of it, or `rows` in the order given."""
        if not self.has(snapshot, name):
            column = self.columns[name]
            shape = (self.length(snapshot) if rows is None else np.size(rows), *column.width)
            return np.full(shape, column.stored_blank)
        array = snapshot.array(f"{self.path}/{name}")
        if rows is None:
            return np.asarray(array[...])
        return np.asarray(array.oindex[np.asarray(rows, np.int64)])

    def read(
        self, snapshot: Snapshot, names: Iterable[str] | None = None, rows: ArrayLike | None = None
    ) -> pandas.DataFrame:
        """One-dimensional columns (all, by default), indexed by row number."""
        if names is None:
            names = [name for name, column in self.columns.items() if column.across is None]
        numbers = np.arange(self.length(snapshot)) if rows is None else np.asarray(rows, np.int64)
        data = {}
        for name in names:
            column = self.columns[name]
            stored = self.array(snapshot, name, rows) if len(numbers) else column.encode([])
            data[name] = column.decode(stored)
        return pandas.DataFrame(data, index=pandas.Index(numbers, name=self.dimension), copy=False)

    def append(self, snapshot: Snapshot, values: Mapping[str, Any] | pandas.DataFrame) -> None:
        count = len(values[str(next(iter(values)))])
        self.write(snapshot, self.length(snapshot) + np.arange(count), values)

    def write(
        self, snapshot: Snapshot, rows: ArrayLike, values: Mapping[str, Any] | pandas.DataFrame
    ) -> None:
        """Set the given columns of `rows`, growing the table to hold them."""
        rows = np.asarray(rows, np.int64)
        if not len(rows):
            return
        self.grow(snapshot, int(rows.max()) + 1)
        run = slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else rows
        for name in map(str, values):
            encoded = self.columns[name].encode(values[name])
            snapshot.array(f"{self.path}/{name}").oindex[run] = encoded

    def grow(self, snapshot: Snapshot, length: int = 0) -> None:
        """Make the table at least this long, creating it if need be."""
        group = snapshot.require_group(self.path)
        known = self.length(snapshot)
        length = max(length, known)
        for name, column in self.columns.items():
            if not self.has(snapshot, name):
                dtype = column.stored_blank.dtype
                group.create_array(
                    name,
                    shape=(length, *column.width),
                    chunks=(CHUNK_ROWS, *column.width),
                    dtype=dtype,
                    fill_value=np.nan if dtype.kind == "f" else None,
                    compressors=[BloscCodec(cname="zstd", clevel=1), CHECKSUM],
                    dimension_names=[self.dimension, *(column.across or ())[:1]],
                    attributes=column.attrs(),
                )
                continue
            array = snapshot.array(f"{self.path}/{name}")
            if array.shape[0] < length:
                array.resize((length, *array.shape[1:]))
            if array.attrs.get("choices") != column.attrs().get("choices"):
                array.update_attributes(column.attrs())
        # Written even when unchanged, so that two writers of one table always conflict.
        group.update_attributes({"rows": length})
