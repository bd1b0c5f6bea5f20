"""Stacks of images, one a pattern, as sharded Zarr arrays.

Each image is compressed once, where it is made, and shards are put together from those bytes.
Zarr reads the result as any other sharded array, but its own per-chunk overhead would cost more
than decoding a small recording does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numcodecs import Blosc, blosc
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, BytesCodec, ShardingCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

from prpd_batch.errors import PrpdError
from prpd_batch.store.snapshot import Snapshot

SHARD_ROWS = 128
_BLOCK_BYTES = 200_000  # stays in the cache: twice as fast as Blosc's own choice
_ABSENT = 2**64 - 1


@dataclass(frozen=True)
class Images:
    path: str
    dims: tuple[str, str, str]
    shape: tuple[int, int]
    dtype: str
    description: str

    @cached_property
    def _codec(self) -> Any:
        return Blosc("zstd", 1, Blosc.SHUFFLE, _BLOCK_BYTES)

    def create(self, snapshot: Snapshot) -> None:
        inner = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", blocksize=_BLOCK_BYTES)
        snapshot.require_group("").create_array(
            self.path,
            shape=(0, *self.shape),
            chunks=(SHARD_ROWS, *self.shape),
            dtype=self.dtype,
            serializer=ShardingCodec(
                chunk_shape=(1, *self.shape),
                codecs=[BytesCodec(), inner],
                index_codecs=[BytesCodec()],
            ),
            compressors=None,
            dimension_names=self.dims,
            attributes={"long_name": self.description},
        )

    def resize(self, snapshot: Snapshot, length: int) -> None:
        snapshot.array(self.path).resize((length, *self.shape))

    def compress(self, image: NDArray[Any]) -> bytes:
        return bytes(self._codec.encode(image))

    def expand(self, chunk: bytes | memoryview, into: NDArray[Any] | None = None) -> NDArray[Any]:
        image = np.empty(self.shape, self.dtype) if into is None else into
        try:
            blosc.decompress(chunk, image)
        except RuntimeError as error:
            raise self._damaged() from error
        return image

    def write(self, snapshot: Snapshot, first_row: int, images: Sequence[bytes]) -> None:
        """Append compressed images within one shard, which no one else may be writing."""
        shard, kept = divmod(first_row, SHARD_ROWS)
        chunks = [*(self._chunks(snapshot, shard)[:kept] if kept else ()), *images]
        sizes = np.array([len(chunk) for chunk in chunks])
        index = np.full((SHARD_ROWS, 2), _ABSENT, "<u8")
        index[: len(chunks)] = np.column_stack([sizes.cumsum() - sizes, sizes])
        buffer = default_buffer_prototype().buffer.from_bytes(b"".join([*chunks, index.data]))
        sync(snapshot.session.store.set(self._key(shard), buffer))

    def read(self, snapshot: Snapshot, rows: NDArray[np.int64]) -> NDArray[Any]:
        """(len(rows), *shape). Fastest when rows ascend."""
        images = np.empty((len(rows), *self.shape), self.dtype)
        held, chunks = -1, []
        for image, row in zip(images, rows.tolist(), strict=True):
            shard, position = divmod(row, SHARD_ROWS)
            if shard != held:
                held, chunks = shard, self._chunks(snapshot, shard)
            self.expand(chunks[position], image)
        return images

    def _key(self, shard: int) -> str:
        return f"{self.path}/c/{shard}/0/0"

    def _chunks(self, snapshot: Snapshot, shard: int) -> list[memoryview]:
        found = sync(snapshot.session.store.get(self._key(shard), default_buffer_prototype()))
        if found is None:
            raise self._damaged()
        data = found.as_numpy_array().data
        index = np.frombuffer(data[-16 * SHARD_ROWS :], "<u8").reshape(-1, 2).tolist()
        return [data[start : start + size] for start, size in index if start != _ABSENT]

    def _damaged(self) -> PrpdError:
        return PrpdError(f"Part of {self.path} is damaged. Restore the store from a backup.")
