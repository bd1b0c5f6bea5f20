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
class Advance:
    kind: str
    done: float  # the share of this model's fitting, 0..1


@dataclass(frozen=True)
class Checkpoint:
    """All that `fit` needs in order to carry on, and to end as if it had never stopped."""

    kind: str
    state: bytes


@dataclass(frozen=True)
class Fitted:
    kind: str
    weights: dict[str, NDArray[Any]]
    curves: list[dict[str, Any]]  # one for each of the model's networks
    device: str
    workers: int
    resumed: bool


type Event = Advance | Checkpoint | Fitted
type Listener = Callable[[Event], object]
