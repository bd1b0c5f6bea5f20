"""Opening the store, and changing it in whole commits."""

import atexit
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import filelock
import icechunk

from prpd_batch.errors import PrpdError, StoreBusyError, UsageError
from prpd_batch.locations import absolute, forbid_metadata_requests, is_local
from prpd_batch.pd.inputs import PREPROCESSING
from prpd_batch.store.migration import FORMAT_VERSION, migrate
from prpd_batch.store.patterns import IMAGES, PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.snapshot import Snapshot

BRANCH = "main"
PRUNE_MESSAGE = "Prune"
LOCK_NAME = "commit.lock"
_LOCK_WAIT_S, _LOCK_TRY_S = 60, 3
_ATTEMPTS = 4


class Store:
    """A store at a path or an s3:// URL."""

    def __init__(self, location: str | os.PathLike[str], *, create: bool = False) -> None:
        _prepare_icechunk()
        self.location = absolute(location)
        with self.explained():
            storage = _storage(self.location, create)
            if storage is not None and create and not icechunk.Repository.exists(storage):
                self._create(storage)
            if storage is None or not icechunk.Repository.exists(storage):
                raise UsageError(
                    f"There is no store at {self.location}. "
                    "Name one with --store, or make one with `prpd-batch ingest ARCHIVE`."
                )
            self.repository = icechunk.Repository.open(storage)
            if self.read().group("") is None:
                self.write("Create the store", _lay_out)
            self._check_version()

    @classmethod
    def require_shared(cls, location: str, snapshot: Snapshot) -> None:
        """On a worker: fail unless `location` is the store that `snapshot` came from."""
        try:
            cls(location).repository.lookup_snapshot(snapshot.base)
        except (UsageError, icechunk.SnapshotNotFoundError):
            raise PrpdError(
                f"The worker on {socket.gethostname()} does not see the store at {location}. "
                "Put the store where every worker has it under the same path, or on S3."
            ) from None

    def read(self) -> Snapshot:
        """The latest commit. Later ones do not change what it shows."""
        return Snapshot(self.repository.readonly_session(BRANCH))

    def write[T](self, message: str, change: Callable[[Snapshot], T]) -> T:
        """Commit all that `change` does, or nothing.

        If another writer changed the same things meanwhile, `change` is called again on top of
        that writer's work.
        """
        if change is not migrate and self.read().format_version == 1:
            self.write("Upgrade the store's format", migrate)
        with self.explained():
            for _ in range(_ATTEMPTS):
                session = self.repository.writable_session(BRANCH)
                result = change(Snapshot(session))
                if not session.has_uncommitted_changes or self._commit(session, message):
                    return result
        raise self._busy()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude other commits. File systems need this; S3 has conditional writes."""
        if not is_local(self.location):
            yield
            return
        # A lease holds across hosts on NFS and Lustre, where flock may be local to one node.
        marker = Path(self.location, LOCK_NAME)
        lease = filelock.SoftFileLease(marker)
        for _ in range(_LOCK_WAIT_S // _LOCK_TRY_S):
            try:
                held = lease.acquire(_LOCK_TRY_S)
            except filelock.Timeout:
                # Killed between making the marker and signing it: filelock never reclaims that.
                with suppress(FileNotFoundError):
                    if (
                        not (status := marker.stat()).st_size
                        and time.time() - status.st_mtime > _LOCK_TRY_S
                    ):
                        marker.unlink()
            else:
                with held:
                    yield
                return
        raise self._busy()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure of the storage into a message."""
        try:
            yield
        except icechunk.IcechunkError as error:
            if "No space left" in str(error) or "quota exceeded" in str(error).lower():
                cause = "its disk is full. Free some space and run again"
            else:
                cause = " ".join(str(error).split("context:")[0].split())
            raise PrpdError(
                f"Cannot use the store at {self.location}: {cause}. What was committed is kept."
            ) from error

    def _commit(self, session: icechunk.Session, message: str) -> bool:
        base = session.snapshot_id
        with self.locked():
            while True:
                try:
                    session.commit(message)
                    return True
                except icechunk.ConflictError:
                    pass
                for commit in self.repository.ancestry(branch=BRANCH):
                    if commit.id == base:
                        break
                    if commit.message == PRUNE_MESSAGE:  # it may have deleted our new chunks
                        return False
                try:
                    session.rebase(icechunk.ConflictDetector())
                except icechunk.RebaseFailedError:
                    return False

    def _create(self, storage: icechunk.Storage) -> None:
        # With split manifests a commit rewrites the references of the newest shards alone.
        splitting = icechunk.ManifestSplittingConfig.from_dict(
            {
                icechunk.ManifestSplitCondition.path_matches("^/patterns/"): {
                    icechunk.ManifestSplitDimCondition.Axis(0): 2048
                }
            }
        )
        config = icechunk.RepositoryConfig(
            manifest=icechunk.ManifestConfig(splitting=splitting), inline_chunk_threshold_bytes=2048
        )
        with self.locked():
            try:
                icechunk.Repository.create(storage, config, check_clean_root=False)
            except icechunk.IcechunkError:
                if not icechunk.Repository.exists(storage):
                    raise

    def _check_version(self) -> None:
        version = self.read().attrs("").get("format_version")
        if not isinstance(version, int):
            raise UsageError(f"{self.location} is an Icechunk repository of another program.")
        if version > FORMAT_VERSION:
            raise PrpdError(
                f"The store at {self.location} has format {version}, and this prpd-batch reads "
                f"up to format {FORMAT_VERSION}. Upgrade prpd-batch."
            )

    def _busy(self) -> StoreBusyError:
        return StoreBusyError(f"Another job is writing to {self.location}. Try again later.")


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
        if not create:
            return None
        folder.mkdir(parents=True, exist_ok=True)
        ours = ("repo", "snapshots", "transactions", "overwritten", LOCK_NAME, "lost+found", ".")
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
