"""Opening the store, and changing it in whole commits."""

import atexit
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlsplit

import icechunk

from prpd_batch.errors import DamagedError, PrpdError, StoreBusyError, UsageError
from prpd_batch.locations import absolute, forbid_metadata_requests, is_local
from prpd_batch.pd.inputs import PREPROCESSING
from prpd_batch.store import lock, spares
from prpd_batch.store.checksums import cause_of, shows_damage
from prpd_batch.store.lock import CommitLock
from prpd_batch.store.migration import FORMAT_VERSION, migrate
from prpd_batch.store.patterns import IMAGES, PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.spares import Spares

_log = logging.getLogger(__name__)

BRANCH = "main"
PRUNE_MESSAGE = "Prune"
_REWOUND_BRANCH = "rewound"
_ATTEMPTS = 4


class Store:
    """A store at a path or an s3:// URL."""

    def __init__(
        self, location: str | os.PathLike[str], *, create: bool = False, check: bool = True
    ) -> None:
        """Without `check`, its newest commit is not looked at, and may be damaged."""
        _prepare_icechunk()
        self.location = absolute(location)
        # An object store keeps its own copies and checksums, and has conditional writes.
        self.spares = Spares(self.location) if is_local(self.location) else None
        self._folder = self.location if self.spares else ""
        self._lock = CommitLock(self.location) if self.spares else None
        with self.explained():
            if self.spares:
                self.spares.check_repo()
            storage = _storage(self.location, create)
            if storage is not None and create and not icechunk.Repository.exists(storage):
                self._create(storage)
            if storage is None or not icechunk.Repository.exists(storage):
                raise UsageError(
                    f"There is no store at {self.location}. "
                    "Name one with --store, or make one with `prpd-batch ingest ARCHIVE`."
                )
            self.repository = icechunk.Repository.open(storage, _config())
            if check:
                self._check_version()

    @staticmethod
    def require_shared(location: str, snapshot: Snapshot) -> None:
        """On a worker: fail unless `location` is the store that `snapshot` came from."""
        try:
            _look_up(location, snapshot.base)
        except (UsageError, icechunk.SnapshotNotFoundError):
            raise PrpdError(
                f"The worker on {socket.gethostname()} does not see the store at {location}. "
                "Put the store where every worker has it under the same path, or on S3."
            ) from None

    def read(self, commit: str | None = None) -> Snapshot:
        """By default the latest commit. Later ones do not change what it shows."""
        with self.explained():
            commit = self._checked(commit or self.repository.lookup_branch(BRANCH))
            return Snapshot(self.repository.readonly_session(snapshot_id=commit), root=self._folder)

    def history(self) -> Iterator[icechunk.SnapshotInfo]:
        """The commits, newest first."""
        return self.repository.ancestry(branch=BRANCH)

    def write[T](self, message: str, change: Callable[[Snapshot], T]) -> T:
        """Commit all that `change` does, or nothing. It is on the disk when this returns.

        If another writer changed the same things meanwhile, `change` is called again on top of
        that writer's work.
        """
        self.upgrade()
        return self._write(message, change)

    def upgrade(self) -> None:
        """Bring a store of an older format to the present one."""
        if self.read().format_version == 1:
            _log.info("Upgrading the store to format %d. This copies it all, once.", FORMAT_VERSION)
            self._write("Upgrade the store's format", migrate)

    def _write[T](self, message: str, change: Callable[[Snapshot], T]) -> T:
        with self.explained():
            for _ in range(_ATTEMPTS):
                self._checked(self.repository.lookup_branch(BRANCH))
                session = self.repository.writable_session(BRANCH)
                base = self._checked(session.snapshot_id)
                try:
                    result = change(Snapshot(session, root=self._folder))
                except (PrpdError, icechunk.IcechunkError):
                    if self._was_pruned_since(base):  # which may have taken what it was reading
                        continue
                    raise
                if not session.has_uncommitted_changes or self._commit(session, message):
                    return result
        raise StoreBusyError(f"Another job is writing to {self.location}. Try again later.")

    def rewind[T](self, commit: str, message: str, change: Callable[[Snapshot], T]) -> T:
        """Drop all that followed `commit`, and commit `change` in its place, in one step."""
        repository = self.repository
        with self.explained(), self.locked():
            if _REWOUND_BRANCH in repository.list_branches():
                repository.delete_branch(_REWOUND_BRANCH)
            repository.create_branch(_REWOUND_BRANCH, commit)
            snapshot = Snapshot(repository.writable_session(_REWOUND_BRANCH))
            _lay_out(snapshot)
            migrate(snapshot)
            result = change(snapshot)
            snapshot.touch()
            repository.reset_branch(BRANCH, self._flush(snapshot.session, message))
            repository.delete_branch(_REWOUND_BRANCH)
            self.publish()
        return result

    def locked(self) -> AbstractContextManager[None]:
        """Exclude other commits."""
        return self._lock.held() if self._lock else nullcontext()

    def publish(self) -> None:
        """Under the lock, after any change to the repository's list of commits."""
        if self.spares:
            self.spares.publish()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure of the storage into a message."""
        try:
            yield
        except icechunk.IcechunkError as error:
            if "No space left" in str(error) or "quota exceeded" in str(error).lower():
                cause = "its disk is full. Free some space and run again"
            elif shows_damage(error):
                raise DamagedError("its index") from error
            else:
                cause = cause_of(error)
            raise PrpdError(
                f"Cannot use the store at {self.location}: {cause}. What was committed is kept."
            ) from error

    def _checked(self, commit: str) -> str:
        if self.spares:
            self.spares.check(commit)
        return commit

    def _was_pruned_since(self, base: str) -> bool:
        since = takewhile(lambda commit: commit.id != base, self.history())
        return any(commit.message == PRUNE_MESSAGE for commit in since)

    def _commit(self, session: icechunk.Session, message: str) -> bool:
        with self.locked():
            while True:
                base = session.snapshot_id
                if self._checked(self.repository.lookup_branch(BRANCH)) != base:
                    # Prune may have deleted our new chunks, and a repair may have dropped the base.
                    if self._was_pruned_since(base) or all(c.id != base for c in self.history()):
                        return False
                    try:
                        session.rebase(icechunk.ConflictDetector())
                    except icechunk.RebaseFailedError:
                        return False
                if self.spares:
                    self.repository.reset_branch(BRANCH, self._flush(session, message))
                    self.publish()
                    return True
                with suppress(icechunk.ConflictError):
                    session.commit(message)
                    return True

    def _flush(self, session: icechunk.Session, message: str) -> str:
        """Write a commit that no reader sees yet, and put it on the disk."""
        parent, written = session.snapshot_id, session.status()
        commit = session.flush(message)
        if self.spares:
            snapshot = Snapshot(session)
            if self.spares.digests(parent):
                chunks = snapshot.chunks(chunk_numbers(written))
            else:
                chunks = snapshot.chunks(snapshot.array_paths())
            stacks = {stack.path for stack in IMAGES.values()}
            manifests = [f"manifests/{m.id}" for m in self.repository.list_manifest_files(commit)]
            files = {chunk.file: chunk.array not in stacks for chunk in chunks if chunk.file}
            self.spares.seal(commit, parent, [f"snapshots/{commit}", *manifests], files)
        return commit

    def _create(self, storage: icechunk.Storage) -> None:
        with self.locked():
            try:
                repository = icechunk.Repository.create(storage, _config(), check_clean_root=False)
            except icechunk.IcechunkError:
                if not icechunk.Repository.exists(storage):
                    raise
                return
            if self.spares:
                first = repository.lookup_branch(BRANCH)
                self.spares.sync([f"snapshots/{first}", f"transactions/{first}", "."])
                self.spares.publish()

    def _check_version(self) -> None:
        if self.read().group("") is None:
            self.write("Create the store", _lay_out)
        version = self.read().format_version
        if not isinstance(version, int):
            raise UsageError(f"{self.location} is an Icechunk repository of another program.")
        if version > FORMAT_VERSION:
            raise PrpdError(
                f"The store at {self.location} has format {version}, and this prpd-batch reads "
                f"up to format {FORMAT_VERSION}. Upgrade prpd-batch."
            )


@lru_cache(16)
def _look_up(location: str, commit: str) -> None:
    Store(location, check=False).repository.lookup_snapshot(commit)


def chunk_numbers(diff: icechunk.Diff) -> dict[str, set[int]]:
    """By array, the chunks that were written, along its first axis."""
    return {path[1:]: {sum(at[:1]) for at in some} for path, some in diff.updated_chunks.items()}


def _config() -> icechunk.RepositoryConfig:
    # With split manifests a commit rewrites the references of the newest chunks alone.
    named, rows = icechunk.ManifestSplitCondition, icechunk.ManifestSplitDimCondition.Axis(0)
    splits = {named.path_matches("^/patterns/"): {rows: 2048}, named.AnyArray(): {rows: 128}}
    manifest = icechunk.ManifestConfig(
        splitting=icechunk.ManifestSplittingConfig.from_dict(splits),  # type: ignore[arg-type]
        preload=icechunk.ManifestPreloadConfig(max_total_refs=0, max_arrays_to_scan=0),
    )
    # Every change leaves a copy of `repo` behind, for the log of operations. This keeps each small.
    return icechunk.RepositoryConfig(
        manifest=manifest, inline_chunk_threshold_bytes=2048, num_updates_per_repo_info_file=16
    )


@cache
def _prepare_icechunk() -> None:
    atexit.register(_wait_for_icechunk_threads)
    if "ICECHUNK_LOG" not in os.environ:
        # It warns that local commits can race, but `Store.locked` keeps them apart.
        icechunk.set_logs_filter("error")


def _wait_for_icechunk_threads() -> None:
    """A native thread that is still handing a result to Python at shutdown crashes the process."""
    for _ in range(200):
        if sys._current_frames().keys() <= {thread.ident for thread in threading.enumerate()}:
            return
        time.sleep(0.005)


def _storage(location: str, create: bool) -> icechunk.Storage | None:
    if is_local(location):
        folder = Path(location)
        if (folder / "repo").exists():
            return icechunk.local_filesystem_storage(location)
        if (folder / "manifests").exists() and (folder / "snapshots").exists():
            raise DamagedError(spares.REPO)
        if not create:
            return None
        folder.mkdir(parents=True, exist_ok=True)
        ours = (
            "repo",
            "snapshots",
            "transactions",
            spares.BACKUPS,
            spares.FOLDER,
            lock.FOLDER,
            "lost+found",
            ".",
        )
        if any(not child.name.startswith(ours) for child in folder.iterdir()):
            raise UsageError(f"{location} holds other files. Give the store a folder of its own.")
        return icechunk.local_filesystem_storage(location)
    url = urlsplit(location)
    if url.scheme != "s3":
        raise UsageError(f"A store is a folder or an s3:// URL, not {location}.")
    forbid_metadata_requests()
    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    return icechunk.s3_storage(
        bucket=url.netloc,
        prefix=url.path.strip("/"),
        endpoint_url=endpoint,
        allow_http=endpoint is not None,
        force_path_style=endpoint is not None,
        from_env=True,
    )


def _lay_out(snapshot: Snapshot) -> None:
    if snapshot.group("") is not None:
        return
    snapshot.set_attrs("", {"format_version": FORMAT_VERSION, "preprocessing": PREPROCESSING})
    for table in (RECORDINGS, PATTERNS):
        table.grow(snapshot)
    for stack in IMAGES.values():
        stack.create(snapshot)
    # Made now, so that jobs which add their first members side by side do not conflict.
    for group in ("models", "diagnoses", "reports"):
        snapshot.require_group(group)
