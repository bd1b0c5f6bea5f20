"""A converter's stripes: six narrow, evenly spaced and equally filled. Twelve are two such sets.

PD on three phases has six clusters too, but they are wider, since a discharge waits for a
starting electron and a thyristor does not.
"""

import math

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled, inner, total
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
# For every other origin: the columns of each stripe's core, and last those of all the flanks.
_IS_CORE = (abs(_OFF_DEG) < _CORE_DEG)[:, None] & (_NEAREST[:, None] == np.c_[:_STRIPES])
_IS_FLANK = (abs(_OFF_DEG) >= _BODY_DEG) & (abs(_OFF_DEG) < _FLANK_DEG)
_PARTS = np.hstack([_IS_CORE, _IS_FLANK[:, None]])[::2]
_WIDTHS = _PARTS.sum(axis=2)
_COLUMNS = np.argsort(~_PARTS, axis=2, kind="stable")[:, :, : _WIDTHS.max()].copy()


def find_stripes(log_counts: NDArray[np.uint32]) -> tuple[NDArray[np.bool_], float]:
    """The cells of a (160, 64) image that a converter covers, and the doubt that it is one.

    Doubt runs from 0 to 1, where the stripes are too wide or too uneven to be covered at all.
    """
    counts, doubt, profile = log_counts.astype(np.float64), 0.0, np.empty(LOG_PHASE_BINS)
    covered = np.zeros((LOG_ROWS, LOG_PHASE_BINS), np.bool_)
    for _ in range(_MAX_SETS):
        if (origin := _clearest_set(counts, profile)) < 0:
            break
        centre_deg, width_deg = _centre_and_width(profile, origin)
        excess, background = _excess_by_row(counts, origin)
        pulses = max(float(excess.sum()), 1.0)
        at_most_deg = width_deg * (1 + 2 / math.sqrt(pulses))
        own_doubt = max(at_most_deg / _WIDEST_DEG, _unevenness(excess) / _UNEVEN)
        if not own_doubt < 1:
            break
        doubt, spans = max(doubt, own_doubt), _spans(excess)
        # So far that hardly one of its pulses falls outside by chance.
        sigmas = math.sqrt(2 * math.log(pulses))
        reach_deg = min(sigmas * max(width_deg, 1.0) + _COLUMN_DEG / 2, _FARTHEST_DEG)
        (low, high), rows = spans[:, _NEAREST[origin]], np.c_[:LOG_ROWS]
        cells = (abs(_OFF_DEG[origin] - centre_deg) < reach_deg) & (low <= rows) & (rows < high)
        covered, counts = covered | cells, np.where(cells, background[:, None], counts)
    return covered, doubt


@compiled
def _clearest_set(counts: NDArray[np.float64], best_profile: NDArray[np.float64]) -> int:
    """The origin of the clearest set (-1 if there is none). Fills in the profile that shows it."""
    best, best_origin = 0.0, -1
    profile, parts = np.empty(LOG_PHASE_BINS), np.empty(_STRIPES)
    for low in range(0, LOG_ROWS - ROWS_PER_OCTAVE, ROWS_PER_OCTAVE // 2):
        _add_rows(counts[low : low + _BAND_ROWS], profile)
        if total(profile, 0, LOG_PHASE_BINS) < _STRIPES * _LEAST_PULSES:
            continue
        for origin in range(0, _SPACING_DEG, 2):
            clarity = _clarity(profile, origin // 2, parts)
            if clarity > best:
                best, best_origin = clarity, origin
                _add_rows(counts[low : low + _BAND_ROWS], best_profile)
    return best_origin


@inner
def _add_rows(band: NDArray[np.float64], profile: NDArray[np.float64]) -> None:
    for column in range(LOG_PHASE_BINS):
        profile[column] = 0
    for row in range(len(band)):
        for column in range(LOG_PHASE_BINS):
            profile[column] += band[row, column]


@inner
def _clarity(profile: NDArray[np.float64], at: int, parts: NDArray[np.float64]) -> float:
    """0 unless all six stripes stand out. `parts` is scratch."""
    # Nearly always some stripe has too few pulses even with its background.
    for stripe in range(_STRIPES):
        parts[stripe] = _part(profile, at, stripe)
        if parts[stripe] < _LEAST_PULSES:
            return 0.0
    background = _part(profile, at, _STRIPES) / _WIDTHS[at, _STRIPES]
    pulses, least, widest = 0.0, math.inf, 0
    for stripe in range(_STRIPES):
        core = parts[stripe] - background * _WIDTHS[at, stripe]
        pulses, least, widest = pulses + core, min(least, core), max(widest, _WIDTHS[at, stripe])
    if least < _LEAST_PULSES + _SIGMAS * math.sqrt(background * widest):
        return 0.0
    return pulses / math.sqrt(background + 1)


@inner
def _part(profile: NDArray[np.float64], at: int, part: int) -> float:
    pulses = 0.0
    for i in range(_WIDTHS[at, part]):
        pulses += profile[_COLUMNS[at, part, i]]
    return pulses


def _centre_and_width(profile: NDArray[np.float64], origin: int) -> tuple[float, float]:
    body = abs(_OFF_DEG[origin]) < _BODY_DEG
    off_deg, excess = _OFF_DEG[origin, body], profile[body] - profile[_IS_FLANK[origin]].mean()
    with np.errstate(divide="ignore", invalid="ignore"):
        centre_deg, second = (excess @ off_deg**power / excess.sum() for power in (1, 2))
        # Less what the columns' own width adds.
        variance = second - centre_deg**2 - _COLUMN_DEG**2 / 12
    return centre_deg, math.sqrt(max(variance, 0.0))


def _excess_by_row(
    counts: NDArray[np.float64], origin: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(6, 160): each stripe's pulses, where they stand out of the (160,) background."""
    background = counts[:, _IS_FLANK[origin]].mean(axis=1)
    bodies = (abs(_OFF_DEG[origin]) < _BODY_DEG) & (_NEAREST[origin] == np.c_[:_STRIPES])
    excess = bodies @ (counts.T - background)
    chance = _SIGMAS * np.sqrt(background * 2 * _BODY_DEG / _COLUMN_DEG)
    excess *= (excess.sum(axis=0) >= chance * math.sqrt(_STRIPES)) | (excess > 1.5 * chance)
    return excess, background


def _unevenness(excess: NDArray[np.float64]) -> float:
    """A source beneath a stripe fills it beyond the others, by more than chance."""
    pulses = excess.sum(axis=1)
    fullest = max(float(pulses.max()), 0.0)
    others = max(float(pulses.sum()) - fullest, 1.0) / (_STRIPES - 1)
    return (fullest - others - _SIGMAS * math.sqrt(others)) / others


def _spans(excess: NDArray[np.float64]) -> NDArray[np.int64]:
    """(2, 6): each stripe's rows. All get the typical height, so a source cannot stretch one."""
    below = excess.cumsum(axis=1)
    low, middle, high = (
        (below > share * below[:, -1:]).argmax(axis=1) for share in (0.25, 0.5, 0.75)
    )
    spread = ((high - low).sum() - (high - low).max()) / (_STRIPES - 1)
    return np.array([middle - 3.5 * spread - 2, middle + 2.75 * spread + 4]).astype(np.int64)
