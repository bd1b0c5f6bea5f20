"""An xarray index that selects along one dimension by several coordinates at once.

A pandas MultiIndex would refuse lists of assets and slices of time.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas
import xarray as xr
from numpy.typing import NDArray
from xarray.core.indexing import IndexSelResult

from prpd_batch.pd.units import parse_scale


class FilterIndex(xr.Index):
    """`sel` keeps the rows that match every label, in their order, and keeps the dimension."""

    def __init__(self, variables: Mapping[Any, Any]) -> None:
        self._variables = dict(variables)
        self._dimension = next(iter(variables.values())).dims[0]

    @classmethod
    def from_variables(cls, variables: Mapping[Any, Any], *, options: Any) -> Self:
        return cls(variables)

    @classmethod
    def concat(cls, indexes: Sequence[Self], dim: Hashable, positions: Any = None) -> Self:
        parts = [index._variables for index in indexes]
        concat: Any = xr.Variable.concat
        return cls({n: concat([p[n] for p in parts], dim, positions) for n in parts[0]})

    def create_variables(self, variables: Any = None) -> dict[Hashable, Any]:
        return dict(self._variables)

    def isel(self, indexers: Mapping[Any, Any]) -> Self | None:
        rows = indexers[self._dimension]
        picked = {name: variable[rows] for name, variable in self._variables.items()}
        return type(self)(picked) if all(v.ndim == 1 for v in picked.values()) else None

    def equals(self, other: xr.Index, *, exclude: Any = None) -> bool:
        theirs = getattr(other, "_variables", {})
        return all(n in theirs and v.equals(theirs[n]) for n, v in self._variables.items())

    def sel(self, labels: dict[Any, Any], method: Any = None, tolerance: Any = None) -> Any:
        if method is not None:
            raise ValueError("Select by exact labels, lists or slices, without `method`.")
        masks = [_matches(name, self._variables[name].values, labels[name]) for name in labels]
        return IndexSelResult({self._dimension: np.flatnonzero(np.logical_and.reduce(masks))})


class FilterTree(xr.DataTree):
    """A DataTree whose nodes also select by coordinates that are not dimensions."""

    def sel(self, indexers: Any = None, *args: Any, **kwargs: Any) -> Self:
        if not any(isinstance(self.xindexes.get(n), FilterIndex) for n in indexers or kwargs):
            return super().sel(indexers, *args, **kwargs)
        return type(self)(self.to_dataset().sel(indexers, *args, **kwargs), name=self.name)


def _matches(name: str, values: NDArray[Any], label: Any) -> NDArray[np.bool_]:
    if isinstance(label, slice):
        inside = np.ones(len(values), bool)
        if label.start is not None:
            inside &= values >= _bounds(values, label.start)[0]
        if label.stop is not None:
            inside &= values <= _bounds(values, label.stop)[1]
        return inside
    found = np.zeros(len(values), bool)
    for one in np.ravel(label):
        low, high = _bounds(values, one)
        matches = values == low if low is high else (values >= low) & (values <= high)
        if not matches.any():
            raise KeyError(f"No row has {name} {one!s}.")
        found |= matches
    return found


def _bounds(values: NDArray[Any], label: Any) -> tuple[Any, Any]:
    """The least and the greatest value that a label stands for: "2026-03" is all of March."""
    if values.dtype.kind == "M":
        moment = pandas.Timestamp(str(label) if isinstance(label, str) else label)
        if isinstance(label, str) and moment.tz is None:
            period = pandas.Period(str(label))
            return period.start_time.to_datetime64(), period.end_time.to_datetime64()
        return moment.to_datetime64(), moment.to_datetime64()
    if values.dtype.kind == "f":
        number = parse_scale(label).value if isinstance(label, str) else float(label)
        return number * (1 - 1e-9), number * (1 + 1e-9)
    return label, label
