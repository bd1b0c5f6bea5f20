"""Torch's fused AdamW. Its optimiser classes import the compiler stack, which costs seconds."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    """All its state is tensors on the device, so that a captured graph sees them change."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self._parameters, self._weight_decay = list(parameters), weight_decay
        self.rate = self._parameters[0].new_zeros(())
        # For each parameter: the mean of its gradient, that of the square, and the steps taken.
        self.state = [
            [torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(())] for p in self._parameters
        ]

    def restore(self, state: list[list[Tensor]]) -> None:
        for own, saved in zip(self.state, state, strict=True):
            for tensor, value in zip(own, saved, strict=True):
                tensor.copy_(value)

    @torch.no_grad()
    def step(self) -> None:
        for decays in (True, False):
            rows = [
                (parameter, parameter.grad, *state)
                for parameter, state in zip(self._parameters, self.state, strict=True)
                if parameter.grad is not None and (parameter.ndim > 1) == decays
            ]
            parameters, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
            adamw(
                parameters, gradients, means, squares, [], steps,
                lr=self.rate, weight_decay=self._weight_decay if decays else 0.0,
                beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False, fused=True,
            )  # fmt: skip
