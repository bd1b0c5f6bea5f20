"""Which fits several workers share, and how a recipe changes when they do.

Half a batch takes a CPU well over half the time, and a GPU all of it. So each worker draws a whole
batch, with the same mix of samples as a lone one, and together they take fewer and larger steps.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
import torch.distributed as dist
from torch import Tensor

from prpd_batch.learn.protocol import Recipe

# The batch that is still of use grows as the root of a fit's steps, so n workers need n * n times:
LEAST_STEPS = 300
MOST_SHARING = 8


@dataclass(frozen=True)
class WorkerContext:
    """This process's place among the workers of one fit. Rank 0 validates and reports."""

    device: torch.device
    rank: int = 0
    workers: int = 1
    group: "dist.ProcessGroup | None" = None

    def add_up(self, tensor: Tensor) -> None:
        """In place, over the workers."""
        if self.workers > 1:
            dist.all_reduce(tensor, group=self.group)


def shared_recipe(recipe: Recipe, workers: int) -> Recipe:
    """The same samples in fewer steps. Noise, decay and averaging a sample stay as they were."""
    return replace(
        recipe,
        batch=recipe.batch * workers,
        steps_per_epoch=max(1, round(recipe.steps_per_epoch / workers)),
        # Adam's steps have a fixed size, so the rule is the square root, not SGD's linear one.
        learning_rate=recipe.learning_rate * math.sqrt(workers),
        weight_decay=recipe.weight_decay * math.sqrt(workers),
        averaging=recipe.averaging**workers,
    )


def share_out(recipes: Mapping[str, Recipe], workers: int) -> dict[str, tuple[int, ...]]:
    """The ranks that share each of these tasks, for those that gain by it.

    A fit that stops early has no schedule to scale. The others are shared only when there are
    workers to spare, since whole fits side by side lose no time to each other.
    """
    long = {name: recipe for name, recipe in recipes.items() if recipe.patience is None}
    teams, first = {}, 0
    for name, recipe in long.items():
        steps = recipe.epochs * recipe.steps_per_epoch
        size = min(workers // len(long), math.isqrt(steps // LEAST_STEPS), MOST_SHARING)
        if size > 1:
            teams[name] = tuple(range(first, first + size))
            first += size
    return teams
