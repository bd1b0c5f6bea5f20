import numpy as np
import pytest
import torch

from prpd_batch.learn.fit import WorkerContext, fit
from prpd_batch.learn.kinds import KINDS
from prpd_batch.learn.plan import Checkpoint, Plan
from tests.learn.toy import CLASSES, loaded, toy_data, toy_examples

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module", params=KINDS)
def run(request):
    """A run whose steps are replayed as a CUDA graph, with its checkpoints."""
    plan, events = Plan(request.param, CLASSES, effort=0.05, checkpoint_every_s=0), []
    fitted = fit(plan, toy_data(), events.append, context=WorkerContext(torch.device("cuda", 0)))
    return plan, fitted, [event.state for event in events if isinstance(event, Checkpoint)]


@pytest.mark.parametrize("any_origin", [False, True])
def test_a_model_fitted_on_the_gpu_answers_alike_there_and_on_the_cpu(run, any_origin):
    inputs = toy_examples(8, seed=2).inputs
    on_gpu, on_cpu = (
        loaded(run[1]).to(device).predictor(device, any_origin)(inputs).probability
        for device in map(torch.device, ("cuda", "cpu"))
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.01)


def test_replayed_steps_learn(run):
    unseen = toy_examples(8, seed=2)
    named = loaded(run[1]).predictor(torch.device("cpu"))(unseen.inputs).named
    defects = unseen.label < 2
    assert run[1].device != "cpu"
    assert (named == np.eye(3, dtype=bool)[unseen.label])[defects].all(axis=1).mean() > 0.9


def test_a_resumed_run_ends_as_an_unbroken_one(run):
    plan, whole, checkpoints = run
    resumed = fit(plan, toy_data(), checkpoint=checkpoints[0])
    for name, values in whole.weights.items():
        np.testing.assert_array_equal(resumed.weights[name], values, name)
