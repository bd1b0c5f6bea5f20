"""The CRC-32C that ends every stored chunk, and the error that a wrong one becomes."""

from collections.abc import Iterator
from contextlib import contextmanager

import google_crc32c
import icechunk
import numpy as np
from zarr.codecs import Crc32cCodec

from prpd_batch.errors import DamagedError, PrpdError

CHECKSUM = Crc32cCodec()
CHECKSUM_BYTES = 4
# Icechunk has one class of error for a file that is gone or cut, and for a network that is down.
_SIGNS_OF_DAMAGE = (
    "not found",
    "invalid range",
    "invalidrange",
    "range was invalid",
    "input/output error",
    "checksum do not match",
    "corruption detected",
    "frame descriptor",
    "incomplete frame",
)

type Bytes = bytes | memoryview


def with_checksum(data: Bytes) -> bytes:
    return b"".join([data, _checksum(data)])


def is_whole(data: Bytes) -> bool:
    """The checksum of nothing is zero, so a chunk that is only a checksum never counts."""
    body = memoryview(data)[:-CHECKSUM_BYTES]
    return len(body) > 0 and _checksum(body) == data[-CHECKSUM_BYTES:]


def checked(data: Bytes, what: str) -> memoryview:
    """Without its checksum."""
    if not is_whole(data):
        raise DamagedError(what)
    return memoryview(data)[:-CHECKSUM_BYTES]


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn Zarr's and Icechunk's complaints about a chunk into a message."""
    try:
        yield
    except (icechunk.IcechunkError, ValueError) as error:
        if shows_damage(error):
            raise DamagedError(what) from error
        if isinstance(error, icechunk.IcechunkError):
            raise PrpdError(f"Cannot read {what} in the store: {cause_of(error)}.") from error
        raise


def shows_damage(error: Exception) -> bool:
    text = str(error).lower()
    return isinstance(error, icechunk.FormatError) or any(s in text for s in _SIGNS_OF_DAMAGE)


def cause_of(error: icechunk.IcechunkError) -> str:
    return " ".join(str(error).split("context:")[0].split())


def _checksum(data: Bytes) -> bytes:
    return int(google_crc32c.value(np.frombuffer(data, np.uint8))).to_bytes(
        CHECKSUM_BYTES, "little"
    )
