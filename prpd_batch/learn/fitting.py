"""The state of one network while it is fitted: its average, its best epoch and its curves."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from prpd_batch.errors import PrpdError
from prpd_batch.learn.hardware import autocast
from prpd_batch.learn.protocol import Network, Pool, Recipe
from prpd_batch.learn.sharing import WorkerContext
from prpd_batch.learn.step import Stepper, tally


class Fitting:
    def __init__(self, network: Network, recipe: Recipe, context: WorkerContext) -> None:
        self.network, self.recipe, self.context = network.train(), recipe, context
        # The network that is validated and, in the end, kept.
        self.kept = copy.deepcopy(network).requires_grad_(False) if recipe.averaging else network
        self.stepper = Stepper(network, recipe, context)
        self.training: list[list[float]] = []  # for each epoch, the means of `tally`
        self.validation: list[list[float]] = []
        self.best: dict[str, Tensor] = {}

    @property
    def epoch(self) -> int:
        return len(self.training)

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Without early stopping it is always the latest."""
        if self.recipe.patience is None or not self.validation:
            return self.epoch
        losses = [means[0] for means in self.validation]
        return 1 + losses.index(min(losses))

    @property
    def finished(self) -> bool:
        stale = self.epoch - self.best_epoch >= (self.recipe.patience or math.inf)
        return stale or self.epoch >= self.recipe.epochs

    def train_epoch(self) -> None:
        self.network.train()
        if self.epoch == 0:
            self.stepper.start_statistics()
        averages, latest = _floats(self.kept), _floats(self.network)
        steps = self.recipe.steps_per_epoch
        self.stepper.sums.zero_()
        for step in range(self.epoch * steps, (self.epoch + 1) * steps):
            self.stepper.step((step + 0.5) / (self.recipe.epochs * steps))
            if self.recipe.averaging:
                # The average forgets quickly at first, or a short run would keep its random start.
                decay = min(self.recipe.averaging, step / (step + 10))
                get_ema_multi_avg_fn(decay)(averages, latest, None)
        self.context.add_up(self.stepper.sums)
        self.training.append(_means(self.stepper.sums))

    def validate(self, pool: Pool) -> None:
        self.kept.eval()
        sums = torch.zeros_like(self.stepper.sums)
        with torch.no_grad():
            for batch in self.kept.validation_batches(pool):
                with autocast(self.context.device):
                    sums += tally(self.kept.assess(self.stepper.on_device(batch)))
        self.validation.append(_means(sums))
        if self.recipe.patience is not None and self.best_epoch == self.epoch:
            self.best = copy.deepcopy(self.kept.state_dict())

    def finish(self, classes: Sequence[str]) -> dict[str, Any]:
        """Leave the weights to keep in the network, and return its curves."""
        self.network.load_state_dict(self.best or self.kept.state_dict())
        self.network.zero_grad()
        columns = len(self.network.columns)

        def curves(measure: str, position: int) -> dict[str, list[float]]:
            return {
                f"training_{measure}": [round(means[position], 6) for means in self.training],
                f"validation_{measure}": [round(means[position], 6) for means in self.validation],
            }

        by_class = {
            classes[column]: curves("loss", 1 + i) | curves("accuracy", 1 + columns + i)
            for i, column in enumerate(self.network.columns)
        }
        return {"kept_epoch": self.best_epoch, **curves("loss", 0), "by_class": by_class}

    def state(self) -> dict[str, Any]:
        """What a checkpoint needs besides the network's own weights."""
        return {
            "optimiser": self.stepper.optimiser.state_dict()["state"],
            "average": self.kept.state_dict() if self.recipe.averaging else {},
            "best": self.best,
            "training": self.training,
            "validation": self.validation,
        }

    def restore(self, state: dict[str, Any]) -> None:
        optimiser = self.stepper.optimiser
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state["optimiser"]})
        if self.recipe.averaging:
            self.kept.load_state_dict(state["average"])
        self.best = state["best"]
        self.training, self.validation = state["training"], state["validation"]


def _floats(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _means(sums: Tensor) -> list[float]:
    means: list[float] = (sums[1:] / sums[0]).tolist()
    if not math.isfinite(means[0]):
        raise PrpdError("Training diverged: the loss is not finite. Try another --seed.")
    return means
