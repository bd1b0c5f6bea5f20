from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist

from prpd_batch.learn.fit import assemble, count_networks, fit, fit_network
from prpd_batch.learn.kinds import KINDS
from prpd_batch.learn.plan import Plan, Task
from prpd_batch.learn.sharing import WorkerContext
from tests.learn.toy import CLASSES, loaded, toy_data, toy_examples

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda", 0)


@pytest.fixture(scope="module", params=KINDS)
def run(request):
    """A run whose steps are replayed as a CUDA graph."""
    plan = Plan(request.param, CLASSES, effort=0.05, checkpoint_every_s=0)
    return plan, fit(plan, toy_data(), WorkerContext(GPU))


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
    (plan, whole), states = run, []
    for network in range(count_networks(plan)):
        task, events = Task("", plan, network), []
        fit_network(task, toy_data(), events.append, WorkerContext(GPU))
        task = replace(task, checkpoint=events[0].state)
        states.append(fit_network(task, toy_data(), events.append, WorkerContext(GPU)).state)
    resumed = assemble(plan, toy_data(), states, GPU)
    for name, values in whole.weights.items():
        np.testing.assert_array_equal(resumed.weights[name], values, name)


def test_the_replayed_part_of_a_shared_step_learns(tmp_path):
    """One worker of two, in a group of its own: NCCL needs a GPU for each member."""
    dist.init_process_group("nccl", (tmp_path / "meeting").as_uri(), rank=0, world_size=1)
    try:
        plan = Plan("superposed", CLASSES, effort=0.1)
        losses = fit(plan, toy_data(), WorkerContext(GPU, workers=2)).curves[0]["training_loss"]
    finally:
        dist.destroy_process_group()
    assert losses[-1] < losses[0] / 2
