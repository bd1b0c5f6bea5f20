"""The best public method: Dask threads, memmap, a 2-D histogram, and to_zarr.

usage: python ingest_peer.py numpy|fast|batched ARCHIVE STORE

`fast` has fast-histogram for NumPy's. `batched` has too, and 32 files a task and chunk, not one.
"""

import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr
from zarr.codecs import BloscCodec

FILES_PER_BATCH = 32
SCALE = 2e-9


def histogram(path, method):
    magnitude = abs(np.memmap(path, [("q", "<f4"), ("t", "<f8")], "r")["q"])
    phase = np.memmap(path.with_suffix(".PH"), "<f8", "r")
    if method != "numpy":
        from fast_histogram import histogram2d
    else:
        histogram2d = lambda *a, **k: np.histogram2d(*a, **k)[0]  # noqa: E731
    return histogram2d(magnitude, phase, bins=(400, 500), range=((0, SCALE), (0, 1)))


def histograms(paths, method):
    return np.stack([histogram(path, method).astype("uint32") for path in paths])


def ingest(method, archive, store):
    paths = sorted(Path(archive).rglob("*.PD"))
    size = FILES_PER_BATCH if method == "batched" else 1
    chunks = [paths[i : i + size] for i in range(0, len(paths), size)]
    blocks = [
        da.from_delayed(dask.delayed(histograms)(chunk, method), (len(chunk), 400, 500), "uint32")
        for chunk in chunks
    ]
    dataset = xr.Dataset({"counts": (("pattern", "charge", "phase"), da.concatenate(blocks))})
    codec = BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle")
    dataset.to_zarr(store, consolidated=False, encoding={"counts": {"compressors": codec}})


if __name__ == "__main__":
    ingest(*sys.argv[1:])
