"""Whether cost follows the new work and not the size of the store.

usage: python -m tests.benchmarks.scale SCRATCH MODEL_STORE [PART]...

The parts are stores, families, rescore, quiet, memory, nights and driver.

MODEL_STORE holds a fitted default model. `stores` needs 5 GB in SCRATCH and `memory` 10 GB.
"""

import json
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import prpd_batch
from prpd_batch.jobs.ingest import ingest
from prpd_batch.store.repository import Store
from tests.benchmarks.filler import adopt_model, fill
from tests.benchmarks.timing import CLI, disk_use, fresh, measure, settle, write_recording

NIGHT = """
import sys, time, prpd_batch as p
archive, store = sys.argv[1:]
for job, arguments in [(p.ingest, [archive]), (p.score, []), (p.update_alarms, [])]:
    started = time.perf_counter()
    job(*arguments, store=store)
    print(f"{job.__name__} {time.perf_counter() - started:.1f} s,", end=" ")
print()
"""
READ = """
import sys, time, prpd_batch
from prpd_batch import open_store
started = time.perf_counter()
counts = open_store(sys.argv[1])["patterns"].sel(asset="asset7")["counts"].values
print(f"{len(counts)} patterns, {time.perf_counter() - started:.2f} s after imports")
"""


def new_recordings(archive, count, pulses, first=0):
    for n in range(first, first + count):
        write_recording(archive / f"asset{n % 1000}" / f"20270101_00h00m00s-{n}.PD", n, pulses)
    return archive


def _as_settled(rows, snapshot):
    """Or ingest would find that the filler's recordings repeat each other."""
    snapshot.set_attrs("recordings", {"rows_settled": rows})


def stores(scratch, model_store):
    tonight = new_recordings(fresh(scratch / "tonight"), 1000, 18_000, first=5000)
    seeds = new_recordings(fresh(scratch / "seeds"), 125, 500)
    for size in (10_000, 100_000, 1_000_000):
        store = fresh(scratch / f"store{size}")
        ingest(seeds, store=store)
        adopt_model(model_store, store)
        prpd_batch.score(store=store)
        fill(store, size)
        Store(store).write("Settle", partial(_as_settled, size))
        prpd_batch.update_alarms(store=store)
        settle()
        read = measure(sys.executable, "-c", READ, store)
        print(f"{size:,} patterns in {disk_use(store)[1]:,} files")
        print(f"  open and read one asset: {read.seconds:.2f} s ({read.output})")
        night = measure(sys.executable, "-c", NIGHT, tonight, store)
        print(
            f"  a night: {night.seconds:.1f} s, {night.peak_mb:.0f} MB ({night.output})", flush=True
        )


def rescore(scratch, model_store):
    """After `stores`: score the whole of the largest store with a model that is new to it."""
    store = scratch / "store1000000"
    adopt_model(model_store, store, suffix="b")
    cost = measure(*CLI, "score", "--store", store, "--json")
    count = json.loads(cost.output)["recordings"]
    print(f"Scoring {count:,}: {count / cost.seconds:,.0f} a second, {cost.peak_mb:.0f} MB")


def families(scratch, _model_store):
    """After `stores`: group the largest store."""
    out = fresh(scratch / "pages")
    cost = measure(*CLI, "families", "--store", scratch / "store1000000", "--out", out, "--json")
    count = json.loads(cost.output)["recordings"]
    print(f"Grouping {count:,}: {cost.seconds:.0f} s, {cost.peak_mb:.0f} MB")


def quiet(scratch, model_store):
    site = Path(prpd_batch.init(fresh(scratch / "site")).folder)
    for n in range(33_334):
        write_recording(site / "archive" / f"asset{n % 200}" / f"{n}.PD", n, 100, duration_s=1)
    ingest(site / "archive", store=site / "prpd-store")
    adopt_model(model_store, site / "prpd-store")
    measure(*CLI, "run", "nightly", cwd=site)
    settle()
    print(
        f"Nothing new in 100,002 files: {measure(*CLI, 'run', 'nightly', cwd=site).seconds:.1f} s"
    )
    print(f"--help: {min(measure(*CLI, '--help').seconds for _ in range(5)):.2f} s")


def memory(scratch, _):
    piece = write_recording(fresh(scratch / "piece") / "a.PD", 0, 2_500_000)
    records = np.fromfile(piece, [("q", "<f4"), ("t", "<f8")])
    (archive := fresh(scratch / "huge")).mkdir()
    with (archive / "a.PD").open("wb") as pulses, (archive / "a.PH").open("wb") as phases:
        for _ in range(200):
            pulses.write(records)
            phases.write(piece.with_suffix(".PH").read_bytes())
            records["t"] += 60
    cost = measure(*CLI, "ingest", archive, "--store", fresh(scratch / "store"))
    print(f"A 10 GB recording: {cost.seconds:.1f} s, {cost.peak_mb:.0f} MB")
    shutil.rmtree(archive)


def nights(scratch, _):
    archive, store = fresh(scratch / "year"), fresh(scratch / "store")
    for night in range(365):
        ingest(new_recordings(archive, 3, 18_000, first=3 * night), store=store)
    ingest(archive, store=fresh(scratch / "once"))
    before, once = disk_use(store)[0], disk_use(scratch / "once")[0]
    prpd_batch.prune(store=store)
    print(
        f"365 nights: {before / once:.1f} x one ingest; pruned, {disk_use(store)[0] / once:.2f} x"
    )


def driver(scratch, model_store):
    """The driver's CPU time and socket bytes, with the scheduler and workers in other processes."""
    from tests.clusters import dask_cluster

    def spent(job, *arguments, **options):
        workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]

        def read():
            return np.array(
                [time.process_time(), sum(sum(w.cpu_times()[:2]) for w in workers), moved[0]]
            )

        before = read()
        job(*arguments, store=store, scheduler=client.scheduler.address, **options)
        return read() - before

    from distributed.comm import tcp

    moved = [0]

    def counting(convert, frames_of):
        async def wrapper(*arguments, **options):
            result = await convert(*arguments, **options)
            moved[0] += sum(memoryview(frame).nbytes for frame in frames_of(arguments, result))
            return result

        return wrapper

    tcp.to_frames = counting(tcp.to_frames, lambda _, frames: frames)
    tcp.from_frames = counting(tcp.from_frames, lambda arguments, _: arguments[0])
    store, count = fresh(scratch / "store"), 4000
    with dask_cluster(scratch) as client:
        spent(ingest, new_recordings(fresh(scratch / "warm"), 64, 18_000, first=count))
        adopt_model(model_store, store)
        spent(prpd_batch.score)
        archive = new_recordings(fresh(scratch / "many"), count, 18_000)
        for name, cost in [("ingest", spent(ingest, archive)), ("score", spent(prpd_batch.score))]:
            own_s, workers_s, size = cost / count
            print(
                f"{name}, a recording: driver {own_s * 1e3:.3f} ms and {size:,.0f} bytes, "
                f"workers {workers_s * 1e3:.2f} ms"
            )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (stores, families, rescore, quiet, memory, nights, driver)
    }
    for name in sys.argv[3:] or parts:
        parts[name](Path(sys.argv[1]).resolve(), sys.argv[2])
