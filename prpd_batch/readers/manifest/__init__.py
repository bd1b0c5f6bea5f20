"""What is known of each recording besides its pulses: the manifest's word, else a default."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from prpd_batch.errors import UsageError
from prpd_batch.readers.manifest import cells, names, times
from prpd_batch.readers.manifest.matching import match
from prpd_batch.readers.manifest.rows import Manifest
from prpd_batch.readers.protocol import Entry, File, FileSet

_NAMES = {f"manifest.{suffix}" for suffix in ("csv", "tsv", "txt", "xlsx", "xlsm", "xls", "ods")}
# The columns whose value is the field of that name, and those of another name.
_FIELDS = {name: name for name in cells.PARSERS.keys() & vars(Entry()).keys() - {"timezone"}} | {
    "phase_offset": "phase_offset_deg",
    "duration": "duration_s",
}


def is_manifest(path: str) -> bool:
    return path.lower() in _NAMES


def manifest_file(files: Mapping[str, File]) -> File | None:
    """The manifest at the archive's root, if there is one."""
    found = sorted(path for path in files if "/" not in path and is_manifest(path))
    if len(found) > 1:
        raise UsageError(
            f"The archive has more than one manifest ({', '.join(found)}). "
            "Rename or remove all but the one that counts."
        )
    return files[found[0]] if found else None


def describe(
    file_sets: Sequence[FileSet], manifest: Manifest | None
) -> tuple[list[Entry], list[str]]:
    """An entry for each recording, and notes on what is in doubt or looks like a mistake."""
    said: list[dict[str, Any]] = [{}] * len(file_sets)
    notes = []
    if manifest:
        said, unmatched = match(manifest.name, manifest.rows, file_sets)
        notes = manifest.notes + unmatched
    named = names.read_names([file_set.path for file_set in file_sets])
    entries = list(map(_entry, file_sets, said, named))
    return entries, notes + names.doubts(named, entries)


def with_file_time(entry: Entry, stamp: str) -> Entry:
    """A stamp inside the file comes after the manifest and the stem, and before the folder."""
    if not stamp or entry.time_source in ("manifest", "stem"):
        return entry
    time_ns = times.epoch_ns(datetime.fromisoformat(stamp), times.parse_zone(entry.timezone))
    return replace(entry, time_ns=time_ns, time_source="file")


def _entry(file_set: FileSet, said: Mapping[str, Any], named: names.Named) -> Entry:
    moment = said.get("time", named.moment)
    zone = said.get("timezone") or (moment and moment.tzinfo) or UTC
    fields: dict[str, Any] = {"asset": named.asset, "channel": named.channel}
    fields |= {_FIELDS[column]: value for column, value in said.items() if column in _FIELDS}
    try:
        scales = cells.scales_in_unit(said.get("charge_scale", ()), said.get("unit", Entry.unit))
    except ValueError as error:
        raise UsageError(f"The manifest's charge_scale for {file_set.path} {error}") from None
    return Entry(
        time_ns=times.epoch_ns(moment, zone) if moment else file_set.files[0].mtime_ns,
        time_source="manifest" if "time" in said else named.time_source,
        timezone=str(zone),
        unit_is_stated="unit" in said,
        charge_scales=scales,
        **fields,
    )
