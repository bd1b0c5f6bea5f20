"""Where workers leave their events, so that a cluster needs no storage shared for training."""

from prpd_batch.errors import PrpdError
from prpd_batch.learn.plan import Checkpoint, Event, Fitted


class Mailbox:
    """A Ray actor beside the driver. It outlives the workers, and tells new ones where to start."""

    def __init__(self, checkpoints: dict[str, bytes]) -> None:
        self._checkpoints = checkpoints
        self._finished: set[str] = set()
        self._unread: list[Event | PrpdError] = []

    def post(self, event: Event | PrpdError) -> None:
        self._unread.append(event)
        if isinstance(event, Checkpoint):
            self._checkpoints[event.kind] = event.state
        elif isinstance(event, Fitted):
            self._finished.add(event.kind)
            self._checkpoints.pop(event.kind, None)

    def collect(self) -> list[Event | PrpdError]:
        unread, self._unread = self._unread, []
        return unread

    def progress(self) -> tuple[set[str], dict[str, bytes]]:
        """The kinds that are finished, and the latest checkpoint of the others."""
        return self._finished, self._checkpoints
