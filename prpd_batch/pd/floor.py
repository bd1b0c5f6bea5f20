"""Which magnitudes noise explains: the floor, its tail, and radio carriers just above it.

The floor is the lowest population. Noise falls away above it, where a source makes a shelf or a
hump. Radio noise has shelves too, but they are low and joined to the floor.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled, inner, total
from prpd_batch.pd.inputs import LOG_ROWS, ROWS_PER_OCTAVE

FLOOR_PULSES = 20  # fewer show no floor
RARE_HZ = 8
_HALF = ROWS_PER_OCTAVE // 2
_EDGE = 8  # a population ends where its density is this many times below its peak
_HIGHEST_ROWS = 4 * ROWS_PER_OCTAVE  # above the floor's first peak
_CLOSE_ROWS, _RARE_ROWS = 22, 12  # above the threshold
# A shelf's height above the floor's edge, and the height of a sparse floor. Radio noise is taller.
_RADIO_ROWS, _CALIBRATED_ROWS = (16, 22), (6, 17)
_TAIL = 2 ** (-3 / ROWS_PER_OCTAVE)  # a tail falls at least as the cube of magnitude
_CARRIER_ROWS, _MAX_CARRIERS = 5, 3
# A carrier looks like corona that has lost sync, so it may lie far up only if the times tell.
_NEAR_ROWS, _FAR_ROWS = 2 * ROWS_PER_OCTAVE, 3 * ROWS_PER_OCTAVE
_PARTICLE_RATE_HZ = 150  # a particle lands at most about twice a cycle
_SOME_DOUBT = 0.8  # enough to bear out a model
_STEADY_RATE_HZ = 40  # about once a cycle
# In a calibrated circuit any floor below the first is ordinary, and one above the second is not.
_QUIET_ROW, _LOUD_ROW = (round(math.log2(q) * ROWS_PER_OCTAVE) for q in (5e-12, 10e-12))


class Floor(NamedTuple):
    edge: int  # the first row above the floor's body
    left_over: NDArray[np.bool_]  # (160,): the rows that noise does not explain
    carriers: NDArray[np.bool_]  # (160,)
    shelf: NDArray[np.bool_]  # (160,): the rows that only a shelf explains
    imitable: bool  # a source could make the body: it is sparse, or peaks well above threshold
    doubt: float  # that the body is noise at all: from 1 on it is not

    @property
    def apart(self) -> NDArray[np.bool_]:
        return self.left_over | self.carriers


def find_floor(
    per_row: NDArray[np.float64],
    duration_s: float,
    log_base: int,
    calibrated: bool,
    supply_tested: bool,
) -> Floor:
    """From the pulses in each of 160 rows, which are charges if `calibrated`."""
    left_over, carriers, not_tail = rows = np.zeros((3, LOG_ROWS), np.bool_)
    found = _find_floor(per_row, float(duration_s), log_base, calibrated, supply_tested, *rows)
    return Floor(found[0], left_over, carriers, not_tail & ~left_over, *found[1:])


@compiled
def _find_floor(
    per_row: NDArray[np.float64],
    duration_s: float,
    log_base: int,
    calibrated: bool,
    supply_tested: bool,
    left_over: NDArray[np.bool_],
    carriers: NDArray[np.bool_],
    not_tail: NDArray[np.bool_],
) -> tuple[int, bool, float]:
    shelf_rows, sparse_rows = _CALIBRATED_ROWS if calibrated else _RADIO_ROWS
    counts = np.empty(LOG_ROWS)
    _spread_steps(per_row, counts)
    ahead = np.empty(LOG_ROWS + 1)  # the pulses in the half octave from each row up
    for row in range(LOG_ROWS + 1):
        ahead[row] = total(counts, row, row + _HALF)
    first_peak, edge = _body(ahead)
    cut = _threshold(counts)
    threshold, highest = cut or first_peak, first_peak + _HIGHEST_ROWS
    if calibrated:
        highest = min(highest, max(threshold + _CLOSE_ROWS, _QUIET_ROW - log_base))
    # Noise that crosses the threshold only rarely does not cross it by much.
    if total(counts, 0, edge) < RARE_HZ * duration_s:
        highest = min(highest, threshold + _RARE_ROWS)
    edge = min(edge, highest)
    body = counts[:edge]
    middle, sparse = (
        _quantile_row(body, 0.5),
        total(body, 0, len(body)) <= _PARTICLE_RATE_HZ * duration_s,
    )
    imitable = bool(sparse or middle > threshold + _RARE_ROWS)
    doubt = _doubt(body, duration_s, sparse_rows) if sparse else 0.0
    # Where its shape leaves doubt, its size may settle it.
    if calibrated and log_base + edge < _QUIET_ROW:
        imitable, doubt = False, 0.0
    elif calibrated and log_base + middle > _LOUD_ROW and (doubt or not (cut or supply_tested)):
        doubt = max(doubt, 1.0)

    top, least = (
        _quantile_row(body, 0.9),
        min(total(body, 0, len(body)) / 4, _STEADY_RATE_HZ * duration_s),
    )
    for _ in range(_MAX_CARRIERS):
        _mark_carrier(counts, carriers, edge, top + _NEAR_ROWS, least)
        if supply_tested:
            _mark_carrier(counts, carriers, edge, top + _FAR_ROWS, 2 * _STEADY_RATE_HZ * duration_s)
    _mark_beyond_tail(ahead, carriers, edge, min(edge + shelf_rows, highest), left_over)
    _mark_beyond_tail(ahead, carriers, edge, edge, not_tail)
    return edge, imitable, doubt


@inner
def _spread_steps(per_row: NDArray[np.float64], counts: NDArray[np.float64]) -> None:
    """Coarsely quantised magnitudes fill lone rows. Spread each up to the next."""
    counts[0], below = 0, 0  # magnitudes of zero
    for row in range(1, LOG_ROWS):
        counts[row] = per_row[row]
        if per_row[row] > 0:
            if below and per_row[below - 1] == 0 and row - below <= ROWS_PER_OCTAVE + 1:
                for between in range(below, row):
                    counts[between] = per_row[below] / (row - below)
            below = row


@inner
def _threshold(counts: NDArray[np.float64]) -> int:
    """The row where an instrument cuts pulses off, or 0. A smooth tail begins with single ones."""
    row = _quantile_row(counts, 0.0)
    first, second = total(counts, row, row + 2), total(counts, row + 2, row + 4)
    return row if first >= max(6.0, second / 3) else 0


@inner
def _body(ahead: NDArray[np.float64]) -> tuple[int, int]:
    """The lowest population's first peak, and the first row above it."""
    peak, first_peak, fullest = 0, 0, 0.0
    for row in range(LOG_ROWS):
        fullest = max(fullest, ahead[row])
    for row in range(1, LOG_ROWS + 1):
        peak = row if ahead[row] >= ahead[peak] else peak
        if ahead[peak] < min(FLOOR_PULSES / 2, fullest):
            continue
        if not first_peak and ahead[row] < 0.8 * ahead[peak] - 3 * math.sqrt(ahead[peak]):
            first_peak = peak
        # Among few pulses, one empty half octave may be chance.
        further = ahead[min(row + _HALF, LOG_ROWS)] if ahead[peak] < 2 * FLOOR_PULSES else 0.0
        if max(ahead[row], further) * _EDGE < ahead[peak]:
            return (first_peak or peak) + _HALF // 2, row
    return LOG_ROWS, LOG_ROWS


