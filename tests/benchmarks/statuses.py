"""How many defects end healthy, and how many healthy recordings stay so, through ingest and score.

python -m tests.benchmarks.statuses WORK [--seed N] [--archive LABELLED] [--trained STORE]
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas

import prpd_batch
from prpd_batch.model.loaded import load_model
from prpd_batch.pd.inputs import Prediction
from prpd_batch.pd.labels import NO_PD
from prpd_batch.pd.verdict import HEALTHY_STATUSES, RECORDING_COLUMNS, combine
from prpd_batch.store.models import resolve_model
from prpd_batch.store.patterns import pattern_rows, read_inputs
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.repository import Store

ARCHIVES = 13  # of 160 defects and 96 healthy recordings each


def name_nothing(inputs):
    probability = np.tile(np.float32([0, 1]), (len(inputs), 1))
    return Prediction(probability, probability > 0, np.zeros(len(inputs), bool))


def judged(store, predict=name_nothing, classes=("any", NO_PD)):
    """The stored recordings with the status that a checked model's answers give. By default it
    is blind, so that the rules stand alone."""
    snapshot = Store(store).read()
    about = read_recordings(snapshot, ["asset", "path", "labels", *RECORDING_COLUMNS])
    parts = []
    for _, batch in about.assign(checked=True).groupby(np.arange(len(about)) // 256):
        inputs = read_inputs(snapshot, pattern_rows(snapshot, batch.index), ["log_counts"])
        columns = {name: batch[name].to_numpy() for name in batch}
        possible = np.zeros((len(batch), len(classes) - 1), bool)
        found = combine(predict(inputs), inputs, classes, columns, possible)
        parts.append(batch.assign(status=found.status, reason=found.reason))
    return pandas.concat(parts)


def show(title, table):
    healthy, defect = table.status.isin(HEALTHY_STATUSES), table.labels != NO_PD
    mixed = table.labels.str.contains("+", regex=False)
    kinds = {"defects": defect & ~mixed, "mixtures": mixed, "healthy": ~defect}
    counts = (f"{healthy[of].sum()} of {of.sum()} {kind}" for kind, of in kinds.items() if of.any())
    print(f"{title}. Ended healthy: {', '.join(counts)}")
    for row in table[healthy == defect].itertuples():
        print(f"  {row.path}: {row.labels}, {row.reason}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--seed", type=int, default=2000, help="of the first simulated archive")
    parser.add_argument("--archive", help="labelled recordings, in place of the simulated ones")
    parser.add_argument("--trained", help="a store whose `superposed` model is tried too")
    given = parser.parse_args()
    store, exported = given.work / "store", given.work / "diagnoses.csv"
    given.work.mkdir(parents=True)
    if given.archive:
        prpd_batch.ingest(given.archive, store=store)
    for seed in () if given.archive else range(given.seed, given.seed + ARCHIVES):
        archive = given.work / f"archive-{seed}"
        prpd_batch.simulate(archive, seed=seed, hard=True)
        prpd_batch.ingest(archive, store=store)
        shutil.rmtree(archive)

    show("A model that names nothing", judged(store))
    prpd_batch.score(store=store)
    prpd_batch.export("diagnoses", exported, store=store)
    scored = pandas.read_csv(exported, keep_default_na=False)
    show("The starter", scored.assign(labels=scored.confirmed))
    if given.trained:
        snapshot = Store(given.trained).read()
        model = load_model(snapshot, resolve_model(snapshot, "superposed"))
        show(model.card.id, judged(store, model.predict, model.card.classes))


if __name__ == "__main__":
    main()
