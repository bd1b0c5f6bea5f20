import json
import shutil
import signal
import sys
from dataclasses import replace
from functools import partial
from subprocess import run as run_process

import numpy as np
import pytest

import prpd_batch
from prpd_batch.errors import UsageError
from prpd_batch.model import batches, comparison
from prpd_batch.model.loaded import DIAGNOSIS_COLUMNS, LoadedModel, load_model
from prpd_batch.model.stored import stored_patterns
from prpd_batch.pd import verdict
from prpd_batch.store.checkpoints import write_checkpoint
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.repository import Store
from tests.exports import pulses, run, write, write_fleet
from tests.training.labelled import SPLITS, assert_same_models, cards, labelled_store

BRIEF = 0.001

# Dies as joint's first checkpoint is written, by which time superposed is committed.
KILLED = f"""
import os, sys
import prpd_batch
from prpd_batch.model import training
write, training.CHECKPOINT_EVERY_S = training.checkpoints.write_checkpoint, 0
def write_and_die(store, task, state):
    write(store, task, state)
    if task.startswith("joint"):
        os.kill(os.getpid(), 9)
training.checkpoints.write_checkpoint = write_and_die
prpd_batch.train(["joint", "superposed"], effort={BRIEF}, store=sys.argv[1])
"""


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    store = labelled_store(tmp_path_factory.mktemp("clean"))
    return store, prpd_batch.train(effort=BRIEF, store=store)


def test_every_kind_is_fitted_and_judged_and_the_best_becomes_current(clean):
    store, result = clean

    assert list(result.models) == ["superposed", "joint", "baseline"]
    assert result.current == result.models["superposed"]
    assert result.training_recordings == {"corona": 4, "void": 4, "none": 0}
    for accuracy in result.accuracy:
        sizes = {name: subset.recordings for name, subset in accuracy.subsets.items()}
        assert sizes == {"test": 4, "validation": 4}
        assert accuracy.model in result.summary()
    card = cards(store)[result.models["baseline"]]
    assert (card["classes"], card["unvalidated"]) == (["corona", "void", "none"], ["none"])
    assert (card["seed"], card["simulated"], len(card["curves"])) == (0, False, 3)


@pytest.mark.parametrize("kind", ["superposed", "joint"])
def test_long_recordings_read_in_batches_get_the_same_diagnoses(clean, tmp_path, monkeypatch, kind):
    for seed, minutes in enumerate((3, 1, 4)):
        write(tmp_path / f"long/{seed}.PD", *pulses(seed, 3000, 60 * minutes, 10.0 ** -(10 + seed)))
    prpd_batch.ingest(tmp_path / "long", store=tmp_path / "s", charge_scales=["5pC", "200pC"])
    model = load_model(Store(clean[0]).read(), clean[1].models[kind])
    snapshot = Store(tmp_path / "s").read()
    about = read_recordings(snapshot, DIAGNOSIS_COLUMNS).assign(checked=True)
    diagnose = partial(
        batches.diagnose_patterns, model, stored_patterns(snapshot, about.index), about, {}
    )
    whole = diagnose()
    monkeypatch.setattr(batches, "_PREDICTED_AT_ONCE", 6)
    pieced = diagnose()
    assert (pieced[0].reason, pieced[0].labels) == (whole[0].reason, whole[0].labels)
    assert [len(one.probability) for one in pieced] == [3, 16]
    for one, other in zip(pieced, whole, strict=True):
        np.testing.assert_allclose(one.probability, other.probability, atol=1e-5)


def test_a_killed_run_is_finished_by_the_next_as_if_nothing_happened(clean, tmp_path, caplog):
    store = labelled_store(tmp_path)
    assert run_process([sys.executable, "-c", KILLED, store]).returncode == -signal.SIGKILL
    write_checkpoint(Store(store), "joint-of-another-run", b"state")

    caplog.set_level("INFO", "prpd_batch")
    result = prpd_batch.train(["joint", "superposed"], effort=BRIEF, store=store)

    assert result.reused == [result.current] == [clean[1].current]
    assert "from its checkpoint" in caplog.text
    assert_same_models(store, clean[0])
    assert [path.name for path in store.glob("checkpoints/*")] == ["joint-of-another-run"]


def test_test_recordings_have_no_effect_on_a_model(clean, tmp_path):
    store = labelled_store(tmp_path, seed_of_test=1)
    prpd_batch.train("superposed", effort=BRIEF, store=store)

    assert_same_models(store, clean[0])


