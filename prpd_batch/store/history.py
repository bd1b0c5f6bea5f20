"""Expiring old commits and deleting what only they used."""

import os
import tempfile
from datetime import UTC, datetime, timedelta

from prpd_batch.locations import is_local
from prpd_batch.store.repository import PRUNE_MESSAGE, Store
from prpd_batch.store.snapshot import Snapshot

KEEP_COMMITS = 3
_S3_SKEW = timedelta(minutes=15)  # S3 refuses a client whose clock is further out


def expire(store: Store, keep: timedelta) -> tuple[int, int]:
    """Returns the number of commits expired and of bytes freed.

    The last few commits stay for readers that have them open, and so does the store as it was
    `keep` ago, with all that followed, if it is that old.
    """
    repository = store.repository
    store.upgrade()  # too long to hold the lock for
    with store.explained(), store.locked():
        history = [c for c in store.history() if c.message != PRUNE_MESSAGE]
        oldest_kept = history[:KEEP_COMMITS][-1].written_at
        then = datetime.now(UTC) - keep
        earlier = (commit.written_at for commit in history if commit.written_at <= then)
        oldest_kept = min(oldest_kept, next(earlier, oldest_kept))
        # A write that is open now sees this commit and starts again, so its chunks may go.
        # One that opens later makes its chunks after `started`, by the storage's own clock.
        started = _storage_time(store)
        store.write(PRUNE_MESSAGE, Snapshot.touch)
        expired = repository.expire_snapshots(oldest_kept)
        store.publish()  # before any file goes that the published list of commits names
        freed = repository.garbage_collect(min(oldest_kept, started)).bytes_deleted
        store.publish()
        if store.spares:
            freed += store.spares.tidy(store.read().files())
        return len(expired), freed


def _storage_time(store: Store) -> datetime:
    if is_local(store.location):
        with tempfile.TemporaryFile(dir=store.location) as probe:
            return datetime.fromtimestamp(os.fstat(probe.fileno()).st_mtime, UTC)
    return datetime.now(UTC) - _S3_SKEW
