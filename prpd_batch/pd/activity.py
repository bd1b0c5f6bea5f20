"""What a recording shows without any model: each population is explained as noise, or left over."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.floor import FLOOR_PULSES, RARE_HZ, Floor, find_floor
from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, ROWS_PER_OCTAVE, WINDOW_S
from prpd_batch.pd.locking import Sums, locking, sums_by_pulse
from prpd_batch.pd.stripes import find_stripes

# Evidence counts from 1 on. Where a model names a source, this much bears it out.
FAINT = 0.7

# The -ln(chance) and the depth that count as locked. Among millions of pulses, a noise floor's
# slight ripple is significant too. Those apart from the floor get fewer tests, so need less.
_LOCKED, _DEPTH, _DEPTH_CARRIER = 16.0, 0.1, 0.03
_LOCKED_APART, _DEPTH_APART = 7.5, 0.4
# Strays may number so many, and so many more each second. The lower of the two limits holds.
_STRAYS = ((9, 1.1), (19, 1 / 60))
_OWN_FLOOR_PULSES = 200  # a window with fewer takes the whole recording's floor
_RARE_PULSES = 100  # that show a floor, if they are rare
_SHELF_PULSES = 40  # twice the strays
_SECTORS = 16
_SHORTEST_S = 0.2  # ten cycles
_TRIGGER_ROWS = 12  # above the floor's edge
_EVERY_ROW = np.ones(LOG_ROWS, np.bool_)


class ImageContext(NamedTuple):
    """What is known of a recording besides its images."""

    log_base: int
    unit: str = ""
    supply_tested: bool = False  # its times were searched for a supply's frequency
    full_scale: float = math.nan  # of a count matrix


class Explained(NamedTuple):
    """A (160, 64) image, and what explains its cells."""

    log_counts: NDArray[np.uint32]
    duration_s: float
    covered: NDArray[np.bool_]  # (160, 64): by a converter, or by the sync trigger's pick-up
    weight: NDArray[np.float64]  # (160,): the pulses that each one seen in a row stands for
    floor: Floor
    converter: bool
    stripe_doubt: float
    per_row: NDArray[np.float64]  # (160,): the pulses that are not covered


class Trials(NamedTuple):
    """One window's part in the tests."""

    sums: Sums
    sums_apart: Sums  # of the rows that stand apart from the floor
    left_over: float  # pulses, or separate events
    duration_s: float


class Evidence[F, B](NamedTuple):
    """Against "nothing but noise". Each number counts from 1 on."""

    locking: F  # pulses favour some phases
    excess: F  # more pulses stand clear of the floor than strays would
    no_floor: F  # the lowest population is not shaped like noise
    stripe_doubt: F  # that what is taken for a converter is one; below 1
    carrier: B
    imitable: B  # a weak source would look like this floor or its shelf
    converter: B
    too_little: B


def weigh_images(
    log_counts: Sequence[NDArray[np.uint32]],
    log_bases: Sequence[int],
    durations_s: Sequence[float],
    context: ImageContext,
) -> Evidence[float, bool]:
    """Of one recording's windows, each alone and all together, on the axis of `context`."""
    shifts = (context.log_base - base for base in log_bases)
    images = list(map(lowered_by, log_counts, shifts))
    windows, whole = explain(images, durations_s, context)
    trials = [trials_by_pulse(window) for window in windows]
    converter = any(window.converter for window in windows)
    pulses, duration_s = sum(int(image.sum()) for image in images), sum(durations_s)
    few = pulses < FLOOR_PULSES or (pulses < _RARE_PULSES and not pulses > RARE_HZ * duration_s)
    shelf = sum(w.per_row @ w.floor.shelf for w in windows)
    return Evidence(
        *strengths(trials),
        no_floor=whole.doubt,
        stripe_doubt=max(window.stripe_doubt for window in windows),
        carrier=any(window.floor.carriers.any() for window in windows),
        imitable=whole.imitable or bool(shelf >= _SHELF_PULSES),
        converter=converter,
        too_little=few or duration_s < _SHORTEST_S,
    )


