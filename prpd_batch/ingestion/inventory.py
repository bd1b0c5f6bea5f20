"""What an archive holds tonight, with the digests by which the store remembers it."""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pandas
import xxhash

from prpd_batch.errors import PrpdError, Rejection, some_of
from prpd_batch.ingestion.manifest_check import CheckedManifest, check_manifest
from prpd_batch.pd.units import UNITS, Scale
from prpd_batch.readers import binary
from prpd_batch.readers.archive import Archive, is_hidden, printable
from prpd_batch.readers.formats import BINARY, find_file_sets, reader_version
from prpd_batch.readers.manifest import describe, manifest_file
from prpd_batch.readers.protocol import Entry, File, FileSet
from prpd_batch.store.snapshot import Snapshot


class Item(NamedTuple):
    """One recording's files, or one thing that is none or could not be listed."""

    file_set: FileSet
    entry: Entry
    path_key: int
    file_key: int
    reading_key: int
    fault: Rejection | None = None
    scales: tuple[Scale, ...] = ()  # that an earlier run asked for

    @property
    def size(self) -> int:
        return sum(file.size for file in self.file_set.files)

    @property
    def is_claimed(self) -> bool:
        return not self.fault or self.fault.reason != "unrecognised"

    @property
    def reader_key(self) -> int:
        """A file that was not stored is tried again when this changes."""
        reader = self.file_set.reader
        return digest(reader, reader and reader_version(reader), "unit" in self.entry.stated)


@dataclass(frozen=True)
class Inventory:
    archive: Archive
    manifest: CheckedManifest
    items: dict[int, Item]  # by path_key, in order of path
    scales: tuple[Scale, ...]  # asked for by this run
    scales_key: int
    notes: list[str]
    refresh: bool = False  # read every file again

    @property
    def root(self) -> str:
        """As the store has it."""
        return printable(self.archive.root)

    @property
    def claimed(self) -> int:
        return sum(item.is_claimed for item in self.items.values())

    def lists(self, rows: pandas.DataFrame) -> "pandas.Series[bool]":
        return rows["path_key"].isin(np.fromiter(self.items, np.uint64))


def take_inventory(
    root: str, scales: tuple[Scale, ...], skip: str, known: Snapshot | None
) -> Inventory:
    """`known` is the store as it stands, if there is one."""
    archive = Archive(root)
    listing = archive.list(skip)
    manifest_at = manifest_file(listing.files)
    files = {path: file for path, file in listing.files.items() if file is not manifest_at}
    manifest = check_manifest(archive, manifest_at, known, files)
    rows = manifest.trusted.rows if manifest.trusted else []
    has_binary = any(binary.is_described(row.values.get("layout", "")) for row in rows)
    file_sets = find_file_sets(files, binary_too=has_binary)
    entries, notes = describe(file_sets, manifest.trusted)
    items = [
        item_of(root, file_set, entry)
        for file_set, entry in zip(file_sets, entries, strict=True)
        if file_set.reader != BINARY or binary.is_described(entry.layout)
    ]
    if not items and not listing.faults and not manifest.fault:
        raise _nothing_readable(root, files)
    asked = {scale.unit for scale in scales}
    if manifest.fault:
        notes = [manifest.fault]
    elif asked and (others := sum(UNITS[entry.unit][0] not in asked for entry in entries)):
        notes.append(f"{others:,} recordings are in no unit of --charge-scale, and keep their own.")
    claimed = {file.path for item in items for file in item.file_set.files}
    for file in (file for path, file in files.items() if path not in claimed):
        why = "it is hidden" if is_hidden(file.path) else "no reader takes a file of this name"
        fault = Rejection(file.path, "unrecognised", f"it is not a recording: {why}.")
        items.append(item_of(root, FileSet("", (file,)), Entry())._replace(fault=fault))
    for fault in listing.faults:
        file_set = FileSet("", (File(fault.path, 0, 0, fault.reason),))
        items.append(item_of(root, file_set, Entry())._replace(fault=fault))
    items.sort(key=lambda item: item.file_set.path)
    return Inventory(
        archive=archive,
        manifest=manifest,
        items={item.path_key: item for item in items},
        scales=scales,
        scales_key=digest(*map(tuple, scales)),
        notes=notes,
    )


def _nothing_readable(root: str, paths: Collection[str]) -> PrpdError:
    visible = [PurePosixPath(printable(path)) for path in paths if not is_hidden(path)]
    if not visible:
        return PrpdError(f"There is no recording in {root}. Is the archive mounted?")
    kinds = Counter(path.suffix.lower() or "with no suffix" for path in visible).most_common()
    return PrpdError(
        f"No file in {root} is in a known format. It holds "
        f"{some_of([f'{count:,} {kind}' for kind, count in kinds], 8)}, such as {visible[0]}. "
        "Export them as CSV, describe raw binary arrays under `layout` in a manifest, or install "
        "a reader for them."
    )


def item_of(root: str, file_set: FileSet, entry: Entry) -> Item:
    return Item(
        file_set,
        entry,
        path_key=digest(root, file_set.path),
        file_key=digest(*((file.size, file.version) for file in file_set.files)),
        reading_key=digest(*_reading(entry).values()),
    )


def description(entry: Entry) -> dict[str, Any]:
    """The columns of `recordings` that an edit of the manifest changes without a new reading."""
    return {
        "asset": printable(entry.asset),
        "channel": printable(entry.channel),
        "time": entry.time_ns,
        "time_source": entry.time_source,
        "timezone": entry.timezone,
        "stated_labels": entry.labels,
        "stated_group": entry.group,
        "stated_split": entry.split,
        "origin": entry.origin,
        "setup": entry.setup,
        "phase_reference": entry.phase_reference,
    }


def entry_key(entry: Entry) -> int:
    """Leaves out an mtime, since touching a file does not make its recording newer."""
    described = description(entry)
    if entry.time_source == "mtime":
        del described["time"]
    return digest(*described.values())


def recipe(item: Item) -> str:
    """All that decoding this item takes, as JSON."""
    entry = item.entry
    stated = {"stated": ["unit"]} if "unit" in entry.stated and entry.unit == Entry.unit else {}
    return json.dumps([item.file_set, _reading(item.entry) | stated])


def item_from_recipe(text: str) -> Item:
    (reader, files), reading = json.loads(text)
    reading["charge_scales"] = tuple(Scale(*scale) for scale in reading["charge_scales"])
    file_set = FileSet(reader, tuple(File(*file) for file in files))
    stated = reading.pop("stated", ["unit"] * (reading["unit"] != Entry.unit))
    return item_of("", file_set, replace(Entry(stated=frozenset(stated)), **reading))


def digest(*parts: object) -> int:
    return xxhash.xxh3_64_intdigest(ascii(parts).encode())


def _reading(entry: Entry) -> dict[str, Any]:
    """The settings whose change has a recording read, and so diagnosed, again."""
    return {
        "unit": entry.unit,
        "phase_offset_deg": entry.phase_offset_deg,
        "charge_scales": [tuple(scale) for scale in entry.charge_scales],
        "duration_s": entry.duration_s,
        "layout": entry.layout,
        "medium": entry.medium,
        **({"frequency_hz": entry.frequency_hz} if entry.frequency_hz > 0 else {}),
    }
