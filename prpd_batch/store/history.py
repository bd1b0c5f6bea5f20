"""Expiring old commits and deleting what only they used."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from prpd_batch.locations import is_local
from prpd_batch.store.repository import BRANCH, LOCK_NAME, PRUNE_MESSAGE, Store

KEEP_COMMITS = 3
_S3_SKEW = timedelta(minutes=15)  # S3 refuses a client whose clock is further out


def expire(store: Store, keep: timedelta) -> tuple[int, int]:
    """Returns the number of commits expired and of bytes freed.

    The last few commits stay for readers that have them open, and so does the store as it was
    `keep` ago, with all that followed, if it is that old.
    """
    repository = store.repository
    with store.explained(), store.locked():
        history = [c for c in repository.ancestry(branch=BRANCH) if c.message != PRUNE_MESSAGE]
        oldest_kept = history[:KEEP_COMMITS][-1].written_at
        then = datetime.now(UTC) - keep
        earlier = (commit.written_at for commit in history if commit.written_at <= then)
        oldest_kept = min(oldest_kept, next(earlier, oldest_kept))
        # A write that is open now sees this commit and starts again, so its chunks may go.
        # One that opens later makes its chunks after `started`, by the storage's own clock.
        started = _storage_time(store)
        repository.writable_session(BRANCH).commit(PRUNE_MESSAGE, allow_empty=True)
        expired = repository.expire_snapshots(oldest_kept)
        freed = repository.garbage_collect(min(oldest_kept, started)).bytes_deleted
        return len(expired), freed + _delete_backups(store)


def _storage_time(store: Store) -> datetime:
    if is_local(store.location):
        return datetime.fromtimestamp(Path(store.location, LOCK_NAME).stat().st_mtime, UTC)
    return datetime.now(UTC) - _S3_SKEW


def _delete_backups(store: Store) -> int:
    """Icechunk copies its index at every commit, and never deletes the copies."""
    if not is_local(store.location):
        return 0
    backups = Path(store.location, "overwritten").iterdir()
    old = sorted(backups, key=lambda path: path.stat().st_mtime)[:-KEEP_COMMITS]
    freed = sum(path.stat().st_size for path in old)
    for path in old:
        path.unlink()
    return freed
