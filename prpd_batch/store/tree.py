"""The store as xarray shows it: current rows only, with the coordinates that people select by."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas
import xarray as xr
import zarr
from numpy.typing import NDArray

from prpd_batch.errors import UsageError
from prpd_batch.store.diagnoses import diagnosis_tables
from prpd_batch.store.lazy import Members, Source, sources
from prpd_batch.store.models import read_card
from prpd_batch.store.patterns import PATTERNS, pattern_rows
from prpd_batch.store.recordings import KEYS, RECORDINGS, STATES, in_state
from prpd_batch.store.selection import FilterIndex, FilterTree
from prpd_batch.store.snapshot import Snapshot
from prpd_batch.store.table import DERIVED, STAMPS, Rows


class Tree:
    """Lazy datasets of one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._shown: dict[tuple[int, bytes], pandas.Index] = {}
        self._groups: dict[str, tuple[zarr.Group, Members]] = {}
        self._gaps: dict[str, tuple[int, Rows]] = {}

    def whole(self) -> xr.DataTree:
        return FilterTree.from_dict(self._datasets(""))

    def _datasets(self, path: str) -> dict[str, xr.Dataset]:
        """The group at `path` and all those under it."""
        found = {f"/{path}": self.dataset(path)}
        for child, node in sorted(self._listed(path)[1].items()):
            if isinstance(node, zarr.Group) and (below := f"{path}/{child}".lstrip("/")) != DERIVED:
                found |= self._datasets(below)
        return found

    def _listed(self, path: str) -> tuple[zarr.Group, Members]:
        if path not in self._groups:
            if (group := self._snapshot.group(path)) is None:
                raise UsageError(f"The store has no group {path!r}.")
            self._groups[path] = group, dict(group.members())
        return self._groups[path]

    def dataset(self, path: str) -> xr.Dataset:
        group, members = self._listed(path)
        attrs = {name: value for name, value in group.attrs.items() if name not in ("rows", STAMPS)}
        is_shared = path == RECORDINGS.path
        own = self._recordings if is_shared else sources(self._snapshot, group, members)
        match path.split("/"):
            case ["recordings"]:
                hidden = in_state(self._snapshot, self._unstored, "superseded")
                shown = self._without(RECORDINGS.length(self._snapshot), hidden)
                dataset = _dataset(own, "recording", shown)
            case ["patterns"]:
                dataset = self._patterns(own)
            case ["diagnoses", model_id]:
                dataset = self._diagnoses(own, model_id).assign_coords(self._classes(model_id))
                simulated = read_card(self._snapshot, model_id)["simulated"]
                attrs |= {"model": model_id, "model_simulated": simulated}
            case ["diagnoses", model_id, "by_pattern"]:
                dataset = self._by_pattern(own, model_id).assign_coords(self._classes(model_id))
            case _:
                dataset = xr.Dataset({name: source.variable() for name, source in own.items()})
        dataset.attrs = attrs
        return dataset

    @cached_property
    def _recordings(self) -> dict[str, Source]:
        found = sources(self._snapshot, *self._listed(RECORDINGS.path))
        return {name: source for name, source in found.items() if name not in KEYS}

    @cached_property
    def _unstored(self) -> Rows:
        stored = STATES.index("stored")
        return RECORDINGS.where(self._snapshot, "state", lambda states: states != stored)

    def _without(self, length: int, hidden: Rows) -> pandas.Index:
        """The first `length` row numbers but these. Equal ones are shared, as they can be long."""
        if not len(hidden := np.unique(hidden[hidden < length])):
            return pandas.RangeIndex(length)
        if (key := (length, hidden.tobytes())) not in self._shown:
            self._shown[key] = pandas.Index(np.delete(np.arange(length), hidden), copy=False)
        return self._shown[key]

    def _unscored(self, model_id: str) -> tuple[int, Rows]:
        """The length of a model's table, and its rows that are not shown."""
        if model_id not in self._gaps:
            table = diagnosis_tables(model_id, [])[0]
            blank = table.where(self._snapshot, "status", lambda codes: codes == 0)
            self._gaps[model_id] = table.length(self._snapshot), np.union1d(blank, self._unstored)
        return self._gaps[model_id]

    def _about(
        self, dimension: str, count: int, recording_of: Callable[[Rows], Rows], *names: str
    ) -> dict[str, Source]:
        """Columns of each row's recording, and its number."""
        about = {
            name: self._recordings[name].through(dimension, count, recording_of) for name in names
        }
        number = Source((dimension,), (count,), np.dtype(np.int64), recording_of, {}, {})
        return about | {"recording": number}

    def _patterns(self, own: dict[str, Source]) -> xr.Dataset:
        snapshot = self._snapshot
        shown = self._without(PATTERNS.length(snapshot), pattern_rows(snapshot, self._unstored))
        recording_of, start_s, scale = (
            own[name].through("pattern", len(shown), partial(_take, shown))
            for name in ("recording", "start_s", "charge_scale")
        )
        coords = self._about(
            "pattern", len(shown), recording_of.read, "asset", "channel", "unit", "time"
        )
        read = partial(_start_times, coords["time"].read, start_s.read)
        coords["time"] = replace(coords["time"], read=read, attrs={"time_zone": "UTC"})
        coords["charge_scale"] = scale
        dataset = _dataset({n: own[n] for n in own if n not in coords}, "pattern", shown)
        return _selectable(dataset, coords, partial(_find, snapshot, shown, by_pattern=True))

    def _diagnoses(self, own: dict[str, Source], model_id: str) -> xr.Dataset:
        shown = self._without(*self._unscored(model_id))
        names = ["path", "asset", "channel", "time"]
        coords = self._about("diagnosis", len(shown), partial(_take, shown), *names)
        find = partial(_find, self._snapshot, shown, by_pattern=False)
        return _selectable(_dataset(own, "diagnosis", shown), coords, find)

    def _by_pattern(self, own: dict[str, Source], model_id: str) -> xr.Dataset:
        hidden = pattern_rows(self._snapshot, self._unscored(model_id)[1])
        length = diagnosis_tables(model_id, [])[1].length(self._snapshot)
        return _dataset(own, "scored_pattern", self._without(length, hidden))

    def _classes(self, model_id: str) -> dict[str, list[str]]:
        return {"class": read_card(self._snapshot, model_id)["classes"]}


