"""What an archive holds tonight, with the digests by which the store remembers it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import xxhash

from prpd_batch.errors import Rejection
from prpd_batch.pd.units import UNITS, Scale
from prpd_batch.readers import binary
from prpd_batch.readers.archive import Archive, Listing, is_hidden, printable
from prpd_batch.readers.formats import BINARY, find_file_sets, reader_version
from prpd_batch.readers.manifest import Context, describe, is_manifest
from prpd_batch.readers.manifest.rows import Manifest
from prpd_batch.readers.protocol import Entry, File, FileSet


@dataclass(frozen=True)
class Request:
    """What holds for a whole run."""

    archive: Archive
    location: str  # of the store
    scales: tuple[Scale, ...]
    refresh: bool  # read every file again
    manifest_fault: str = ""  # why what the store knows must not be replaced tonight

    @cached_property
    def root(self) -> str:
        """As the store has it."""
        return printable(self.archive.root)

    @cached_property
    def scales_key(self) -> int:
        return digest(*map(tuple, self.scales))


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
    """Of an archive, or of one part of a large one."""

    items: dict[int, Item]  # by path_key, in order of path
    notes: list[str]
    in_other_units: int  # recordings to which no scale that was asked for applies


def file_sets_in(listing: Listing, manifest: Manifest | None) -> list[FileSet]:
    rows = manifest.rows if manifest else []
    has_binary = any(binary.is_described(row.values.get("layout", "")) for row in rows)
    return find_file_sets(_files(listing), binary_too=has_binary)


def strays(listing: Listing, file_sets: Iterable[FileSet]) -> Iterator[tuple[File, Rejection]]:
    """What is part of no recording, or could not be listed."""
    claimed = {file.path for file_set in file_sets for file in file_set.files}
    for file in (file for path, file in _files(listing).items() if path not in claimed):
        why = "it is hidden" if is_hidden(file.path) else "no reader takes a file of this name"
        yield file, Rejection(file.path, "unrecognised", f"it is not a recording: {why}.")
    for fault in listing.faults:
        yield File(fault.path, 0, 0, fault.reason), fault


def take_inventory(
    request: Request, listing: Listing, manifest: Manifest | None, whole: Context | None = None
) -> Inventory:
    root, file_sets = request.archive.root, file_sets_in(listing, manifest)
    entries, notes = describe(file_sets, manifest, whole)
    items = [
        item_of(root, file_set, entry)
        for file_set, entry in zip(file_sets, entries, strict=True)
        if file_set.reader != BINARY or binary.is_described(entry.layout)
    ]
    items += [
        item_of(root, FileSet("", (file,)), Entry())._replace(fault=fault)
        for file, fault in strays(listing, [item.file_set for item in items])
    ]
    items.sort(key=lambda item: item.file_set.path)
    asked = {scale.unit for scale in request.scales}
    others = sum(UNITS[entry.unit][0] not in asked for entry in entries) if asked else 0
    return Inventory({item.path_key: item for item in items}, notes, others)


def _files(listing: Listing) -> dict[str, File]:
    return {path: file for path, file in listing.files.items() if not is_manifest(path)}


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
