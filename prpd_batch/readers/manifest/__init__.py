"""What is known of each recording besides its pulses: the manifest's word, else a default."""

from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import Any

from prpd_batch.errors import UsageError
from prpd_batch.readers.manifest import cells, names, times
from prpd_batch.readers.manifest.matching import match
from prpd_batch.readers.manifest.rows import read_rows
from prpd_batch.readers.protocol import Entry, File, FileSet, Opener

_NAMES = {f"manifest.{suffix}" for suffix in ("csv", "tsv", "txt", "xlsx", "xlsm", "xls", "ods")}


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
    open_file: Opener, files: Mapping[str, File], sources: Sequence[FileSet]
) -> tuple[list[Entry], list[str]]:
    """One entry for each source, and notes on whatever in the manifest looks like a mistake."""
    manifest = manifest_file(files)
    if manifest is None:
        return [_entry(source, {}) for source in sources], []
    rows, notes = read_rows(open_file, manifest)
    said, unmatched = match(manifest.path, rows, sources)
    entries = [_entry(source, values) for source, values in zip(sources, said, strict=True)]
    return entries, notes + unmatched


def _entry(source: FileSet, said: Mapping[str, Any]) -> Entry:
    first = source.files[0]
    folder, _, name = first.path.rpartition("/")
    stem = name.rpartition(".")[0] or name
    asset = said.get("asset") or names.asset_in(folder)
    unit = said.get("unit", "C")

    moment, time_source = said.get("time"), "manifest"
    if moment is None:
        moment, time_source = names.time_in(stem, folder)
    zone = said.get("timezone") or (moment and moment.tzinfo) or UTC

    try:
        scales = cells.scales_in_unit(said.get("charge_scale", ()), unit)
    except ValueError as error:
        raise UsageError(f"The manifest's charge_scale for {first.path} {error}") from None

    return Entry(
        asset=asset,
        channel=said.get("channel") or names.channel_in(stem),
        time_ns=first.mtime_ns if moment is None else times.epoch_ns(moment, zone),
        time_source=time_source,
        timezone=str(zone),
        group=said.get("group", asset),
        labels=said.get("labels", Entry.labels),
        split=said.get("split", Entry.split),
        medium=said.get("medium", Entry.medium),
        origin=said.get("origin", Entry.origin),
        unit=unit,
        phase_offset_deg=said.get("phase_offset", Entry.phase_offset_deg),
        charge_scales=scales,
        duration_s=said.get("duration", Entry.duration_s),
        layout=said.get("layout", Entry.layout),
    )
