"""The formats that ingest knows."""

from collections.abc import Mapping

from prpd_batch.readers import arrays, omicron, text
from prpd_batch.readers.archive import is_hidden
from prpd_batch.readers.protocol import File, FileSet, Reader

READERS: dict[str, Reader] = {"omicron": omicron, "text": text, "arrays": arrays}


def reader_version(name: str) -> int:
    return int(getattr(READERS[name], "VERSION", 1))


def find_file_sets(files: Mapping[str, File]) -> list[FileSet]:
    """The recordings among `files`, in order of path."""
    visible = {path: file for path, file in files.items() if not is_hidden(path)}
    file_sets = [
        FileSet(name, found) for name, reader in READERS.items() for found in reader.find(visible)
    ]
    return sorted(file_sets, key=lambda file_set: file_set.path)
