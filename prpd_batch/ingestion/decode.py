"""What a worker does: decode sources, keep their images, and later write them as whole shards."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from prpd_batch.errors import PrpdError, RejectedError
from prpd_batch.ingestion.inventory import Item
from prpd_batch.pd.patterns import Pattern, bin_recording
from prpd_batch.pd.units import UNITS, Scale
from prpd_batch.readers.archive import Archive
from prpd_batch.readers.formats import READERS
from prpd_batch.store.images import SHARD_ROWS
from prpd_batch.store.patterns import IMAGES, PATTERNS
from prpd_batch.store.repository import Store
from prpd_batch.store.snapshot import Snapshot

PATTERN_COLUMNS = [name for name in PATTERNS.columns if name != "recording"]

type Compressed = tuple[bytes, ...]  # one pattern's IMAGES


@dataclass(frozen=True)
class Outcome:
    """All that the driver learns of a source."""

    item: Item
    columns: dict[str, Any]  # of `recordings`; holds `reason` if the source is rejected
    patterns: list[tuple[Any, ...]] = field(default_factory=list)  # PATTERN_COLUMNS
    image_bytes: int = 0


class Decoded(NamedTuple):
    outcome: Outcome
    images: list[Compressed]


@dataclass(frozen=True)
class Batch:
    """What a worker holds between decoding and writing."""

    sources: list[Decoded]


def decode_batch(archive: Archive, scales: Sequence[Scale], items: Sequence[Item]) -> Batch:
    return Batch([decode(archive, scales, item) for item in items])


def outcomes_of(batch: Batch) -> list[Outcome]:
    return [decoded.outcome for decoded in batch.sources]


def decode(archive: Archive, scales: Sequence[Scale], item: Item) -> Decoded:
    """Never fails for a fault of the source: that becomes its outcome."""
    if item.fault:
        return _rejected(item, item.fault.reason, item.fault.message)
    try:
        try:
            decoded = _read(archive, scales, item)
        except RejectedError as error:
            decoded = _rejected(item, error.reason, error.message)
        if any(map(archive.has_changed, item.source.files)):
            message = "it changed while it was read. The next run will retry it."
            return _rejected(item, "changing", message)
    except Exception as error:  # zips, remote file systems and parsers each have their own
        try:
            archive.require()
        except PrpdError as lost:
            raise PrpdError(f"On {socket.gethostname()}: {lost}") from error
        cause = getattr(error, "strerror", None) or repr(error)
        return _rejected(item, "unreadable", f"it cannot be read: {cause}.")
    return decoded


def write_images(
    location: str,
    fork: Snapshot,
    first_row: int,
    picks: Sequence[tuple[int, int, int, str]],
    *batches: Batch,
) -> Snapshot:
    """Write the picked (batch, source, pattern, hash) from `first_row` on. Owns their shards."""
    Store.require_shared(location, fork)
    patterns = []
    for batch, source, pattern, expected in picks:
        outcome, images = batches[batch].sources[source]
        if outcome.columns.get("hash") != expected:  # decoded again after its worker died
            raise PrpdError(f"{outcome.item.source.path} changed during ingest. Run again.")
        patterns.append(images[pattern])
    done = 0
    while done < len(patterns):
        shard = patterns[done : done + SHARD_ROWS - (first_row + done) % SHARD_ROWS]
        for stack, chunks in zip(IMAGES.values(), zip(*shard, strict=True), strict=True):
            stack.write(fork, first_row + done, chunks)
        done += len(shard)
    return fork


def _read(archive: Archive, scales: Sequence[Scale], item: Item) -> Decoded:
    source, entry = item.source, item.entry
    pulses = READERS[source.reader].read(archive.open, source.files, entry)
    unit = UNITS[pulses.unit][0]
    asked, listed = (
        [s.value for s in some if s.unit == unit] for some in (scales, entry.charge_scales)
    )
    binned = bin_recording(
        pulses,
        scales=asked or listed,
        phase_offset_deg=entry.phase_offset_deg,
        duration_s=entry.duration_s,
        keep=_compress,
    )
    content = binned.hash
    if not binned.quantities.pulses:  # empty recordings are not copies of each other
        content = xxhash.xxh3_128_hexdigest(ascii((source.path, source.files[0].mtime_ns)).encode())
    columns = vars(binned.quantities) | {
        "hash": content,
        "hash_key": int(content[:16], 16),
        "unit": unit,
        "duration_s": binned.duration_s,
        "duration_source": "manifest" if entry.duration_s > 0 else pulses.duration_source,
        "frequency_hz": pulses.frequency_hz,
        "phase_source": pulses.phase_source,
        "sync_fault": binned.sync_fault,
        **binned.timing,
    }
    rows, images = map(list, zip(*binned.patterns, strict=True))
    size = sum(len(chunk) for chunks in images for chunk in chunks)
    return Decoded(Outcome(item, columns, rows, size), images)


def _compress(pattern: Pattern) -> tuple[tuple[Any, ...], Compressed]:
    fields = vars(pattern)
    images = tuple(stack.compress(fields[name]) for name, stack in IMAGES.items())
    return tuple(fields[name] for name in PATTERN_COLUMNS), images


def _rejected(item: Item, reason: str, message: str) -> Decoded:
    return Decoded(Outcome(item, {"reason": reason, "message": message}), [])
