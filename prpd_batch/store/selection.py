"""An xarray index that selects along one dimension by several coordinates at once.

A pandas MultiIndex would refuse lists of assets and slices of time.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas
import xarray as xr
from numpy.typing import NDArray
from xarray.core.indexing import IndexSelResult

from prpd_batch.pd.units import parse_scale

_ROWS_AT_ONCE, _MOST_LOOKED_UP = 2**20, 16

type Positions = NDArray[np.int64]


class FilterIndex(xr.Index):
    """`sel` keeps the rows that match every label, in their order, and keeps the dimension.

    `find` gives the positions that have a coordinate's label, or None if they must be searched.
    """

    def __init__(
        self,
        variables: Mapping[Any, Any],
        find: Callable[[str, Any], Positions | None] | None = None,
    ) -> None:
        self._variables, self._find = dict(variables), find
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
        if self._find and self._find is getattr(other, "_find", None):
            return True
        theirs = getattr(other, "_variables", {})
        return all(n in theirs and v.equals(theirs[n]) for n, v in self._variables.items())

    def sel(self, labels: dict[Any, Any], method: Any = None, tolerance: Any = None) -> Any:
        if method is not None:
            raise ValueError("Select by exact labels, lists or slices, without `method`.")
        looked_up = {name: self._look_up(name, labels[name]) for name in labels}
        found = [rows for rows in looked_up.values() if rows is not None]
        rows = reduce(np.intersect1d, found) if found else None
        for name in (name for name in labels if looked_up[name] is None):
            rows = self._search(name, labels[name], rows)
        return IndexSelResult({self._dimension: rows})

    def _look_up(self, name: str, label: Any) -> Positions | None:
        if not self._find or isinstance(label, slice) or not 0 < np.size(label) <= _MOST_LOOKED_UP:
            return None
        found = []
        for one in np.ravel(label):
            if (rows := self._find(name, one)) is None:
                return None
            if not len(rows):
                raise KeyError(f"No row has {name} {one!s}.")
            found.append(rows)
        return np.unique(np.concatenate(found))

    def _search(self, name: str, label: Any, among: Positions | None) -> Positions:
        """A label that no row has at all is an error, but not one that only `among` lacks."""
        variable = self._variables[name]
        every = np.arange(len(variable)) if among is None else among
        labels = [label] if isinstance(label, slice) else list(np.ravel(label))
        found, unmet = [], dict(enumerate(labels))
        for rows in np.array_split(every, len(every) // _ROWS_AT_ONCE + 1):
            values, is_wanted = variable[rows].values, np.zeros(len(rows), bool)
            for number, one in enumerate(labels):
                is_wanted |= (matches := _matches(values, one))
                if matches.any() or isinstance(one, slice):
                    unmet.pop(number, None)
            found.append(rows[is_wanted])
        if unmet and among is None:
            raise KeyError(f"No row has {name} {next(iter(unmet.values()))!s}.")
        if unmet:
            self._search(name, list(unmet.values()), None)
        return np.concatenate(found)


class FilterTree(xr.DataTree):
    """A DataTree whose nodes also select by coordinates that are not dimensions."""

    def sel(self, indexers: Any = None, *args: Any, **kwargs: Any) -> Self:
        if not any(isinstance(self.xindexes.get(n), FilterIndex) for n in indexers or kwargs):
            return super().sel(indexers, *args, **kwargs)
        return type(self)(self.to_dataset().sel(indexers, *args, **kwargs), name=self.name)


def _matches(values: NDArray[Any], label: Any) -> NDArray[np.bool_]:
    if isinstance(label, slice):
        inside = np.ones(len(values), bool)
        if label.start is not None:
            inside &= values >= _bounds(values, label.start)[0]
        if label.stop is not None:
            inside &= values <= _bounds(values, label.stop)[1]
        return inside
    low, high = _bounds(values, label)
    return np.asarray(values == low if low is high else (values >= low) & (values <= high))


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
