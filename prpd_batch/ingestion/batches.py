"""What a worker makes of a batch of files: rows for the ledger, and images that stay with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.engines.dask import Parcel
from prpd_batch.errors import PrpdError
from prpd_batch.ingestion.decode import Decoded, Outcome, Windows, decode, decode_all
from prpd_batch.ingestion.decoder import Decoder
from prpd_batch.ingestion.inventory import Item, Request, description, entry_key, recipe
from prpd_batch.readers.archive import printable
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
    again, images = decode(request.archive, request.scales, outcome.item)
    _require_same(again, outcome.columns["hash_key"])
    by_window = {
        row["window"]: (IMAGES["log_counts"].expand(chunks["log_counts"]), row["log_base"])
        for row, chunks in zip(again.patterns, images, strict=True)
    }
    return list(by_window.values())


def write_images(first_row: int, picks: NDArray[Any], snapshot: Snapshot, *batches: Batch) -> None:
    """Write the picked patterns from `first_row` on, and own their shards.

    `batches` begin with that of the first pick.
    """
    patterns, first_batch = [], int(picks["batch"][0])
    for batch, position, pattern, hash_key in picks.tolist():
        outcome, images = batches[batch - first_batch].decoded[position]
        _require_same(outcome, hash_key)  # it is decoded again if its worker dies
        patterns.append(images[pattern])
    done = 0
    while done < len(patterns):
        shard = patterns[done : done + SHARD_ROWS - (first_row + done) % SHARD_ROWS]
        for name, stack in IMAGES.items():
            stack.write(snapshot, first_row + done, [chunks[name] for chunks in shard])
        done += len(shard)


def _require_same(outcome: Outcome, hash_key: int) -> None:
    if outcome.columns.get("hash_key") != hash_key:
        raise PrpdError(f"{outcome.item.file_set.path} changed during ingest. Run again.")


def _array(column: Column, cells: Sequence[Any]) -> NDArray[Any]:
    is_text = column.dtype == TEXT or isinstance(column.dtype, tuple)
    return np.array(cells, object) if is_text else column.encode(cells)
