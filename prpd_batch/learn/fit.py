"""The one training loop. It fits one network, alone or with the other workers of a team."""

import io
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from prpd_batch.learn.examples import Data, Examples
from prpd_batch.learn.fitting import Fitting
from prpd_batch.learn.hardware import best_device, device_name, repeatable
from prpd_batch.learn.kinds import build_model, model_type
from prpd_batch.learn.plan import Advance, Checkpoint, Fitted, Listener, Plan, Task
from prpd_batch.learn.protocol import Model, Pool, Recipe
from prpd_batch.learn.sharing import WorkerContext, shared_recipe


def recipe_for(plan: Plan, patterns: int) -> Recipe:
    """The kind's recipe, with its steps scaled by the plan's effort."""
    recipe = model_type(plan.kind).recipe(patterns)
    steps = recipe.epochs * recipe.steps_per_epoch * plan.effort
    epochs = max(2, math.ceil(recipe.epochs * plan.effort))
    return replace(recipe, epochs=epochs, steps_per_epoch=max(1, round(steps / epochs)))


def count_networks(plan: Plan) -> int:
    with repeatable(torch.device("cpu")):
        return len(_initial(plan).networks())


def fit(plan: Plan, data: Data, context: WorkerContext | None = None) -> Fitted:
    """A whole model, in this process and with no checkpoints."""
    context, states = context or WorkerContext(best_device()), []
    for index in range(count_networks(plan)):
        states.append(fit_network(Task("", plan, index), data, lambda _: None, context).state)
    return assemble(plan, data, states, context.device)


def fit_network(task: Task, data: Data, listener: Listener, context: WorkerContext) -> Checkpoint:
    """Return the task's final checkpoint. Only rank 0's counts."""
    plan, saved = task.plan, _loaded(task.checkpoint) if task.checkpoint else {}
    if task.checkpoint and "curves" in saved:
        return Checkpoint(task.name, _dumped(saved | {"resumed": True}), final=True)
    recipe = shared_recipe(recipe_for(plan, len(data.training)), context.workers)
    ran = asdict(recipe) | {"sharing_workers": context.workers}
    resumed = saved.get("recipe") == ran
    with repeatable(context.device):
        network = _initial(plan).networks()[task.network].to(context.device)
        fitting = Fitting(network, recipe, context)
        if resumed:
            network.load_state_dict(saved.pop("network"))
            fitting.restore(saved.pop("fitting"))

        def state(**more: Any) -> bytes:
            return _dumped({"network": network.state_dict(), "recipe": ran, **more})

        saved_at = time.monotonic()
        for _ in _epochs(fitting, plan, task.network, data, context):
            if context.rank > 0:
                continue
            if time.monotonic() - saved_at >= plan.checkpoint_every_s:
                listener(Checkpoint(task.name, state(fitting=fitting.state())))
                saved_at = time.monotonic()
            listener(Advance(task.name, fitting.epoch / recipe.epochs))
        curves = fitting.finish(plan.classes)
    fitted = state(curves=curves, device=device_name(context.device), resumed=resumed)
    return Checkpoint(task.name, fitted, final=True)


def assemble(plan: Plan, data: Data, states: Sequence[bytes], device: torch.device) -> Fitted:
    """The calibrated model, from the final checkpoints of its networks."""
    with repeatable(device):
        model, parts = _initial(plan), []
        for network, part in zip(model.networks(), map(_loaded, states), strict=True):
            network.load_state_dict(part.pop("network"))
            parts.append(part)
        _seed(plan.seed)
        model.to(device).eval().requires_grad_(False)
        model.calibrate(data.training.sample(data.pool_patterns), data.validation, device)
    return Fitted(
        kind=plan.kind,
        weights=model.weights(),
        curves=[part["curves"] for part in parts],
        recipe=parts[0]["recipe"],
        device=", ".join(sorted({part["device"] for part in parts})),
        resumed=any(part["resumed"] for part in parts),
    )


def _initial(plan: Plan) -> Model:
    _seed(plan.seed)
    return build_model(plan.kind, plan.classes, plan.design).begin()


def _dumped(state: dict[str, Any]) -> bytes:
    torch.save(state, buffer := io.BytesIO())
    return buffer.getvalue()


def _loaded(checkpoint: bytes) -> dict[str, Any]:
    state: dict[str, Any] = torch.load(io.BytesIO(checkpoint), "cpu", weights_only=True)
    return state


def _epochs(
    fitting: Fitting, plan: Plan, index: int, data: Data, context: WorkerContext
) -> Iterator[None]:
    """Train and validate until the network is finished, yielding after each epoch.

    Each epoch has a seed of its own, so a checkpoint needs no random state.
    """
    network, seed = fitting.network, (plan.seed, index)

    def pool(examples: Examples) -> Pool:
        # A blank pattern labelled with a defect would teach that nothing at all is a defect.
        unfit = network.blank(examples.inputs) & (examples.label < len(plan.classes) - 1)
        if unfit.any() and not unfit.all():
            examples = examples.take(~unfit)
        _seed(*seed)
        device = "cpu" if network.draws_on_host else context.device
        return {name: tensor.to(device) for name, tensor in network.pool(examples).items()}

    def sample(epoch: int) -> Examples:
        return data.training.sample(data.pool_patterns, (*seed, epoch, context.rank))

    validates = context.rank == 0 and len(data.validation) > 0
    validation = pool(data.validation) if validates else None
    if not data.streams:
        fitting.stepper.use(pool(sample(0)))
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(sample, fitting.epoch) if data.streams else None
        while not fitting.finished:
            if ahead is not None:
                fitting.stepper.use(pool(ahead.result()))
                ahead = reader.submit(sample, fitting.epoch + 1)
            _seed(*seed, fitting.epoch, context.rank, 1)
            fitting.train_epoch()
            if validation is not None:
                _seed(*seed, 2)
                fitting.validate(validation)
            yield


def _seed(*parts: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0]))
