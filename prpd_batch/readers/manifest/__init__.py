"""What is known of each recording besides its pulses: the manifest's word, else a default."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from prpd_batch.errors import UsageError
from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers.manifest import cells, names, times
from prpd_batch.readers.manifest.matching import Fits, best_fits, fits, match
from prpd_batch.readers.manifest.rows import Manifest
from prpd_batch.readers.protocol import Entry, File, FileSet

_NAMES = {f"manifest.{suffix}" for suffix in ("csv", "tsv", "txt", "xlsx", "xlsm", "xls", "ods")}
# The columns whose value is the field of that name, and those of another name.
_FIELDS = {name: name for name in cells.PARSERS.keys() & vars(Entry()).keys() - {"timezone"}} | {
    "phase_offset": "phase_offset_deg",
    "duration": "duration_s",
    "frequency": "frequency_hz",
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


class Context(NamedTuple):
    """What the description of one recording takes from the others of its archive."""

    fits: Fits
    orders: names.Orders

    @classmethod
    def of(cls, file_sets: Sequence[FileSet], manifest: Manifest | None) -> "Context":
        orders = names.proven_orders([file_set.path for file_set in file_sets])
        return cls(fits(manifest.rows, file_sets) if manifest else {}, orders)

    @classmethod
    def joined(cls, parts: Sequence["Context"]) -> "Context":
        return cls(best_fits(part.fits for part in parts), set().union(*(p.orders for p in parts)))


def describe(
    file_sets: Sequence[FileSet], manifest: Manifest | None, whole: Context | None = None
) -> tuple[list[Entry], list[str]]:
    """An entry for each recording, and notes on what is in doubt or looks like a mistake.

    `whole` is the context of their archive, if they are only a part of it.
    """
    said: list[dict[str, Any]] = [{}] * len(file_sets)
    notes = []
    if manifest:
        said, unmatched = match(
            manifest.name, manifest.rows, file_sets, whole.fits if whole else None
        )
        notes = manifest.notes + unmatched
    named = names.read_names(
        [file_set.path for file_set in file_sets], whole.orders if whole else None
    )
    entries = list(map(_entry, file_sets, said, named))
    return entries, notes + names.doubts(named, entries)


def self_description(pulses: Pulses) -> str:
    """What a file says of itself, as JSON; empty if it says nothing."""
    is_dated = pulses.started and pulses.started.year in times.YEARS
    said = {
        "time": pulses.started and is_dated and pulses.started.isoformat(),
        "sensor": pulses.sensor,
        "setup": pulses.sensor and f"{pulses.instrument} {pulses.sensor}".strip(),
        "phase_reference": not pulses.phase_origin_known and "unknown",
    }
    return json.dumps(said) if (said := {k: v for k, v in said.items() if v}) else ""


def with_self_description(entry: Entry, text: str) -> Entry:
    """The manifest comes first. For the time, so does the stem, but not the folder."""
    if not text:
        return entry
    said = {name: value for name, value in json.loads(text).items() if name not in entry.stated}
    stamp, sensor = said.pop("time", ""), said.pop("sensor", "")
    if stamp and entry.time_source != "stem":
        time_ns = times.epoch_ns(datetime.fromisoformat(stamp), times.parse_zone(entry.timezone))
        said |= {"time_ns": time_ns, "time_source": "file"}
    if "channel" not in entry.stated and sensor.lower() not in entry.channel.lower():
        said["channel"] = f"{entry.channel} {sensor}".strip()
    return replace(entry, **said)


@cache
def _shared(columns: frozenset[str]) -> frozenset[str]:
    """One set for all the entries that state the same columns."""
    return columns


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
        stated=_shared(frozenset(said)),
        charge_scales=scales,
        **fields,
    )
