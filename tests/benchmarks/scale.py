"""Whether cost follows the new work and not the size of the store.

usage: python -m tests.benchmarks.scale SCRATCH MODEL_STORE [PART]...

The parts are fill_stores, first_reports, stores, whole, quiet, memory, week, nights and driver.

MODEL_STORE holds a fitted default model. The stores need 5 GB in SCRATCH and `memory` 10 GB.
"""

import json
import os
import shutil
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import psutil

import prpd_batch
from prpd_batch.jobs.ingest import ingest
from prpd_batch.store.models import model_ids
from prpd_batch.store.repository import Store
from tests.benchmarks.filler import SEEDS, adopt_model, fill, only_drawing
from tests.benchmarks.timing import CLI, disk_use, fresh, measure, settle, write_recording

SIZES = [int(size) for size in os.environ.get("SIZES", "10000 1000000 10000000").split()]
PER_ASSET = int(os.environ.get("PER_ASSET", "200"))
NIGHT = 1000  # recordings, each of another asset
# Each job in a process of its own, timed after its imports and any that it makes on first use.
JOB = """
import sys, time, prpd_batch as p
job, store, warm = sys.argv[1:]
jobs = {
    "read": lambda store: p.open_store(store)["patterns"].sel(asset="asset7").counts[-200:].data,
    "label": lambda store: p.label("asset7/MPD 800 1.1.1-7.PD", "none", store=store),
    "status": lambda store: p.status(store=store),
}
jobs[job](warm)
started = time.perf_counter(), time.process_time()
jobs[job](store)
print(time.perf_counter() - started[0], time.process_time() - started[1])
"""


def new_recordings(archive, count, size, first=0):
    today = f"{datetime.now(UTC):%Y%m%d}_00h00m00s"
    for n in range(first, first + count):
        write_recording(archive / f"asset{n % NIGHT}" / f"MPD 800 1.1.1-{today}-{n}.PD", n, size)
    return archive


def _seeded(scratch, name, model_store):
    ingest(new_recordings(scratch / "seeds", SEEDS, 500), store=fresh(scratch / name))
    adopt_model(model_store, scratch / name)
    prpd_batch.score(store=scratch / name)
    return scratch / name


def fill_stores(scratch, model_store):
    for size in (size for size in (SEEDS * 2, *SIZES) if not (scratch / f"store{size}").exists()):
        store = _seeded(scratch, f"store{size}", model_store)
        fill(store, size, PER_ASSET)
        prpd_batch.score(store=store)


def first_reports(scratch, _):
    """After `fill_stores`. It ends with a small night, so that the filling is no longer new."""
    for size in (size for size in (SEEDS * 2, *SIZES) if not (scratch / f"pages{size}").exists()):
        store, pages = scratch / f"store{size}", scratch / f"pages{size}"
        is_drawn = size <= 1_000_000
        first = measure(*CLI, "report", "--store", store, *["--out", pages] * is_drawn, cwd=scratch)
        print(
            f"{size:,}: the first report, {'with' if is_drawn else 'without'} pages, takes "
            f"{first.cpu_s:.0f} s of CPU and {first.peak_mb:.0f} MB",
            flush=True,
        )
        with only_drawing(range(NIGHT), size, PER_ASSET):
            prpd_batch.report(pages, store=store)
        _night(store, pages, new_recordings(scratch / "yesterday", 8, 18_000, first=9000))


def _copy(folder):
    """Chunks never change and pages are only ever replaced, so they are linked."""

    def copy(source, target):
        (os.link if Path(source).parent.name in ("chunks", "assets") else shutil.copy2)(
            source, target
        )

    return shutil.copytree(folder, Path(mkdtemp(dir=folder.parent), "copy"), copy_function=copy)


def _night(store, pages, archive):
    """The whole command. Filler cannot be decoded again, so `verify` draws no sample."""
    steps = [
        {"ingest": {"archive": str(archive)}},
        "score",
        {"report": {"out": str(pages)}},
        {"verify": {"sample": 0}},
        "prune",
    ]
    (workflow := Path(mkdtemp(dir=archive.parent), "nightly.yaml")).write_text(
        json.dumps({"steps": steps})
    )
    return measure(*CLI, "run", workflow, "--store", store, "--json")


def stores(scratch, _):
    """After `first_reports`: a night, and then what an engineer asks."""
    if not (tonight := scratch / "tonight").exists():
        new_recordings(tonight, NIGHT, 18_000, first=5000)
    for size in SIZES:
        store, warm = (_copy(scratch / f"store{rows}") for rows in (size, SEEDS * 2))
        pages = _copy(scratch / f"pages{size}")
        settle()
        cost = _night(store, pages, tonight)
        steps = (f"{s['job']} {s['seconds']:.1f}" for s in json.loads(cost.output)["steps"])
        print(f"{size:,} recordings\n  night: {_told(cost.seconds, cost.cpu_s, cost)}")
        print(f"    {', '.join(steps)}", flush=True)
        for job in ("read", "status", "label"):
            cost = measure(sys.executable, "-c", JOB, job, store, warm)
            print(f"  {job}: {_told(*map(float, cost.output.split()), cost)}", flush=True)


