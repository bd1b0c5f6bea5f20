import csv
import json

import pandas
import pytest

import prpd_batch
from prpd_batch import PrpdError, export, ingest, score
from prpd_batch.pd import verdict
from prpd_batch.store.models import current_model
from prpd_batch.store.patterns import IMAGES, PATTERNS
from prpd_batch.store.repository import Store
from tests.exports import pulses, run, write, write_fleet


def diagnoses(store, model=None):
    export("diagnoses", "out.parquet", model=model, store=store)
    return pandas.read_parquet("out.parquet").set_index("path")


def test_each_recording_is_scored_once_and_exported_as_one_row(trained):
    assert score(store=trained).recordings > 0
    assert score(store=trained).recordings == 0
    found, tree = diagnoses(trained), prpd_batch.open_store(trained)
    assert sorted(found.index) == sorted(tree["recordings"]["path"].values)
    assert list(found)[:5] == ["asset", "channel", "time", "model", "status"]
    stored = tree["diagnoses"][found.model.iloc[0]].sel(path=found.index[5])
    assert stored["probability"].sel({"class": "void"}).item() == found.p_void.iloc[5]
    assert set(found.model_origin) == {"simulated"}


def test_a_changed_file_loses_its_diagnosis_until_it_is_scored_again(trained, archive):
    write(archive / "a.PD", *pulses(0))
    ingest(archive, store=trained)
    score("superposed", store=trained)
    write(archive / "a.PD", *pulses(1, count=700))
    ingest(archive, store=trained)
    assert "a.PD" not in diagnoses(trained, "superposed").index
    assert score("superposed", store=trained).recordings == 1
    assert "a.PD" in diagnoses(trained, "superposed").index


def test_diagnoses_under_older_rules_are_given_again(trained, monkeypatch):
    score(store=trained)
    before = diagnoses(trained)
    monkeypatch.setattr(verdict, "RULES_VERSION", verdict.RULES_VERSION + 1)
    assert score(store=trained).recordings == len(before)
    assert score(store=trained).recordings == 0
    assert diagnoses(trained).labels.equals(before.labels)


def test_a_recording_that_cannot_be_read_costs_no_other_its_diagnosis(trained, archive):
    def damage(snapshot):
        stack, last = IMAGES["log_counts"], PATTERNS.length(snapshot) - 1
        stack.write(snapshot, last, [b"not an image" * 9])

    score(store=trained)
    ingest(write_fleet(archive, 3), store=trained)
    Store(trained).write("Damage", damage)
    result = score(store=trained)
    [failure] = result.failed
    assert (result.recordings, result.exit_code) == (2, 3)
    assert failure.path in result.summary()
    assert failure.path not in diagnoses(trained).index


def test_a_newer_card_is_refused(trained):
    model = current_model(Store(trained).read())
    Store(trained).write("Age", lambda s: s.set_attrs(f"models/{model}", {"card_version": 99}))
    with pytest.raises(PrpdError, match="Upgrade prpd-batch"):
        score(store=trained)


def test_a_change_of_the_catalogs_media_is_applied_to_old_diagnoses(trained, tmp_path):
    score(store=trained)
    before = diagnoses(trained).query("status == 'pd'")
    media = {name[2:]: ["vacuum"] for name in before.filter(regex="^p_(?!none)")}
    (tmp_path / "catalog.yaml").write_text(
        json.dumps({"metadata": {"prpd_batch": {"media": media}}})
    )
    score(store=trained)
    medium = (
        prpd_batch.open_store(trained)["recordings"]
        .to_dataset()
        .to_pandas()
        .set_index("path")
        .medium
    )
    placed = before.index[medium[before.index] != ""]
    assert set(diagnoses(trained).status[placed]) == {"unknown"}


def test_a_model_with_other_preprocessing_is_refused(trained):
    model = score(store=trained).model
    Store(trained).write("Age", lambda s: s.set_attrs(f"models/{model}", {"preprocessing": "old"}))
    with pytest.raises(PrpdError, match="preprocessing"):
        score(store=trained)


def test_names_stay_text_in_a_spreadsheet(archive, store):
    write(archive / "=1+1" / "a.PD", *pulses(0))
    ingest(archive, store=store)
    export("quantities", "out.csv", store=store)
    with open("out.csv", newline="") as file:  # noqa: PTH123
        [row] = csv.DictReader(file)
    assert (row["asset"], row["path"], row["pulses"]) == ("'=1+1", "'=1+1/a.PD", "500")


def test_the_command_line_gives_json_and_the_documented_exit_codes(archive):
    assert run("score").returncode == 2
    write(archive / "a.PD", *pulses(0))
    write(archive / "b.PD", *pulses(1)[:2])
    first = run("ingest", archive, "--json")
    assert (first.returncode, json.loads(first.stdout)["rejected"][0]["reason"]) == (3, "no_phase")
    untrained = run("score", "--json")
    assert (untrained.returncode, json.loads(untrained.stdout)["model"]) == (0, "starter")
    assert run("ingest", "nowhere").returncode == 1


def test_help_and_a_quiet_night_import_nothing_heavy(trained_once, trained, monkeypatch):
    def imported(*arguments):
        done = run(*arguments)
        assert done.returncode == 0, done.stderr
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    score(store=trained)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    assert not imported("--help") & {"numpy", "pandas", "torch", "xarray", "dask"}
    assert "torch" not in imported("ingest", trained_once / "archive", "--store", trained)
    assert "torch" not in imported("score", "--store", trained)