def _dataset(own: Mapping[str, Source], dimension: str, shown: pandas.Index) -> xr.Dataset:
    variables = {
        name: source.through(dimension, len(shown), partial(_take, shown)).variable()
        for name, source in own.items()
    }
    index = xr.indexes.PandasIndex(shown, dimension)
    return xr.Dataset(variables, xr.Coordinates.from_xindex(index))


def _selectable(dataset: xr.Dataset, coords: Mapping[str, Source], find: Any) -> xr.Dataset:
    index = FilterIndex({name: source.variable() for name, source in coords.items()}, find)
    return dataset.assign_coords(xr.Coordinates.from_xindex(index))


def _take(shown: pandas.Index, positions: Rows) -> Rows:
    return shown.take(positions).to_numpy()


def _start_times(
    time: Callable[[Rows], NDArray[Any]], start_s: Callable[[Rows], NDArray[Any]], positions: Rows
) -> NDArray[Any]:
    return time(positions) + start_s(positions).astype("timedelta64[s]")  # type: ignore[no-any-return]


def _find(
    snapshot: Snapshot, shown: pandas.Index, name: str, label: Any, *, by_pattern: bool
) -> Rows | None:
    """The positions that have a label, if the store's index can tell."""
    if name == "recording" and isinstance(label, int | np.integer):
        rows = np.array([label] * bool(0 <= label < RECORDINGS.length(snapshot)), np.int64)
    elif name in ("asset", "path") and isinstance(label, str):
        rows = RECORDINGS.find(snapshot, name, [label])
    else:
        return None
    rows = np.sort(pattern_rows(snapshot, rows)) if by_pattern else rows
    if isinstance(shown, pandas.RangeIndex):
        return rows[rows < len(shown)]
    at = shown.searchsorted(rows := rows[rows <= shown[-1]] if len(shown) else rows[:0])
    return np.compress(_take(shown, at) == rows, at)
