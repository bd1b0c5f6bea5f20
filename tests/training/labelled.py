"""A small labelled store, and a look at the models in one."""

import csv

import numpy as np

import prpd_batch
from prpd_batch.store.models import model_ids, read_card, read_weights
from prpd_batch.store.repository import Store
from tests.exports import pulses, write

PHASE_SHIFTS = {"corona": 0.0, "void": 0.25}
SPLITS = {"bay1": "train", "bay2": "train", "bay3": "train", "bay4": "test"}


def write_source(path, source, seed, shift=0.0):
    magnitude, seconds, phase = pulses(seed, count=300)
    write(path, magnitude, seconds, (phase + PHASE_SHIFTS[source] + shift) % 1)


def labelled_store(root, splits=SPLITS, seed_of_test=0):
    """Two recordings of each source in each bay, ingested into `root / "store"`."""
    rows = [["path", "labels", "split"]]
    for b, (bay, split) in enumerate(splits.items()):
        for s, source in enumerate(PHASE_SHIFTS):
            for n in range(2):
                seed = [b, s, n, seed_of_test if split == "test" else 0]
                path = f"{bay}/{source}{n}-20260101_12h00m00s000ms.PD"
                if seed_of_test or not (root / "archive" / path).exists():
                    write_source(root / "archive" / path, source, seed)
                rows.append([path, source, split])
    with (root / "archive" / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    prpd_batch.ingest(root / "archive", store=root / "store")
    return root / "store"


def cards(store):
    snapshot = Store(store).read()
    return {model_id: read_card(snapshot, model_id) for model_id in model_ids(snapshot)}


def assert_same_models(store, other, tolerance=0.0):
    """Each model of `store` is in `other` too."""
    assert cards(store)
    for model_id in cards(store):
        ours, theirs = (read_weights(Store(s).read(), model_id) for s in (store, other))
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], tolerance, tolerance, err_msg=name)
