"""Spare copies of a folder's files, which also show when one is damaged.

Icechunk neither syncs its files nor checksums those that say where chunks are. So each commit gets
`spares/<id>.zip` before it is published. That holds the digests of its snapshot and manifests, and
a copy of every new file but images, which the archive can give again. `spares/repo.zip` holds
Icechunk's one changing file, `repo`, as of the last commit that was reported.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

import xxhash

from prpd_batch.errors import DamagedError
from prpd_batch.locations import replacing

FOLDER, REPO, BACKUPS = "spares", "repo", "overwritten"
UNREADABLE = "unreadable"  # in place of the message of a commit of which nothing is whole
_DIGESTS = "digests.json"
_EXPIRED = "-expired"  # ends the name of a bundle that is kept only for its chunks
_SMALL_BYTES, _MOST_KEPT = 2**22, 0.75
# What zipfile raises, by where the damage lies.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
    ValueError,
    OSError,
)


class Spares:
    """Files are named by their path under the store's root."""

    def __init__(self, location: str) -> None:
        self.root = Path(location)
        self._checked: set[str] = set()  # files never change, so once is enough

    def seal(
        self, commit: str, parent: str, index: Iterable[str], chunks: Mapping[str, bool]
    ) -> None:
        """Put a commit on the disk. `index` is its snapshot and all its manifests, and `chunks`
        says of each new chunk whether to keep a copy.
        """
        known = self.digests(parent)
        digests = {file: known.get(file) or _digest(self._read(file)) for file in index}
        log = [file for file in [f"transactions/{commit}"] if (self.root / file).exists()]
        new = [*(file for file in digests if file not in known), *log]
        self.sync([*new, *chunks])
        with self._writing(commit) as bundle:
            bundle.writestr(_DIGESTS, json.dumps(digests))
            for file in [REPO, *new, *(file for file, is_kept in chunks.items() if is_kept)]:
                with suppress(FileNotFoundError):  # `verify` reports it
                    bundle.write(self.root / file, file)

    def publish(self) -> None:
        """Put `repo` on the disk, after it has changed."""
        self.sync([REPO])
        with self._writing(REPO) as bundle:
            bundle.write(self.root / REPO, REPO)

    def sync(self, files: Collection[str]) -> None:
        paths = [self.root / file for file in files]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(_fsync, [*paths, *{path.parent for path in paths}, self.root]))

    def digests(self, commit: str) -> dict[str, str]:
        """None for a commit that has no spares: one of format 1, or by another program."""
        if not self._bundle(commit).exists():
            return {}
        text = self._member(self._bundle(commit), _DIGESTS)
        if text is None and self.is_damaged(commit):
            raise DamagedError(f"{FOLDER}/{commit}.zip")
        return dict(json.loads(text or "{}"))

    def check(self, commit: str, only: Collection[str] | None = None) -> None:
        """Raise unless its snapshot and manifests are as they were written."""
        if only is None and commit in self._checked:
            return
        for file, digest in self.digests(commit).items():
            if file not in self._checked and (only is None or file in only):
                if _digest(self._read(file)) != digest:
                    raise DamagedError(file)
                self._checked.add(file)
        if only is None:
            self._checked.add(commit)

    def check_repo(self) -> None:
        """It is as it was published, or Icechunk has since moved that version to its backups."""
        published = self._member(self._bundle(REPO), REPO)
        if published in (None, self._read(REPO)):
            return
        if not self._exists(REPO) or published not in map(self._read, self._backups()):
            raise DamagedError(REPO)

    def earlier_repos(self) -> Iterator[tuple[bytes, str | None]]:
        """Versions of `repo`, newest first, each with any commit that it was about to publish."""
        for bundle in [self._bundle(REPO), *self.bundles()]:
            if not bundle.stem.endswith(_EXPIRED) and (content := self._member(bundle, REPO)):
                yield content, None if bundle.stem == REPO else bundle.stem
        yield from ((self._read(file), None) for file in self._backups())

    def bundles(self) -> list[Path]:
        """Those of commits, newest first."""
        found = set((self.root / FOLDER).glob("[!.]*.zip")) - {self._bundle(REPO)}
        return sorted(found, key=lambda path: path.stat().st_mtime_ns, reverse=True)

    def is_damaged(self, name: str) -> bool:
        """Whether the spares of a commit, or of `repo`, are there but cannot all be read."""
        try:
            with zipfile.ZipFile(self._bundle(name)) as bundle:
                return bundle.testzip() is not None
        except FileNotFoundError:
            return False
        except PermissionError:
            raise
        except _ZIP_ERRORS:
            return True

    def unreadable_after(self, commits: Collection[str]) -> list[str]:
        """A line for each commit that was written after all of these, and whose spares are lost."""
        later = takewhile(lambda bundle: bundle.stem not in commits, self.bundles())
        times = [bundle.stat().st_mtime for bundle in later if self.is_damaged(bundle.stem)]
        return [
            f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S} UTC: {UNREADABLE}" for t in times
        ]

    def differing(self, bundle: Path, needed: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """The files that differ from their copy, or are `needed` and gone, each with that copy."""
        for file, copy in _members(bundle):
            is_live = file in needed or (self.root / file).exists()
            if is_live and file not in (REPO, _DIGESTS) and copy != self._read(file):
                yield file, copy

    def restore(self, file: str, content: bytes) -> None:
        with replacing(self.root / file) as draft:
            draft.write_bytes(content)
            _fsync(draft)
        self.sync([file])

    def rewrite(self, bundle: Path, needed: Collection[str]) -> None:
        """Keep the copies that are whole, of files that are `needed` or still there."""
        is_kept = self._exists(f"snapshots/{bundle.stem}")
        members = (
            (file, copy)
            for file, copy in _members(bundle)
            if file in needed or (is_kept if file in (REPO, _DIGESTS) else self._exists(file))
        )
        written = bundle.stat().st_mtime_ns
        with self._writing(bundle.stem) as smaller:
            for file, copy in members:
                smaller.writestr(file, copy)
        os.utime(bundle, ns=(written, written))
        if not smaller.namelist():
            bundle.unlink()

    def unseal(self, commit: str) -> None:
        """Have the commit after this one copy everything afresh."""
        self._bundle(commit).unlink(missing_ok=True)

    def tidy(self, needed: Collection[str]) -> int:
        """Drop the copies of files that were collected. Returns the bytes freed.

        A large bundle is written again only once that frees a fair part of it.
        """
        before = self._size()
        for path in self.bundles():
            with suppress(*_ZIP_ERRORS):
                with zipfile.ZipFile(path) as bundle:
                    sizes = {one.filename: one.file_size for one in bundle.infolist()}
                gone = [f for f in sizes if not (f in needed or f == _DIGESTS or self._exists(f))]
                kept = sum(sizes.values()) - sum(sizes[file] for file in gone)
                if gone and kept < max(_SMALL_BYTES, _MOST_KEPT * sum(sizes.values())):
                    self.rewrite(path, needed)
                elif f"snapshots/{path.stem}" in gone:
                    path.rename(self._bundle(path.stem + _EXPIRED))
        for draft in (self.root / FOLDER).glob(".*"):
            draft.unlink()
        return before - self._size()

    def _size(self) -> int:
        return sum(path.stat().st_size for path in (self.root / FOLDER).iterdir())

    def _exists(self, file: str) -> bool:
        return (self.root / file).exists()

    def _bundle(self, name: str) -> Path:
        return self.root / FOLDER / f"{name}.zip"

    def _backups(self) -> list[str]:
        """Icechunk names them so that the newest sorts first."""
        return sorted(f"{BACKUPS}/{path.name}" for path in (self.root / BACKUPS).glob("repo.*"))

    def _read(self, file: str) -> bytes:
        try:
            return (self.root / file).read_bytes()
        except FileNotFoundError:
            return b""

    @staticmethod
    def _member(path: Path, name: str) -> bytes | None:
        try:
            with zipfile.ZipFile(path) as bundle:
                return bundle.read(name)
        except PermissionError:
            raise
        except _ZIP_ERRORS:
            return None

    @contextmanager
    def _writing(self, name: str) -> Iterator[zipfile.ZipFile]:
        with replacing(self._bundle(name)) as draft:
            with zipfile.ZipFile(draft, "w", strict_timestamps=False) as bundle:
                yield bundle
            _fsync(draft)
        _fsync(draft.parent)


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    """Those that are whole."""
    with suppress(*_ZIP_ERRORS), zipfile.ZipFile(path) as bundle:
        for name in bundle.namelist():
            with suppress(*_ZIP_ERRORS):
                yield name, bundle.read(name)


def _digest(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def _fsync(path: Path) -> None:
    with suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
