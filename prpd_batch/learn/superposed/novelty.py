"""Embeddings of patterns, and how far a source's lies from those of its training recordings.

The network's last layers keep only what tells the known classes apart, so an unknown defect
looks ordinary there. Its middle layers still describe shape and texture, and the gaps rhythm.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize

from prpd_batch.learn.kinds import SuperposedDesign
from prpd_batch.pd.inputs import GAP_BINS

# What one known defect in twenty exceeds on another day, without times and with. It counts as
# so many groups of validation: the tail of a few groups says little of the next.
_USUAL_LIMIT, _USUAL_GROUPS = (2.0, 1.15), 4
_KNOWN_SHARE, _MARGIN, _LEAST_KNOWN_SHARE = 0.97, 1.2, 0.9
_FEWEST_VALIDATED = 10
_POOLED_SPREAD = 0.25  # or a class that had one specimen would find every other strange
_RHYTHM_WEIGHT = 7.0  # or its few features would have no say beside those of shape
_NEIGHBOURS = 8


def pool_features(features: Tensor, counts: Tensor, share: Tensor | float = 1.0) -> Tensor:
    """(n, owners, 2 * channels): the features' mean and root mean square, weighted by log counts.

    `share` (n, owners, rows, columns) is each owner's part in each place; by default one has all.
    """
    side = counts.shape[2] // features.shape[3]
    pulses = avg_pool2d(counts[:, None], side) * side**2  # an export loses `divisor_override`
    weight = normalize((share * (1 + share * pulses).log()).flatten(2), p=1, dim=2)
    features = features.flatten(2).mT
    return torch.cat([weight @ features, (weight @ (features * features)).sqrt()], dim=2)


def class_embeddings(middle: Tensor, ownership: Tensor, counts: Tensor, gaps: Tensor) -> Tensor:
    """(n, K + 1, 2 * channels + 7), of the places that each class owns.

    The last are the roots of its pulses' shares by gap, and are zero without times.
    """
    shape = pool_features(middle, counts, _shares(avg_pool2d(ownership, 2)))
    by_gap = _shares(ownership).flatten(2) @ gaps.flatten(1, 2)
    return torch.cat([shape, normalize(by_gap, p=1, dim=2).sqrt()], dim=2)


def _shares(logits: Tensor) -> Tensor:
    """A softmax over owners, which ONNX Runtime's own would take a few numbers at a time."""
    odds = (logits - logits.amax(dim=1, keepdim=True)).exp()
    return odds / odds.sum(dim=1, keepdim=True)


def has_times(embeddings: Tensor) -> Tensor:
    return embeddings[:, :, -GAP_BINS:].amax(dim=(1, 2)) > 0


class Memory(nn.Module):
    """Embeddings of each class, with their rhythm or without."""

    known: Tensor
    limit: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, classes: int, design: SuperposedDesign, *, timed: bool = False) -> None:
        super().__init__()
        self.design, width = design, 2 * design.channels[1] + timed * GAP_BINS
        self.timed, self._neighbours = timed, min(_NEIGHBOURS, design.remembered)
        self.register_buffer("known", torch.zeros(classes, design.remembered, width))
        # Until it is validated, nothing is ever unfamiliar.
        self.register_buffer("limit", torch.full((1,), 1e9 if design.standardises else 1.0))
        self.register_buffer("mean", torch.zeros(width), persistent=design.standardises)
        self.register_buffer("scale", torch.ones(width), persistent=design.standardises)

    def remember(self, embeddings: Tensor, label: Tensor) -> None:
        embeddings = embeddings[torch.arange(len(label)), label, : len(self.mean)]
        if self.design.standardises:
            self.mean, self.scale = embeddings.mean(dim=0), 1 / (embeddings.std(dim=0) + 1e-2)
            if self.timed:
                self.scale[-GAP_BINS:] *= _RHYTHM_WEIGHT
        for k in label.unique().tolist():
            own = self._placed(embeddings[label == k])
            spread = torch.linspace(0, len(own) - 1, self.design.remembered)
            self.known[k] = own[spread.round().long()]

    def forward(self, embeddings: Tensor) -> Tensor:
        """(n, K + 1): each class's strangeness. Above 1 is further off than validation went."""
        placed = self._placed(embeddings[:, :, : self.mean.shape[0]]).transpose(0, 1)
        products = placed @ self.known.mT
        own, known = (placed**2).sum(dim=2)[:, :, None], (self.known**2).sum(dim=2)[:, None]
        if self.design.standardises:
            nearest = (own + known - 2 * products).topk(self._neighbours, largest=False).values
            distance = nearest.mean(dim=2).T / self._spread(known[:, 0])
        else:
            distance = 1 - products.amax(dim=2).T
        # With no healthy recording to compare with, noise is no stranger than any other.
        noise = distance[:, -1:] * (known[-1].max() > 0) / self.design.noise_allowance
        return torch.cat([distance[:, :-1], noise], dim=1) / self.limit

    def set_limit(self, strangeness: Tensor, groups: int) -> None:
        """From that of the validation defects, if there are enough."""
        if len(strangeness) >= _FEWEST_VALIDATED:
            distance, trust = strangeness * self.limit, groups / (groups + _USUAL_GROUPS)
            limit = (_MARGIN * distance.quantile(_KNOWN_SHARE)) ** trust
            limit *= _USUAL_LIMIT[self.timed] ** (1 - trust)
            self.limit.fill_(limit.maximum(distance.quantile(_LEAST_KNOWN_SHARE)))

    def _spread(self, squared_norms: Tensor) -> Tensor:
        """(K + 1,): each source's variance. Noise takes their mean, having often one origin."""
        own = (squared_norms.mean(dim=1) - (self.known.mean(dim=1) ** 2).sum(dim=1))[:-1]
        pooled = own.mean(dim=0, keepdim=True) + 1e-3
        return torch.cat([(1 - _POOLED_SPREAD) * own + _POOLED_SPREAD * pooled, pooled])

    def _placed(self, embeddings: Tensor) -> Tensor:
        if self.design.standardises:
            return (embeddings - self.mean) * self.scale
        return normalize(embeddings, dim=-1)
