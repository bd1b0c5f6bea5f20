"""Every failure that a user can act on, with the exit code that it earns."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

EXIT_REJECTED = 3


class PrpdError(Exception):
    """The job failed. The message names the cause and the way out."""

    exit_code = 1


class UsageError(PrpdError):
    """An argument, the manifest or the catalog is wrong."""

    exit_code = 2


class StoreBusyError(PrpdError):
    """Another writer has the store. Nothing was lost, and a later run will succeed."""

    exit_code = 75


class DamagedError(PrpdError):
    """Part of the store is not as it was written. The argument names the part."""

    def __str__(self) -> str:
        return f"The store is damaged, in {self.args[0]}. Run `prpd-batch verify --repair`."


class RejectedError(PrpdError):
    """One recording cannot be read. `reason` is a short fixed name, such as `count_mismatch`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Rejection:
    """A file, folder or zip of an archive that could not be read."""

    path: str
    reason: str
    message: str
    archive: str = ""
    since: datetime | None = None  # when the store first noted it

    def __str__(self) -> str:
        return f"{self.path} [{self.reason}]: {self.message}"


def some_of(names: Sequence[str], most: int = 3, *, total: int = 0) -> str:
    """For a message: `a, b, c and 12 more`. `names` may be only the first of a `total`."""
    others = max(total, len(names)) - len(names[:most])
    more = f" and {others:,} more" if others else ""
    return ", ".join(names[:most]) + more
