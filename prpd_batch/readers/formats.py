"""The readers, built in and plugged in, and the one that owns each file."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points

from prpd_batch.errors import PrpdError, RejectedError
from prpd_batch.pd.pulses import Pulses
from prpd_batch.readers import arrays, binary, handheld, omicron, sheets, text, vectors
from prpd_batch.readers.archive import is_hidden
from prpd_batch.readers.protocol import Entry, File, FileSet, Opener, Reader
from prpd_batch.readers.timeline import with_checked_times

ENTRY_POINTS = "prpd_batch.readers"
BINARY = "binary"
_BUILT_IN: dict[str, Reader] = {
    "omicron": omicron,
    "vectors": vectors,
    "text": text,
    "arrays": arrays,
    "sheets": sheets,
    "handheld": handheld,
    BINARY: binary,
}


@cache
def readers() -> dict[str, Reader]:
    """In the order in which they claim files: plug-ins first, by name."""
    found: dict[str, Reader] = {}
    for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        try:
            found[point.name] = point.load()
        except Exception as error:  # without it, its files would fall to another reader
            raise PrpdError(
                f"The reader {point.name!r} ({point.value}) cannot be loaded: {error!r}. "
                "Mend or uninstall its package."
            ) from error
    return found | {name: reader for name, reader in _BUILT_IN.items() if name not in found}


def has_plug_ins() -> bool:
    return any(reader is not _BUILT_IN.get(name) for name, reader in readers().items())


def reader_version(name: str) -> str:
    return str(getattr(readers()[name], "VERSION", 1))


def find_file_sets(files: Mapping[str, File], *, binary_too: bool = False) -> list[FileSet]:
    """The recordings among `files`, in order of path.

    No name shows a raw binary array, so those are found only on request, for a `layout` to settle.
    """
    free = {path: file for path, file in files.items() if not is_hidden(path)}
    file_sets = []
    for name, reader in readers().items():
        if name != BINARY or binary_too:
            found = [FileSet(name, tuple(claimed)) for claimed in reader.find(free)]
            taken = {file.path for file_set in found for file in file_set.files}
            found = [one for one in found if all(file.path in free for file in one.files)]
            free = {path: file for path, file in free.items() if path not in taken}
            file_sets += found
    return sorted(file_sets, key=lambda file_set: file_set.path)


def read_pulses(open_file: Opener, file_set: FileSet, entry: Entry) -> Pulses:
    """One recording, with the checks that hold for every format."""
    if file_set.reader not in readers():
        message = f"its reader, {file_set.reader!r}, is not installed on this machine."
        raise RejectedError("unreadable", message)
    pulses = readers()[file_set.reader].read(open_file, file_set.files, entry)
    if entry.frequency_hz > 0:
        pulses = replace(pulses, frequency_hz=entry.frequency_hz)
    return with_checked_times(pulses, entry.duration_s)