def _told(seconds, cpu_s, cost):
    return f"{seconds:.2f} s, {cpu_s:.2f} s of CPU, {cost.peak_mb:.0f} MB"


def whole(scratch, model_store):
    """The jobs that read every image, on a million recordings."""
    store = _seeded(scratch, "whole", model_store)
    fill(store, 1_000_000, all_images=True)
    adopt_model(model_store, store, suffix="b")
    for job in (["score"], ["families", "--out", fresh(scratch / "pages")]):
        cost = measure(*CLI, *job, "--store", store, "--json")
        print(f"{job[0]} of a million: {cost.seconds:.0f} s, {cost.peak_mb:.0f} MB")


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
    with (archive / "a.PD").open("wb") as file, (archive / "a.PH").open("wb") as phases:
        for _ in range(200):
            file.write(records)
            phases.write(piece.with_suffix(".PH").read_bytes())
            records["t"] += 60
    cost = measure(*CLI, "ingest", archive, "--store", fresh(scratch / "store"))
    print(f"A 10 GB recording: {cost.seconds:.1f} s, {cost.peak_mb:.0f} MB")
    shutil.rmtree(archive)


def week(scratch, model_store):
    """One labelled recording of 10,080 dense windows at three charge scales, under each model."""
    archive, store = scratch / "dense-week", Path(mkdtemp(dir=scratch), "store")
    if not archive.exists():
        _write_week(archive / "a.PD")
        (archive / "manifest.csv").write_text("path,labels\na.PD,void\n")

    def run(*job):
        cost = measure(*CLI, *job, "--store", store, cwd=scratch)
        print(f"{job[0]} of a week: {cost.cpu_s:.0f} s of CPU, {cost.peak_mb:.0f} MB", flush=True)

    run("ingest", archive, *(f"--charge-scale={scale}" for scale in ("100pC", "1nC", "10nC")))
    for model_id in model_ids(Store(model_store).read())[::-1]:
        print(model_id)
        adopt_model(model_store, store, model_id=model_id)
        run("score")
    prpd_batch.label("a.PD", "void", store=store, new_class=True)  # so that it is separated
    run("report", "--out", store.with_name("pages"))
    run("verify")
    run("diagnose", archive / "a.PD")


def _write_week(path):
    """10,000 pulses a minute, at every phase and over three decades."""
    rng, count = np.random.default_rng(0), 600_000
    path.parent.mkdir()
    with path.open("wb") as file, path.with_suffix(".PH").open("wb") as phases:
        for hour in range(7 * 24):
            phase = np.where(
                rng.random(count) < 0.5, rng.random(count), rng.normal(0.2, 0.05, count)
            )
            seconds = np.sort(3600 * hour + (rng.integers(0, 3600 * 50, count) + phase % 1) / 50)
            records = np.empty(count, [("q", "<f4"), ("t", "<f8")])
            records["q"] = rng.lognormal(np.log(1e-10), 1.2, count) * rng.uniform(0.5, 2)
            records["t"] = seconds
            file.write(records)
            phases.write(seconds * 50 % 1)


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
    counts, costs = (1000, 8000), {}
    with dask_cluster(scratch) as client:
        for count in counts:
            store, archive = Path(mkdtemp(dir=scratch)), scratch / f"many{count}"
            if not archive.exists():
                new_recordings(archive, count, 18_000)
            spent(ingest, new_recordings(scratch / "first", 64, 18_000, first=max(counts)))
            adopt_model(model_store, store)
            spent(prpd_batch.score)
            costs["ingest", count] = spent(ingest, archive)
            costs["score", count] = spent(prpd_batch.score)
    few, many = counts
    for name in ("ingest", "score"):
        total, slope = (
            costs[name, many] / many,
            (costs[name, many] - costs[name, few]) / (many - few),
        )
        for kind, (own_s, workers_s, size) in ((f"of {many:,}", total), ("more", slope)):
            print(
                f"{name}, a recording {kind}: driver {own_s * 1e3:.4f} ms and {size:,.0f} bytes, "
                f"workers {workers_s * 1e3:.2f} ms, 1/{workers_s / own_s:.0f}"
            )


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (fill_stores, first_reports, stores, whole, quiet, memory, week, nights, driver)
    }
    for name in sys.argv[3:] or parts:
        parts[name](Path(sys.argv[1]).resolve(), sys.argv[2])
