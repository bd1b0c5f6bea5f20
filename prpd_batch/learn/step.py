"""One optimiser step: plain, averaged over workers, or replayed as a CUDA graph."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel

from prpd_batch.learn.hardware import autocast
from prpd_batch.learn.protocol import Assessment, Batch, Network, Pool, Recipe

_SMALLEST_BATCH = 8  # batch normalisation needs a few samples on each worker
_STEPS_BEFORE_CAPTURE = 2  # cuDNN and cuBLAS set themselves up in these


def tally(assessment: Assessment) -> Tensor:
    """Sums over a batch: samples, loss, then each column's loss, then its right answers."""
    logits, targets = assessment.logits.detach().float(), assessment.targets.float()
    losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    right = (logits > 0) == (targets > 0.5)
    ones = torch.ones_like(losses[:, :1])
    return torch.cat([ones, ones * assessment.loss.detach(), losses, right], dim=1).sum(dim=0)


class _Forward(nn.Module):
    """DistributedDataParallel hooks only `forward`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assessment = self.network.assess(batch)
        return assessment.loss, tally(assessment)


class Stepper:
    """A network's optimiser. `sums` adds up the `tally` of each step until it is zeroed."""

    def __init__(
        self, network: Network, recipe: Recipe, device: torch.device, workers: int = 1
    ) -> None:
        self.network, self.recipe, self.device = network, recipe, device
        self.batch = max(recipe.batch // workers, _SMALLEST_BATCH)
        self.sums = torch.zeros(2 + 2 * len(network.columns), device=device)
        self._captures = device.type == "cuda" and workers == 1
        groups: list[dict[str, Any]] = [
            {"params": [p for p in network.parameters() if p.ndim > 1]},
            {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(
            groups,
            lr=torch.zeros((), device=device),  # a tensor, so that a captured graph sees it change
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self._forward: nn.Module = _Forward(network)
        if workers > 1:
            # Finding unused parameters also fixes the order in which gradients are summed, so
            # that a resumed run repeats an unbroken one.
            self._forward = DistributedDataParallel(
                self._forward, find_unused_parameters=True, gradient_as_bucket_view=True
            )
        self.use({})

    def use(self, pool: Pool) -> None:
        """Draw from this pool from now on."""
        self._pool = pool
        self._graph: torch.cuda.CUDAGraph | None = None
        self._plain_steps = 0

    def start_statistics(self) -> None:
        """Set batch normalisation's running figures from a batch; 0 and 1 take long to fade."""
        norms = [
            m for m in self.network.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)
        ]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.momentum = 1.0
        with torch.no_grad():
            batch = self.network.draw(self._pool, self.batch)
            with autocast(self.device):
                self.network.assess(batch)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def step(self, progress: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"].fill_(self.recipe.learning_rate * self.network.rate_factor(progress))
        if self._captures and self._graph is None and self._plain_steps == _STEPS_BEFORE_CAPTURE:
            self._graph = torch.cuda.CUDAGraph()
            for group in self.optimiser.param_groups:  # only now, or the plain steps would warn
                group["capturable"] = True
            # Other threads of the process may use the GPU meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._step()
        if self._graph is None:
            self._step()
            self._plain_steps += 1
        else:
            self._graph.replay()

    def _step(self) -> None:
        self.network.zero_grad()
        with torch.no_grad():
            batch = self.network.draw(self._pool, self.batch)
        with autocast(self.device):
            loss, sums = self._forward(batch)
        loss.backward()
        if self.recipe.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.max_gradient_norm)
        self.optimiser.step()
        self.sums += sums
