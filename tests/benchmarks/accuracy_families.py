"""Hide an archive's labels, label its families from their representatives, and train.

usage: python -m tests.benchmarks.accuracy_families ARCHIVE SCRATCH [EFFORT]

ARCHIVE has a manifest with a row, labels and a split for each recording.
"""

import shutil
import sys
from pathlib import Path

import pandas

import prpd_batch
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.repository import Store


def ingest(archive, rows, site):
    """Link these rows' files into an archive of their own."""
    for path in map(Path, rows.index):
        (site / "archive" / path.parent).mkdir(parents=True, exist_ok=True)
        for suffix in (path.suffix, ".PH", ".TM", ".V"):
            file, link = (root / path.with_suffix(suffix) for root in (archive, site / "archive"))
            if file.exists() and not link.exists():
                link.hardlink_to(file)
    rows.to_csv(site / "archive" / "manifest.csv")
    prpd_batch.ingest(site / "archive", store=site / "store")


def label_families(archive, rows, site):
    shutil.rmtree(site, ignore_errors=True)
    ingest(archive, rows.assign(labels=""), site)
    store = site / "store"
    for family in prpd_batch.families(out=site / "report", store=store).families:
        truth = rows["labels"][family.representative]
        prpd_batch.label(labels=truth, family=family.number, new_class=True, store=store)
    given = read_recordings(Store(store).read(), ["path", "labels"]).set_index("path")["labels"]
    print(f"{(given == rows['labels'][given.index]).sum()} of {len(given)} are right.", flush=True)


def main(archive, scratch, effort=1.0):
    rows = pandas.read_csv(archive / "manifest.csv", index_col="path", keep_default_na=False)
    single, test = ~rows["labels"].str.contains("+", regex=False), rows["split"] == "test"
    label_families(archive, rows[single], scratch / "all days")
    site = scratch / "training days"
    label_families(archive, rows[single & ~test], site)
    ingest(archive, rows.assign(labels=rows["labels"].where(test, "")), site)
    print(prpd_batch.train("superposed", effort=effort, store=site / "store").summary())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), *map(float, sys.argv[3:]))
