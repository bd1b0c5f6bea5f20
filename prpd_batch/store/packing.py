"""An image as a Blosc chunk. This needs no store, so that decoding need not import one."""

import struct
from functools import cache
from typing import Any

import numpy as np
from numcodecs import Blosc, blosc, zstd
from numpy.typing import NDArray

BLOCK_BYTES = 200_000  # stays in the cache: twice as fast as Blosc's own choice
# Two versions, flags, the bytes of a cell, of all, of a block and when packed; the block's start.
_HEADER, _ZSTD_SHUFFLED = struct.Struct("<4B4I"), 4 << 5 | 1
_CODEC = Blosc("zstd", 1, Blosc.SHUFFLE, BLOCK_BYTES)


def compress(image: NDArray[Any]) -> bytes:
    if image.nbytes > BLOCK_BYTES and image.dtype == "<u4" and image.max() < 256:
        return _of_low_bytes(image)
    # Blosc shrinks a buffer of the image's size in place. Kept as it is, each would pin a hole.
    return bytes(memoryview(_CODEC.encode(image)))


def expand[A: NDArray[Any]](chunk: bytes | memoryview, into: A) -> A:
    blosc.decompress(chunk, into)
    return into


def _of_low_bytes(image: NDArray[np.uint32]) -> bytes:
    """A Blosc chunk of one block in four streams, as c-blosc's README_CHUNK_FORMAT lays it out.

    Shuffled, three quarters of these cells' bytes are zero, which need be compressed only once.
    """
    streams = _stream(image.astype(np.uint8)) + 3 * _stream_of_zeros(image.size)
    size, start = image.nbytes, _HEADER.size
    return _HEADER.pack(2, 1, _ZSTD_SHUFFLED, 4, size, size, start + len(streams), start) + streams


def _stream(plane: NDArray[np.uint8]) -> bytes:
    """One as long as its plane is read as it is."""
    packed = min(plane.data.cast("B"), zstd.compress(plane, 1), key=len)
    return len(packed).to_bytes(4, "little") + packed


@cache
def _stream_of_zeros(size: int) -> bytes:
    return _stream(np.zeros(size, np.uint8))
