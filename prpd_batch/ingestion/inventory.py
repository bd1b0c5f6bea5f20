"""What an archive holds tonight, with the digests by which the store remembers it."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import xxhash

from prpd_batch.errors import PrpdError, Rejection
from prpd_batch.pd.units import UNITS, Scale
from prpd_batch.readers.archive import Archive
from prpd_batch.readers.formats import find_sources
from prpd_batch.readers.manifest import describe, manifest_file
from prpd_batch.readers.protocol import Entry, File, FileSet

_NO_ENTRY = Entry(asset="", channel="", time_ns=0, time_source="", timezone="", group="")


class Item(NamedTuple):
    """One source, or one thing that could not be listed."""

    source: FileSet
    entry: Entry
    path_key: int
    file_key: int
    reading_key: int
    fault: Rejection | None = None

    @property
    def size(self) -> int:
        return sum(file.size for file in self.source.files)


@dataclass(frozen=True)
class Inventory:
    archive: Archive
    items: list[Item]  # in order of path
    path_keys: frozenset[int]
    scales: tuple[Scale, ...]  # asked for by this run
    scales_key: int
    unrecognised: int
    notes: list[str]


def take_inventory(root: str, scales: tuple[Scale, ...], skip: str) -> Inventory:
    archive = Archive(root)
    listing = archive.list(skip)
    manifest = manifest_file(listing.files)
    files = {path: file for path, file in listing.files.items() if file is not manifest}
    sources = find_sources(files)
    if not sources and not listing.faults:
        raise PrpdError(
            f"None of the {len(files):,} files in {root} is a recording. Is the archive mounted?"
        )
    entries, notes = describe(archive.open, listing.files, sources)
    asked = {scale.unit for scale in scales}
    if asked and (others := sum(UNITS[entry.unit][0] not in asked for entry in entries)):
        notes.append(f"{others:,} recordings are in no unit of --charge-scale, and keep their own.")
    items = [_item(root, *described) for described in zip(sources, entries, strict=True)]
    for fault in listing.faults:
        source = FileSet("", (File(fault.path, 0, 0, fault.reason),))
        items.append(_item(root, source, _NO_ENTRY)._replace(fault=fault))
    items.sort(key=lambda item: item.source.path)
    claimed = {file.path for source in sources for file in source.files}
    return Inventory(
        archive=archive,
        items=items,
        path_keys=frozenset(item.path_key for item in items),
        scales=scales,
        scales_key=digest(*map(tuple, scales)),
        unrecognised=len(files) - len(claimed),
        notes=notes,
    )


def description(entry: Entry) -> dict[str, Any]:
    """The columns of `recordings` that an edit of the manifest changes without a new reading."""
    return {
        "asset": printable(entry.asset),
        "channel": printable(entry.channel),
        "time": entry.time_ns,
        "time_source": entry.time_source,
        "timezone": entry.timezone,
        "labels": entry.labels,
        "group": printable(entry.group),
        "split": entry.split,
        "origin": entry.origin,
    }


def entry_key(entry: Entry) -> int:
    return digest(*description(entry).values())


def recipe(item: Item) -> str:
    """All that decoding this item takes, as JSON."""
    return json.dumps([item.source, _reading(item.entry)])


def item_from_recipe(text: str) -> Item:
    (reader, files), reading = json.loads(text)
    reading["charge_scales"] = tuple(Scale(*scale) for scale in reading["charge_scales"])
    source = FileSet(reader, tuple(File(*file) for file in files))
    return _item("", source, replace(_NO_ENTRY, **reading))


def digest(*parts: object) -> int:
    return xxhash.xxh3_64_intdigest(ascii(parts).encode())


def printable(name: str) -> str:
    """A file name whose bytes are not UTF-8, in a form that can be stored."""
    return name.encode(errors="backslashreplace").decode()


def _item(root: str, source: FileSet, entry: Entry) -> Item:
    return Item(
        source,
        entry,
        path_key=digest(root, source.path),
        file_key=digest(*((file.size, file.version) for file in source.files)),
        reading_key=digest(*_reading(entry).values()),
    )


def _reading(entry: Entry) -> dict[str, Any]:
    """The settings whose change has a source read, and so diagnosed, again."""
    return {
        "unit": entry.unit,
        "phase_offset_deg": entry.phase_offset_deg,
        "charge_scales": [tuple(scale) for scale in entry.charge_scales],
        "duration_s": entry.duration_s,
        "layout": entry.layout,
        "medium": entry.medium,
    }
