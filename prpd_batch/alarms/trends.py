"""Whether a source has grown, from a bounded sample of its sightings."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median

from prpd_batch.alarms.history import DAY_NS, moment
from prpd_batch.alarms.records import Trend
from prpd_batch.alarms.settings import AlarmSettings

_RECENT, _HELD = 3, 5
_SIGMAS, _MOST_SCATTER = 3.0, 8.0


def trend(
    points: Iterable[tuple[int, float | None, bool]], settings: AlarmSettings
) -> Trend | None:
    """Compare the latest values with the lowest level held before, so that slow growth adds up.

    Each point is a time in ns, a value, and whether that time is better than an mtime.
    """
    measured = [(time, value, dated) for time, value, dated in points if value]
    times = [time for time, _, dated in measured if dated]
    values = [value for _, value, dated in measured if dated]
    if not values:
        return Trend(median(value for _, value, _ in measured)) if measured else None
    if len(times) > 1 and times[-1] - times[-2] > settings.confirm_days * DAY_NS:
        now, earlier = values[-1], values[:-1]
    else:
        now, earlier = median(values[-_RECENT:]), values[: 1 - _RECENT]
        if len(earlier) < _RECENT:
            return Trend(now)
    width = min(_HELD, len(earlier))
    before, start = min(
        (median(earlier[start : start + width]), start) for start in range(len(earlier) - width + 1)
    )
    return Trend(now, before, moment(times[start + width // 2]), _scatter(earlier))


def _scatter(values: Sequence[float]) -> float:
    """From the steps between neighbours, less the usual step, which is growth and not scatter."""
    steps = [math.log(b / a) for a, b in pairwise(values)]
    if len(steps) < _HELD - 1:
        return 1.0
    usual = median(steps)
    # For normal scatter, the median step is about one standard deviation of the values.
    sigma = median(abs(step - usual) for step in steps)
    return min(math.exp(_SIGMAS * sigma), _MOST_SCATTER)
