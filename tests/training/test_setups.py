"""Where a model's classes count as diagnoses, and which model may replace another."""

import shutil

import pandas
import pytest

import prpd_batch
from prpd_batch.store import models
from prpd_batch.store.diagnoses import diagnosis_tables, read_diagnoses
from prpd_batch.store.recordings import RECORDINGS, read_recordings
from prpd_batch.store.repository import Store
from tests.exports import run
from tests.training.labelled import write_source


@pytest.fixture
def store(laboratory, tmp_path):
    return shutil.copytree(laboratory / "store", tmp_path / "store")


def field(archive, store, corona=15, void=5):
    """Ingest unlabelled recordings from another archive. Returns their true labels, by path."""
    names = ["corona"] * corona + ["void"] * void
    truth = pandas.Series(names, [f"site/{n:02}.PD" for n in range(len(names))])
    for n, (path, name) in enumerate(truth.items()):
        write_source(archive / path, name, [9, n])
    prpd_batch.ingest(archive, store=store)
    return truth


def describe(archive, store, **columns):
    pandas.DataFrame(columns).rename_axis("path").to_csv(archive / "manifest.csv")
    prpd_batch.ingest(archive, store=store)


def scored(store, folder="site"):
    assert prpd_batch.score(store=store).exit_code == 0
    snapshot = Store(store).read()
    found = read_diagnoses(snapshot, models.current_model(snapshot))
    found = found.join(read_recordings(snapshot, ["path"])).set_index("path").sort_index()
    return found[found.index.str.startswith(folder)]


def test_a_class_is_a_suggestion_until_enough_labels_agree_and_no_longer(store, archive):
    truth = field(archive, store)
    first = scored(store)
    assert (set(first.status), set(first.reason)) == ({"unknown"}, {"unchecked_setup"})
    assert first.labels.tolist() == truth.tolist()
    assert set(scored(store, "bay").status) == {"pd"}
    assert "prpd-batch train" in prpd_batch.score(store=store).summary()

    describe(archive, store, labels=truth[1:])
    assert set(scored(store).status) == {"unknown"}
    describe(archive, store, labels=truth)
    checked = scored(store)
    assert set(checked.status) == {"pd"}
    assert (checked.scored > first.scored).all()

    describe(archive, store, labels=truth.mask(truth.index < "site/05", "void"))
    assert set(scored(store).reason) == {"unchecked_setup"}


def test_one_score_is_enough_for_a_set_up_that_comes_with_its_labels(store, archive):
    describe(archive, store, labels=field(archive, store))
    assert set(scored(store).status) == {"pd"}


def test_inherited_labels_check_nothing(store, archive):
    describe(archive, store, labels=field(archive, store))

    def inherit(snapshot):
        rows = read_recordings(snapshot, ["path"]).index
        RECORDINGS.write(snapshot, rows, {"label_source": ["family"] * len(rows)})

    Store(store).write("Inherit", inherit)
    assert set(scored(store).status) == {"unknown"}


def test_one_answer_to_everything_checks_nothing(store, archive):
    truth = field(archive, store, corona=30, void=0)
    describe(archive, store, labels=truth.mask(truth.index < "site/05", "void"))
    assert set(scored(store).status) == {"unknown"}


def test_a_moved_archive_or_a_renamed_set_up_stays_checked(laboratory, store, archive):
    shutil.copytree(laboratory / "archive", archive)
    field(archive, store, corona=1, void=1)
    assert set(scored(store).status) == {"pd"}

    manifest = pandas.read_csv(archive / "manifest.csv", index_col="path")
    describe(archive, store, **manifest.reindex([*manifest.index, "site"]), setup="renamed")
    assert set(scored(store).status) == {"pd"}


def test_a_stray_copy_of_a_training_recording_checks_nothing(laboratory, store, archive):
    archive.mkdir()
    for file in laboratory.glob("archive/bay1/corona0*"):
        shutil.copy(file, archive)
    field(archive, store, corona=1, void=1)
    assert set(scored(store).status) == {"unknown"}


def add_twin(store, **changes):
    """Add a model with the current one's weights and a changed card. Returns both ids."""

    def add(snapshot):
        current = models.current_model(snapshot)
        card = models.read_card(snapshot, current) | changes
        parts = models.read_weights(snapshot, current), models.read_split(snapshot, current)
        models.save_model(snapshot, "superposed-twin", card, *parts)
        return current

    return Store(store).write("Add", add), "superposed-twin"


def test_a_clearly_worse_model_is_promoted_only_by_force(store):
    good, bad = add_twin(store, classes=["void", "corona", "none"])
    assert prpd_batch.promote(bad, dry_run=True, store=store).exit_code == 0
    refused = run("promote", bad, "--store", store)
    assert refused.returncode == 1
    assert "right in 0 of 8" in refused.stdout
    assert "--force" in refused.stdout
    assert models.current_model(Store(store).read()) == good

    assert prpd_batch.promote(bad, force=True, store=store).promoted
    after = prpd_batch.score(store=store)
    assert (after.model, after.recordings) == (bad, 0)
    assert prpd_batch.promote(good, store=store).promoted


def test_one_more_defect_called_healthy_is_clearly_worse(store):
    def miss_one(snapshot):
        rows = read_diagnoses(snapshot, twin).index[:1]
        diagnosis_tables(twin, [])[0].write(snapshot, rows, {"status": ["interference"]})

    _, twin = add_twin(store)
    assert prpd_batch.promote(twin, dry_run=True, store=store).worse == []
    Store(store).write("Miss", miss_one)
    result = prpd_batch.promote(twin, store=store)
    assert (result.promoted, "1 defects healthy" in result.summary()) == (False, True)
