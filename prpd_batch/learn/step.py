"""One optimiser step: alone or averaged over workers, and on a GPU replayed as a CUDA graph."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from prpd_batch.learn.hardware import autocast
from prpd_batch.learn.protocol import Assessment, Batch, Network, Pool, Recipe
from prpd_batch.learn.sharing import WorkerContext

_STEPS_BEFORE_CAPTURE = 2  # cuDNN and cuBLAS set themselves up in these


def tally(assessment: Assessment) -> Tensor:
    """Sums over a batch: samples, loss, then each column's loss, then its right answers."""
    logits, targets = assessment.logits.detach().float(), assessment.targets.float()
    losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    right = (logits > 0) == (targets > 0.5)
    ones = torch.ones_like(losses[:, :1])
    return torch.cat([ones, ones * assessment.loss.detach(), losses, right], dim=1).sum(dim=0)


class Stepper:
    """A network's optimiser. `sums` adds up the `tally` of each step until it is zeroed."""

    def __init__(self, network: Network, recipe: Recipe, context: WorkerContext) -> None:
        self.network, self.recipe, self.context = network, recipe, context
        self.device = device = context.device
        self.batch = recipe.batch // context.workers
        self.sums = torch.zeros(2 + 2 * len(network.columns), device=device)
        self._shared = _gradients_as_one(network) if context.workers > 1 else None
        groups: list[dict[str, Any]] = [
            {"params": [p for p in network.parameters() if p.ndim > 1]},
            {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(
            groups,
            lr=torch.zeros((), device=device),  # a tensor, so that a captured graph sees it change
            # Adam's usual memory, counted in samples: workers together take fewer, larger steps.
            betas=(0.9**context.workers, 0.999**context.workers),
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.use({})

    def use(self, pool: Pool) -> None:
        """Draw from this pool from now on."""
        self._pool = pool
        self._graph: torch.cuda.CUDAGraph | None = None
        self._plain_steps = 0
        self._drawn: Batch = ()  # on the host, and copied here

    def on_device(self, batch: Batch) -> Batch:
        return tuple(tensor.to(self.device) for tensor in batch)

    def start_statistics(self) -> None:
        """Set batch normalisation's running figures from a batch; 0 and 1 take long to fade."""
        norms = [
            m for m in self.network.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)
        ]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.momentum = 1.0
        batch = self.on_device(self._draw())
        with torch.no_grad(), autocast(self.device):
            self.network.assess(batch)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def step(self, progress: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"].fill_(self.recipe.learning_rate * self.network.rate_factor(progress))
        if self.network.draws_on_host and self._graph is None:
            self._drawn = self.on_device(self._draw())
        elif self.network.draws_on_host:  # a graph reads the tensors that it was captured with
            for kept, drawn in zip(self._drawn, self._draw(), strict=True):
                kept.copy_(drawn)
        due = self._graph is None and self._plain_steps == _STEPS_BEFORE_CAPTURE
        if due and self.device.type == "cuda":
            self._graph = torch.cuda.CUDAGraph()
            for group in self.optimiser.param_groups:  # only now, or the plain steps would warn
                group["capturable"] = self._shared is None
            # Other threads of the process may use the GPU meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._own_part()
        if self._graph is None:
            self._own_part()
            self._plain_steps += 1
        else:
            self._graph.replay()
        if self._shared is not None:
            self.context.add_up(self._shared.div_(self.context.workers))
            self._update()

    @torch.no_grad()
    def _draw(self) -> Batch:
        return self.network.draw(self._pool, self.batch)

    def _own_part(self) -> None:
        """As much of a step as needs no other worker. It is what a graph captures."""
        if self._shared is None:
            self.network.zero_grad()
        else:
            self._shared.zero_()
        batch = self._drawn or self._draw()
        with autocast(self.device):
            assessment = self.network.assess(batch)
        self.sums += tally(assessment)
        assessment.loss.backward()
        if self._shared is None:
            self._update()

    def _update(self) -> None:
        if self.recipe.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.max_gradient_norm)
        self.optimiser.step()


def _gradients_as_one(network: Network) -> Tensor:
    """One tensor of which every gradient is a view, so that workers exchange one message a step."""
    parameters = [p for p in network.parameters() if p.requires_grad]
    sizes = [p.numel() for p in parameters]
    whole = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, whole.split(sizes), strict=True):
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return whole
