from dataclasses import replace

import numpy as np
import pandas
import pytest

import prpd_batch
from prpd_batch.learn.kinds import STARTER_FILE
from prpd_batch.model.files import load_starter
from prpd_batch.model.loaded import LoadedModel
from prpd_batch.model.starter import embed_recordings, fit_starter
from prpd_batch.simulator.wide import CLASSES, wide_window
from prpd_batch.store.diagnoses import read_diagnoses
from prpd_batch.store.recordings import read_recordings
from prpd_batch.store.repository import Store
from tests.exports import pulses, write
from tests.learn.test_superposed import image, inputs_of
from tests.training.labelled import labelled_store, write_source


def by_path(store, model="starter"):
    snapshot = Store(store).read()
    found = read_diagnoses(snapshot, model).join(read_recordings(snapshot, ["path"]))
    return found.set_index("path").sort_index()


@pytest.fixture(scope="module")
def unseen():
    names = np.array(CLASSES * 20)
    images = [wide_window(name, np.random.default_rng([1, n]))[0] for n, name in enumerate(names)]
    return names, inputs_of(images)


def test_the_starter_is_small_and_knows_unseen_specimens_at_any_magnitude(unseen):
    names, inputs = unseen
    found = load_starter().predict(inputs)
    assert STARTER_FILE.stat().st_size < 5e6
    assert (found.named[:, -1] == (names == "none")).mean() >= 0.97
    assert (found.named == (names[:, None] == CLASSES)).all(axis=1).mean() > 0.75
    louder = load_starter().predict(replace(inputs, log_base=inputs.log_base + 320))
    np.testing.assert_array_equal(louder.probability, found.probability)


def test_its_recipe_gives_its_card_and_repeats(unseen):
    first, again = fit_starter(12, 1e-4), fit_starter(12, 1e-4)
    shipped = load_starter().card
    assert (first.card.classes, first.card.design) == (shipped.classes, shipped.design)
    answers = [LoadedModel(*one[:2]).predict(unseen[1].take(slice(6))) for one in (first, again)]
    np.testing.assert_array_equal(answers[0].probability, answers[1].probability)


def test_a_fresh_site_gets_activity_or_noise_and_a_type_only_as_a_suggestion(archive, store):
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.uniform(0, 10, 20_000))
    write(
        archive / "noise.PD", 2e-12 * (1 + rng.exponential(0.2, 20_000)), seconds, seconds * 50 % 1
    )
    write(archive / "source.PD", *pulses(0))
    prpd_batch.ingest(archive, store=store)
    result = prpd_batch.score(store=store)

    found = by_path(store)
    assert (result.model, result.exit_code) == ("starter", 0)
    assert found.status.tolist() == ["no_pd", "unknown"]
    assert found.loc["source.PD", ["reason", "labels"]].tolist() == ["unchecked_setup", "corona"]
    assert prpd_batch.open_store(store)["models"].attrs["current"] == "starter"
    with pytest.raises(prpd_batch.PrpdError, match="prpd-batch train"):
        prpd_batch.promote(store=store)


def test_the_first_model_trained_replaces_it_with_no_gap_in_the_diagnoses(tmp_path):
    store = labelled_store(tmp_path)
    prpd_batch.score(store=store)
    trained = prpd_batch.train("superposed", effort=1e-4, store=store)

    assert trained.current == trained.models["superposed"]
    assert by_path(store, trained.current).index.equals(by_path(store).index)


def test_an_unknown_origin_of_phase_changes_neither_answer_nor_embedding(archive, store):
    for turn in range(4):
        write_source(archive / f"unknown/{turn}.PD", "corona", 0, shift=turn * 21 / 64)
        write_source(archive / f"known/{turn}.PD", "corona", 1, shift=turn * 21 / 64)
    (archive / "manifest.csv").write_text("path,phase_reference\nunknown,unknown\n")
    prpd_batch.ingest(archive, store=store)
    prpd_batch.score(store=store)

    chance = by_path(store).filter(like="p_").to_numpy()
    known, unknown = np.ptp(chance.reshape(2, 4, -1), axis=1).max(axis=1)
    assert unknown < min(1e-3, known / 20)  # not 0, since gaps have half as many columns
    snapshot = Store(store).read()
    rows = read_recordings(snapshot, ["path"]).sort_values("path").index
    [(_, embeddings)] = embed_recordings(snapshot, rows)
    known, unknown = np.ptp(embeddings.reshape(2, 4, -1), axis=1).max(axis=1)
    assert unknown < min(1e-3, known / 20)  # not 0, since gaps have half as many columns
    rates = [prpd_batch.separate(row, store=store).sources[0].rate_hz for row in rows[4:]]
    assert rates == pytest.approx([rates[0]] * 4)

    (archive / "manifest.csv").write_text("path,phase_reference\n*,unknown\n")
    prpd_batch.ingest(archive, store=store)
    assert prpd_batch.score(store=store).recordings == 4


def test_like_recordings_have_like_embeddings_whatever_their_length_and_gain(archive, store):
    write(archive / "0.PD", *pulses(0, count=3000, duration_s=60))
    write(archive / "1.PD", *pulses(1, count=30_000, duration_s=600, typical=1e-8))
    write_source(archive / "2.PD", "void", 0)
    write(archive / "3.PD", [], [], [])
    prpd_batch.ingest(archive, store=store)
    snapshot = Store(store).read()
    rows = read_recordings(snapshot, ["path"]).sort_values("path").index
    [(returned, found)] = embed_recordings(snapshot, rows)

    assert returned.tolist() == rows.tolist()
    assert 3 * np.linalg.norm(found[0] - found[1]) < np.linalg.norm(found[0] - found[2])
    assert not found[3:].any()


def test_neither_noise_nor_a_converter_adds_to_a_sources_pulses():
    rng = np.random.default_rng(0)
    source = image(rng.normal(120, 4, 1000), rng.normal(275, 15, 1000))
    noise = image(100 + rng.exponential(2, 5000), rng.uniform(0, 360, 5000))
    stripes = image(rng.normal(125, 2, 18_000), rng.normal(np.arange(18_000) * 60 + 10, 1.5))
    inputs = inputs_of([source, source + noise, source + noise + stripes])
    about = pandas.DataFrame({"labels": ["corona"] * 3, "phase_reference": "known"})
    found = [one.sources[0].pulses for one in load_starter().separate(inputs, about)]
    assert found == pytest.approx([1000] * 3, rel=0.15)
