"""A converter's stripes: six narrow, evenly spaced and equally filled. Twelve are two such sets.

PD on three phases has six clusters too, but they are wider, since a discharge waits for a
starting electron and a thyristor does not.
"""

import math

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.floor import quantile_row
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, ROWS_PER_OCTAVE

_STRIPES, _MAX_SETS = 6, 4
_SPACING_DEG, _COLUMN_DEG = 360 // _STRIPES, 360 / LOG_PHASE_BINS
# From a stripe's centre. Its flanks give the background, and end short of a twelfth's neighbour.
_CORE_DEG, _BODY_DEG, _FLANK_DEG = 5.7, 11.3, 19.0
_WIDEST_DEG = 3.7  # standard deviation
_FARTHEST_DEG = 12.5  # that a stripe covers, so that a source can still show between twelve
_BAND_ROWS = 2 * ROWS_PER_OCTAVE  # all six must show within a factor of four
_SIGMAS, _LEAST_PULSES = 3.0, 15
_UNEVEN = 0.3  # by how much the fullest stripe may exceed the typical one

_CENTRES_DEG = (np.arange(LOG_PHASE_BINS) + 0.5) * _COLUMN_DEG
_TURNS = (_CENTRES_DEG - np.arange(_SPACING_DEG)[:, None]) / _SPACING_DEG
# By the set's origin in whole degrees, and by column: the nearest stripe, and how far off it is.
_NEAREST = np.rint(_TURNS).astype(np.int64) % _STRIPES
_OFF_DEG = (_TURNS - np.rint(_TURNS)) * _SPACING_DEG


@compiled
def find_stripes(log_counts: NDArray[np.uint32]) -> tuple[NDArray[np.bool_], float]:
    """The cells of a (160, 64) image that a converter covers, and the doubt that it is one.

    Doubt runs from 0 to 1, where the stripes are too wide or too uneven to be covered at all.
    """
    counts, doubt = log_counts.astype(np.float64), 0.0
    covered = np.zeros((LOG_ROWS, LOG_PHASE_BINS), np.bool_)
    for _ in range(_MAX_SETS):
        origin, profile = _clearest_set(counts)
        if origin < 0:
            break
        centre_deg, width_deg = _centre_and_width(profile, origin)
        excess, background = _excess_by_row(counts, origin)
        pulses = max(excess.sum(), 1.0)
        at_most_deg = width_deg * (1 + 2 / math.sqrt(pulses))
        own_doubt = max(at_most_deg / _WIDEST_DEG, _unevenness(excess) / _UNEVEN)
        if not own_doubt < 1:
            break
        doubt, spans = max(doubt, own_doubt), _spans(excess)
        # So far that hardly one of its pulses falls outside by chance.
        sigmas = math.sqrt(2 * math.log(pulses))
        reach_deg = min(sigmas * max(width_deg, 1.0) + _COLUMN_DEG / 2, _FARTHEST_DEG)
        for column in range(LOG_PHASE_BINS):
            if abs(_OFF_DEG[origin, column] - centre_deg) < reach_deg:
                low, high = spans[_NEAREST[origin, column]]
                for row in range(low, high):
                    covered[row, column], counts[row, column] = True, background[row]
    return covered, doubt


