"""Finding recordings that hold the same pulses in another form: rounded, sorted or converted."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import batched, groupby, product
from operator import itemgetter

import numpy as np
import pandas
from numpy.typing import ArrayLike, NDArray

from prpd_batch.pd.inputs import LOG_PHASE_BINS, LOG_ROWS, ROWS_PER_OCTAVE
from prpd_batch.store.patterns import IMAGES, PATTERNS, window_rows
from prpd_batch.store.recordings import RECORDINGS, read_recordings
from prpd_batch.store.snapshot import Snapshot

_FEWEST_PULSES = 20
_ROUNDING = 0.02  # of the largest magnitude
_SUMS = ("average_current", "quadratic_rate")
_MOST_NEIGHBOURS = 32  # bounds the work where an instrument always saves so many pulses
_CHANCE = 1e-9  # that two recordings of one source are as alike
# Units differ by powers of ten, so decades are dropped. They are cut where no round number lies.
_DECADE_SHIFT = 0.137
_ROWS_AT_ONCE = 2**17
_MIXERS = np.array([1, 0x2545F4914F6CDD1D, 0x1B873593CC9E2D51, 0x61C8864680B583EB])

type Image = NDArray[np.int64]
type Points = NDArray[np.float64]


def link_same_pulses(snapshot: Snapshot, new: range) -> list[tuple[str, str]]:
    """Give one `same_pulses_key` to each new row and those like it. Returns their paths."""
    parts = (new[start : start + _ROWS_AT_ONCE] for start in range(0, len(new), _ROWS_AT_ONCE))
    if not (pairs := sorted({pair for part in parts for pair in _pairs(snapshot, part)})):
        return []
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Each hash is joined to the key that it has, and to its new fellow.
    linked = RECORDINGS.where(snapshot, "same_pulses_key", lambda keys: keys != 0)
    known = RECORDINGS.read(snapshot, ["hash_key", "same_pulses_key"], linked).to_numpy()
    fellows = RECORDINGS.array(snapshot, "hash_key", np.ravel(pairs)).reshape(-1, 2)
    ends = np.concatenate([fellows, known])
    nodes, edges = np.unique(ends, return_inverse=True)
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(nodes),) * 2)
    component = connected_components(graph, directed=False)[1]
    first = nodes[np.unique(component, return_index=True)[1]]
    members = RECORDINGS.find(snapshot, "hash_key", nodes)
    shared = first[component[nodes.searchsorted(RECORDINGS.array(snapshot, "hash_key", members))]]
    RECORDINGS.write(snapshot, members, {"same_pulses_key": shared})
    paths = RECORDINGS.read(snapshot, ["path"], np.unique(pairs))["path"]
    return [(paths[one], paths[other]) for one, other in pairs]


def on_one_axis(windows: Iterable[tuple[NDArray[np.uint32], int]], top: int) -> Image:
    """The sum of `log_counts`, each with its base, in the rows that end at the absolute `top`."""
    total = np.zeros((LOG_ROWS, LOG_PHASE_BINS), np.int64)
    for image, base in windows:
        shift = int(base) - (top - LOG_ROWS + 1)
        # Row 0 also holds whatever lies below it.
        first, stop = max(1, -shift), min(LOG_ROWS, LOG_ROWS - shift)
        if first < stop:
            total[first + shift : stop + shift] += image[first:stop]
    return total


def stored_on_one_axis(snapshot: Snapshot, tops: Mapping[int, int]) -> dict[int, Image]:
    """The sum of the windows of each of these recordings, up to its top."""
    patterns = PATTERNS.read(snapshot, ["recording", "log_base"], window_rows(snapshot, list(tops)))
    images = IMAGES["log_counts"].each(snapshot, patterns.index.to_numpy())
    windows = zip(patterns["recording"], images, patterns["log_base"], strict=True)
    return {
        row: on_one_axis(((image, base) for _, image, base in own), tops[row])
        for row, own in groupby(windows, itemgetter(0))
    }


def _pairs(snapshot: Snapshot, new: range) -> Iterator[tuple[int, int]]:
    table = own = _read_figures(snapshot, new)
    same_count = RECORDINGS.find(snapshot, "pulses", own["pulses"])
    others = same_count[(same_count < new.start) | (same_count >= new.stop)]
    near = cache(lambda: _near(_points(own)))
    for start in range(0, len(others), 4 * _ROWS_AT_ONCE):
        some = _read_figures(snapshot, others[start : start + 4 * _ROWS_AT_ONCE])
        table = pandas.concat([table, some[near()(_points(some))]])
        if len(table) > 2 * _ROWS_AT_ONCE:
            table = table[_is_suspect(table, new) | table.index.isin(own.index)]
    table = table[table["pulses"].duplicated(keep=False)].sort_index()
    suspects = table[_is_suspect(table, new)]
    for pairs in batched(_nearest_pairs(snapshot, suspects, new), 256):
        images = _images(snapshot, table.loc[np.unique(pairs)])
        for one, other in pairs:
            is_exact = abs(table["digits"][one] - table["digits"][other]) < 1e-6
            if _too_alike(images[one], images[other], is_exact):
                yield one, other


def _read_figures(snapshot: Snapshot, rows: ArrayLike) -> pandas.DataFrame:
    table = read_recordings(snapshot, ["pulses", "largest", *_SUMS, "repetition_rate_hz"], rows)
    table = table[(table["pulses"] >= _FEWEST_PULSES) & (table["largest"] > 0)]
    table["decade"], table["digits"] = np.divmod(np.log10(table["largest"]) + _DECADE_SHIFT, 1)
    return table


def _near(own: Points) -> Callable[[Points], NDArray[np.bool_]]:
    """A quick test that all points pass which lie within 1 of one of these, and few others."""

    def cells(points: Points, figures: int) -> NDArray[np.int64]:
        places = np.floor(np.nan_to_num(points[:, :figures]) / 2).astype(np.int64)
        return np.asarray(places @ _MIXERS[:figures])

    def around(points: Points, figures: int) -> NDArray[np.int64]:
        shifts = product([0], *[(-1, 1)] * (figures - 1))
        return np.concatenate([cells(points[:, :figures] + shift, figures) for shift in shifts])

    # A recording with no duration has no means, and is compared without them.
    whole, by_all, by_bare = (
        around(own, 4),
        around(own, 2),
        around(own[np.isnan(own).any(axis=1)], 2),
    )

    def test(points: Points) -> NDArray[np.bool_]:
        coarse, is_bare = pandas.Index(cells(points, 2)), np.isnan(points).any(axis=1)
        is_near = pandas.Index(cells(points, 4)).isin(whole) | coarse.isin(by_bare)
        is_near[is_bare] = coarse[is_bare].isin(by_all)
        return is_near

    return test


def _points(table: pandas.DataFrame) -> Points:
    # In units of what rounding can change: the count, the largest, the mean and the mean square.
    size = table["largest"] / 10 ** table["digits"]
    means = [table[name] / table["repetition_rate_hz"] / size**n for n, name in enumerate(_SUMS, 1)]
    slack = 0.001 + 0.03 / np.sqrt(table["pulses"])
    figures = [np.log(mean) / (n * slack) for n, mean in enumerate(means, 1)]
    return np.column_stack(
        [2 * table["pulses"], table["digits"] / np.log10(1 + _ROUNDING), *figures]
    )


def _is_suspect(table: pandas.DataFrame, new: range) -> NDArray[np.bool_]:
    """The new rows and those nearest to them in stored figures, if rounding explains the rest."""
    points, is_new, found = _points(table), table.index.isin(new), np.zeros(len(table), bool)
    # In order of the mean; then of the largest, for a recording with no duration has no means.
    for figure in (2, 1):
        order = np.lexsort((points[:, figure], points[:, 0]))
        asking = np.flatnonzero(is_new[order])
        for step in (*range(-_MOST_NEIGHBOURS, 0), *range(1, _MOST_NEIGHBOURS + 1)):
            at = asking[(asking + step >= 0) & (asking + step < len(order))]
            pairs = np.stack([order[at], order[at + step]])
            is_apart = (abs(points[pairs[0]] - points[pairs[1]]) > 1).any(axis=1)
            found[pairs[:, ~is_apart]] = True
    return found


def _nearest_pairs(
    snapshot: Snapshot, table: pandas.DataFrame, new: range
) -> list[tuple[int, int]]:
    """Each new row with those that are nearest in a few figures, if within the tolerances."""
    if table.empty:
        return []
    from scipy.spatial import KDTree

    figures = [
        _figures(image)
        for start in range(0, len(table), 256)
        for image in _images(snapshot, table[start : start + 256]).values()
    ]
    points = np.column_stack([2 * table["pulses"], table["digits"] / np.log10(1 + _ROUNDING)])
    points = np.column_stack([points, figures])
    rows, is_new = table.index.to_numpy(), table.index.isin(new)
    _, nearest = KDTree(points).query(points[is_new], k=3, p=np.inf, distance_upper_bound=1)
    pairs = {
        (int(min(row, rows[at])), int(max(row, rows[at])))
        for row, found in zip(rows[is_new], np.asarray(nearest), strict=True)
        for at in found
        if at < len(rows) and rows[at] != row
    }
    return sorted(pairs)


def _images(snapshot: Snapshot, table: pandas.DataFrame) -> dict[int, Image]:
    tops = np.rint((table["decade"] + 1) * np.log2(10) * ROWS_PER_OCTAVE).astype(int)
    return stored_on_one_axis(snapshot, dict(zip(table.index, tops, strict=True)))


def _figures(image: Image) -> NDArray[np.float64]:
    """How strongly phase is bunched, whatever its origin, in units of what rounding can change."""
    by_phase = image.sum(axis=0)
    total = max(int(by_phase.sum()), 1)
    return np.asarray(abs(np.fft.rfft(by_phase)[1:7]) / total / (0.02 + 0.4 / np.sqrt(total)))


def _too_alike(one: Image, other: Image, is_exact: bool) -> bool:
    """Whether the counts differ by far less than those of two recordings of one source would."""
    from scipy.special import chdtr

    used = np.flatnonzero((one + other).any(axis=1))
    one, other = one[used], other[used]
    by_row = one.sum(axis=1)
    # The very same magnitudes, with phases from another clock.
    if is_exact and np.array_equal(by_row, other.sum(axis=1)):
        return bool(np.prod(np.sort(4 * np.pi * by_row)[:-1] ** -0.5) * 1e-5 < _CHANCE)
    # Rounding moves the edges of whole rows and columns, which their own shares allow for.
    both = one + other
    rows, columns = (one.sum(axis=n) / np.maximum(both.sum(axis=n), 1) for n in (1, 0))
    share = rows[:, None] + columns - 0.5
    counted = (both > 0) & (abs(share - 0.5) < 0.3)
    variance = np.where(counted, both * share * (1 - share), np.inf)
    misfit = (((one - both * share) ** 2 + 0.02) / variance).sum(axis=1)[::-1].cumsum()
    # Small magnitudes lose most by rounding, so the rows are added from the top.
    counted = counted[::-1]
    columns_used = np.logical_or.accumulate(counted).sum(axis=1)
    freedom = np.maximum(counted.sum(axis=1) - 1, 0).cumsum() - columns_used
    return bool((chdtr(freedom[freedom > 0], misfit[freedom > 0]) < _CHANCE).any())
