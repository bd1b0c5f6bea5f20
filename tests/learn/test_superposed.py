from dataclasses import replace

import numpy as np
import pytest
import torch

from prpd_batch.learn.examples import Examples
from prpd_batch.learn.fit import WorkerContext, fit
from prpd_batch.learn.kinds import SuperposedDesign
from prpd_batch.learn.plan import Plan
from prpd_batch.learn.superposed.canvas import to_canvas, to_log_rows
from prpd_batch.learn.superposed.overlay import Variation, overlay
from prpd_batch.learn.superposed.parts import split_into_parts
from prpd_batch.learn.superposed.sets import Sets
from prpd_batch.pd.inputs import Inputs
from tests.learn.toy import in_memory, loaded

CLASSES = ("bar", "spot", "none")
CPU = torch.device("cpu")


def image(rows, phase_deg):
    return np.histogram2d(rows, phase_deg % 360, (160, 64), ((0, 160), (0, 360)))[0].astype("u4")


def draw(name, rng):
    if name == "bar":
        phase_deg = rng.uniform(0, 90, 3000) + 180 * rng.integers(2, size=3000)
        return image(rng.normal(rng.uniform(140, 146), 2.5, 3000), phase_deg)
    if name == "spot":
        return image(rng.normal(rng.uniform(110, 120), 4, 600), rng.normal(270, 12, 600))
    if name == "comb":
        return image(rng.uniform(95, 155, 9000), rng.normal(120 * rng.integers(3, size=9000), 14))
    return image(90 + rng.exponential(1.2, 5000), rng.uniform(0, 360, 5000))


def inputs_of(images):
    n = len(images)
    zeros, binary = np.zeros(n, np.int32), np.zeros((n, 100, 100), np.uint8)
    counts = np.array(images, np.uint32).reshape(n, 160, 64)
    return Inputs(binary, counts, zeros - 400, np.arange(n), zeros, np.full(n, 60.0))


def recordings(labels, seed=0):
    rng = np.random.default_rng(seed)
    parts = [{"none", *text.split("+")} for text in labels]
    return inputs_of([sum(draw(name, rng) for name in sorted(names)) for names in parts])


def examples(labels, seed=0):
    label = np.array([CLASSES.index(text) for text in labels], np.int64)
    return Examples(recordings(labels, seed), label, np.arange(len(labels)))


def fitted(training, validation, effort):
    data = in_memory(examples(training), examples(validation, seed=1))
    plan = Plan("superposed", CLASSES, effort=effort)
    return loaded(fit(plan, data, context=WorkerContext(CPU)), CLASSES)


@pytest.fixture(scope="module")
def model():
    return fitted(CLASSES * 8, CLASSES * 6, effort=0.009)


def test_it_names_mixtures_after_learning_from_single_sources(model):
    labels = ["bar", "spot", "bar+spot", "none"] * 5
    prediction = model.predictor(CPU)(recordings(labels, seed=2))
    assert ["+".join(np.array(CLASSES)[named]) for named in prediction.named] == labels
    assert prediction.probability[prediction.named].min() > 0.5


def test_a_shape_that_it_never_saw_is_unfamiliar(model):
    predict = model.predictor(CPU)
    assert predict(recordings(["comb"] * 5, seed=2)).unfamiliar.all()
    assert predict(recordings(CLASSES * 10, seed=2)).unfamiliar.mean() <= 0.1


def test_a_flip_of_180_degrees_changes_nothing(model):
    inputs = recordings(["bar+spot", "spot"], seed=2)
    flipped = replace(inputs, log_counts=np.roll(inputs.log_counts, 32, axis=2))
    predict = model.predictor(CPU)
    np.testing.assert_allclose(predict(flipped).probability, predict(inputs).probability, atol=1e-4)


def test_an_answer_does_not_depend_on_the_rest_of_the_batch(model):
    inputs = recordings(["spot", "bar", "none", "spot"], seed=2)
    inputs.log_counts[1, 3, 5] = 1  # makes this one tall
    predict = model.predictor(CPU)
    alone = [predict(inputs.take(slice(i, i + 1))).probability[0] for i in range(4)]
    np.testing.assert_allclose(predict(inputs).probability, alone, atol=1e-4)
    assert predict(inputs.take(slice(0))).probability.shape == (0, 3)
    assert np.isfinite(predict(inputs_of([np.zeros((160, 64))])).probability).all()


def test_shares_give_each_pulse_to_its_own_source(model):
    rng = np.random.default_rng(3)
    parts = np.stack([draw(name, rng) for name in CLASSES])
    [shares] = model.inference().shares(
        inputs_of([parts.sum(axis=0)]), np.arange(1), np.ones((1, 2), bool)
    )
    np.testing.assert_allclose(shares.sum(axis=0), 1, atol=1e-5)
    assert ((shares * parts).sum(axis=(1, 2)) / parts.sum(axis=(1, 2))).min() > 0.85


@pytest.mark.parametrize(
    ("training", "validation"),
    [(["bar", "spot"], []), (["bar", "none"], ["none"]), (CLASSES, ["spot"])],
)
def test_it_fits_whatever_classes_are_missing(training, validation):
    model = fitted(training, validation, effort=1e-4)
    assert np.isfinite(model.predictor(CPU)(recordings(["bar"])).probability).all()


def test_the_canvas_keeps_every_pulse_and_maps_back():
    inputs = recordings(["bar+spot"])
    canvas = to_canvas(inputs, np.arange(1))
    assert canvas.counts.sum() == inputs.log_counts.sum()
    assert canvas.floor[0] == (-400 + 90) / 2
    assert (to_log_rows(canvas.counts, canvas.first_log_row[0]) >= inputs.log_counts).all()


def test_a_noise_floor_is_parted_from_its_source():
    pool = split_into_parts(examples(["spot", "none"]), sources=2)
    source, no_source, noise, all_noise = pool["pulses"][:-1].tolist()
    assert (no_source, all_noise) == (0, 5000)
    assert source + noise == 5600
    assert 600 <= source < 900


@pytest.mark.parametrize("samples", [8, 64])
def test_an_overlay_is_labelled_with_the_sources_that_own_its_pulses(samples):
    torch.manual_seed(0)
    batch = overlay(split_into_parts(examples(CLASSES * 3), 2), samples, 2, Variation())
    owned = batch.owned.sum(dim=(2, 3))
    assert torch.equal(owned.sum(dim=1), batch.counts.sum(dim=(1, 2)))
    assert torch.equal(owned[:, :-1] > 0, batch.present > 0)
    assert set(batch.present.sum(dim=1).tolist()) == {0, 1, 2}


def test_overlays_start_at_any_phase_only_if_asked():
    def share_at_zero_crossings(chance):
        torch.manual_seed(0)
        variation = Variation(p_any_origin=chance)
        owned = overlay(split_into_parts(examples(["spot"] * 3), 2), 256, 2, variation).owned
        by_phase = owned[:, 1].sum(dim=(0, 1))
        return by_phase[[0, 15, 16, 31]].sum() / by_phase.sum()

    assert share_at_zero_crossings(0) < 0.05
    assert share_at_zero_crossings(1) == pytest.approx(4 / 32, abs=0.04)


def test_no_source_is_named_only_when_that_is_likelier_than_all_else():
    probability = torch.tensor([[0.4, 0.35, 0.25, 0.0], [0.6, 0.1, 0.1, 0.2]])
    sets = Sets(2, SuperposedDesign())
    assert sets.decode(probability).tolist() == [[True, False, False], [False, False, True]]
    np.testing.assert_allclose(sets.marginals(probability)[1], [0.3, 0.3, 0.6], atol=1e-6)
