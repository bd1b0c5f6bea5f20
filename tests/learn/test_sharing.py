from dataclasses import replace

import pytest
import torch

from prpd_batch.engines.ray.mailbox import Mailbox
from prpd_batch.learn.kinds import build_model
from prpd_batch.learn.plan import Checkpoint, Plan, Task
from prpd_batch.learn.protocol import Recipe
from prpd_batch.learn.sharing import WorkerContext, share_out, shared_recipe
from prpd_batch.learn.step import Stepper
from tests.learn.toy import CLASSES, toy_examples

LONG = Recipe(64, 20, 800, 4e-3, patience=None, weight_decay=0.3, averaging=0.998)
STOPS = replace(LONG, patience=10)
CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("recipes", "workers", "teams"),
    [
        ({"a": LONG, "b": STOPS}, 1, {}),
        ({"a": LONG, "b": STOPS}, 2, {"a": (0, 1)}),
        ({"a": LONG, "b": LONG}, 3, {}),
        ({"a": LONG, "b": LONG}, 5, {"a": (0, 1), "b": (2, 3)}),
        ({"a": LONG}, 64, {"a": tuple(range(7))}),
        ({"a": replace(LONG, steps_per_epoch=10)}, 2, {}),
    ],
)
def test_only_long_fits_are_shared_and_only_by_workers_to_spare(recipes, workers, teams):
    assert share_out(recipes, workers) == teams


def test_a_shared_recipe_sees_as_many_samples_and_forgets_as_fast():
    def totals(recipe):
        steps = recipe.epochs * recipe.steps_per_epoch
        decay = recipe.learning_rate * recipe.weight_decay
        return steps * recipe.batch, steps * decay, recipe.averaging**steps

    assert shared_recipe(LONG, 1) == LONG
    assert totals(shared_recipe(LONG, 4)) == pytest.approx(totals(LONG), rel=1e-6, abs=0)


def test_each_of_three_workers_takes_the_gradient_that_one_would(monkeypatch):
    """So it draws the same mix of samples. Here the others happen to draw the same batch."""
    monkeypatch.setattr(WorkerContext, "add_up", lambda self, tensor: tensor.mul_(self.workers))
    gradients = []
    for workers in (1, 3):
        torch.manual_seed(0)
        (network,) = build_model("superposed", CLASSES).networks()
        recipe = shared_recipe(replace(LONG, learning_rate=0), workers)
        stepper = Stepper(network, recipe, WorkerContext(CPU, workers=workers))
        stepper.use(network.pool(toy_examples(4)))
        for _ in range(2):
            stepper.step(0.5)
        gradients.append([parameter.grad for parameter in network.parameters()])

    torch.testing.assert_close(*gradients)


def test_a_restarted_worker_gets_its_own_task_back_with_the_checkpoint():
    plan = Plan("joint", CLASSES)
    mailbox = Mailbox([Task("a", plan), Task("shared", plan, ranks=(0, 1)), Task("b", plan)])
    assert [mailbox.take(rank, ()).name for rank in range(3)] == ["shared", "shared", "a"]
    assert mailbox.take(1, {"shared"}).name == "b"
    mailbox.post(Checkpoint("shared", b"", final=True))
    mailbox.post(Checkpoint("a", b"half"))

    assert mailbox.take(0, ()) is None
    assert (mailbox.take(1, ()).name, mailbox.take(2, ()).checkpoint) == ("b", b"half")
