"""Where work runs: the only importers of Dask and Ray."""
