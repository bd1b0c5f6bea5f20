"""From an archive with no labels to a model that is checked, by way of families."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from bs4 import BeautifulSoup

import prpd_batch
from prpd_batch import PrpdError
from prpd_batch.pd.clustering import Space
from prpd_batch.simulator.exports import write_export
from prpd_batch.simulator.instrument import draw_instrument, record
from prpd_batch.simulator.specimens import draw_specimen
from tests.exports import recordings

KINDS = {"corona": "corona_air", "floating": "floating_sf6", "none": None}


def write(archive, name, source, days, seed=0):
    rng = np.random.default_rng(seed)
    specimens = [draw_specimen(source, rng)] if source else []
    instrument = replace(draw_instrument(rng), carrier_level=0, converter_pulses=0)
    for day in days:
        recording = record(specimens, instrument, np.random.default_rng([seed, day]), 4)
        write_export(archive / name / f"2026-04-{day:02}.PD", recording)


@pytest.fixture(scope="module")
def grouped_once(tmp_path_factory):
    root = tmp_path_factory.mktemp("grouped")
    for seed, (name, source) in enumerate(KINDS.items()):
        write(root / "archive", name, source, range(1, 9 - seed), seed)
    prpd_batch.ingest(root / "archive", store=root / "prpd-store")
    return root, prpd_batch.families(3, out=root / "report", store=root / "prpd-store")


@pytest.fixture
def grouped(grouped_once, tmp_path):
    """The working directory becomes a copy of a site whose three assets are its three families."""
    shutil.copytree(grouped_once[0], tmp_path, dirs_exist_ok=True)
    return grouped_once[1]


def exported():
    prpd_batch.export("families", "families.csv")
    return pandas.read_csv("families.csv", dtype={"family": str}, keep_default_na=False)


def test_like_recordings_form_a_family_with_one_representative_and_a_page(grouped):
    table = exported()
    assert table.groupby("asset").family.agg(set).tolist() == [{"1"}, {"2"}, {"3"}]
    assert list(table.path[table.representative]) == [
        one.representative for one in grouped.families
    ]
    page = Path(grouped.page).read_text("utf-8")
    sections = BeautifulSoup(page, "html.parser").select(".family")
    assert [len(section.select("figure")) for section in sections] == [4, 4, 4]
    assert "label --family 2 --as" in sections[1].text
    assert "floating (7)" in sections[1].text
    assert grouped.families[2].suggested == "none"
    assert "--family 1" in prpd_batch.status().worth_labelling[0].why


def test_inherited_labels_give_way_to_a_recordings_own_and_outlast_new_families(grouped):
    prpd_batch.label("corona/2026-04-01.PD", "void")
    assert "7 more" in prpd_batch.label(labels="corona", family=1).summary()
    prpd_batch.label(labels="floating", family=2)
    prpd_batch.label(family=2, withdraw=True)
    prpd_batch.families(2)
    table = recordings("prpd-store")
    found = table[table.labels != ""].groupby(["labels", "label_source"]).size()
    assert found.to_dict() == {("corona", "family"): 7, ("void", "engineer"): 1}
    with pytest.raises(PrpdError, match="no family 3"):
        prpd_batch.label(labels="none", family=3)


def test_a_familys_label_closes_no_alarm_and_confirms_nothing(grouped):
    prpd_batch.score()
    prpd_batch.label(labels="none", family=1)
    alarms = prpd_batch.report().open_alarms
    assert {a.asset for a in alarms if a.source == "unknown"} == {"corona", "floating"}
    prpd_batch.export("diagnoses", "diagnoses.csv")
    assert pandas.read_csv("diagnoses.csv").confirmed.isna().all()
    assert "but the model takes it for" in prpd_batch.status().summary()


def test_nothing_is_worth_labelling_once_every_recording_has_its_own_label(grouped):
    prpd_batch.score()
    for path in recordings("prpd-store").index:
        prpd_batch.label(path, "corona")
    assert prpd_batch.status().worth_labelling == []


def test_later_recordings_join_a_family_or_are_new(grouped, archive):
    before = exported().set_index("path").family
    write(archive, "floating", "floating_sf6", [20], seed=1)
    write(archive, "stranger", "particle_sf6", [20])
    prpd_batch.ingest(archive)
    after = exported().set_index("path").family
    assert after[before.index].equals(before)
    assert after.drop(before.index).tolist() == ["2", "new"]
    prpd_batch.score()
    prpd_batch.report("report")
    assert "stranger (1)" in (archive.parent / "report/families.html").read_text("utf-8")
    assert "fits no family" in prpd_batch.status().summary()


def test_labelled_families_train_a_model_that_diagnoses(grouped):
    for number, name in enumerate(KINDS, 1):
        prpd_batch.label(labels=name, family=number)
    training = prpd_batch.train(["superposed"], effort=0.01)
    assert not training.accuracy[0].subsets
    prpd_batch.score()
    alarms = prpd_batch.report().open_alarms
    found = {(alarm.asset, alarm.source) for alarm in alarms if alarm.source != "overdue"}
    assert found == {("corona", "corona"), ("floating", "floating")}


def test_recordings_beyond_the_sample_are_placed_with_their_like():
    rng = np.random.default_rng(0)
    centres, kind = 5 * rng.normal(size=(6, 96)), rng.choice(6, 9000, p=np.arange(6, 0, -1) / 21)
    points = (centres[kind] + rng.normal(size=(9000, 96))).astype(np.float32)
    space = Space.of(points[:1000], 6)
    assert (space.place(points)[0] == kind).mean() > 0.999
    assert space.place(points[:1] + 20)[0] == -1
    for alike in (points[:1], np.zeros((5, 96), np.float32)):
        assert not Space.of(alike, 30).place(alike)[0].any()
