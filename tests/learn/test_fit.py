from dataclasses import replace

import numpy as np
import pytest
import torch

from prpd_batch.learn.examples import Data, LazyExamples
from prpd_batch.learn.fit import assemble, fit, fit_network
from prpd_batch.learn.hardware import best_device
from prpd_batch.learn.paper.models import Baseline
from prpd_batch.learn.plan import Checkpoint, Plan, Task
from prpd_batch.learn.sharing import WorkerContext
from tests.learn.toy import CLASSES, in_memory, loaded, toy_data, toy_examples

BRIEF = Plan("baseline", CLASSES, effort=0.01)
CPU = torch.device("cpu")


def same(a, b):
    return all(np.array_equal(a.weights[name], b.weights[name]) for name in a.weights)


def exact_share(fitted):
    unseen = toy_examples(8, seed=2)
    predict = loaded(fitted).predictor(CPU)
    return (predict(unseen.inputs).named == np.eye(3, dtype=bool)[unseen.label]).all(axis=1).mean()


@pytest.mark.parametrize("kind", ["joint", "baseline"])
def test_a_fitted_model_names_unseen_patterns_and_keeps_curves_by_class(kind):
    fitted = fit(Plan(kind, CLASSES, effort=0.05), toy_data())

    assert exact_share(fitted) == 1
    by_class = {name: c for network in fitted.curves for name, c in network["by_class"].items()}
    assert tuple(by_class) == CLASSES
    for curves in by_class.values():
        assert curves["training_loss"][-1] < curves["training_loss"][0]
        assert curves["validation_accuracy"][-1] == 1


def test_a_seed_repeats_and_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    first = fit(BRIEF, toy_data())

    assert torch.equal(torch.get_rng_state(), before)
    assert same(first, fit(BRIEF, toy_data()))
    assert not same(first, fit(replace(BRIEF, seed=1), toy_data()))


def test_networks_fitted_in_any_order_and_resumed_end_as_an_unbroken_run():
    whole, alone, states = fit(BRIEF, toy_data()), WorkerContext(best_device()), {}
    # From its first epoch, from its last, and from its end.
    for network, stop in ((2, 0), (0, 1), (1, 2)):
        task, events = Task("", replace(BRIEF, checkpoint_every_s=0), network), []
        events.append(fit_network(task, toy_data(), events.append, alone))
        checkpoint = [event.state for event in events if isinstance(event, Checkpoint)][stop]
        task = replace(task, checkpoint=checkpoint)
        states[network] = fit_network(task, toy_data(), events.append, alone).state
    resumed = assemble(BRIEF, toy_data(), [states[n] for n in range(3)], alone.device)

    assert resumed.resumed
    assert same(whole, resumed)
    assert resumed.curves == whole.curves


def test_each_baseline_network_stops_on_its_own_and_keeps_its_best_epoch(monkeypatch):
    recipe = replace(Baseline.recipe(1), batch=16, epochs=20, steps_per_epoch=4, patience=2)
    monkeypatch.setattr(Baseline, "recipe", lambda _: recipe)
    data = toy_data()
    # With the two sources swapped in validation, learning them well only raises the loss.
    swapped = replace(data.validation, label=np.array([1, 0, 2])[data.validation.label])
    fitted = fit(Plan("baseline", CLASSES), replace(data, validation=swapped))

    corona, _, none = fitted.curves
    assert len(corona["validation_loss"]) == corona["kept_epoch"] + 2
    assert len(corona["validation_loss"]) != len(none["validation_loss"])
    predict = loaded(fitted).predictor(CPU)
    p = predict(swapped.inputs).probability[:, 0]
    loss = -np.log(np.where(swapped.label == 0, p, 1 - p)).mean()
    assert loss == pytest.approx(min(corona["validation_loss"]), rel=0.02)


def test_blank_patterns_of_a_defect_do_not_teach_that_nothing_is_a_defect():
    examples = toy_examples(12)
    examples.inputs.binary[2:12] = 0
    fitted = fit(Plan("joint", CLASSES, effort=0.05), in_memory(examples, toy_examples(0)))

    predict = loaded(fitted).predictor(CPU)
    assert fitted.curves[0]["by_class"]["corona"]["training_accuracy"][-1] == 1
    assert predict(examples.inputs).named[2].tolist() == [False, False, True]


def test_without_validation_data_the_last_epoch_is_kept():
    (curves,) = fit(
        replace(BRIEF, kind="joint"), in_memory(toy_examples(4), toy_examples(0))
    ).curves

    assert curves["validation_loss"] == []
    assert curves["kept_epoch"] == len(curves["training_loss"])


def test_data_that_outgrows_the_pool_is_read_a_pool_at_a_time():
    examples, reads = toy_examples(40), []

    def read(rows):
        reads.append(rows)
        return examples.inputs.take(rows)

    training = replace(LazyExamples.of(examples), read=read)
    data = Data.read(training, LazyExamples.of(toy_examples(4, seed=1)), pool_patterns=30)
    fitted = fit(Plan("joint", CLASSES, effort=0.075), data)

    assert all(np.bincount(examples.label[rows]).tolist() == [10, 10, 10] for rows in reads)
    assert len(np.unique(np.concatenate(reads))) > 60
    assert exact_share(fitted) == 1