@inner
def _doubt(body: NDArray[np.float64], duration_s: float, tallest_rows: int) -> float:
    """Sparse noise is narrow, and cut off below by the instrument's threshold."""
    rate_hz, lowest = total(body, 0, len(body)) / duration_s, _quantile_row(body, 0.01)
    tallness = (_quantile_row(body, 0.95) - _quantile_row(body, 0.05)) / tallest_rows
    fullest = 0.0
    for row in range(lowest, len(body)):
        fullest = max(fullest, total(body, row, row + 3))
    least = _quantile_row(body, 0.0)
    no_tail = total(body, least, least + 2) > total(body, least + 2, least + 4) / 4
    if no_tail and total(body, lowest, lowest + 3) > fullest / 3:
        return tallness if tallness >= 1 else 0.0
    return max(tallness, 1.0 if rate_hz < _STEADY_RATE_HZ else _SOME_DOUBT)


@inner
def _mark_carrier(
    counts: NDArray[np.float64], carriers: NDArray[np.bool_], edge: int, last: int, least: float
) -> None:
    """Mark the fullest narrow band whose middle is from `edge` to `last`, if it holds `least`."""
    best, side = 0, _CARRIER_ROWS // 2
    for middle in range(max(edge + side, side + 3), min(last + 1, LOG_ROWS)):
        low, high = middle - side, middle + side + 1
        pulses = total(counts, low, high)
        narrow = total(counts, high, high + 3) < pulses / 10
        narrow &= total(counts, max(low - 3, edge), low) < pulses / 3
        if narrow and pulses > least and counts[middle] > counts[edge] and not carriers[middle]:
            best, least = middle, pulses
    if best:
        for row in range(best - side - 3, min(best + side + 4, LOG_ROWS)):
            carriers[row] = True


@inner
def _mark_beyond_tail(
    ahead: NDArray[np.float64],
    carriers: NDArray[np.bool_],
    edge: int,
    shelf_end: int,
    beyond: NDArray[np.bool_],
) -> None:
    """The rows that hold more than the floor's tail can, or a shelf that is joined to it."""
    tail, valley = ahead[max(edge - 1, 0)], math.inf
    for row in range(edge, LOG_ROWS):
        here, tail = ahead[row], tail * _TAIL
        valley = min(valley, here)
        if carriers[row]:
            continue
        if row < shelf_end and here <= _EDGE * valley:
            tail = here
        else:
            beyond[row] = here > 2 * tail
            tail = min(tail, here)


@inner
def _quantile_row(counts: NDArray[np.float64], share: float) -> int:
    """The row in which this share of the pulses is reached."""
    wanted, below = share * total(counts, 0, len(counts)), 0.0
    for row in range(len(counts)):
        below += counts[row]
        if below > wanted:
            return row
    return 0
