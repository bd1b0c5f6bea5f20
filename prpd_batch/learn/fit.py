"""The one training loop. It runs alone, or on every worker of a torch process group."""

import io
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from prpd_batch.learn.examples import Data, Examples
from prpd_batch.learn.fitting import Fitting
from prpd_batch.learn.hardware import best_device, device_name, repeatable
from prpd_batch.learn.kinds import build_model, model_type
from prpd_batch.learn.plan import Advance, Checkpoint, Fitted, Listener, Plan
from prpd_batch.learn.protocol import Pool, Recipe


@dataclass(frozen=True)
class WorkerContext:
    """This process's place in the run. Rank 0 validates, reports and decides when to stop."""

    device: torch.device
    rank: int = 0
    workers: int = 1

    def agree(self, decision: bool) -> bool:
        """Rank 0's decision, on every rank."""
        if self.workers == 1:
            return decision
        shared = torch.tensor([int(decision)], device=self.device)
        dist.broadcast(shared, src=0)
        return bool(shared.item())


def recipe_for(plan: Plan, patterns: int) -> Recipe:
    """The kind's recipe, with its steps scaled by the plan's effort."""
    recipe = model_type(plan.kind).recipe(patterns)
    steps = recipe.epochs * recipe.steps_per_epoch * plan.effort
    epochs = max(2, math.ceil(recipe.epochs * plan.effort))
    return replace(recipe, epochs=epochs, steps_per_epoch=max(1, round(steps / epochs)))


def fit(
    plan: Plan,
    data: Data,
    listener: Listener = lambda _: None,
    checkpoint: bytes | None = None,
    context: WorkerContext | None = None,
) -> Fitted:
    """Fit each of the model's networks in turn, then calibrate. Only rank 0's result counts."""
    context = context or WorkerContext(best_device())
    recipe = recipe_for(plan, len(data.training))
    with repeatable(context.device):
        _seed(plan.seed)
        model = build_model(plan.kind, plan.classes, plan.design).to(context.device)
        networks = model.networks()
        saved: dict[str, Any] = {"curves": []}
        if checkpoint is not None:
            saved = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
            model.load_state_dict(saved.pop("model"))
        curves, saved_at = saved["curves"], time.monotonic()
        for index in range(len(curves), len(networks)):
            fitting = Fitting(networks[index], recipe, context.device, context.workers)
            if "fitting" in saved:
                fitting.restore(saved.pop("fitting"))
            for _ in _epochs(fitting, plan, index, data, context):
                if context.rank > 0:
                    continue
                if time.monotonic() - saved_at >= plan.checkpoint_every_s:
                    state = {"model": model.state_dict(), "curves": curves}
                    torch.save(state | {"fitting": fitting.state()}, buffer := io.BytesIO())
                    listener(Checkpoint(plan.kind, buffer.getvalue()))
                    saved_at = time.monotonic()
                done = (index + fitting.epoch / recipe.epochs) / len(networks)
                listener(Advance(plan.kind, done))
            curves.append(fitting.finish(plan.classes))
        if context.rank == 0:
            _seed(plan.seed)
            model.eval().requires_grad_(False)
            model.calibrate(
                data.training.sample(data.pool_patterns), data.validation, context.device
            )
    device, resumed = device_name(context.device), checkpoint is not None
    return Fitted(plan.kind, model.weights(), curves, device, context.workers, resumed)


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
        return {name: tensor.to(context.device) for name, tensor in network.pool(examples).items()}

    def sample(epoch: int) -> Examples:
        return data.training.sample(data.pool_patterns, (*seed, epoch, context.rank))

    validates = context.rank == 0 and len(data.validation) > 0
    validation = pool(data.validation) if validates else None
    if not data.streams:
        fitting.stepper.use(pool(sample(0)))
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(sample, fitting.epoch) if data.streams else None
        while not context.agree(fitting.finished):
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
