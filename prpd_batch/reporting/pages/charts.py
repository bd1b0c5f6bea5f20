"""Where the marks of an asset page's small charts go, in the units of their SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from prpd_batch.alarms.evidence import Evidence
from prpd_batch.alarms.history import VERDICTS, moment
from prpd_batch.alarms.records import Series, Trend
from prpd_batch.pd.labels import sources_in

LEFT, RIGHT, TOP, BOTTOM = 58, 294, 8, 72
# A steady source must look steady, so the axis spans at least this factor.
_LEAST_SPAN = 5.0


class Point(NamedTuple):
    x: float
    y: float
    time: datetime
    value: float
    row: int


@dataclass(frozen=True)
class TrendChart:
    points: list[Point]
    ticks: list[tuple[float, float]]  # y and value
    before_y: float | None


@dataclass(frozen=True)
class Strip:
    """A channel's latest recordings, one cell each."""

    rows: list[int]
    first: datetime
    verdicts: list[str]
    named: dict[str, list[bool]]


def trend_chart(
    series: Series, values: Sequence[float | None], trend: Trend | None
) -> TrendChart | None:
    """On a logarithmic axis, on which every doubling is the same step."""
    shown = [
        (t, value, row)
        for t, value, row in zip(series.time_ns, values, series.recordings, strict=True)
        if value
    ]
    if len(shown) < 2:
        return None
    low, high = (math.log10(end(value for _, value, _ in shown)) for end in (min, max))
    span = 1.1 * max(high - low, math.log10(_LEAST_SPAN))
    low, (first, last) = (low + high - span) / 2, (shown[0][0], shown[-1][0])

    def x(time: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * (time - first) / max(last - first, 1), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / span, 1)

    decades = range(math.floor(low), math.ceil(low + span))
    ladder = [step * 10.0**decade for decade in decades for step in (1, 2, 5)]
    ticks = [(y(value), value) for value in ladder if TOP <= y(value) <= BOTTOM]
    return TrendChart(
        [Point(x(time), y(value), moment(time), value, row) for time, value, row in shown],
        ticks[:: math.ceil(len(ticks) / 4) or 1],
        y(trend.before) if trend and trend.before else None,
    )


def strip(evidence: Evidence, rows: list[int]) -> Strip:
    labels = evidence.texts("labels", rows)
    sources = {text: sources_in(text) for text in set(labels)}
    return Strip(
        rows,
        moment(evidence.of("time", rows[:1])[0]),
        [VERDICTS[code] for code in evidence.of("verdict", rows).tolist()],
        {
            source: [source in sources[text] for text in labels]
            for source in sorted(set().union(*sources.values()))
        },
    )
