"""The reader that catalog.yaml names for Intake. Only Intake imports this."""

import xarray as xr
from intake.readers import BaseReader  # type: ignore[import-untyped]

from prpd_batch.catalog import load_catalog
from prpd_batch.jobs.browse import open_store


class StoreReader(BaseReader):  # type: ignore[misc]
    """The store that a catalog names: the whole tree, or one group of it."""

    output_instance = "xarray:DataTree"

    def _read(self, catalog: str, group: str = "") -> xr.DataTree | xr.Dataset:
        store = load_catalog(catalog).store
        return xr.open_dataset(store, engine="prpd", group=group) if group else open_store(store)
