"""What a worker makes of a batch of files: rows for the ledger, and images that stay with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.engines.dask import Parcel
from prpd_batch.ingestion.decode import (
    Compressed,
    Decoded,
    Outcome,
    Windows,
    decode,
    decode_all,
    require_same,
    visit_images,
)
from prpd_batch.ingestion.decoder import Decoder
from prpd_batch.ingestion.inventory import Item, Request, description, entry_key, recipe
from prpd_batch.readers.archive import Archive, printable
from prpd_batch.readers.manifest import with_self_description
from prpd_batch.readers.protocol import Entry
from prpd_batch.store.images import SHARD_ROWS
from prpd_batch.store.patterns import IMAGES, PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import TEXT, Column

_ROW_BYTES, _PATTERN_BYTES = 5000, 500  # as Python holds them
# A pattern: its batch, its recording's place there, its own place in that, and the hash_key.
PICK = np.dtype([("batch", "u4"), ("position", "u4"), ("pattern", "u4"), ("hash_key", "u8")])

type Row = dict[str, Any]
type Columns = dict[str, NDArray[Any]]


class Findings(NamedTuple):
    """All that the ledger learns of a batch."""

    rows: Columns  # of `recordings`, as they are if each is stored
    patterns: Columns
    outcomes: Parcel[list[Outcome]]  # opened only if one of them is not simply new


@dataclass(frozen=True)
class Batch:
    decoded: list[Decoded]
    findings: Findings

    def __sizeof__(self) -> int:
        """By which Dask places, spills and counts it."""
        outcomes = [decoded.outcome for decoded in self.decoded]
        return sum(_ROW_BYTES + o.image_bytes + _PATTERN_BYTES * len(o.patterns) for o in outcomes)


def decode_batch(
    request: Request, items: Parcel[list[Item]], decoder: Decoder | None = None
) -> Batch:
    decoded = (decoder or partial(decode_all, request.archive, request.scales))(items.open())
    outcomes = [one.outcome for one in decoded]
    rows = [new_row(request, outcome) for outcome in outcomes]
    patterns = [pattern for outcome in outcomes for pattern in outcome.patterns]
    findings = Findings(
        {
            name: _array(one, [row.get(name, one.blank) for row in rows])
            for name, one in RECORDINGS.columns.items()
        },
        {
            name: _array(column, [cells[name] for cells in patterns])
            for name, column in PATTERNS.columns.items()
            if name != "recording"
        },
        Parcel(outcomes),
    )
    return Batch(decoded, findings)


def findings_of(batch: Batch) -> Findings:
    return batch.findings


def new_row(request: Request, outcome: Outcome) -> Row:
    item, entry = outcome.item, entry_of(outcome)
    return {
        "hash": "",
        "size_bytes": item.size,
        "same_pulses_key": 0,
        "labels": entry.labels,
        "group": printable(entry.group or entry.asset),
        "split": entry.split,
        "medium": item.entry.medium,
        "phase_offset_deg": item.entry.phase_offset_deg,
        "entry_key": entry_key(entry),
        "scales_key": request.scales_key,
        "pattern_count": len(outcome.patterns),
        **whereabouts(request, item),
        **description(entry),
        **outcome.columns,
    }


def whereabouts(request: Request, item: Item) -> Row:
    return {
        "archive": request.root,
        "path": printable(item.file_set.path),
        "format": item.file_set.reader,
        "reading": recipe(item),
        "path_key": item.path_key,
        "file_key": item.file_key,
        "reading_key": item.reading_key,
        "reader_key": item.reader_key,
    }


def entry_of(outcome: Outcome) -> Entry:
    return with_self_description(outcome.item.entry, outcome.columns.get("self_description", ""))


def read_windows(request: Request, outcome: Outcome) -> Windows:
    """By decoding it again: this is seldom asked, and its images may lie on another worker."""
    again, chunks = decode(request.archive, request.scales, outcome.item), list[bytes]()
    require_same(again.outcome, outcome.columns["hash_key"])
    last = {row["window"]: number for number, row in enumerate(outcome.patterns)}
    visit_images(request.archive, again, {*last.values()}, lambda i: chunks.append(i["log_counts"]))
    bases = (outcome.patterns[number]["log_base"] for number in last.values())
    return zip(map(IMAGES["log_counts"].expand, chunks), bases, strict=True)


def write_images(
    archive: Archive, first_row: int, picks: NDArray[Any], snapshot: Snapshot, *batches: Batch
) -> None:
    """Write the picked patterns from `first_row` on, and own their shards.

    `batches` begin with that of the first pick.
    """
    shard: list[Compressed] = []
    row, end, first_batch = first_row, first_row + len(picks), int(picks["batch"][0])

    def add(images: Compressed) -> None:
        nonlocal row
        shard.append(images)
        if (row := row + 1) % SHARD_ROWS == 0 or row == end:
            for name, stack in IMAGES.items():
                stack.write(snapshot, row - len(shard), [chunks[name] for chunks in shard])
            shard.clear()

    for (batch, position, hash_key), own in groupby(picks.tolist(), itemgetter(0, 1, 3)):
        decoded = batches[batch - first_batch].decoded[position]
        require_same(decoded.outcome, hash_key)  # it is decoded again if its worker dies
        visit_images(archive, decoded, {pattern for _, _, pattern, _ in own}, add)


def _array(column: Column, cells: Sequence[Any]) -> NDArray[Any]:
    is_text = column.dtype == TEXT or isinstance(column.dtype, tuple)
    return np.array(cells, object) if is_text else column.encode(cells)
