"""Each reader, and each command beside its Python function.

usage: python -m tests.benchmarks.commands SCRATCH [readers] [small] [large]
"""

import os
import sys
from functools import partial
from pathlib import Path

import pandas

import prpd_batch
from prpd_batch.ingestion.decode import decode_file
from tests.benchmarks.filler import SEEDS, SHOWN_ASSET, fill
from tests.benchmarks.scale import new_recordings
from tests.benchmarks.timing import CLI, fresh, measure, timed
from tests.exports import pulses
from tests.readers.test_contract import LAYOUTS, SAMPLES

LONG_ROWS = 2_000_000


def readers(scratch):
    """From a file to its patterns, in one thread."""
    (folder := scratch / "formats").mkdir(exist_ok=True)
    files = {folder / f"{n}{end}": SAMPLES[end] for n, end in enumerate(SAMPLES) if end != ".qphi"}
    volts, seconds, phase = pulses(0, LONG_ROWS, 60, 0.01)
    table = pandas.DataFrame({"time": seconds, "phase": phase * 360, "magnitude": abs(volts)})
    files[folder / "long.csv"] = partial(table.to_csv, index=False, float_format="%.8g")
    files[folder / "long.parquet"] = table.to_parquet
    for path, write in files.items():
        if not path.exists():
            write(path)
        read = partial(decode_file, path, "V", LAYOUTS.get(path.suffix, ""))
        count, best = read()[0]["pulses"], min(timed(read) for _ in range(2))
        size_kb = path.stat().st_size // 1000
        print(f"{path.name:14}{size_kb:8,} kB{count:11,} pulses{best * 1000:8.1f} ms", flush=True)


def commands(size, scratch):
    """With the starter, on a store of so many recordings, which are all scored."""
    seeds, store = scratch / "scored", fresh(scratch / "commands")
    file = next((seeds if seeds.exists() else new_recordings(seeds, SEEDS, 18_000)).rglob("*.PD"))
    prpd_batch.ingest(seeds, store=store, charge_scales=["2nC"])
    prpd_batch.score(store=store)
    if size > SEEDS:
        fill(store, size, all_images=True)
    out = scratch / "out"
    out.mkdir(exist_ok=True)
    jobs = [
        (["report", "--out", out / "pages"], {"out": out / "pages"}),
        (["status"], {}),
        (["diagnose", file], {"files": file}),
        (["families", "--out", out / "pages"], {"out": out / "pages"}),
        (["export", "diagnoses", out / "d.csv"], {"table": "diagnoses", "file": out / "d.csv"}),
        (["export", "quantities", out / "q.xlsx"], {"table": "quantities", "file": out / "q.xlsx"}),
        (["verify", "--sample", 0], {"sample": 0}),
        (["models"], {}),
    ]
    print(f"{size:,} recordings: the command, and then its function")
    for words, options in jobs:
        job = getattr(prpd_batch, words[0])
        cost = measure(*CLI, *words, "--store", store)
        seconds = timed(job, store=store, **options)
        title = " ".join(Path(str(word)).name for word in words)
        print(
            f"  {title:38.38}{cost.seconds:6.2f} s{cost.peak_mb:6.0f} MB{seconds:7.2f} s",
            flush=True,
        )
    seconds = min(measure(*CLI, "diagnose", file).seconds for _ in range(3))
    print(f"  {'diagnose, where there is no store':38}{seconds:6.2f} s")
    seconds = timed(prpd_batch.separate, SHOWN_ASSET, store=store)
    print(f"  {'separate, which is only a function':55}{seconds:7.2f} s")


if __name__ == "__main__":
    (scratch := Path(sys.argv[1]).resolve()).mkdir(exist_ok=True)
    os.chdir(scratch)  # away from any catalog.yaml
    parts = {
        "readers": readers,
        "small": partial(commands, SEEDS),
        "large": partial(commands, 10_000),
    }
    for name in sys.argv[2:] or parts:
        parts[name](scratch)
