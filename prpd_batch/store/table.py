"""Tables: a group of one-dimensional arrays that grow together.

Chunks are read and written directly, since Zarr's overhead would cost more than the data does.
"""

import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas
import xxhash
import zarr
from numcodecs import Blosc, VLenUTF8, blosc
from numpy.typing import ArrayLike, NDArray
from zarr.codecs import BloscCodec

from prpd_batch.errors import DamagedError
from prpd_batch.store.checksums import CHECKSUM, Bytes
from prpd_batch.store.snapshot import Snapshot

TEXT, TIME = "T", "datetime64[ns]"
TIME_UNITS = "nanoseconds since 1970-01-01"
CHUNK_ROWS = 32_768
DERIVED = "derived"  # the group for what only saves time: it can be deleted at any commit
STAMPS = "stamps"  # a table's attribute: for each chunk, a word that changes with its rows
UNSTAMPED = "unstamped"  # that of a chunk which has not been written since format 1
_SIEVE_BITS, _FEW_CHUNKS = 2**20, 3
_READERS = ThreadPoolExecutor(4, "prpd-table")

type Rows = NDArray[np.int64]
type _Reader = Callable[[str], Bytes | None]


@dataclass(frozen=True)
class Column:
    """`dtype` is a NumPy name, TEXT, TIME (UTC), or a tuple of the words that it may hold.

    A word is stored as its position, so new ones go at the end.
    """

    dtype: str | tuple[str, ...]
    description: str
    units: str = ""
    across: tuple[str, int] | None = None  # the name and length of a second dimension
    indexed: bool = False  # text that `find` is to be quick on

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
            attrs |= {"units": TIME_UNITS, "time_zone": "UTC"}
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
            return pandas.array(stored, "str")
        return stored.view(TIME) if self.dtype == TIME else stored

    def blanks(self, count: int) -> NDArray[Any]:
        """As they are stored. Text is held as Python strings."""
        if self.dtype == TEXT:
            return np.full(count, "", object)
        return np.full((count, *self.width), self.stored_blank)

    def pack(self, chunk: NDArray[Any]) -> bytes:
        data = VLenUTF8().encode(chunk) if self.dtype == TEXT else chunk
        return bytes(Blosc("zstd", 1, Blosc.SHUFFLE).encode(data))

    def unpack(self, packed: Bytes, at: Rows | slice) -> NDArray[Any]:
        data = blosc.decompress(packed)
        if self.dtype != TEXT:
            return np.frombuffer(data, self.stored_blank.dtype).reshape(-1, *self.width)[at]
        # Making every string is slow. Where all are one, or of one length, few need be made.
        count, size = np.frombuffer(data, "<u4", 2).tolist()
        if len(data) == 4 + count * (4 + size):
            cells = np.frombuffer(data, [("size", "<u4"), ("text", f"V{size}")], offset=4)
            if data.endswith(data[4 : -4 - size]):
                return np.array([data[8 : 8 + size].decode()], object).repeat(len(cells[at]))
            if len(cells[at]) < count // 8 and (cells["size"] == size).all():
                return np.array([text.decode() for text in cells["text"][at].tolist()], object)
        return VLenUTF8().decode(data)[at]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class TableSchema:
    """A table's schema. Rows keep their number for ever; a table never written is empty."""

    path: str
    dimension: str
    columns: Mapping[str, Column]
    small_chunks: bool = False  # for long texts, of which a night changes a few

    @property
    def chunk_rows(self) -> int:
        return -(-CHUNK_ROWS // 64) if self.small_chunks else CHUNK_ROWS

    def length(self, snapshot: Snapshot) -> int:
        return int(snapshot.attrs(self.path).get("rows", 0))

    def has(self, snapshot: Snapshot, name: str) -> bool:
        """A column that is newer than the store is blank, until the table is next written."""
        return snapshot.has_array(f"{self.path}/{name}")

    def chunks(self, snapshot: Snapshot) -> list[range]:
        """The rows of each chunk."""
        rows, step = range(self.length(snapshot)), self.chunk_rows
        return [rows[start : start + step] for start in rows[::step]]

    def chunk_at(self, snapshot: Snapshot, numbers: Iterable[int]) -> list[range]:
        """The rows of each of these chunks, once and in order."""
        chunks = self.chunks(snapshot)
        return [chunks[number] for number in sorted(set(numbers))]

    def stamps(self, snapshot: Snapshot) -> list[str]:
        """For each chunk, a word that changes whenever its rows do."""
        attrs = snapshot.attrs(self.path)
        stamps = list(attrs.get(STAMPS, []))
        return stamps + [UNSTAMPED] * (-(-attrs.get("rows", 0) // self.chunk_rows) - len(stamps))

    def array(self, snapshot: Snapshot, name: str, rows: ArrayLike | None = None) -> NDArray[Any]:
        """One column as it is stored: all of it, or `rows` in the order given.

        Rows beyond the table's end are blank.
        """
        numbers = self._numbers(snapshot, rows)
        places = self._by_chunk(numbers)
        return self._gather(self._reader(snapshot, name, len(places)), name, len(numbers), places)

    def read(
        self, snapshot: Snapshot, names: Iterable[str] | None = None, rows: ArrayLike | None = None
    ) -> pandas.DataFrame:
        """One-dimensional columns (all, by default), indexed by row number."""
        if names is None:
            names = [name for name, column in self.columns.items() if column.across is None]
        numbers = self._numbers(snapshot, rows)
        places, names, data = self._by_chunk(numbers), list(names), {}
        few = places if len(places) <= _FEW_CHUNKS else []
        at_once = self._fetch(snapshot, names, [number for number, _, _ in few])
        for name in names:
            read = at_once if few else self._reader(snapshot, name, len(places))
            data[name] = self.columns[name].decode(self._gather(read, name, len(numbers), places))
        return pandas.DataFrame(data, index=pandas.Index(numbers, name=self.dimension), copy=False)

    def where(
        self, snapshot: Snapshot, name: str, test: Callable[[NDArray[Any]], ArrayLike]
    ) -> Rows:
        """The rows whose stored values pass a test, which is given one chunk at a time."""

        read = self._reader(snapshot, name, len(chunks := self.chunks(snapshot)))

        def search(rows: range) -> Rows:
            chunk = self._chunk(read, name, rows[0] // self.chunk_rows, slice(len(rows)))
            return np.flatnonzero(test(chunk)) + rows[0]

        return np.concatenate([np.empty(0, np.int64), *_each(search, chunks)])

    def find(self, snapshot: Snapshot, name: str, values: ArrayLike) -> Rows:
        """The rows that hold any of these whole numbers, words or texts, in order."""
        column = self.columns[name]
        if not len(wanted := column.encode(values)):
            return np.empty(0, np.int64)
        if column.dtype != TEXT:
            return self.where(snapshot, name, _is_among(wanted))
        if self._index.has(snapshot, name):
            return self._index.find(snapshot, name, _digests(wanted))
        return self.where(snapshot, name, lambda texts: pandas.Index(texts).isin(wanted))

    def digests(self, snapshot: Snapshot, name: str, rows: ArrayLike) -> NDArray[np.uint64]:
        """A number for each text, the same for the same text."""
        if self._index.has(snapshot, name):
            return self._index.array(snapshot, name, rows)
        return _digests(self.array(snapshot, name, rows))

    def append(self, snapshot: Snapshot, values: Mapping[str, Any] | pandas.DataFrame) -> None:
        count = len(values[str(next(iter(values)))])
        self.write(snapshot, self.length(snapshot) + np.arange(count), values)

    def write(
        self, snapshot: Snapshot, rows: ArrayLike, values: Mapping[str, Any] | pandas.DataFrame
    ) -> None:
        """Set the given columns of `rows`, growing the table to hold them."""
        if not len(numbers := self._numbers(snapshot, rows)):
            return
        known = self.length(snapshot)
        self.grow(snapshot, int(numbers.max()) + 1)
        stored, changed = {}, set()
        for name in map(str, values):
            column = self.columns[name]
            encoded = column.encode(values[name])
            encoded = encoded.astype(object) if column.dtype == TEXT else encoded
            stored[name] = np.broadcast_to(encoded, (len(numbers), *column.width))
        for number, at, given in self._by_chunk(numbers):
            cells = {name: encoded[given] for name, encoded in stored.items()}
            if self._write_chunk(snapshot, number, at, cells, known):
                changed.add(number)
        if digests := {n: _digests(stored[n]) for n in stored if self.columns[n].indexed}:
            self._index.write(snapshot, numbers, digests)
        if changed:  # which also makes two writers of one table conflict
            snapshot.set_attrs(self.path, {STAMPS: _restamped(self.stamps(snapshot), changed)})

    def grow(self, snapshot: Snapshot, length: int = 0) -> None:
        """Make the table at least this long, creating it and its index if need be."""
        known, paths = self.length(snapshot), [f"{self.path}/{name}" for name in self.columns]
        length, amended = max(length, known), {}
        for (name, column), path, metadata in zip(
            self.columns.items(), paths, snapshot.metadata(paths), strict=True
        ):
            if not metadata:
                amended[path] = self._metadata(name, length)
                continue
            rows, *width = metadata["shape"]
            has_choices = metadata["attributes"].get("choices") == column.attrs().get("choices")
            if rows < length or not has_choices:
                shape = [max(rows, length), *width]
                amended[path] = metadata | {"shape": shape, "attributes": column.attrs()}
        if not snapshot.metadata([self.path])[0]:
            snapshot.require_group(self.path)
        snapshot.set_metadata(amended)
        if self._index.columns:
            self._grow_index(snapshot, known, length)
        longer = range(known // self.chunk_rows, -(-length // self.chunk_rows))
        stamps = _restamped(self.stamps(snapshot), longer if length > known else ())
        snapshot.set_attrs(self.path, {"rows": length, STAMPS: stamps})

    def _metadata(self, name: str, length: int) -> dict[str, Any]:
        column = self.columns[name]
        return _array_metadata(column.stored_blank.dtype, (self.chunk_rows, *column.width)) | {
            "shape": [length, *column.width],
            "dimension_names": [self.dimension, *(column.across or ())[:1]],
            "attributes": column.attrs(),
        }

    @cached_property
    def _index(self) -> "TableSchema":
        """Digests of the indexed columns, row for row: numbers are far quicker to search."""
        names = [name for name, column in self.columns.items() if column.indexed]
        columns = {name: Column("uint64", f"digest of {name}") for name in names}
        return TableSchema(f"{DERIVED}/{self.path}_index", self.dimension, columns)

    def _grow_index(self, snapshot: Snapshot, known: int, length: int) -> None:
        index = self._index
        is_whole = all(index.has(snapshot, name) for name in index.columns)
        if not is_whole or index.length(snapshot) != known:
            snapshot.put(index.path, {}, {})
            for rows in self.chunks(snapshot):
                texts = {name: self.array(snapshot, name, rows) for name in index.columns}
                index.write(snapshot, rows, {name: _digests(texts[name]) for name in texts})
        index.grow(snapshot, length)

    def _numbers(self, snapshot: Snapshot, rows: ArrayLike | None) -> Rows:
        rows = range(self.length(snapshot)) if rows is None else rows
        if isinstance(rows, range):
            return np.arange(rows.start, rows.stop, rows.step)
        return np.asarray(rows, np.int64)

    def _by_chunk(self, rows: Rows) -> list[tuple[int, Rows, Rows | slice]]:
        """Each chunk's number, the places in it, and the places among `rows` that those have."""
        numbers, at = np.divmod(rows, self.chunk_rows)
        order = None if (numbers[1:] >= numbers[:-1]).all() else numbers.argsort(kind="stable")
        if order is not None:
            numbers, at = numbers[order], at[order]
        starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
        parts = map(slice, starts, [*starts[1:], len(rows)])
        return [(int(numbers[p.start]), at[p], p if order is None else order[p]) for p in parts]

    def _gather(
        self,
        read: _Reader,
        name: str,
        count: int,
        places: list[tuple[int, Rows, Rows | slice]],
    ) -> NDArray[Any]:
        values = self.columns[name].blanks(count)
        chunks = _each(lambda place: self._chunk(read, name, place[0], place[1]), places)
        for (_, _, given), chunk in zip(places, chunks, strict=True):
            values[given] = chunk
        return values

    def _key(self, name: str, number: int) -> str:
        return f"{self.path}/{name}/c/{number}" + "/0" * len(self.columns[name].width)

    def _reader(self, snapshot: Snapshot, name: str, chunks: int) -> _Reader:
        is_worth_it = chunks > _FEW_CHUNKS and self.has(snapshot, name)
        return snapshot.chunk_reader(f"{self.path}/{name}") if is_worth_it else snapshot.read_chunk

    def _fetch(self, snapshot: Snapshot, names: Iterable[str], chunks: list[int]) -> _Reader:
        """Reads these chunks of these columns now, in one request."""
        keys = [self._key(name, number) for name in names for number in chunks]
        return dict(zip(keys, snapshot.read_chunks(keys), strict=True)).get

    def _chunk(self, read: _Reader, name: str, number: int, at: Rows | slice) -> NDArray[Any]:
        column = self.columns[name]
        if (packed := read(key := self._key(name, number))) is None:
            return column.blanks(len(range(self.chunk_rows)[at] if isinstance(at, slice) else at))
        try:
            return column.unpack(packed, at)
        except (RuntimeError, ValueError) as error:  # format 1 has no checksum to fail first
            raise DamagedError(key) from error

    def _write_chunk(
        self, snapshot: Snapshot, number: int, at: Rows, cells: dict[str, NDArray[Any]], known: int
    ) -> bool:
        """Returns whether it changed. One that is replaced whole is not read: it may be damaged."""
        held, packed = min(known - number * self.chunk_rows, self.chunk_rows), {}
        is_replaced = held > 0 and np.array_equal(at[:held], np.arange(held))
        read = self._fetch(snapshot, cells, [] if is_replaced or held <= 0 else [number])
        for name, values in cells.items():
            chunk = self._chunk(read, name, number, slice(None)).copy()
            is_float = values.dtype.kind == "f"
            if is_replaced or not np.array_equal(chunk[at], values, equal_nan=is_float):
                chunk[at] = values
                packed[self._key(name, number)] = self.columns[name].pack(chunk)
        snapshot.write_chunks(packed)
        return bool(packed)


@cache
def _array_metadata(dtype: np.dtype[Any], chunks: tuple[int, ...]) -> dict[str, Any]:
    """What Zarr would write for such a column. It is too slow to ask for each of seventy."""
    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=chunks,
        chunks=chunks,
        dtype=dtype,
        fill_value=np.nan if dtype.kind == "f" else None,
        compressors=[BloscCodec(cname="zstd", clevel=1), CHECKSUM],
    )
    return dict(json.loads(files["zarr.json"].to_bytes()))


def _each[T, R](function: Callable[[T], R], parts: list[T]) -> Iterator[R]:
    """Side by side where there are many, which hides the wait for a disk or for S3."""
    return _READERS.map(function, parts) if len(parts) > _FEW_CHUNKS else map(function, parts)


def _is_among(wanted: NDArray[Any]) -> Callable[[NDArray[Any]], NDArray[np.bool_]]:
    """`np.isin`, prepared once for many chunks."""
    wanted = np.unique(wanted)
    if len(wanted) == 1:
        return lambda values: values == wanted[0]
    sieve = np.zeros(_SIEVE_BITS, np.bool_)
    sieve[wanted.astype(np.int64) & _SIEVE_BITS - 1] = True

    def test(values: NDArray[Any]) -> NDArray[np.bool_]:
        found = sieve.take(values.astype(np.int64) & _SIEVE_BITS - 1)
        likely = values[found]
        found[found] = wanted.take(wanted.searchsorted(likely), mode="clip") == likely
        return found

    return test


def _digests(texts: NDArray[Any]) -> NDArray[np.uint64]:
    """0 for the empty text, as for a row never written."""
    codes, distinct = pandas.factorize(texts.astype(object, copy=False))
    digests = [xxhash.xxh3_64_intdigest(text.encode()) if text else 0 for text in distinct]
    return np.array(digests, np.uint64)[codes]


def _restamped(stamps: list[str], chunks: Iterable[int]) -> list[str]:
    for number in sorted(chunks):
        stamps[number : number + 1] = [secrets.token_urlsafe(6)]
    return stamps
