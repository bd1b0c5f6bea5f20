"""Raise, update and close alarms, with no pages."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from prpd_batch.alarms.assessment import assess_and_write
from prpd_batch.alarms.ledger import by_risk
from prpd_batch.alarms.records import Alarm
from prpd_batch.alarms.wording import alarm_lines
from prpd_batch.catalog import load_catalog, store_location
from prpd_batch.locations import Location
from prpd_batch.store.repository import Store


@dataclass(frozen=True)
class AlarmUpdate:
    model: str
    assets: int
    open: int
    acknowledged: int
    announced: list[Alarm]  # raised or worsened by this update
    closed: list[Alarm]
    caveats: list[str]

    def summary(self) -> str:
        head = (
            f"{self.assets:,} assets have {self.open:,} open alarms: "
            f"{len(self.announced):,} are new or worse, and {len(self.closed):,} have closed."
        )
        return "\n".join([*self.caveats, head, *alarm_lines(self.announced)])


def update_alarms(
    *, model: str | None = None, now: datetime | None = None, store: Location | None = None
) -> AlarmUpdate:
    """Raise, update and close alarms. `now`, by default the present, decides what is overdue."""
    done = assess_and_write(Store(store_location(store)), load_catalog().alarms, model, now)
    told, earlier = attrgetter("state", "changed", "news"), done.earlier
    changed = [a for n, a in done.alarms.items() if n not in earlier or told(a) != told(earlier[n])]
    states = Counter(alarm.state for alarm in done.alarms.values())
    return AlarmUpdate(
        model=done.basis.model,
        assets=len(done.outlines),
        open=states["open"],
        acknowledged=states["acknowledged"],
        announced=by_risk(alarm for alarm in changed if alarm.state == "open"),
        closed=by_risk(alarm for alarm in changed if alarm.state == "closed"),
        caveats=done.caveats(),
    )
