"""What goes into a training run, and what comes out of it. Nothing here needs torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from prpd_batch.learn.kinds import Design


@dataclass(frozen=True)
class Plan:
    """One model to fit."""

    kind: str
    classes: tuple[str, ...]
    seed: int = 0
    effort: float = 1.0  # scales the number of steps
    checkpoint_every_s: float = 30.0
    design: Design | None = None  # by default the kind's own


@dataclass(frozen=True)
class Task:
    """One of a model's networks. It depends on no other, so any worker can fit it."""

    name: str
    plan: Plan
    network: int = 0  # its position in the model
    data: int = 0  # which of the run's training sets it learns from
    checkpoint: bytes | None = None
    ranks: tuple[int, ...] = ()  # the workers that fit it; by default, the first that is free


@dataclass(frozen=True)
class Advance:
    task: str
    done: float  # the share of its fitting, 0..1


@dataclass(frozen=True)
class Checkpoint:
    """All that a task needs in order to carry on, and to end as if it had never stopped."""

    task: str
    state: bytes
    final: bool = False  # then it is the fitted network


@dataclass(frozen=True)
class Fitted:
    kind: str
    weights: dict[str, NDArray[Any]]
    curves: list[dict[str, Any]]  # one for each of the model's networks
    recipe: dict[str, Any]  # as it was run
    device: str
    resumed: bool


type Event = Advance | Checkpoint
type Listener = Callable[[Event], object]
