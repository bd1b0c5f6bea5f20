"""What the training loop fits: the layers, on overlays, for the set and for each cell's owner."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from prpd_batch.learn.examples import Examples
from prpd_batch.learn.kinds import SuperposedDesign
from prpd_batch.learn.protocol import Assessment, Batch, Network, Pool
from prpd_batch.learn.superposed.layers import Layers
from prpd_batch.learn.superposed.overlay import Overlays, Variation, as_recorded, overlay
from prpd_batch.learn.superposed.parts import split_into_parts
from prpd_batch.learn.superposed.sets import Sets

_DOUBT = 0.03
_VALIDATION_BATCH, _VALIDATION_MIXTURES = 128, 256
# Validation mixes recordings as they are, but for what differs between any two sessions.
_UNVARIED = Variation(
    sizes=(0.0, 0.0, 0.7, 0.3),
    p_same_class=0,
    p_other_noise=0,
    p_stray_pulses=0,
    gain_octaves=0.5,
    sinking=0,
    p_lifted=0,
    stretch=0,
    tilt=0,
    shift_deg=10,
    own_shift_deg=0,
    p_flipped=0,
    squeeze_rad=0,
    shortest=1,
    thinnest=1,
    imbalance=0,
    p_timed=1,
    p_dead_time=0,
    pace=0,
)


class OverlayNetwork(Network):
    draws_on_host = True

    def __init__(self, sources: int, design: SuperposedDesign) -> None:
        super().__init__()
        self.columns = range(sources + 1)
        self.sources, self.variation = sources, Variation(p_any_origin=design.any_origin_share)
        self.layers = Layers(sources, design)
        self.sets = Sets(sources, design)

    def pool(self, examples: Examples) -> Pool:
        return split_into_parts(examples, self.sources)

    def draw(self, pool: Pool, size: int) -> Batch:
        return overlay(pool, size, self.sources, self.variation)

    def validation_batches(self, pool: Pool) -> Iterator[Overlays]:
        """Every recording as it is, then mixtures of them."""
        yield from self.as_recorded(pool)
        if len(pool["classes"]) > 1:
            for _ in range(_VALIDATION_MIXTURES // _VALIDATION_BATCH):
                yield overlay(pool, _VALIDATION_BATCH, self.sources, _UNVARIED)

    def assess(self, batch: Batch) -> Assessment:
        counts, gaps, floor, present, owned = batch
        features = self.layers(counts, gaps, floor)
        ownership = self.layers.ownership(features)
        with torch.autocast(counts.device.type, enabled=False):
            scores = self.sets.scores(features.evidence)
            loss = self.sets.loss(scores, present, _DOUBT)
            loss = loss + _ownership_loss(ownership, owned)
            logits = self.sets.marginals(scores.detach().softmax(dim=1)).logit(eps=1e-6)
        healthy = present.sum(dim=1, keepdim=True) == 0
        return Assessment(loss, logits, torch.cat([present, healthy], dim=1))

    def as_recorded(
        self, pool: Pool, length: float = 1, *, timed: bool = True
    ) -> Iterator[Overlays]:
        windows = np.arange(len(pool["label"]))
        for start in windows[::_VALIDATION_BATCH]:
            some = windows[start : start + _VALIDATION_BATCH]
            yield as_recorded(pool, some, self.sources, length, timed=timed)


def _ownership_loss(logits: Tensor, owned: Tensor) -> Tensor:
    pulses = owned.sum(dim=1, keepdim=True)
    # Weighting by pulses would leave a sparse source with no say beside a dense one.
    weight = (pulses + 1).log()
    target = owned * (weight / pulses.clamp(min=1))
    return -(target * logits.log_softmax(dim=1)).sum() / weight.sum().clamp(min=1)
