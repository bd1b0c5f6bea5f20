"""Recording several parts at once: their pulses are moved, merged in time and counted.

A pulse is packed into one integer, so that pulses sort by time and then by size:
its tick, and then a byte each for its row, its column and its owner.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.learn.superposed.canvas import COLUMNS
from prpd_batch.pd.compiled import compiled
from prpd_batch.pd.gaps import TICKS, count_gaps
from prpd_batch.pd.inputs import TRAIN_PULSES

type Floats = NDArray[np.floating]
type Ints = NDArray[np.int64]

_COLUMN_TICKS = TICKS // COLUMNS


class Parts(NamedTuple):
    """A part is the pulses of its first `timed_ticks`, and an image of all that came later."""

    tick: NDArray[np.int32]  # of all parts' pulses, one part after another
    row: Floats
    first: Ints  # (parts + 1,): where each part's pulses start
    later: Floats  # (parts, rows, 64)
    timed_ticks: Ints  # whole cycles
    ticks: Ints  # in all


class Voices(NamedTuple):
    """How each part of each sample is heard: (samples, voices), and some by column too."""

    part: Ints  # -1 for none
    owner: Ints
    start: Floats  # as a share of the part's timed cycles
    delay_ticks: Ints
    fewest: Floats  # a cut goes on until it holds so many pulses
    bottom: Floats  # the part's row from which it is stretched
    base: Floats  # where that row goes, above the threshold
    stretch: Floats  # by column
    move: Floats  # by column, in columns
    kept: Floats  # by column, the chance of each pulse
    seed: Ints


class Instruments(NamedTuple):
    """(samples,)."""

    length: Floats  # the share of each part's duration that is recorded
    threshold_row: Ints
    slot_ticks: Ints  # each slot gives its largest pulse; 1 for no slots
    dead_ticks: Ints
    pace: Floats  # of the supply; 0 if times are not recorded


@compiled
def record(
    parts: Parts,
    voices: Voices,
    instruments: Instruments,
    samples: Ints,
    counts: Floats,
    gaps: Floats,
    owned: Floats,
) -> None:
    """Fill these samples of (n, rows, 64), (n, rows / 2, 32, 7) and (n, owners, rows / 2, 32)."""
    room = voices.part.shape[1] * TRAIN_PULSES + 1
    heard, own, spare = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    for s in samples:
        n, timed_until, threshold = 0, 2**38, instruments.threshold_row[s]
        for v in range(voices.part.shape[1]):
            part = voices.part[s, v]
            if part < 0:
                continue
            ticks, timed = instruments.length[s] * parts.ticks[part], parts.timed_ticks[part]
            m = _cut(parts, voices, s, v, int(ticks), threshold, own)
            if m:
                _merge(heard[:n], own[:m], spare)
                n, heard, spare = n + m, spare, heard
            if ticks > timed:
                timed_until = min(timed_until, timed)
                share = (ticks - timed) / (parts.ticks[part] - timed)
                _add_later(parts.later[part], share, voices, s, v, threshold, counts[s], owned[s])
        n = _resolve(heard[:n], instruments.slot_ticks[s], instruments.dead_ticks[s])
        _count(heard[:n], counts[s], owned[s])
        if instruments.pace[s]:
            m = min(int(np.searchsorted(heard[:n], timed_until << 24)), TRAIN_PULSES)
            rows, columns = own[:m], own[TRAIN_PULSES : TRAIN_PULSES + m]
            for i in range(m):
                spare[i], rows[i] = heard[i] >> 24, heard[i] >> 16 & 255
                columns[i] = heard[i] >> 9 & 127
            count_gaps(spare[:m], rows, columns, instruments.pace[s], gaps[s])


@compiled
def _next(state: int) -> tuple[int, float]:
    """A linear congruential generator: its next state, and a number from 0 to 1."""
    state = state * 6364136223846793005 + 1442695040888963407
    return state, (state >> 40 & 0xFFFF) * 2.0**-16


@compiled
def _cut(
    parts: Parts, voices: Voices, s: int, v: int, ticks: int, threshold: int, out: Ints
) -> int:
    """Put so many ticks of a voice's pulses in `out`, going round at their end. Says how many."""
    part, stretch, move = voices.part[s, v], voices.stretch[s, v], voices.move[s, v]
    tick = parts.tick[parts.first[part] : parts.first[part + 1]]
    row = parts.row[parts.first[part] : parts.first[part + 1]]
    start = int(voices.start[s, v] * (parts.timed_ticks[part] // TICKS)) * TICKS
    delay, end = voices.delay_ticks[s, v] - start, voices.delay_ticks[s, v] + ticks
    bottom, base, kept = voices.bottom[s, v], voices.base[s, v], voices.kept[s, v]
    owner, fewest, state = voices.owner[s, v], voices.fewest[s, v], voices.seed[s, v]
    at, m, rows = int(np.searchsorted(tick, start)), 0, parts.later.shape[1] - threshold
    for _ in range(len(tick)):
        if at == len(tick):
            at, delay = 0, delay + parts.timed_ticks[part]
        own_tick, above = np.uint64(tick[np.uint64(at)]), row[np.uint64(at)] - bottom
        when = np.int64(own_tick) + delay
        if when >= end and m >= fewest:
            break
        column = own_tick // np.uint64(_COLUMN_TICKS) % np.uint64(COLUMNS)
        within = (np.int64(own_tick) % _COLUMN_TICKS + 0.5) / _COLUMN_TICKS
        step = 1 + move[(column + np.uint64(1)) % np.uint64(COLUMNS)] - move[column]
        moved = int(column + move[column] + step * within) & (COLUMNS - 1)
        height = base + above * stretch[column]
        out[np.uint64(m)] = when << 24 | (int(height) + threshold) << 16 | moved << 8 | owner
        state, chance = _next(state)
        m += (height >= 0) & (height < rows) & (chance < kept[column])
        at += 1
    return m


@compiled
def _merge(one: Ints, other: Ints, out: Ints) -> None:
    i = j = 0
    while i < len(one) and j < len(other):
        a, b = one[np.uint64(i)], other[np.uint64(j)]
        out[np.uint64(i + j)] = min(a, b)
        i, j = i + (a <= b), j + (a > b)
    rest = one[i:] if i < len(one) else other[j:]
    for k in range(len(rest)):
        out[i + j + k] = rest[k]


@compiled
def _resolve(pulses: Ints, slot_ticks: int, dead_ticks: int) -> int:
    """Leave at the front what the instrument can tell apart. `slot_ticks` is a power of 2."""
    if not len(pulses) or (slot_ticks == 1 and not dead_ticks):
        return len(pulses)
    slot, last, m = -(slot_ticks << 24), pulses[0], 0
    for pulse in pulses[1:]:
        shared = (slot_ticks > 1) & (pulse & slot == last & slot)
        apart = (not shared) & ((pulse >> 24) - (last >> 24) >= dead_ticks)
        last = pulse if apart | (shared & (pulse & 0xFF0000 > last & 0xFF0000)) else last
        m += apart
        pulses[np.uint64(m)] = last
    return m + 1


@compiled
def _count(pulses: Ints, counts: Floats, owned: Floats) -> None:
    for pulse in pulses:
        row, column = pulse >> 16 & 255, pulse >> 8 & 255
        counts[row, column] += 1
        owned[pulse & 255, row >> 1, column >> 1] += 1


@compiled
def _add_later(
    image: Floats,
    share: float,
    voices: Voices,
    s: int,
    v: int,
    threshold: int,
    counts: Floats,
    owned: Floats,
) -> None:
    """Each cell takes from the one that moves to it, thinned to the right mean and variance."""
    move, state, owner = voices.move[s, v], -voices.seed[s, v], voices.owner[s, v]
    for moved in range(COLUMNS):
        column = int(moved + 0.5 + 8 * COLUMNS - move[moved]) % COLUMNS
        column = int(moved + 0.5 + 8 * COLUMNS - move[column]) % COLUMNS
        kept, step = share * voices.kept[s, v, column], 1 / voices.stretch[s, v, column]
        lowest = voices.bottom[s, v] + (0.5 - voices.base[s, v]) * step
        for row in range(threshold, len(counts)):
            shown = lowest + (row - threshold) * step
            if 0 <= shown < len(image) and image[int(shown), column]:
                mean = image[int(shown), column] * kept
                state, chance = _next(state)
                width = np.sqrt(1 + 12 * max(mean - kept, 0) * max(1 - kept, 0))
                pulses = max(int(mean + 0.5 + (chance - 0.5) * width), 0)
                counts[row, moved] += pulses
                owned[owner, row >> 1, moved >> 1] += pulses
