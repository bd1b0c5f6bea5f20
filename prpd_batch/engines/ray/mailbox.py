"""Where workers take tasks and leave events, so that a cluster needs no shared storage."""

from collections.abc import Container, Iterable
from dataclasses import replace

from prpd_batch.errors import PrpdError
from prpd_batch.learn.plan import Checkpoint, Event, Task


class Mailbox:
    """A Ray actor beside the driver. It outlives the workers, and tells new ones where to start."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._unfinished = {task.name: task for task in tasks}
        self._unread: list[Event | PrpdError] = []

    def take(self, rank: int, done: Container[str]) -> Task | None:
        """A task that is this rank's already, or else the first that is nobody's."""
        tasks = [task for name, task in self._unfinished.items() if name not in done]
        own = [task for task in tasks if rank in task.ranks]
        own += [replace(task, ranks=(rank,)) for task in tasks if not task.ranks]
        if not own:
            return None
        self._unfinished[own[0].name] = own[0]
        return own[0]

    def post(self, event: Event | PrpdError) -> None:
        self._unread.append(event)
        if isinstance(event, Checkpoint) and event.final:
            self._unfinished.pop(event.task, None)
        elif isinstance(event, Checkpoint) and (task := self._unfinished.get(event.task)):
            self._unfinished[event.task] = replace(task, checkpoint=event.state)

    def collect(self) -> list[Event | PrpdError]:
        unread, self._unread = self._unread, []
        return unread
