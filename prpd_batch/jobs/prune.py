"""Give back the space that old versions of the store take."""

from dataclasses import dataclass
from datetime import timedelta

from prpd_batch.catalog import store_location
from prpd_batch.errors import UsageError
from prpd_batch.locations import Location
from prpd_batch.store.checkpoints import delete_abandoned_checkpoints
from prpd_batch.store.history import expire
from prpd_batch.store.repository import Store

MAX_KEEP_DAYS = 36_500
_CHECKPOINTS_KEPT = timedelta(days=7)


@dataclass(frozen=True)
class Pruned:
    expired_commits: int
    freed_bytes: int

    def summary(self) -> str:
        return (
            f"Expired {self.expired_commits:,} commits and freed {self.freed_bytes / 1e6:,.1f} MB"
        )


def prune(*, keep_days: float = 1.0, store: Location | None = None) -> Pruned:
    """Expire old commits. Nothing that the store shows today is touched."""
    if not 0 <= keep_days <= MAX_KEEP_DAYS:
        raise UsageError(f"--keep-days must be from 0 to {MAX_KEEP_DAYS}, not {keep_days}.")
    opened = Store(store_location(store))
    delete_abandoned_checkpoints(opened, _CHECKPOINTS_KEPT)
    return Pruned(*expire(opened, timedelta(days=keep_days)))
