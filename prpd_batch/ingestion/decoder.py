"""When decoding spreads from threads to processes.

Half of a small recording's time is Python's, and most of a table's, so threads alone fill little
more than one core. But a process takes most of a second to start.
"""

import time
from functools import partial

from prpd_batch.engines.sidecars import Sidecars
from prpd_batch.ingestion.decode import Decoded, decode_all, rehearse
from prpd_batch.ingestion.inventory import Item, Request
from prpd_batch.locations import is_local
from prpd_batch.pd.compiled import is_first_use

MANY_RECORDINGS, _LONG_S = 1000, 2.0
_MOST_SIDECARS = 7  # this process writes the rows of no more


class Decoder:
    """For the threads of one process. A remote archive's time goes in waiting, so it has none."""

    def __init__(self, request: Request, threads: int) -> None:
        self._sidecars = Sidecars(partial(decode_all, request.archive, request.scales))
        self._count = min(threads - 1, _MOST_SIDECARS) * is_local(request.archive.root)
        self._began_s = time.monotonic()

    def __call__(self, items: list[Item]) -> list[Decoded]:
        if time.monotonic() - self._began_s > _LONG_S:
            self._sidecars.start(self._count, rehearse)
        return self._sidecars(items)

    def expect(self, recordings: int) -> None:
        self._began_s = time.monotonic()
        # At first use, a sidecar compiles what the threads will need last.
        if recordings >= MANY_RECORDINGS or (recordings and is_first_use()):
            self._sidecars.start(self._count, rehearse)

    def close(self) -> None:
        self._sidecars.close()
