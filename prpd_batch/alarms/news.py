"""What a report has to tell: each change of an alarm, and each rejected file, once."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from prpd_batch.alarms.ledger import by_risk
from prpd_batch.alarms.records import Alarm
from prpd_batch.alarms.tables import ALARMS, read_alarms
from prpd_batch.errors import Rejection
from prpd_batch.store.recordings import RECORDINGS, read_rejections
from prpd_batch.store.snapshot import Snapshot

# The pages keep this much of the past, so that a second run does not wipe the morning's news.
_LATELY = timedelta(hours=24)
_ROWS_TOLD = "recordings_reported"  # the length of `recordings` at the last report


@dataclass(frozen=True)
class News:
    alarms: dict[int, Alarm]  # by row: changed lately, or not yet told of
    rejections: dict[int, Rejection]  # by row: all that stand
    recordings: range  # the rows added since the last report
    since: datetime

    @classmethod
    def of(cls, snapshot: Snapshot, now: datetime) -> "News":
        table, since = ALARMS.read(snapshot, ["changed", "reported"]), now - _LATELY
        is_news = (table["changed"] >= since.replace(tzinfo=None)) | ~table["reported"]
        added = range(_rows_told(snapshot), RECORDINGS.length(snapshot))
        return cls(
            read_alarms(snapshot, table.index[is_news]), read_rejections(snapshot), added, since
        )

    def in_state(self, state: str, *, told: bool | None = False) -> list[Alarm]:
        chosen = (alarm for alarm in self.alarms.values() if told in (None, alarm.reported))
        return by_risk(alarm for alarm in chosen if alarm.state == state)

    def rejected(self, *, lately: bool = False) -> list[Rejection]:
        return [
            file
            for row, file in self.rejections.items()
            if row in self.recordings or (lately and (file.since or self.since) >= self.since)
        ]

    def claim(self, snapshot: Snapshot) -> "News":
        """Note it as told. Returns the part that no overlapping report has told meanwhile."""
        untold = sorted(row for row, alarm in self.alarms.items() if not alarm.reported)
        own = {
            row: self.alarms[row]
            for row, alarm in read_alarms(snapshot, untold).items()
            if not alarm.reported and alarm.changed == self.alarms[row].changed
        }
        ALARMS.write(snapshot, list(own), {"reported": [True] * len(own)})
        if added := range(_rows_told(snapshot), self.recordings.stop):
            snapshot.set_attrs(ALARMS.path, {_ROWS_TOLD: added.stop})
        return News(own, self.rejections, added, self.since)


def _rows_told(snapshot: Snapshot) -> int:
    return int(snapshot.attrs(ALARMS.path).get(_ROWS_TOLD, 0))
