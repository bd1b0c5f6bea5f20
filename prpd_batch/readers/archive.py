"""Listing and opening an archive's files: in a folder or at an fsspec URL, and inside zips."""

import errno
import os
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from io import BufferedIOBase, BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

from prpd_batch.errors import PrpdError, RejectedError, Rejection
from prpd_batch.locations import forbid_metadata_requests, is_local
from prpd_batch.readers.protocol import File

_MAX_EXPANSION, _HARMLESS_BYTES = 100, 2**30
_NO_DIGIT = re.compile(r"\D")


class Folder(NamedTuple):
    """What is listed in one go: a folder's own files, a share of a large one's, or a zip's."""

    prefix: str = ""  # its path and a slash; empty for the root
    parents: tuple[tuple[int, int], ...] = ()  # their devices and inodes
    share: tuple[int, int] = (0, 1)  # which, of how many
    container: File | None = None

    def holds(self, name: str) -> bool:
        """The files of one recording have the same digits in their stems, and so one share."""
        which, shares = self.share
        stem = name.rpartition(".")[0]
        return shares == 1 or zlib.crc32(_NO_DIGIT.sub("", stem).encode()) % shares == which


@dataclass
class Listing:
    files: dict[str, File] = field(default_factory=dict)
    faults: list[Rejection] = field(default_factory=list)
    folders: list[Folder] = field(default_factory=list)  # that these are from
    pending: list[Folder] = field(default_factory=list)  # to be listed yet, with all under them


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

    def list(
        self,
        skip: str = "",
        folders: Sequence[Folder] = (Folder(),),
        *,
        deep: bool = True,
        enough: int = sys.maxsize,
        largest: int = sys.maxsize - 1,
    ) -> Listing:
        """The files in `folders`, but for those under `skip`. A zip stands for its members.

        It stops after `enough` files. A folder of more than `largest` is taken in shares.
        """
        self.require()
        listing, pending = Listing(), [*folders][::-1]
        while pending and len(listing.files) < enough:
            folder, below = pending.pop(), []
            if folder.container:
                self._list_zip(folder.container, listing)
            for found in () if folder.container else self._scan(folder, skip, largest):
                if isinstance(found, Folder):
                    below.append(found)
                elif isinstance(found, Rejection):
                    listing.faults.append(found)
                elif found.path[-4:].lower() == ".zip" and not is_hidden(found.path):
                    below.append(Folder(f"{found.path}/", container=found))
                else:
                    listing.files[found.path] = found
            listing.folders += [folder] * all(one.prefix != folder.prefix for one in below)
            pending += sorted(below, key=lambda one: one.prefix)[::-1] * deep
        listing.pending = pending[::-1]
        return listing

    def at_root(self, is_wanted: Callable[[str], bool]) -> dict[str, File]:
        """The files at the root whose names are wanted."""
        if not self._local:
            found = (one for one in self._scan_remote("", "") if isinstance(one, File))
            return {file.path: file for file in found if is_wanted(file.path)}
        with os.scandir(self.root) as scan:
            wanted = (entry for entry in scan if is_wanted(entry.name) and entry.is_file())
            return {entry.name: _local_file(entry.name, entry.stat()) for entry in wanted}

    def siblings(self, name: str) -> dict[str, File]:
        """The files at the root that share the stem or the suffix of this name."""

        def is_related(other: str) -> bool:
            pairs = zip(other.lower().rpartition("."), name.lower().rpartition("."), strict=True)
            return sum(one == two for one, two in pairs) > 1

        try:
            return self.at_root(is_related)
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

    def _scan(self, folder: Folder, skip: str, largest: int) -> Iterator[File | Folder | Rejection]:
        prefix = folder.prefix
        if not self._local:
            yield from self._scan_remote(prefix, skip)
            return
        try:
            with os.scandir(f"{self.root}/{prefix}") as scan:
                if folder.share[1] > 1:
                    entries, more = [entry for entry in scan if folder.holds(entry.name)], 0
                else:
                    entries, more = [*islice(scan, largest)], sum(1 for _ in scan)
            here = os.stat(f"{self.root}/{prefix}")  # noqa: PTH116
        except OSError as error:
            if not prefix:
                raise PrpdError(f"Cannot list {self.root}: {error.strerror}.") from error
            yield _fault(prefix[:-1], error)
            return
        if (here.st_dev, here.st_ino) in folder.parents:
            yield Rejection(prefix[:-1], "link_loop", "it links to a folder that holds it.")
            return
        if more:
            shares = more // largest + 2
            yield from (folder._replace(share=(which, shares)) for which in range(shares))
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
                yield Folder(f"{path}/", (*folder.parents, (here.st_dev, here.st_ino)))

    def _scan_remote(self, prefix: str, skip: str) -> Iterator[File | Folder]:
        """A folder at the root is listed with all under it, since each request is slow."""
        start = self._remote._strip_protocol(self.root).rstrip("/") + "/"
        if prefix:
            found = self._remote.find(f"{self.root}/{prefix}", detail=True).values()
        else:
            found = self._remote.ls(self.root, detail=True)
        self._remote.invalidate_cache()
        for info in found:
            path = (name := info["name"]).removeprefix(start)
            if (
                not path
                or not name.startswith(start)
                or f"{self.root}/{path}/".startswith(f"{skip}/")
            ):
                continue
            if info["type"] == "directory" and not prefix:
                yield Folder(path.rstrip("/") + "/")
            elif not name.endswith("/"):
                # A web server's index gives names alone.
                yield _remote_file(path, self._remote.info(name) if info["size"] is None else info)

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