@compiled
def _clearest_set(counts: NDArray[np.float64]) -> tuple[int, NDArray[np.float64]]:
    """The origin of the clearest set (-1 if there is none), and the phase profile that shows it."""
    best, best_origin, best_profile = 0.0, -1, np.zeros(LOG_PHASE_BINS)
    profile, cores, widths = np.zeros(LOG_PHASE_BINS), np.zeros(_STRIPES), np.zeros(_STRIPES)
    for low in range(0, LOG_ROWS - ROWS_PER_OCTAVE, ROWS_PER_OCTAVE // 2):
        profile[:] = 0
        for row in range(low, min(low + _BAND_ROWS, LOG_ROWS)):
            for column in range(LOG_PHASE_BINS):
                profile[column] += counts[row, column]
        if profile.sum() < _STRIPES * _LEAST_PULSES:
            continue
        for origin in range(0, _SPACING_DEG, 2):
            background = _flank_mean(profile, origin)
            cores[:], widths[:] = 0, 0
            for column in range(LOG_PHASE_BINS):
                if abs(_OFF_DEG[origin, column]) < _CORE_DEG:
                    cores[_NEAREST[origin, column]] += profile[column] - background
                    widths[_NEAREST[origin, column]] += 1
            if cores.min() < _LEAST_PULSES + _SIGMAS * math.sqrt(background * widths.max()):
                continue
            clarity = cores.sum() / math.sqrt(background + 1)
            if clarity > best:
                best, best_origin, best_profile = clarity, origin, profile.copy()
    return best_origin, best_profile


@compiled
def _flank_mean(profile: NDArray[np.float64], origin: int) -> float:
    total = columns = 0.0
    for column in range(LOG_PHASE_BINS):
        if _BODY_DEG <= abs(_OFF_DEG[origin, column]) < _FLANK_DEG:
            total, columns = total + profile[column], columns + 1
    return total / columns


@compiled
def _centre_and_width(profile: NDArray[np.float64], origin: int) -> tuple[float, float]:
    background = _flank_mean(profile, origin)
    pulses = first = second = 0.0
    for column in range(LOG_PHASE_BINS):
        off_deg, excess = _OFF_DEG[origin, column], profile[column] - background
        if abs(off_deg) < _BODY_DEG:
            pulses += excess
            first += excess * off_deg
            second += excess * off_deg**2
    # Less what the columns' own width adds.
    variance = second / pulses - (first / pulses) ** 2 - _COLUMN_DEG**2 / 12
    return first / pulses, math.sqrt(max(variance, 0.0))


@compiled
def _excess_by_row(
    counts: NDArray[np.float64], origin: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(6, 160): each stripe's pulses, where they stand out of the (160,) background."""
    excess, background = np.zeros((_STRIPES, LOG_ROWS)), np.zeros(LOG_ROWS)
    for row in range(LOG_ROWS):
        background[row] = _flank_mean(counts[row], origin)
        for column in range(LOG_PHASE_BINS):
            if abs(_OFF_DEG[origin, column]) < _BODY_DEG:
                excess[_NEAREST[origin, column], row] += counts[row, column] - background[row]
        chance = _SIGMAS * math.sqrt(background[row] * 2 * _BODY_DEG / _COLUMN_DEG)
        if excess[:, row].sum() < chance * math.sqrt(_STRIPES):
            for stripe in range(_STRIPES):
                excess[stripe, row] *= excess[stripe, row] > 1.5 * chance
    return excess, background


@compiled
def _unevenness(excess: NDArray[np.float64]) -> float:
    """A source beneath a stripe fills it beyond the others, by more than chance."""
    fullest = total = 0.0
    for stripe in range(_STRIPES):
        pulses = excess[stripe].sum()
        fullest, total = max(fullest, pulses), total + pulses
    others = max(total - fullest, 1.0) / (_STRIPES - 1)
    return (fullest - others - _SIGMAS * math.sqrt(others)) / others


@compiled
def _spans(excess: NDArray[np.float64]) -> NDArray[np.int64]:
    """(6, 2): each stripe's rows. All get the typical height, so a source cannot stretch one."""
    quartiles, spans = np.zeros((3, _STRIPES)), np.zeros((_STRIPES, 2), np.int64)
    for stripe in range(_STRIPES):
        for quarter in range(3):
            quartiles[quarter, stripe] = quantile_row(excess[stripe], (quarter + 1) / 4)
    spread = (quartiles[2] - quartiles[0]).sum() - (quartiles[2] - quartiles[0]).max()
    spread /= _STRIPES - 1
    for stripe in range(_STRIPES):
        spans[stripe, 0] = max(int(quartiles[1, stripe] - 3.5 * spread - 2), 0)
        spans[stripe, 1] = min(int(quartiles[1, stripe] + 2.75 * spread + 4), LOG_ROWS)
    return spans
