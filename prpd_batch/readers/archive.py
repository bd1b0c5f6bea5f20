"""Listing and opening an archive's files: in a folder or at an fsspec URL, and inside zips."""

import errno
import os
import re
import stat
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any, cast

from prpd_batch.errors import PrpdError, RejectedError, Rejection
from prpd_batch.locations import forbid_metadata_requests, is_local
from prpd_batch.readers.protocol import File

_MAX_EXPANSION, _HARMLESS_BYTES = 100, 2**30


@dataclass
class Listing:
    files: dict[str, File] = field(default_factory=dict)
    faults: list[Rejection] = field(default_factory=list)


class Archive:
    """The files under an absolute path or URL. It can be pickled to a worker."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._local = is_local(root)
        self._zips: dict[str, zipfile.ZipFile] = {}

    def __reduce__(self) -> tuple[type["Archive"], tuple[str]]:
        return Archive, (self.root,)

    def require(self) -> None:
        """Fail unless the root can be seen from here."""
        try:
            found = any(Path(self.root).iterdir()) if self._local else self._remote.isdir(self.root)
        except (FileNotFoundError, NotADirectoryError):
            found = False
        except Exception as error:  # each fsspec backend has exceptions of its own
            raise PrpdError(f"Cannot reach the archive {self.root}: {error}") from error
        if not found:
            raise PrpdError(
                f"There is no folder with files at {self.root}. Is the archive mounted?"
            )

    def list(self, skip: str = "") -> Listing:
        """Every file, but for those under `skip`. A zip stands for its members."""
        self.require()
        listing = Listing()
        for found in self._walk("", (), skip) if self._local else self._walk_remote(skip):
            if isinstance(found, Rejection):
                listing.faults.append(found)
            elif found.path[-4:].lower() == ".zip" and not is_hidden(found.path):
                self._list_zip(found, listing)
            else:
                listing.files[found.path] = found
        return listing

    def siblings(self, name: str) -> dict[str, File]:
        """The files at the root that share the stem or the suffix of this name."""

        def is_related(other: str) -> bool:
            pairs = zip(other.lower().rpartition("."), name.lower().rpartition("."), strict=True)
            return sum(one == two for one, two in pairs) > 1

        try:
            if not self._local:
                found = self._remote.ls(self.root, detail=True)
                files = [_remote_file(info["name"].rpartition("/")[2], info) for info in found]
                return {file.path: file for file in files if is_related(file.path)}
            paths = (p for p in Path(self.root).iterdir() if is_related(p.name))
            return {p.name: _local_file(p.name, p.stat()) for p in paths if p.is_file()}
        except OSError:
            return {}

    def open(self, file: File) -> BufferedIOBase:
        if file.container:
            member = self._zip(file.container).NameToInfo[file.path[len(file.container) + 1 :]]
            return cast(BufferedIOBase, self._zip(file.container).open(member))
        return self._open(file.path)

    def has_changed(self, file: File) -> bool:
        """Since it was listed. A zip's member needs no look: its checksum is verified."""
        if file.container:
            return False
        location = f"{self.root}/{file.path}"
        if self._local:
            return _local_file(file.path, os.stat(location)) != file  # noqa: PTH116
        self._remote.invalidate_cache(location)
        return _remote_file(file.path, self._remote.info(location)).version != file.version

    @cached_property
    def _remote(self) -> Any:
        import fsspec

        forbid_metadata_requests()
        return fsspec.url_to_fs(self.root, skip_instance_cache=True)[0]

    def _open(self, path: str) -> BufferedIOBase:
        if self.root.startswith(("http://", "https://")):  # few web servers let a client seek
            return BytesIO(self._remote.cat_file(f"{self.root}/{path}"))
        opener = open if self._local else self._remote.open
        return cast(BufferedIOBase, opener(f"{self.root}/{path}", "rb"))

    def _walk(
        self, prefix: str, parents: tuple[tuple[int, int], ...], skip: str
    ) -> Iterator[File | Rejection]:
        try:
            with os.scandir(f"{self.root}/{prefix}") as scan:
                entries = list(scan)
            here = os.stat(f"{self.root}/{prefix}")  # noqa: PTH116
        except OSError as error:
            if not prefix:
                raise PrpdError(f"Cannot list {self.root}: {error.strerror}.") from error
            yield _fault(prefix[:-1], error)
            return
        if (here.st_dev, here.st_ino) in parents:
            yield Rejection(prefix[:-1], "link_loop", "it links to a folder that holds it.")
            return
        for entry in entries:
            path = prefix + entry.name
            try:
                status = entry.stat()
            except OSError as error:
                yield _fault(path, error)
                continue
            if stat.S_ISREG(status.st_mode):
                yield _local_file(path, status)
            elif stat.S_ISDIR(status.st_mode) and Path(entry.path) != Path(skip):
                yield from self._walk(f"{path}/", (*parents, (here.st_dev, here.st_ino)), skip)

    def _walk_remote(self, skip: str) -> Iterator[File]:
        prefix = self._remote._strip_protocol(self.root).rstrip("/") + "/"
        for name, info in self._remote.find(self.root, detail=True).items():
            path = name.removeprefix(prefix)
            if not name.endswith("/") and not f"{self.root}/{path}".startswith(f"{skip}/"):
                # A web server's index gives names alone.
                info = self._remote.info(name) if info["size"] is None else info
                yield _remote_file(path, info)

    def _zip(self, path: str) -> zipfile.ZipFile:
        if (found := self._zips.get(path)) is None:
            found = zipfile.ZipFile(self._open(path))
            # Files are read in order of path, so only the latest few zips are wanted again.
            self._zips = {**dict(list(self._zips.items())[-7:]), path: found}
        return found

    def _list_zip(self, container: File, listing: Listing) -> None:
        try:
            members = [m for m in self._zip(container.path).infolist() if not m.is_dir()]
            expanded = sum(member.file_size for member in members)
            if expanded > most_unpacked(container.size):
                raise RejectedError(
                    "too_large", f"it expands more than {_MAX_EXPANSION} times. Unpack it."
                )
        except RejectedError as error:
            listing.faults.append(Rejection(container.path, error.reason, error.message))
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            message = f"it is not a whole zip ({error}). Is the copy finished?"
            listing.faults.append(Rejection(container.path, "unreadable", message))
        else:
            for member in members:
                path, version = f"{container.path}/{member.filename}", f"{member.CRC}"
                listing.files[path] = File(
                    path, member.file_size, _zip_time_ns(member, container), version, container.path
                )


