"""Whole sets of sources, scored against each other instead of one source at a time."""

import torch
from torch import Tensor, nn

from prpd_batch.learn.kinds import SuperposedDesign
from prpd_batch.learn.superposed.terms import set_terms


class Sets(nn.Module):
    """Every set of up to four of K sources, the empty one first.

    A set's score is the evidence for its members plus that for its size.
    """

    terms: Tensor  # (sets, K + 5): its members, then its size as one-hot

    def __init__(self, sources: int, design: SuperposedDesign) -> None:
        super().__init__()
        self.design = design
        self.register_buffer(
            "terms", torch.from_numpy(set_terms(sources, design)), persistent=False
        )

    @property
    def sources(self) -> int:
        """From a shape, so that an exported graph fits any number."""
        return self.terms.shape[1] - self.design.most_sources - 1

    def scores(self, evidence: Tensor) -> Tensor:
        return evidence @ self.terms.T

    def probability(self, evidence: Tensor, temperature: Tensor | float) -> Tensor:
        """(n, sets), for recordings that the network was not fitted on."""
        extra = (self.terms[:, : self.sources].sum(dim=1) - 1).clamp(min=0)
        scores = self.scores(evidence) - self.design.extra_source_cost * extra
        return (scores / temperature).softmax(dim=1)

    def marginals(self, probability: Tensor) -> Tensor:
        """(n, K + 1): the chance of each source, and last of none, from that of each set."""
        return (probability @ self.terms[:, : self.sources + 1]).clamp(0, 1)

    def decode(self, probability: Tensor) -> Tensor:
        """(n, K + 1): the likeliest set. It is `none` only above the design's probability."""
        likeliest = 1 + probability[:, 1:].argmax(dim=1)
        likeliest *= probability[:, 0] <= self.design.none_above
        return self.terms[likeliest, : self.sources + 1] > 0

    def loss(self, scores: Tensor, present: Tensor, doubt: float = 0.0) -> Tensor:
        """Cross-entropy. `doubt` goes to the sets one source away, since a source can be hidden."""
        members = self.terms[:, : self.sources]
        mistakes = present @ (1 - members).T + (1 - present) @ members.T
        near = mistakes == 1
        target = (1 - doubt) * (mistakes == 0) + doubt * near / near.sum(1, keepdim=True).clamp(1)
        return -(target * scores.log_softmax(dim=1)).sum(dim=1).mean()
