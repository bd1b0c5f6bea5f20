"""How unlike its training recordings a source looks.

The network's last layers keep only what tells the known classes apart, so an unknown defect
looks ordinary there. Its middle layers still describe shape and texture.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize

from prpd_batch.learn.superposed.layers import MIDDLE

_REMEMBERED = 256  # looks of each class
# Validation holds few groups, and a new day or asset often strays further than they do.
_KNOWN_SHARE, _MARGIN = 0.97, 1.2
_FEWEST_VALIDATED = 10
# Noise differs from site to site, and clear activity is caught without any model.
_NOISE_ALLOWANCE = 2.0


def looks(middle: Tensor, ownership: Tensor, counts: Tensor) -> Tensor:
    """(n, K + 1, 2 * MIDDLE) unit vectors: the features of the places that each class owns."""
    share = avg_pool2d(ownership, 2).softmax(dim=1)
    weight = share * (1 + share * avg_pool2d(counts[:, None], 4, divisor_override=1)).log()
    weight, features = normalize(weight.flatten(2), p=1, dim=2), middle.flatten(2).mT
    return normalize(torch.cat([weight @ features, (weight @ features**2).sqrt()], dim=2), dim=2)


class Memory(nn.Module):
    """Looks of each class, and the distance from them beyond which a pattern is unfamiliar."""

    known: Tensor
    limit: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("known", torch.zeros(classes, _REMEMBERED, 2 * MIDDLE))
        self.register_buffer("limit", torch.ones(1))

    def remember(self, looks: Tensor, label: Tensor) -> None:
        for k in label.unique().tolist():
            own = looks[label == k, k]
            self.known[k] = own[torch.linspace(0, len(own) - 1, _REMEMBERED).round().long()]

    def distance(self, looks: Tensor, named: Tensor) -> Tensor:
        """(n,): the mean, over the (n, K + 1) classes named, to the nearest known look."""
        nearest = 1 - (looks.transpose(0, 1) @ self.known.mT).amax(dim=2).T
        # With no healthy recording to compare with, noise is no stranger than any other.
        nearest[:, -1] *= self.known[-1].any() / _NOISE_ALLOWANCE
        return (nearest * named).sum(dim=1) / named.sum(dim=1)

    def set_limit(self, distance: Tensor) -> None:
        """From the distances of validation defects. With too few, nothing is ever unfamiliar."""
        if len(distance) >= _FEWEST_VALIDATED:
            self.limit.copy_(_MARGIN * distance.quantile(_KNOWN_SHARE))