def most_unpacked(size: int) -> int:
    """The bytes that a packed file of this size may expand to."""
    return max(_HARMLESS_BYTES, _MAX_EXPANSION * size)


def is_hidden(path: str) -> bool:
    """Resource forks, lock files and transfers in flight, which only look like recordings."""
    return path.rpartition("/")[2].startswith((".", "~$"))


def printable(name: str) -> str:
    """A file name whose bytes are not UTF-8, in a form that can be stored."""
    return name.encode(errors="backslashreplace").decode()


def _zip_time_ns(member: zipfile.ZipInfo, container: File) -> int:
    try:
        return int(datetime(*member.date_time, tzinfo=UTC).timestamp()) * 10**9
    except ValueError:  # some programs write a date of all zeros
        return container.mtime_ns


def _local_file(path: str, status: os.stat_result) -> File:
    # ctime shows a repair that kept the size and restored the mtime.
    version = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
    return File(path, status.st_size, _storable(status.st_mtime_ns), version)


def _remote_file(path: str, info: dict[str, Any]) -> File:
    """Each backend has its own names for the time and for the tag of the content."""
    about = {re.sub("[-_]", "", str(name).lower()): value for name, value in info.items() if value}
    times = ("lastmodified", "mtime", "updated", "modified", "created")
    modified = next((about[name] for name in times if name in about), 0)
    if isinstance(modified, str):
        is_iso = modified[:4].isdigit()
        modified = datetime.fromisoformat(modified) if is_iso else parsedate_to_datetime(modified)
    seconds = modified.timestamp() if isinstance(modified, datetime) else float(modified)
    version = str(about.get("etag", seconds))
    return File(path, info["size"] or 0, _storable(int(seconds) * 10**9), version)


def _storable(time_ns: int) -> int:
    """A wrong clock can stamp a file with a year that 64 bits of nanoseconds cannot hold."""
    return time_ns if abs(time_ns) < 2**62 else 0


def _fault(path: str, error: OSError) -> Rejection:
    if error.errno == errno.ELOOP:
        return Rejection(path, "link_loop", "it is a link that leads back to itself.")
    return Rejection(path, "unreadable", f"it cannot be read: {error.strerror}.")
