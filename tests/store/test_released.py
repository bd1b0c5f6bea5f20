"""What a released version stored opens whole, and goes on working. See released/write.py."""

import json
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import prpd_batch
from prpd_batch.store.recordings import RECORDINGS
from prpd_batch.store.repository import Store
from prpd_batch.store.table import Column
from tests.store.released.write import digests


@pytest.fixture
def expected(tmp_path):
    """Unpack the site into the working directory, and give what its store showed."""
    with tarfile.open(Path(__file__).parent / "released/format-1.tar.xz") as bundle:
        bundle.extractall(tmp_path, filter="data")
    shown = json.loads((tmp_path / "expected.json").read_text())
    del shown["digests"]["/alarms/conditions/condition"]  # a cache, which the upgrade drops
    return shown


def brief(alarms):
    return sorted([alarm.id, alarm.asset, alarm.source] for alarm in alarms)


def test_it_shows_the_same_content_and_alarms(expected):
    assert digests("prpd-store").items() >= expected["digests"].items()
    status = prpd_batch.status()
    assert brief(status.acknowledged_alarms) == sorted(expected["acknowledged"])
    assert all(alarm in brief(status.open_alarms) for alarm in expected["open"])
    assert "repair in May" in prpd_batch.label(history=True).summary()
    assert not prpd_batch.verify().problems


def test_it_takes_new_recordings_and_its_models_score_them_as_they_did(expected):
    moved = prpd_batch.ingest("archive")
    assert (moved.added, prpd_batch.ingest("later").added) == (0, 3)
    for model, answers in expected["later"].items():
        prpd_batch.score(model)
        scored = prpd_batch.open_store()["diagnoses"][model]
        found = dict(zip(scored["path"].values, scored["probability"].values, strict=True))
        for path, probability in answers.items():
            np.testing.assert_allclose(found[path], probability, atol=1e-4)
    assert [model.partition("-")[0] for model in expected["later"]] == [
        "superposed",
        "joint",
        "baseline",
    ]

    prpd_batch.report("pages")
    assert brief(prpd_batch.status().acknowledged_alarms) == sorted(expected["acknowledged"])
    assert not prpd_batch.verify(sample=100).problems


_KILLED_UPGRADE = """
import os, sys
from prpd_batch.store import repository, spares
setattr(spares.Spares, sys.argv[1], lambda *_: os.kill(os.getpid(), 9))
repository.Store("prpd-store").upgrade()
"""


def test_its_upgrade_can_be_killed_before_or_after_it_shows(expected):
    for step, version in [("seal", 1), ("publish", 2)]:
        assert subprocess.run([sys.executable, "-c", _KILLED_UPGRADE, step]).returncode == -9
        assert Store("prpd-store").read().format_version == version
    del expected["digests"]["/@format_version"]
    assert digests("prpd-store").items() >= expected["digests"].items()
    assert not prpd_batch.verify(sample=0).problems


def test_with_its_last_commit_zeroed_it_goes_back_to_the_one_before(expected):
    last, before, *_ = Store("prpd-store").history()
    for name in ("repo", f"snapshots/{last.id}"):
        Path("prpd-store", name).write_bytes(bytes(1000))
    assert prpd_batch.verify(repair=True, sample=0).problems == []
    assert before.id in [commit.id for commit in Store("prpd-store").history()]
    assert digests("prpd-store")["/patterns/counts"] == expected["digests"]["/patterns/counts"]


def test_its_labels_can_be_withdrawn_and_the_manifests_return(expected):
    def labels():
        table = prpd_batch.open_store()["recordings"].to_dataset().to_pandas()
        return table.labels[table.asset == "cell-none-6"].tolist()

    assert labels() == ["corona_air"]
    prpd_batch.label("cell-none-6", withdraw=True)
    assert labels() == ["none"]


def test_a_column_can_be_added_to_its_tables(expected):
    store = Store("prpd-store")
    wider = replace(RECORDINGS, columns={**RECORDINGS.columns, "new": Column("float64", "new")})
    assert wider.read(store.read())["new"].isna().all()
    store.write("Widen", lambda snapshot: wider.write(snapshot, [1], {"new": [2.5]}))
    assert wider.read(store.read())["new"].dropna().to_dict() == {1: 2.5}


def test_refresh_adds_timing_and_keeps_labels_and_alarms(expected):
    def held():
        tree, status = prpd_batch.open_store(), prpd_batch.status()
        table = tree["recordings"].to_dataset().to_pandas().set_index("path")
        alarms = [brief(some) for some in (status.open_alarms, status.acknowledged_alarms)]
        timed = np.asarray(tree["patterns"].get("timed_pulses", 0))
        return timed, table["labels"].to_dict(), alarms

    prpd_batch.ingest("archive")
    prpd_batch.label(acknowledge=[i for i, asset, _ in expected["open"] if asset == "bay-2"])
    timed, *before = held()
    assert not timed.any()
    prpd_batch.ingest("archive", refresh=True)
    prpd_batch.score()
    prpd_batch.report("pages")
    timed, *after = held()
    assert timed.all()
    assert after == before
