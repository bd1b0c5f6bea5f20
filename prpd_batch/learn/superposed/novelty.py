"""Embeddings of patterns, and how far a source's lies from those of its training recordings.

The network's last layers keep only what tells the known classes apart, so an unknown defect
looks ordinary there. Its middle layers still describe shape and texture.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize

from prpd_batch.learn.kinds import SuperposedDesign

# Validation holds few groups, and a new day or asset often strays further than they do.
_KNOWN_SHARE, _MARGIN = 0.97, 1.2
_FEWEST_VALIDATED = 10


def pool_features(features: Tensor, counts: Tensor, share: Tensor | float = 1.0) -> Tensor:
    """(n, owners, 2 * channels): the features' mean and root mean square, weighted by log counts.

    `share` (n, owners, rows, columns) is each owner's part in each place; by default one has all.
    """
    pulses = avg_pool2d(counts[:, None], counts.shape[2] // features.shape[3], divisor_override=1)
    weight = normalize((share * (1 + share * pulses).log()).flatten(2), p=1, dim=2)
    features = features.flatten(2).mT
    return torch.cat([weight @ features, (weight @ features**2).sqrt()], dim=2)


def class_embeddings(middle: Tensor, ownership: Tensor, counts: Tensor) -> Tensor:
    """(n, K + 1, 2 * channels), of the places that each class owns."""
    return pool_features(middle, counts, avg_pool2d(ownership, 2).softmax(dim=1))


class Memory(nn.Module):
    """Embeddings of each class, and the distance from them beyond which one is unfamiliar."""

    known: Tensor
    limit: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, classes: int, design: SuperposedDesign) -> None:
        super().__init__()
        self.design, width = design, 2 * design.channels[1]
        self.register_buffer("known", torch.zeros(classes, design.remembered, width))
        self.register_buffer("limit", torch.ones(1))
        self.register_buffer("mean", torch.zeros(width), persistent=design.standardises)
        self.register_buffer("deviation", torch.ones(width), persistent=design.standardises)

    def remember(self, embeddings: Tensor, label: Tensor) -> None:
        embeddings = embeddings[torch.arange(len(label)), label]
        if self.design.standardises:
            self.mean, self.deviation = embeddings.mean(dim=0), embeddings.std(dim=0) + 1e-3
        for k in label.unique().tolist():
            own = self._unit(embeddings[label == k])
            spread = torch.linspace(0, len(own) - 1, self.design.remembered)
            self.known[k] = own[spread.round().long()]

    def distance(self, embeddings: Tensor, named: Tensor) -> Tensor:
        """(n,): the mean, over the (n, K + 1) classes named, to the nearest known embedding."""
        nearest = 1 - (self._unit(embeddings).transpose(0, 1) @ self.known.mT).amax(dim=2).T
        # With no healthy recording to compare with, noise is no stranger than any other.
        nearest[:, -1] *= self.known[-1].any() / self.design.noise_allowance
        return (nearest * named).sum(dim=1) / named.sum(dim=1)

    def set_limit(self, distance: Tensor) -> None:
        """From the distances of validation defects. With too few, nothing is ever unfamiliar."""
        if len(distance) >= _FEWEST_VALIDATED:
            self.limit.copy_(_MARGIN * distance.quantile(_KNOWN_SHARE))

    def _unit(self, embeddings: Tensor) -> Tensor:
        return normalize((embeddings - self.mean) / self.deviation, dim=-1)
