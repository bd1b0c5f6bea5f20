"""What a kind of model tells the one training loop, and what scoring asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from prpd_batch.learn.examples import Examples
from prpd_batch.pd.inputs import Inputs, Prediction

type Batch = tuple[Tensor, ...]
type Pool = dict[str, Tensor]
type Predictor = Callable[[Inputs], Prediction]
type Weights = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Recipe:
    """How a network is fitted. It is saved in the card, and is part of the model's id."""

    batch: int  # samples a step, over all workers together
    epochs: int  # at most; each ends with a validation and a checkpoint
    steps_per_epoch: int
    learning_rate: float  # AdamW's, at its peak
    # Stop after this many epochs without a lower validation loss, and keep the best epoch.
    # None runs every epoch and keeps the last, as does having no validation data.
    patience: int | None
    weight_decay: float = 0.0  # on matrices and kernels, not on biases or scales
    averaging: float = 0.0  # decay a step of the moving average that is validated and kept
    max_gradient_norm: float | None = None
    revision: int = 1  # raise it with any other change to what fitting gives


class Assessment(NamedTuple):
    loss: Tensor  # the scalar that is minimised
    logits: Tensor  # (n, len(columns)), for the curves by class
    targets: Tensor  # the same shape, 0 or 1


class Network(nn.Module, ABC):
    """Whatever one optimiser fits.

    On a GPU, `draw` and `assess` are captured once as a CUDA graph and replayed. So they keep
    fixed shapes, never read a value back to Python, and copy nothing from the host. Random
    numbers come from torch's default generator, which the loop seeds.
    """

    columns: Sequence[int]  # the classes that it answers for
    # Its pool then stays on the CPU, `draw` is not captured, and the loop moves each batch.
    draws_on_host: ClassVar[bool] = False

    @abstractmethod
    def pool(self, examples: Examples) -> Pool:
        """The tensors that batches are drawn from. The loop moves them to the device."""

    @abstractmethod
    def draw(self, pool: Pool, size: int) -> Batch:
        """A random training batch, made on the pool's device."""

    @abstractmethod
    def validation_batches(self, pool: Pool) -> Iterator[Batch]:
        """Batches from a pool of validation examples. The seed is the same at every call."""

    @abstractmethod
    def assess(self, batch: Batch) -> Assessment:
        """The forward pass. It runs under bf16 autocast where the hardware has bf16."""

    def blank(self, inputs: Inputs) -> NDArray[np.bool_]:
        """Which patterns show this network nothing. Those of a defect are kept out of its pools."""
        return np.asarray(~inputs.log_counts.any(axis=(1, 2)))

    def rate_factor(self, progress: float) -> float:
        """The share of the peak learning rate, as `progress` runs from 0 to 1."""
        return min(progress / 0.05, (1 - progress) / 0.95)


class Model(nn.Module, ABC):
    """One kind of model, for K sources in sorted order and then `none`.

    `none` always has a column, even if no example has that label.
    """

    def __init__(self, classes: Sequence[str], design: Any) -> None:
        super().__init__()
        self.classes, self.design = tuple(classes), design

    @staticmethod
    @abstractmethod
    def recipe(patterns: int) -> Recipe:
        """The default recipe for a training set of this size. `effort` scales it afterwards."""

    @abstractmethod
    def networks(self) -> Sequence[Network]:
        """The submodules to fit, each on its own and in this order."""

    def begin(self) -> Self:
        """Take the weights that fitting begins with, where those are not random."""
        return self

    def calibrate(self, training: Examples, validation: Examples, device: torch.device) -> None:
        """Set buffers after fitting, in eval mode. `validation` may lack classes, or be empty."""

    @abstractmethod
    def predictor(self, device: torch.device, any_origin: bool = False) -> Predictor:
        """A function of any number of patterns, which several threads may call at once.

        With `any_origin` it gives the mean answer over all the places where phase might start.
        """

    def weights(self) -> Weights:
        return {name: value.cpu().contiguous().numpy() for name, value in self.state_dict().items()}

    def load(self, weights: Mapping[str, NDArray[Any]]) -> Self:
        """Take these weights, to predict with."""
        self.load_state_dict({name: torch.from_numpy(np.array(w)) for name, w in weights.items()})
        return self.eval().requires_grad_(False)
