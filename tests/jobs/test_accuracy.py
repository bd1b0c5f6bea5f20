import numpy as np
import pandas
import pytest
import xarray as xr

from prpd_batch.model.accuracy import measure_accuracy, record_accuracy
from prpd_batch.pd.metrics import as_sets
from prpd_batch.reporting.tables import accuracy_tables, comparison
from prpd_batch.store.diagnoses import diagnosis_tables
from prpd_batch.store.models import save_model
from prpd_batch.store.patterns import PATTERNS
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store

MODEL, CLASSES = "joint-1", ["corona", "void", "none"]
FLEET = pandas.DataFrame(
    [
        ("corona", "a", "train", "corona", "pd", 1e-10),
        ("corona", "a", "", "corona", "pd", 1e-10),
        ("void", "b", "validation", "void", "pd", 1e-10),
        ("void", "c", "", "", "no_pd", 1e-10),
        ("none", "c", "", "", "interference", 1e-10),
        ("none", "c", "", "", "unknown", 2e-9),
        ("surface", "c", "", "void", "pd", 2e-9),
        ("corona+void", "d", "", "corona+void", "pd", 2e-9),
        ("corona+void", "d", "", "corona", "pd", 2e-9),
        ("void", "d", "", "", "", 2e-9),
        ("", "d", "", "void", "pd", 2e-9),
        ("void", "b", "", "void", "pd", 1e-10),  # from a validation group
        ("void", "c", "", "", "interference", 1e-10),
        ("void", "e", "", "void", "pd", 1e-10),  # labelled through its family
    ],
    columns=["labels", "group", "role", "named", "status", "charge_scale"],
).assign(origin="simulated", state="stored", label_source=["manifest"] * 13 + ["family"])
FLEET = FLEET.assign(hash=[f"{n:016x}" for n in FLEET.index], hash_key=FLEET.index)


def store_with(folder, fleet):
    def fill(snapshot):
        columns = fleet[["labels", "label_source", "group", "hash", "hash_key", "origin", "state"]]
        RECORDINGS.append(snapshot, columns.assign(first_pattern=fleet.index, pattern_count=1))
        PATTERNS.append(snapshot, fleet[["charge_scale"]].assign(recording=fleet.index))
        card = {"kind": "joint", "classes": CLASSES, "simulated": True}
        save_model(snapshot, MODEL, card, {}, fleet[fleet["role"] != ""])
        named = as_sets(fleet["named"].tolist(), CLASSES)
        by_recording, by_pattern = diagnosis_tables(MODEL, CLASSES)
        verdicts = {"probability": named, "labels": fleet["named"], "status": fleet["status"]}
        by_recording.append(snapshot, verdicts)
        by_pattern.append(snapshot, {"named": named})

    store = Store(folder / "store", create=True)
    store.write("Fill", fill)
    return store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_with(tmp_path_factory.mktemp("accuracy"), FLEET)


def test_only_labelled_recordings_that_were_not_fitted_on_count(store):
    accuracy = measure_accuracy(store.read(), MODEL)
    sizes = {name: subset.recordings for name, subset in accuracy.subsets.items()}
    assert sizes == {"test": 7, "validation": 2, "fitted_group": 1}
    assert (accuracy.coverage.labelled, accuracy.coverage.scored) == (12, 13)
    narrowed = measure_accuracy(
        store.read(), MODEL, among=pandas.Series("validation", [0, 7])
    ).subsets
    assert {name: subset.recordings for name, subset in narrowed.items()} == {"validation": 1}


def test_a_healthy_recording_is_right_only_with_a_healthy_status_and_a_defect_never(store):
    test = measure_accuracy(store.read(), MODEL).subsets["test"]
    exact = {row.labels: (row.exact.hits, row.exact.count) for row in test.metrics.sets}
    assert exact == {"surface": (0, 1), "void": (0, 2), "none": (1, 2), "corona+void": (1, 2)}
    assert (test.defects_called_no_pd.hits, test.defects_called_no_pd.count) == (2, 5)


def test_the_tables_read_from_xarray_and_are_written_once(store):
    record_accuracy(store, [MODEL])
    session = store.read().session
    report = xr.open_zarr(session.store, group=f"reports/{MODEL}", consolidated=False, chunks=None)
    test = report.sel(subset="test")
    assert test["exact_set_accuracy"].values.tolist() == [0.2, 0.5]
    assert test["confusion"].sel(label_set="corona+void").values.tolist() == [2, 0, 1, 0]
    assert test["exact_by_scale"].sel(scale="2 nC", sources="mixtures") == 0.5
    assert np.isnan(report["exact_by_set"].sel(subset="validation", label_set="none"))
    assert report.attrs["fitted_on"] == "simulated"
    record_accuracy(store, [MODEL])
    assert store.read().session.snapshot_id == session.snapshot_id


def test_the_printed_tables_give_counts_and_say_what_is_simulated(store):
    text = accuracy_tables([measure_accuracy(store.read(), MODEL)])
    for expected in ("50.0% (1/2, 9-91)", "7 simulated", "simulated data", "== validation", "2 nC"):
        assert expected in text


def test_a_fleet_with_no_labels_gets_coverage_and_no_accuracy(tmp_path):
    (accuracy,) = record_accuracy(store_with(tmp_path, FLEET.assign(labels="")), [MODEL])
    assert (accuracy.subsets, accuracy.coverage.by_status["pd"]) == ({}, 9)
    assert "%" not in comparison([accuracy])