def unexplained_pulses(log_counts: NDArray[np.uint32], duration_s: float) -> NDArray[np.float64]:
    """One window's (160, 64) image without its floor, carriers and converter."""
    [window], _ = explain([log_counts], [duration_s], ImageContext(0))
    counts = np.where(window.covered, 0.0, log_counts)
    if window.floor.doubt >= 1:
        return counts
    # Noise is level, so in its rows a source is what rises above the quietest phases.
    noisy = ~window.floor.left_over[:, None]
    level = counts.sum(axis=1, keepdims=True) * window.weight[:, None] / LOG_PHASE_BINS
    filled = np.where(window.covered, level, counts) * noisy
    sectors = filled.sum(axis=0).reshape(_SECTORS, -1).sum(axis=1)
    is_quiet = sectors <= 1.1 * sectors.min() + 6 * np.sqrt(sectors.min())
    quiet = np.repeat(is_quiet, LOG_PHASE_BINS // _SECTORS)
    above = (filled - filled[:, quiet].mean(axis=1, keepdims=True)) * ~quiet
    # Keep each row's total, which chance does not bias, in the cells that are above the level.
    kept = above.clip(0)
    kept *= (above.sum(axis=1).clip(0) / np.maximum(kept.sum(axis=1), 1e-9))[:, None]
    return np.where(noisy, kept, counts)


def explain(
    images: Sequence[NDArray[np.uint32]], durations_s: Sequence[float], context: ImageContext
) -> tuple[list[Explained], Floor]:
    """Windows whose rows are the same magnitudes, and the floor of all together."""
    durations_s = [duration_s if duration_s > 0 else WINDOW_S for duration_s in durations_s]
    stripes = [find_stripes(image) for image in images]
    by_row = [_uncovered(image, cells) for image, (cells, _) in zip(images, stripes, strict=True)]
    profiles = [pulses * weight for pulses, weight in by_row]
    whole = _floor(sum(profiles[1:], profiles[0]), sum(durations_s), context)
    windows = []
    for number, (covered, doubt) in enumerate(stripes):
        own = len(images) > 1 and profiles[number].sum() >= _OWN_FLOOR_PULSES
        floor = _floor(profiles[number], durations_s[number], context) if own else whole
        converter = bool(covered.any())
        # Some instruments pick up their own trigger. A source is wider than this one column.
        covered[: floor.edge + _TRIGGER_ROWS, 0] = True
        image, weight = images[number], by_row[number][1]
        per_row = _uncovered(image, covered)[0]
        windows.append(
            Explained(image, durations_s[number], covered, weight, floor, converter, doubt, per_row)
        )
    return windows, whole


def trials_by_pulse(window: Explained) -> Trials:
    counts, covered, floor = window.log_counts, window.covered, window.floor
    return Trials(
        sums_by_pulse(counts, covered, _EVERY_ROW),
        sums_by_pulse(counts, covered, floor.apart),
        float(window.per_row @ (window.weight * floor.left_over)),
        window.duration_s,
    )


def strengths(windows: Sequence[Trials]) -> tuple[float, float]:
    """`Evidence.locking` and `excess`: the strongest of any one window, and of their sum."""

    def of(trials: Trials, tries: int) -> tuple[float, float]:
        surprise = max(locking(trials.sums, _DEPTH), locking(trials.sums_apart, _DEPTH_CARRIER))
        locked = surprise / (_LOCKED + math.log(tries))
        few_locked = locking(trials.sums_apart, _DEPTH_APART) / (_LOCKED_APART + math.log(tries))
        strays = min(some + rate_hz * trials.duration_s for some, rate_hz in _STRAYS)
        return max(locked, few_locked), trials.left_over / strays

    found = [of(trials, len(windows)) for trials in windows]
    if len(windows) > 1:
        found.append(of(Trials._make(map(sum, zip(*windows, strict=True))), 1))
    return max(pair[0] for pair in found), max(pair[1] for pair in found)


def _uncovered(
    image: NDArray[np.uint32], covered: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """By row, the pulses in the cells that are not covered, and how many each stands for."""
    pulses, weight = np.empty(LOG_ROWS), np.empty(LOG_ROWS)
    _count_uncovered(image, covered, pulses, weight)
    return pulses, weight


@compiled
def _count_uncovered(
    image: NDArray[np.uint32],
    covered: NDArray[np.bool_],
    pulses: NDArray[np.float64],
    weight: NDArray[np.float64],
) -> None:
    for row in range(LOG_ROWS):
        count = columns = 0
        for column in range(LOG_PHASE_BINS):
            is_shown = not covered[row, column]
            count, columns = count + image[row, column] * is_shown, columns + is_shown
        pulses[row], weight[row] = count, LOG_PHASE_BINS / max(columns, 1)


def _floor(per_row: NDArray[np.float64], duration_s: float, context: ImageContext) -> Floor:
    if per_row[1:].sum() < FLOOR_PULSES:
        nowhere = np.zeros(LOG_ROWS, np.bool_)
        return Floor(0, ~nowhere, nowhere, nowhere, False, 0.0)
    log_base, unit, supply_tested, full_scale = context
    floor = find_floor(per_row, duration_s, log_base, unit == "C", supply_tested)
    # A matrix has no threshold to shape its noise, which fills its lowest cells.
    if 2 ** ((log_base + floor.edge) / ROWS_PER_OCTAVE) <= full_scale / 4:
        return floor._replace(imitable=False, doubt=0.0)
    return floor


def lowered_by(image: NDArray[np.uint32], rows: int) -> NDArray[np.uint32]:
    """The image on an axis that starts `rows` higher. What sinks below it is counted in row 0."""
    if not rows:
        return image
    lowered = np.zeros_like(image)
    lowered[: max(LOG_ROWS - rows, 0)] = image[rows:]
    lowered[0] += image[:rows].sum(axis=0, dtype=np.uint32)
    return lowered