def test_a_leaky_split_is_announced_recorded_and_not_counted_as_test(tmp_path, caplog):
    store = labelled_store(tmp_path, {"bay1": "train", "bay2": "test"})
    manifest = tmp_path / "archive" / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("split", "split,group") + ".,,,site\n")
    prpd_batch.ingest(tmp_path / "archive", store=store)

    result = prpd_batch.train("superposed", effort=BRIEF, store=store)

    assert "the split leaks" in caplog.text
    assert "No group can be spared" in caplog.text
    assert cards(store)[result.current]["leaky_groups"] == ["site"]
    assert list(result.accuracy[0].subsets) == ["fitted_group"]


def test_a_store_without_labels_is_told_how_to_add_them(archive, store):
    prpd_batch.ingest(write_fleet(archive, 2), store=store)
    done = run("train", "--store", store)

    assert done.returncode == 2
    assert "`labels` column" in done.stderr


@pytest.mark.parametrize(
    "settings",
    [
        {"models": "jiont"},
        {"seed": -1},
        {"workers": 0},
        {"effort": 0},
        {"effort": float("nan")},
        {"folds": 1},
    ],
)
def test_impossible_settings_are_refused(clean, settings):
    with pytest.raises(UsageError, match=r"Choose from|must be"):
        prpd_batch.train(store=clean[0], **settings)


def test_a_later_model_becomes_current_only_by_promote(clean, tmp_path):
    store = shutil.copytree(clean[0], tmp_path / "later")
    first = clean[1].current
    later = prpd_batch.train("superposed", seed=1, effort=BRIEF, store=store)
    second = later.models["superposed"]
    assert later.current == first != second

    assert not prpd_batch.promote(dry_run=True, store=store).promoted
    assert prpd_batch.score(store=store).model == first
    shown = json.loads(run("promote", "--force", "--store", store, "--json").stdout)

    assert [accuracy["model"] for accuracy in shown["accuracy"]] == [first, second]
    assert prpd_batch.score(store=store).model == second
    assert "already" in prpd_batch.promote(second, store=store).summary()


def test_promote_compares_on_what_neither_model_was_fitted_on(tmp_path):
    store = labelled_store(tmp_path, SPLITS | {"bay1": "test", "bay2": "test", "bay5": "test"})
    prpd_batch.train("superposed", effort=BRIEF, store=store)  # on bay3 alone
    labelled_store(tmp_path, SPLITS | {"bay3": "test", "bay5": "test"})
    prpd_batch.train("joint", effort=BRIEF, store=store)  # on bay1 or bay2, validated on the other

    result = prpd_batch.promote("joint", force=True, store=store)

    assert result.compared_recordings == 12
    for accuracy in result.accuracy:
        sizes = {name: subset.recordings for name, subset in accuracy.subsets.items()}
        assert sizes == {"test": 8, "validation": 4}
    assert f"To go back: prpd-batch promote {result.previous}" in result.summary()


def test_promote_lists_what_would_change_with_the_newly_healthy_first(clean, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "_BLOCK_ROWS", 5)
    monkeypatch.setattr(comparison, "LISTED_CHANGES", 3)
    store = shutil.copytree(clean[0], tmp_path / "changing")
    paths = read_recordings(Store(store).read(), ["path"])["path"].str.partition("-")[0]
    healthy = {"bay1/corona0", "bay2/void1"}
    diagnose = LoadedModel.diagnose

    def scripted(model, inputs, about, media):
        """The current model finds corona everywhere. The other agrees but in bay4 and `healthy`."""
        said, prediction = diagnose(model, inputs, about, media)
        names = paths[about.index] if model.card.kind == "joint" else [""] * len(about)
        status = ["no_pd" if name in healthy else "pd" for name in names]
        labels = ["void" if name.startswith("bay4") else "corona" for name in names]
        return replace(said, status=status, labels=labels), prediction

    monkeypatch.setattr(LoadedModel, "diagnose", scripted)
    monkeypatch.setattr(verdict, "RULES_VERSION", -1)  # so that every diagnosis is made again
    prpd_batch.score(store=store)
    result = prpd_batch.promote("joint", dry_run=True, store=store)

    changes = result.changes
    assert (changes.compared, changes.changed, changes.now_healthy) == (16, 6, 2)
    assert [*changes.counts.items()] == [("pd: corona -> no_pd", 2), ("pd: corona -> pd: void", 4)]
    assert [change.asset for change in changes.recordings] == ["bay2", "bay1", "bay4"]
    assert f"{changes.recordings[0].path}: pd: corona -> no_pd" in result.summary()
    assert prpd_batch.score(store=store).model == clean[1].current
