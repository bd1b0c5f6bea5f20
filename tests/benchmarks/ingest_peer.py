"""The best public method: Dask threads, memmap, fast-histogram, and to_zarr.

usage: python ingest_peer.py counts|outputs ARCHIVE STORE

`counts` bins at one fixed scale. `outputs` is extended with NumPy: it hashes, checks each pulse,
chooses a scale, and makes the model inputs and the quantities. It finds no noise, no converter and
no lost sync, which is in its favour.
"""

import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr
import xxhash
from fast_histogram import histogram2d
from zarr.codecs import BloscCodec

FILES_PER_TASK, BYTES_PER_TASK = 32, 2**26
SCALE, BLOCK, TIMED, TICKS = 2e-9, 2**18, 2**15, 6100
GAP_EDGES_S = np.array([0.02, 0.08, 0.31, 0.75, 1.25, 8]) / 50
ARRAYS = {
    "counts": ((400, 500), "u4"),
    "binary": ((100, 100), "u1"),
    "log_counts": ((160, 64), "u4"),
    "gaps": ((40, 224), "u2"),
    "quantities": ((8,), "f8"),
    "hash": ((16,), "u1"),
}


def blocks(path):
    """Small enough to stay in the cache."""
    records = np.asarray(np.memmap(path, [("q", "<f4"), ("t", "<f8")], "r"))
    phase = np.asarray(np.memmap(path.with_suffix(".PH"), "<f8", "r"))
    for first in range(0, len(phase), BLOCK):
        yield records[first : first + BLOCK], phase[first : first + BLOCK]


def histogram(size, phase, scale):
    return histogram2d(size, phase, bins=(400, 500), range=((0, scale), (0, 1)))


def counts(path):
    parts = (histogram(abs(records["q"]), phase, SCALE) for records, phase in blocks(path))
    return [sum(parts, next(parts))]


def outputs(path):
    digest, peaks = xxhash.xxh3_128(), np.zeros(TICKS, "f4")
    linear = levels = pulses = total = squares = 0
    for records, phase in blocks(path):
        digest.update(records.data)
        digest.update(phase.data)
        size, seconds = abs(records["q"]), records["t"].copy()
        if not (size.max() < 1 and 0 <= phase.min() <= phase.max() <= 1 and seconds.min() >= 0):
            raise ValueError(path)
        octaves = np.log2(size)
        if not pulses:
            scale, top = float(size.max()), float(octaves.max()) + 2
            gaps = gap_image(octaves[:TIMED], seconds[:TIMED], phase[:TIMED])
        linear += histogram(size, phase, scale)
        levels += histogram2d(octaves, phase, bins=(640, 64), range=((top - 20, top), (0, 1)))
        wide = size.astype("f8")
        pulses, total, squares = pulses + len(size), total + wide.sum(), squares + wide @ wide
        ticks = np.arange(int(seconds[0] * 100), int(seconds[-1] * 100) + 1)
        starts = seconds.searchsorted(ticks / 100).clip(max=len(size) - 1)
        peaks[ticks] = np.maximum(peaks[ticks], np.maximum.reduceat(size, starts))
    above = levels.reshape(640, 2, 32).sum(axis=2)[::-1].cumsum(axis=0)
    qm = 2 ** (top - (above < 600).sum(axis=0) / 32)
    quantities = [pulses, total, squares, peaks.max(), *qm, meter(peaks), scale]
    binary = linear.reshape(100, 4, 500).sum(axis=1).reshape(100, 100, 5) @ np.ones(5) > 0
    log_counts = levels.reshape(160, 4, 64).sum(axis=1)
    return linear, binary, log_counts, gaps, quantities, np.frombuffer(digest.digest(), "u1")


def gap_image(octaves, seconds, phase):
    """To the last pulse of the same half octave."""
    rows = ((octaves - octaves.min()) * 2).clip(0, 39).astype("u1")
    order = rows.argsort(kind="stable")
    waited = np.diff(seconds[order], prepend=0)
    cells = rows[order] * np.int64(32) + (phase[order] * 32).astype("i8") % 32
    cells = cells * 7 + sum(waited > edge for edge in GAP_EDGES_S)
    return np.bincount(cells, minlength=40 * 224).reshape(40, 224)


def meter(peaks):
    decay, age = np.exp(-np.arange(TICKS) / 44), np.arange(200)
    held = np.maximum.accumulate(peaks / decay) * decay
    return np.convolve(held, age * np.exp(-age / 30) / 900).max()


def read_all(paths, method):
    arrays = list(ARRAYS.values())[: 1 if method == "counts" else None]
    stacks = [np.empty((len(paths), *shape), dtype) for shape, dtype in arrays]
    for n, path in enumerate(paths):
        for stack, values in zip(stacks, globals()[method](path), strict=True):
            stack[n] = values
    return stacks


def ingest(method, archive, store):
    paths = sorted(Path(archive).rglob("*.PD"))
    size = min(FILES_PER_TASK, max(1, BYTES_PER_TASK // paths[0].stat().st_size))
    parts = [paths[i : i + size] for i in range(0, len(paths), size)]
    tasks = [dask.delayed(read_all)(part, method) for part in parts]
    dataset = xr.Dataset()
    for at, (name, (shape, dtype)) in enumerate(ARRAYS.items()):
        if method == "outputs" or name == "counts":
            stacks = [
                da.from_delayed(task[at], (len(part), *shape), dtype)
                for task, part in zip(tasks, parts, strict=True)
            ]
            dims = ["pattern", *(f"{name}_{axis}" for axis in range(len(shape)))]
            dataset[name] = dims, da.concatenate(stacks)
    codec = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", blocksize=200_000)
    encoding = {name: {"compressors": codec} for name in dataset}
    dataset.to_zarr(store, consolidated=False, encoding=encoding)


if __name__ == "__main__":
    ingest(*sys.argv[1:])
