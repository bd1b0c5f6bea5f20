"""Open the store for reading."""

import xarray as xr

from prpd_batch.catalog import store_location
from prpd_batch.locations import Location
from prpd_batch.store.backend import PrpdBackend


def open_store(store: Location | None = None) -> xr.DataTree:
    """The latest commit, read lazily. Later commits do not change what it shows."""
    return PrpdBackend().open_datatree(store_location(store))
