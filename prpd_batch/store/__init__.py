"""The Icechunk repository: the only importer of Icechunk and Zarr."""
