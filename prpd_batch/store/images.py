"""Stacks of images, one a pattern, as sharded Zarr arrays.

Each image is compressed once, where it is made, and shards are put together from those bytes.
Zarr reads the result as any other sharded array, but its own per-chunk overhead would cost more
than decoding a small recording does.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.codecs import BloscCodec, BytesCodec, ShardingCodec

from prpd_batch.errors import DamagedError
from prpd_batch.store.checksums import CHECKSUM, CHECKSUM_BYTES, Bytes, checked, with_checksum
from prpd_batch.store.packing import BLOCK_BYTES, expand
from prpd_batch.store.snapshot import Snapshot

SHARD_ROWS = 128
_ABSENT = 2**64 - 1
_FEW = 2  # so many images are read one by one, and not with their whole shard
_DAMAGED = b"damaged"  # neither ends in its checksum nor decodes


@dataclass(frozen=True)
class Images:
    path: str
    dims: tuple[str, str, str]
    shape: tuple[int, int]
    dtype: str
    description: str

    @classmethod
    def at(cls, snapshot: Snapshot, path: str) -> Self | None:
        """The stack at `path`, if that array is one."""
        array = snapshot.array(path) if path.startswith("patterns/") else None
        if array is None or not array.shards:
            return None
        return cls(path, ("", "", ""), (array.shape[1], array.shape[2]), str(array.dtype), "")

    def create(self, snapshot: Snapshot) -> None:
        inner = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", blocksize=BLOCK_BYTES)
        snapshot.require_group("").create_array(
            self.path,
            shape=(0, *self.shape),
            chunks=(SHARD_ROWS, *self.shape),
            dtype=self.dtype,
            serializer=ShardingCodec(
                chunk_shape=(1, *self.shape),
                codecs=[BytesCodec(), inner, CHECKSUM],
                index_codecs=[BytesCodec(), CHECKSUM],
            ),
            compressors=None,
            dimension_names=self.dims,
            attributes={"long_name": self.description},
        )

    def resize(self, snapshot: Snapshot, length: int) -> None:
        [metadata] = snapshot.metadata([self.path])
        snapshot.set_metadata({self.path: metadata | {"shape": [length, *self.shape]}})

    def expand(self, chunk: Bytes, into: NDArray[Any] | None = None) -> NDArray[Any]:
        image = np.empty(self.shape, self.dtype) if into is None else into
        try:
            return expand(chunk, image)
        except (RuntimeError, ValueError) as error:
            raise DamagedError(self.path) from error

    def write(self, snapshot: Snapshot, first_row: int, images: Sequence[Bytes]) -> None:
        """Append compressed images within one shard, which no one else may be writing.

        An empty one takes no space, and reads as zeros.
        """
        shard, kept = divmod(first_row, SHARD_ROWS)
        earlier = self._pieces(snapshot, shard)[:kept] if kept else []
        self._assemble(snapshot, shard, [*earlier, *(i and with_checksum(i) for i in images)])

    def write_shard(self, snapshot: Snapshot, shard: int, images: Sequence[Bytes | None]) -> None:
        """None stands for a damaged image, which goes on reading as damaged."""
        pieces = [_DAMAGED if i is None else i and with_checksum(i) for i in images]
        self._assemble(snapshot, shard, pieces)

    def read(self, snapshot: Snapshot, rows: NDArray[np.int64]) -> NDArray[Any]:
        """(len(rows), *shape). Fastest when rows ascend."""
        images = np.zeros((len(rows), *self.shape), self.dtype)
        for piece, image in zip(self._compressed(snapshot, rows), images, strict=True):
            if piece:
                self.expand(piece, image)
        return images

    def each(self, snapshot: Snapshot, rows: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
        """As `read`, but in the memory of one image, which the next overwrites."""
        image, empty = np.empty(self.shape, self.dtype), np.zeros(self.shape, self.dtype)
        for piece in self._compressed(snapshot, rows):
            yield self.expand(piece, image) if piece else empty

    def salvage(self, snapshot: Snapshot, shard: int) -> list[Bytes | None]:
        """A shard's compressed images, with None for each that is damaged."""
        images: list[Bytes | None] = [None] * SHARD_ROWS
        with suppress(DamagedError):
            for position, piece in enumerate(self._pieces(snapshot, shard)):
                with suppress(DamagedError):
                    if piece and snapshot.format_version == 1:
                        self.expand(piece)
                    images[position] = piece and self._checked(snapshot, piece)
        return images

    def _compressed(self, snapshot: Snapshot, rows: NDArray[np.int64]) -> Iterator[Bytes]:
        for shard, own in groupby(rows.tolist(), lambda row: row // SHARD_ROWS):
            for piece in self._pieces(snapshot, shard, [row % SHARD_ROWS for row in own]):
                yield piece and self._checked(snapshot, piece)

    def _assemble(self, snapshot: Snapshot, shard: int, pieces: Sequence[Bytes]) -> None:
        sizes = np.array([len(piece) for piece in pieces], np.uint64)
        index = np.full((SHARD_ROWS, 2), _ABSENT, "<u8")
        index[np.flatnonzero(sizes)] = np.column_stack([sizes.cumsum() - sizes, sizes])[sizes > 0]
        snapshot.write_bytes(self._key(shard), b"".join([*pieces, with_checksum(index.tobytes())]))

    def _key(self, shard: int) -> str:
        return f"{self.path}/c/{shard}/0/0"

    def _pieces(
        self, snapshot: Snapshot, shard: int, positions: Sequence[int] = range(SHARD_ROWS)
    ) -> list[Bytes]:
        """Unchecked. That of an image which was never written is empty."""
        key, size, is_checked = self._key(shard), 16 * SHARD_ROWS, snapshot.format_version > 1
        tail, singly = size + CHECKSUM_BYTES * is_checked, is_checked and len(positions) <= _FEW
        found = snapshot.read_bytes(key, SuffixByteRequest(tail) if singly else None)
        if found is None:
            return [b""] * len(positions)
        data = memoryview(found)
        if len(index := self._checked(snapshot, data[-tail:])) != size:
            raise DamagedError(self.path)

        def piece(start: int, stop: int) -> Bytes | None:
            if singly:
                return snapshot.read_bytes(key, RangeByteRequest(start, stop))
            return data[start:stop]

        return [
            b"" if start == _ABSENT else piece(start, start + length) or _DAMAGED
            for start, length in np.frombuffer(index, "<u8").reshape(-1, 2)[positions].tolist()
        ]

    def _checked(self, snapshot: Snapshot, piece: Bytes) -> Bytes:
        return piece if snapshot.format_version == 1 else checked(piece, self.path)
