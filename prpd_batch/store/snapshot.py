"""One consistent view of the store, to read or to change."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import icechunk
import numpy as np
import pandas
import zarr
from numpy.typing import NDArray
from zarr.abc.store import ByteRequest
from zarr.codecs import ZstdCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import StorePath

from prpd_batch.errors import DamagedError
from prpd_batch.store.checksums import CHECKSUM, Bytes, checked, reading, with_checksum

type Variable = tuple[tuple[str, ...], NDArray[Any]]


class Chunk(NamedTuple):
    """One stored piece of an array: of images, a whole shard."""

    array: str
    position: tuple[int, ...]
    file: str  # under the store's root; empty if the chunk lies inside its manifest
    size: int
    content: bytes = b""  # if it lies inside its manifest

    @property
    def key(self) -> str:
        return "/".join([self.array, "c", *map(str, self.position)])


class _Listed(NamedTuple):
    """Some chunks of an array, column by column, as a store may have a million."""

    array: str
    positions: NDArray[np.uint32]
    names: list[str]
    sizes: NDArray[np.uint64]
    inline: dict[int, bytes]

    @property
    def numbers(self) -> NDArray[np.uint32]:
        return self.positions[:, :1].sum(axis=1, dtype=np.uint32)  # 0 for an array with no axis


class Snapshot:
    """The whole store at one commit. It can be pickled to a worker."""

    def __init__(self, session: icechunk.Session, base: str | None = None, root: str = "") -> None:
        self.session, self._root = session, root  # the store's folder, if it has one
        self.base = base or session.snapshot_id  # the commit that it started from
        self._arrays: dict[str, zarr.Array[Any]] = {}
        self._metadata: dict[str, bytes | None] = {}
        self._listings: dict[str, list[_Listed]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.session, self.base, self._root)

    @cached_property
    def format_version(self) -> Any:
        return self.attrs("").get("format_version")

    def forget(self) -> None:
        """Drop what is remembered of the metadata, after it was changed by other means."""
        self._arrays.clear()
        self._metadata.clear()
        vars(self).pop("format_version", None)

    def group(self, path: str) -> zarr.Group | None:
        try:
            return zarr.open_group(
                self.session.store,
                path=path,
                mode="r" if self.session.read_only else "r+",
                zarr_format=3,
                use_consolidated=False,
            )
        except zarr.errors.GroupNotFoundError:
            return None

    def require_group(self, path: str) -> zarr.Group:
        group = self.group(path)
        return zarr.create_group(self.session.store, path=path) if group is None else group

    def array(self, path: str) -> zarr.Array[Any]:
        if path not in self._arrays:
            self._arrays[path] = zarr.Array.open(StorePath(self.session.store, path))
        return self._arrays[path]

    def metadata(self, paths: Sequence[str]) -> list[dict[str, Any]]:
        """Each array's or group's `zarr.json`; empty if there is none."""
        known = {path: self._metadata[path] for path in paths if path in self._metadata}
        lacking = [path for path in paths if path not in known]
        for path, text in zip(
            lacking, self._read_all(list(map(_metadata_key, lacking))), strict=True
        ):
            known[path] = text
            if text or self.session.read_only:
                self._metadata[path] = text
        return [json.loads(known[path] or "{}") for path in paths]

    def set_metadata(self, by_path: Mapping[str, Mapping[str, Any]]) -> None:
        """Of arrays and groups that are there."""
        texts = {path: json.dumps(metadata).encode() for path, metadata in by_path.items()}
        self._write_all({_metadata_key(path): text for path, text in texts.items()})
        self._metadata |= texts
        for path in texts:
            self._arrays.pop(path, None)

    def has_array(self, path: str) -> bool:
        return bool(self.metadata([path])[0].get("node_type") == "array")

    def attrs(self, path: str) -> dict[str, Any]:
        """A group's attributes; none if there is no such group."""
        return dict(self.metadata([path])[0].get("attributes", {}))

    def set_attrs(self, path: str, attrs: Mapping[str, Any]) -> None:
        if found := self.metadata([path])[0]:
            self.set_metadata({path: found | {"attributes": self.attrs(path) | dict(attrs)}})
        else:
            zarr.create_group(self.session.store, path=path, attributes=dict(attrs))

    def touch(self) -> None:
        """Note a prune or a repair. It conflicts with no job, and gives something to commit."""
        self.set_attrs("", {"last_upkeep": datetime.now(UTC).isoformat()})

    def children(self, path: str) -> list[str]:
        group = self.group(path)
        return [] if group is None else sorted(group.group_keys())

    def put(
        self, path: str, arrays: Mapping[str, Variable | NDArray[Any]], attrs: Mapping[str, Any]
    ) -> None:
        """Replace a group with whole arrays, given with or without their dimensions."""
        self.forget()
        group = zarr.create_group(
            self.session.store, path=path, overwrite=True, attributes=dict(attrs)
        )
        for name, given in arrays.items():
            dims, values = given if isinstance(given, tuple) else ((), given)
            dims = dims or tuple(f"{name}_{axis}" for axis in range(values.ndim))
            is_text = values.dtype.kind in "OU"
            data = values.astype(np.dtypes.StringDType()) if is_text else values
            group.create_array(
                name, data=data, dimension_names=dims, compressors=[ZstdCodec(), CHECKSUM]
            )

    def get(self, path: str) -> dict[str, NDArray[Any]]:
        """The arrays of a group that `put` wrote."""
        group = self.group(path)
        with reading(path):
            return {} if group is None else {n: np.asarray(a[...]) for n, a in group.arrays()}

    def read_chunk(self, key: str) -> Bytes | None:
        """Checked, and still compressed. None if it was never written."""
        return self.read_chunks([key])[0]

    def read_chunks(self, keys: Sequence[str]) -> list[Bytes | None]:
        return list(map(self._checked, self._read_all(keys), keys))

    def chunk_reader(self, array: str) -> Callable[[str], Bytes | None]:
        """`read_chunk` for many chunks of an array, while it does not change.

        Icechunk takes twenty times as long to read a local file, so it only says where each lies.
        """
        if not self._root:
            return self.read_chunk
        chunks = {chunk.key: chunk for chunk in self.chunks([array])}

        return lambda key: self._read_listed(chunks[key]) if key in chunks else None

    def _read_listed(self, chunk: Chunk) -> Bytes | None:
        if not chunk.file:
            return self._checked(chunk.content, chunk.key)
        if self._root:
            with suppress(OSError, DamagedError):
                return self._checked(Path(self._root, chunk.file).read_bytes(), chunk.key)
        return self.read_chunk(chunk.key)  # which tells what is wrong

    def _checked(self, data: bytes | None, key: str) -> Bytes | None:
        return data if data is None or self.format_version == 1 else checked(data, key)

    def write_chunks(self, by_key: Mapping[str, Bytes]) -> None:
        self._write_all({key: with_checksum(data) for key, data in by_key.items()})

    def read_bytes(self, key: str, part: ByteRequest | None = None) -> bytes | None:
        return self._read_all([key], part)[0]

    def write_bytes(self, key: str, data: bytes) -> None:
        self._write_all({key: data})

    def _read_all(self, keys: Sequence[str], part: ByteRequest | None = None) -> list[bytes | None]:
        store, prototype = self.session.store, default_buffer_prototype()

        async def read(key: str) -> bytes | None:
            with reading(key):
                found = await store.get(key, prototype, part)
            return None if found is None else found.to_bytes()

        return _together(list(map(read, keys)))

    def _write_all(self, by_key: Mapping[str, bytes]) -> None:
        store, as_buffer = self.session.store, default_buffer_prototype().buffer.from_bytes
        _together([store.set(key, as_buffer(data)) for key, data in by_key.items()])

    def is_whole(self, chunk: Chunk) -> bool:
        """Of any array but images. Format 1 has no checksums, so there it need only decode."""
        try:
            self._read_listed(chunk)
            if self.format_version == 1:
                self.array(chunk.array).blocks[chunk.position]
        except (DamagedError, RuntimeError, ValueError):
            return False
        return True

    def array_paths(self) -> list[str]:
        members = root.members(max_depth=None) if (root := self.group("")) is not None else ()
        return sorted(path for path, node in members if isinstance(node, zarr.Array))

    def files(self) -> set[str]:
        """Those that hold its chunks."""
        return {_file(name) for part in self._listed(self.array_paths()) for name in part.names}

    def chunk_sizes(self, arrays: Iterable[str]) -> pandas.DataFrame:
        """The `array`, `number` along its first axis, and `size` of each chunk."""
        parts, none = self._listed(arrays), np.empty(0, np.int64)
        paths = np.array([part.array for part in parts], object)
        columns = {
            "array": paths.repeat([len(part.sizes) for part in parts]),
            "number": np.concatenate([none, *(part.numbers for part in parts)]),
            "size": np.concatenate([none, *(part.sizes.astype(np.int64) for part in parts)]),
        }
        return pandas.DataFrame(columns)

    def chunks(self, arrays: Iterable[str] | Mapping[str, Collection[int]]) -> list[Chunk]:
        """Of a mapping, only those with its numbers along each array's first axis."""
        chunks = []
        for part in self._listed(arrays):
            at, sizes = np.arange(len(part.names)), part.sizes.tolist()
            if isinstance(arrays, Mapping):
                at = at[np.isin(part.numbers, list(arrays[part.array]))]
            chunks += [
                Chunk(
                    part.array,
                    tuple(place),
                    _file(part.names[n]),
                    sizes[n],
                    part.inline.get(n, b""),
                )
                for n, place in zip(at.tolist(), part.positions[at].tolist(), strict=True)
            ]
        return chunks

    def _listed(self, arrays: Iterable[str]) -> list[_Listed]:
        """A snapshot that cannot change lists each array once."""
        store, arrays = self.session.store, list(arrays)
        known = self._listings if self.session.read_only else {}

        async def fill(paths: list[str]) -> None:
            for path in paths:
                known[path] = [
                    _Listed(path, positions, names, sizes, inline)
                    async for positions, _, names, _, sizes, inline in store.array_chunk_iterator(
                        path
                    )
                ]

        if lacking := [path for path in arrays if path not in known]:
            with reading("a manifest"):
                sync(fill(lacking))
        return [part for path in arrays for part in known[path]]

    def fork(self) -> "Snapshot":
        """A copy for a worker to write whole chunks into, which `merge` takes back."""
        return Snapshot(self.session.fork(), self.base, self._root)

    def merge(self, forks: list["Snapshot"]) -> None:
        self.session.merge(*(fork.session for fork in forks))  # type: ignore[arg-type]


def _together[T](requests: Sequence[Awaitable[T]]) -> list[T]:
    """One wait for many requests costs little more than one for each."""

    async def gather() -> list[T | BaseException]:
        if len(requests) == 1:
            return [await requests[0]]
        return await asyncio.gather(*requests, return_exceptions=True)

    results = sync(gather()) if requests else []
    for result in results:  # only now, so that none is still under way
        if isinstance(result, BaseException):
            raise result
    return cast(list[T], results)


def _metadata_key(path: str) -> str:
    return f"{path}/zarr.json".lstrip("/")


def _file(name: str) -> str:
    return name and f"chunks/{name}"
