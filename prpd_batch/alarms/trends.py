"""Whether a source has grown, from a bounded sample of its sightings."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median

import numpy as np

from prpd_batch.alarms.history import DAY_NS, Positions, moment
from prpd_batch.alarms.records import Trend
from prpd_batch.alarms.settings import AlarmSettings

# A trend is drawn from so many sightings, however long the history is.
_FIRST, _SPREAD, _LAST = 5, 16, 10
_RECENT, _HELD = 3, 5
_SIGMAS, _MOST_SCATTER = 3.0, 8.0


def sample(sightings: Positions) -> Positions:
    """The first, the last, and others at a stride that seldom changes as more are added."""
    if len(sightings) <= _FIRST + _LAST:
        return sightings
    stride = 2 ** max(math.ceil(math.log2(len(sightings) / _SPREAD)), 0)
    chosen = np.zeros(len(sightings), np.bool_)
    chosen[:_FIRST] = chosen[::stride] = chosen[-_LAST:] = True
    return sightings[chosen]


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
