"""The time that `prpd-batch report --out` takes on a simulated fleet, whole process.

python -m tests.benchmarks.pages FOLDER [--assets 1000] [--model-from STORE]
"""

import argparse
import resource
import subprocess
import time
from pathlib import Path

import numpy as np

import prpd_batch
from prpd_batch.pd.labels import NO_PD
from tests.benchmarks.fleet import ingest_week, install_model, plan_fleet
from tests.exports import COMMAND

WEEKS = 8


def label_first_week(store, fleet):
    """So that each page has as many labelled recordings to search as there are assets."""
    table = prpd_batch.open_store(store)["recordings"].to_dataset()["asset"].to_pandas()
    row_of, rows = dict(zip(table, table.index, strict=True)), {}
    for asset in fleet:
        labels = "+".join({specimen.source for specimen in asset.specimens(0)}) or NO_PD
        rows.setdefault(labels, []).append(row_of[asset.name])
    for labels, own in rows.items():
        prpd_batch.label(own, labels, store=store)


def time_report(folder, title):
    def processor_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), processor_s()
    command = [*COMMAND, "report", "--store", folder / "store", "--out", folder / "report"]
    subprocess.run(command, check=True, capture_output=True)
    print(f"{title}: {time.perf_counter() - started:.1f} s ({processor_s() - used:.1f} s of CPU)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--assets", type=int, default=1000)
    parser.add_argument("--model-from", help="a store of `simulate` with a model")
    options = parser.parse_args()
    folder, store = options.folder, options.folder / "store"
    folder.mkdir(parents=True)
    setup = install_model(folder, options.model_from)
    fleet, rng = plan_fleet(0, options.assets, WEEKS), np.random.default_rng(0)
    for week in range(WEEKS):
        ingest_week(folder, fleet, week, rng, setup)
        if week == 0:
            label_first_week(store, fleet)
        if week >= WEEKS - 2:
            prpd_batch.score(store=store)
            first = week == WEEKS - 2
            time_report(folder, "First report" if first else "A new recording of every asset")
    time_report(folder, "Nothing new")
    files = [path.stat().st_size for path in (folder / "report").rglob("*.*")]
    print(f"{len(fleet):,} assets: {len(files):,} files, {sum(files) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
