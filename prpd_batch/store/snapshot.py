"""One consistent view of the store, to read or to change."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import icechunk
import numpy as np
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


class Snapshot:
    """The whole store at one commit. It can be pickled to a worker."""

    def __init__(self, session: icechunk.Session, base: str | None = None, root: str = "") -> None:
        self.session, self._root = session, root  # the store's folder, if it has one
        self.base = base or session.snapshot_id  # the commit that it started from
        self._arrays: dict[str, zarr.Array[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.session, self.base, self._root)

    @cached_property
    def format_version(self) -> Any:
        return self.attrs("").get("format_version")

    def forget(self) -> None:
        """Drop what is remembered of the metadata, after it was changed by other means."""
        self._arrays.clear()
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

    def has_array(self, path: str) -> bool:
        try:
            self.array(path)
        except zarr.errors.ArrayNotFoundError:
            return False
        return True

    def attrs(self, path: str) -> dict[str, Any]:
        """A group's attributes; none if there is no such group."""
        group = self.group(path)
        return {} if group is None else dict(group.attrs)

    def set_attrs(self, path: str, attrs: Mapping[str, Any]) -> None:
        self.require_group(path).update_attributes(dict(attrs))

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
        return self._checked(self.read_bytes(key), key)

    def chunk_reader(self, array: str) -> Callable[[str], Bytes | None]:
        """`read_chunk` for many chunks of an array, while it does not change.

        Icechunk takes twenty times as long to read a local file, so it only says where each lies.
        """
        if not self._root:
            return self.read_chunk
        chunks = {chunk.key: chunk for chunk in self.chunks([array])}

        def read(key: str) -> Bytes | None:
            if (chunk := chunks.get(key)) is None or not chunk.file:
                return self._checked(chunk and chunk.content, key)
            with suppress(OSError, DamagedError):
                return self._checked(Path(self._root, chunk.file).read_bytes(), key)
            return self.read_chunk(key)  # which tells what is wrong

        return read

    def _checked(self, data: bytes | None, key: str) -> Bytes | None:
        return data if data is None or self.format_version == 1 else checked(data, key)

    def write_chunk(self, key: str, data: Bytes) -> None:
        self.write_bytes(key, with_checksum(data))

    def read_bytes(self, key: str, part: ByteRequest | None = None) -> bytes | None:
        with reading(key):
            found = sync(self.session.store.get(key, default_buffer_prototype(), part))
        return None if found is None else found.to_bytes()

    def write_bytes(self, key: str, data: bytes) -> None:
        sync(self.session.store.set(key, default_buffer_prototype().buffer.from_bytes(data)))

    def is_whole(self, chunk: Chunk) -> bool:
        """Of any array but images. Format 1 has no checksums, so there it need only decode."""
        try:
            self.read_chunk(chunk.key)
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
        return {chunk.file for chunk in self.chunks(self.array_paths())}

    def chunks(self, arrays: Iterable[str]) -> list[Chunk]:
        store = self.session.store

        async def listed() -> list[Chunk]:
            return [
                Chunk(path, tuple(position), name and f"chunks/{name}", size, inline.get(n, b""))
                for path in arrays
                async for at, _, names, _, sizes, inline in store.array_chunk_iterator(path)
                for n, (position, name, size) in enumerate(
                    zip(at.tolist(), names, sizes.tolist(), strict=True)
                )
            ]

        with reading("a manifest"):
            return sync(listed())

    def fork(self) -> "Snapshot":
        """A copy for a worker to write whole chunks into, which `merge` takes back."""
        return Snapshot(self.session.fork(), self.base, self._root)

    def merge(self, forks: list["Snapshot"]) -> None:
        self.session.merge(*(fork.session for fork in forks))  # type: ignore[arg-type]
