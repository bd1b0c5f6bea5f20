"""The store as xarray shows it: current rows only, with the coordinates that people select by."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from prpd_batch.errors import UsageError
from prpd_batch.store.diagnoses import scored_rows
from prpd_batch.store.models import read_card
from prpd_batch.store.recordings import KEYS
from prpd_batch.store.selection import FilterIndex, FilterTree
from prpd_batch.store.snapshot import Snapshot


class Tree:
    """Lazy datasets of one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def whole(self) -> xr.DataTree:
        return FilterTree.from_dict(self._datasets(""))

    def _datasets(self, path: str) -> dict[str, xr.Dataset]:
        """The group at `path` and all those under it."""
        found = {f"/{path}": self.dataset(path)}
        for child in self._snapshot.children(path):
            found |= self._datasets(f"{path}/{child}".lstrip("/"))
        return found

    def dataset(self, path: str) -> xr.Dataset:
        if self._snapshot.group(path) is None:
            raise UsageError(f"The store has no group {path!r}.")
        match path.split("/"):
            case ["recordings"]:
                current = np.flatnonzero(self._recordings.state.values != "superseded")
                return _rows(self._recordings, "recording", current)
            case ["patterns"]:
                return self._patterns()
            case ["diagnoses", model_id]:
                return self._diagnoses(model_id)
            case ["diagnoses", model_id, "by_pattern"]:
                scored = np.isin(self._recording_of_pattern, scored_rows(self._snapshot, model_id))
                by_pattern = _rows(self._open(path), "scored_pattern", np.flatnonzero(scored))
                return by_pattern.assign_coords(self._classes(model_id))
        return self._open(path)

    def _open(self, path: str) -> xr.Dataset:
        dataset = xr.open_dataset(
            self._snapshot.session.store,
            engine=xr.backends.ZarrBackendEntrypoint,
            group=path or None,
            consolidated=False,
            zarr_format=3,
            decode_timedelta=False,
        )
        dataset.attrs.pop("rows", None)
        for name, variable in dataset.data_vars.items():
            if choices := variable.attrs.pop("choices", None):
                words = np.array(choices, object)[variable.values]
                dataset[name] = xr.Variable(variable.dims, words, variable.attrs)
        return dataset

    @cached_property
    def _recordings(self) -> xr.Dataset:
        return self._open("recordings").drop_vars(KEYS, errors="ignore")

    @cached_property
    def _recording_of_pattern(self) -> NDArray[np.int64]:
        return np.asarray(self._snapshot.array("patterns/recording")[...])

    def _about(self, dimension: str, rows: NDArray[np.int64], *names: str) -> dict[str, Any]:
        """Columns of these recordings, as coordinates that are read when first used."""
        columns = {name: self._recordings.variables[name][rows] for name in names}
        return {
            name: xr.Variable(dimension, column._data, column.attrs)
            for name, column in columns.items()
        } | {"recording": xr.Variable(dimension, rows)}

    def _patterns(self) -> xr.Dataset:
        is_stored = self._recordings.state.values == "stored"
        current = np.flatnonzero(is_stored[self._recording_of_pattern])
        patterns = _rows(self._open("patterns"), "pattern", current).drop_vars("recording")
        recordings = self._recording_of_pattern[current]
        coords = self._about("pattern", recordings, "asset", "channel", "unit")
        start = self._recordings.time.values[recordings]
        offset = patterns.start_s.values.astype("timedelta64[s]")
        coords["time"] = xr.Variable("pattern", start + offset, {"time_zone": "UTC"})
        coords["charge_scale"] = patterns.variables["charge_scale"]
        return _selectable(patterns.drop_vars("charge_scale"), coords)

    def _diagnoses(self, model_id: str) -> xr.Dataset:
        rows = scored_rows(self._snapshot, model_id)
        diagnoses = _rows(self._open(f"diagnoses/{model_id}"), "diagnosis", rows)
        coords = self._about("diagnosis", rows, "path", "asset", "channel", "time")
        simulated = read_card(self._snapshot, model_id)["simulated"]
        diagnoses = diagnoses.assign_attrs(model=model_id, model_simulated=simulated)
        return _selectable(diagnoses.assign_coords(self._classes(model_id)), coords)

    def _classes(self, model_id: str) -> dict[str, list[str]]:
        return {"class": read_card(self._snapshot, model_id)["classes"]}


def _rows(dataset: xr.Dataset, dimension: str, rows: NDArray[np.int64]) -> xr.Dataset:
    if len(rows) < dataset.sizes[dimension]:
        dataset = dataset.isel({dimension: rows})
    return dataset.assign_coords({dimension: rows})


def _selectable(dataset: xr.Dataset, coords: Mapping[str, Any]) -> xr.Dataset:
    return dataset.assign_coords(xr.Coordinates.from_xindex(FilterIndex(coords)))
