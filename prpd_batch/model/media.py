"""What an asset's medium says of the sources that a model names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prpd_batch.model.card import Card
from prpd_batch.pd.inputs import Prediction

type Media = Mapping[str, Sequence[str]]  # by class, the media that it can occur in

_PLAUSIBLE = 0.1


def ruled_out(card: Card, media: Media, medium: str) -> list[bool]:
    """For each of the model's sources, whether it cannot occur in this medium."""
    return [bool(medium) and medium not in media.get(name, [medium]) for name in card.sources]


def with_stand_ins(
    prediction: Prediction, impossible: NDArray[np.bool_], bound: NDArray[np.bool_]
) -> Prediction:
    """Name in place of an `impossible` (n, K) source one that the model also thought plausible.

    A particle in oil is much like one in SF6, and only the medium tells them apart. The stand-in
    must be `bound` (K,) to some media too: one that is possible anywhere gains no such evidence.
    """
    probability, named = prediction.probability.copy(), prediction.named.copy()
    for row, wrong in np.argwhere(named[:, :-1] & impossible):
        chance = probability[row, :-1] * (bound & ~impossible[row] & ~named[row, :-1])
        if chance.max() >= _PLAUSIBLE:
            pair = [wrong, chance.argmax()]
            probability[row, pair] = 0, min(float(probability[row, pair].sum()), 1.0)
            named[row, pair] = False, True
    return replace(prediction, probability=probability, named=named)
