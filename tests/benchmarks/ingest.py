"""Ingest beside its peers, through the command line and the Python API.

usage: python -m tests.benchmarks.ingest SCRATCH [small] [large] [first]   (needs 5 GB there)

Inputs are in the page cache. Contenders take turns, and each figure is the best of two.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

import prpd_batch
from tests.benchmarks import ingest_peer
from tests.benchmarks.timing import CLI, disk_use, fresh, measure, settle, timed, write_recording

PULSES, FEW, MANY = 10_000_000, 2, 12
SEED = 2027


def race(archive, store):
    def process(*command):
        return measure(*command).seconds

    contenders = {}
    for peer in ("counts", "outputs"):
        contenders[peer, "process"] = partial(
            process, sys.executable, ingest_peer.__file__, peer, archive, store
        )
        contenders[peer, "API"] = partial(timed, ingest_peer.ingest, peer, archive, store)
    contenders["ours", "process"] = partial(process, *CLI, "ingest", archive, "--store", store)
    contenders["ours", "API"] = partial(timed, prpd_batch.ingest, archive, store=store)
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(2):
        for name, contender in contenders.items():
            fresh(store)
            best[name] = min(best[name], contender())
    return best


def show(title, figures, unit):
    print(title)
    for (name, through), value in figures.items():
        ratio = value / figures["ours", through]
        print(f"  {name:8}{through:8}{value:8.2f} {unit}   {ratio:5.2f} x ours", flush=True)


def small(scratch):
    archive = scratch / "small"
    if not archive.exists():
        for n, pulses in enumerate(np.random.default_rng(SEED).integers(6000, 30_000, 4000)):
            write_recording(archive / f"bay{n % 40}" / f"{n}.PD", SEED + n, pulses)
        settle()
    show(
        "4,000 files of about 18,000 pulses",
        race(archive, scratch / "store"),
        "s",
    )
    size, files = disk_use(scratch / "store")
    patterns = prpd_batch.open_store(scratch / "store")["patterns"].sizes["pattern"]
    print(f"  {size / patterns / 1000:.1f} kB a pattern; {patterns:,} patterns in {files} files")


def large(scratch):
    archive = scratch / "large"
    if not archive.exists():
        for n in range(MANY):
            write_recording(archive / ("few" if n < FEW else "more") / f"{n}.PD", SEED + n, PULSES)
        settle()
    few, many = (race(a, scratch / "store") for a in (archive / "few", archive))
    slope = {name: (many[name] - few[name]) / (MANY - FEW) / PULSES * 1e9 for name in few}
    show(f"Files of 10M pulses, slope from {FEW} to {MANY} files", slope, "ns a pulse")


def first(scratch):
    """With none of the kernels compiled, and then with them."""
    write_recording(fresh(scratch / "one") / "0.PD", SEED, 18_000)
    ingest = [
        "env",
        f"NUMBA_CACHE_DIR={fresh(scratch / 'kernels')}",
        *CLI,
        "ingest",
        scratch / "one",
    ]
    cold, warm = (measure(*ingest, "--store", fresh(scratch / "store")).seconds for _ in range(2))
    print(f"The first ingest: {cold:.1f} s; a later one: {warm:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, large, first)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]).resolve())
