"""One consistent view of the store, to read or to change."""

from collections.abc import Mapping
from typing import Any

import icechunk
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import StorePath

type Variable = tuple[tuple[str, ...], NDArray[Any]]


class Snapshot:
    """The whole store at one commit. It can be pickled to a worker."""

    def __init__(self, session: icechunk.Session, base: str | None = None) -> None:
        self.session = session
        self.base = base or session.snapshot_id  # the commit that it started from
        self._arrays: dict[str, zarr.Array[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.session, self.base)

    def group(self, path: str) -> zarr.Group | None:
        try:
            return zarr.open_group(
                self.session.store,
                path=path,
                mode="r" if self.session.read_only else "r+",
                zarr_format=3,
                use_consolidated=False,
            )
        except zarr.errors.GroupNotFoundError:
            return None

    def require_group(self, path: str) -> zarr.Group:
        group = self.group(path)
        return zarr.create_group(self.session.store, path=path) if group is None else group

    def array(self, path: str) -> zarr.Array[Any]:
        if path not in self._arrays:
            self._arrays[path] = zarr.Array.open(StorePath(self.session.store, path))
        return self._arrays[path]

    def has_array(self, path: str) -> bool:
        try:
            self.array(path)
        except zarr.errors.ArrayNotFoundError:
            return False
        return True

    def attrs(self, path: str) -> dict[str, Any]:
        """A group's attributes; none if there is no such group."""
        group = self.group(path)
        return {} if group is None else dict(group.attrs)

    def set_attrs(self, path: str, attrs: Mapping[str, Any]) -> None:
        self.require_group(path).update_attributes(dict(attrs))

    def children(self, path: str) -> list[str]:
        group = self.group(path)
        return [] if group is None else sorted(group.group_keys())

    def put(
        self, path: str, arrays: Mapping[str, Variable | NDArray[Any]], attrs: Mapping[str, Any]
    ) -> None:
        """Replace a group with whole arrays, given with or without their dimensions."""
        self._arrays.clear()
        group = zarr.create_group(
            self.session.store, path=path, overwrite=True, attributes=dict(attrs)
        )
        for name, given in arrays.items():
            dims, values = given if isinstance(given, tuple) else ((), given)
            dims = dims or tuple(f"{name}_{axis}" for axis in range(values.ndim))
            is_text = values.dtype.kind in "OU"
            data = values.astype(np.dtypes.StringDType()) if is_text else values
            group.create_array(name, data=data, dimension_names=dims)

    def get(self, path: str) -> dict[str, NDArray[Any]]:
        """The arrays of a group that `put` wrote."""
        group = self.group(path)
        return {} if group is None else {n: np.asarray(a[...]) for n, a in group.arrays()}

    def fork(self) -> "Snapshot":
        """A copy for a worker to write whole chunks into, which `merge` takes back."""
        return Snapshot(self.session.fork(), self.base)

    def merge(self, forks: list["Snapshot"]) -> None:
        self.session.merge(*(fork.session for fork in forks))  # type: ignore[arg-type]
