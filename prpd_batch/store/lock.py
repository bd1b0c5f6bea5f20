"""The lock that keeps commits to a folder apart. It is never taken from a live holder."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from prpd_batch.errors import DamagedError, StoreBusyError

FOLDER = "locks"
WAIT_S = 60.0


class CommitLock:
    """Two locks. The kernel's ends with its holder, but on NFS or Lustre it may be local to one
    host. The strict one holds across hosts, but outlasts a killed holder. A thread may nest them.
    """

    def __init__(self, location: str) -> None:
        self._location, self._folder = location, Path(location, FOLDER)
        self._on_host = filelock.FileLock(self._folder / "host")
        self._on_all = filelock.StrictSoftFileLock(self._folder / "all")

    @contextmanager
    def held(self, *, mend: bool = False) -> Iterator[None]:
        """`mend` clears a claim that cannot be read, as a power cut leaves it."""
        try:
            with self._on_host.acquire(WAIT_S):
                if not self._on_all.is_locked:
                    self._clear_dead_claims(mend)
                with self._on_all.acquire(WAIT_S):
                    yield
        except filelock.SoftFileLockProtocolError as error:
            raise DamagedError(f"its lock ({error.reason})") from error
        except filelock.Timeout:
            raise self._busy() from None

    def _clear_dead_claims(self, mend: bool) -> None:
        """Whoever on this host made a claim has let go of the kernel's lock, and so has ended."""
        try:
            for claim in self._on_all.claims:
                if claim.hostname.partition("?")[0] == socket.gethostname():
                    self._on_all.force_break(claim.name)
        except filelock.SoftFileLockProtocolError as error:
            if not (mend and error.claim_name):
                raise
            self._on_all.force_break(error.claim_name)
            self._clear_dead_claims(mend)
        if self._on_all.lock_path_occupant:  # the file holds a constant, and excludes no claim
            Path(self._on_all.lock_file).unlink(missing_ok=True)

    def _busy(self) -> StoreBusyError:
        message = f"Another job is writing to {self._location}. Try again later."
        with suppress(filelock.SoftFileLockProtocolError):
            for claim in self._on_all.claims[:1]:
                message += (
                    f" It is process {claim.pid} on {claim.hostname}. "
                    f"If that has ended, delete {self._folder}."
                )
        return StoreBusyError(message)
