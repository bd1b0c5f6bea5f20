"""`xr.open_dataset(store, engine="prpd", group="patterns")`."""

from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint


class PrpdBackend(BackendEntrypoint):
    description = "Open a group of a prpd-batch store"
    supports_groups = True

    def open_dataset(
        self, filename_or_obj: Any, *, drop_variables: Any = None, group: str = "patterns"
    ) -> xr.Dataset:
        dataset = _tree(filename_or_obj).dataset(group.strip("/"))
        return dataset.drop_vars(drop_variables or [], errors="ignore")  # type: ignore[no-any-return]

    def open_datatree(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.DataTree:
        return _tree(filename_or_obj).whole()  # type: ignore[no-any-return]


def _tree(location: Any) -> Any:
    # Imported here because xarray loads every installed backend, whichever it is asked for.
    from prpd_batch.store.repository import Store
    from prpd_batch.store.tree import Tree

    return Tree(Store(location).read())
