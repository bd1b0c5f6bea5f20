"""The network's part in each of its uses, as functions of tensors, and torch as their runtime.

`python -m tests.export_graphs` turns them into the graphs that a CPU runs. So they
read no value back to Python, and whoever changes what they compute must run that again.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from prpd_batch.learn.superposed.inference import Arrays, View
from prpd_batch.learn.superposed.layers import Layers
from prpd_batch.learn.superposed.novelty import Memory, class_embeddings, has_times, pool_features
from prpd_batch.learn.superposed.overlay import OWNER_CELL
from prpd_batch.learn.superposed.sets import Sets

# Sources hide parts of each other, so n of them may each be n to this power stranger than one.
_CROWDING = 0.7
_BATCH = {"cpu": 64, "cuda": 1024}


class Parts(NamedTuple):
    layers: Layers
    sets: Sets
    memory: Memory
    timed_memory: Memory | None
    temperature: Tensor


def examine(layers: Layers, counts: Tensor, gaps: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """The evidence for each source, and its embedding."""
    features = layers(counts, gaps, floor)
    ownership = layers.ownership(features)
    return features.evidence, class_embeddings(features.middle, ownership, counts, gaps)


def judge(
    parts: Parts, evidence: Tensor, embeddings: Tensor, turns: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each set's chance, the set named and its strangeness, from all the turns of n canvases."""
    sets, by_turn = parts.sets, (turns, evidence.shape[0] // turns)
    chance = sets.probability(evidence, parts.temperature).unflatten(0, by_turn).mean(dim=0)
    named, each = sets.decode(chance), parts.memory(embeddings)
    if (memory := parts.timed_memory) is not None:
        timed = has_times(embeddings)[:, None] & (memory.known.max() > 0)
        each = torch.where(timed, memory(embeddings), each)
    least = (each.unflatten(0, by_turn) * named).sum(dim=2).amin(dim=0)
    doubt = 1 + sets.design.doubt_weight * (1 - chance.amax(dim=1))
    crowding = _CROWDING if sets.design.standardises else 0
    return chance, named, doubt * least / named.sum(dim=1) ** (1 + crowding)


def predict(parts: Parts, counts: Tensor, gaps: Tensor, floor: Tensor) -> tuple[Tensor, ...]:
    """The fields of a Prediction."""
    examined = examine(parts.layers, *_flat(counts, gaps, floor))
    chance, named, strangeness = judge(parts, *examined, turns=floor.shape[0])
    return parts.sets.marginals(chance), named, strangeness > 1


def own(parts: Parts, counts: Tensor, gaps: Tensor, floor: Tensor) -> tuple[Tensor, ...]:
    """(t * n, K + 1, rows, 64): the logits of each cell's owner."""
    logits = parts.layers.ownership(parts.layers(*_flat(counts, gaps, floor)))
    return (interpolate(logits, scale_factor=OWNER_CELL, mode="bilinear"),)


def embed(parts: Parts, counts: Tensor, gaps: Tensor, floor: Tensor) -> tuple[Tensor, ...]:
    """The middle layers' mean and root mean square, and the latter of the next layers."""
    counts, gaps, floor = _flat(counts, gaps, floor)
    middle = parts.layers.middle_features(counts, gaps, floor)
    paired = parts.layers.paired_features(middle)
    later = pool_features(paired, counts)[:, :, paired.shape[1] :]
    return (torch.cat([pool_features(middle, counts), later], dim=2)[:, 0],)


STAGES = {stage.__name__: stage for stage in (predict, own, embed)}


class TorchRuntime:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._device = parts, parts.temperature.device
        self.batch = _BATCH[self._device.type]

    @torch.inference_mode()
    def run(self, stage: str, view: View) -> Arrays:
        tensors = (torch.from_numpy(values).to(self._device) for values in view)
        return [found.cpu().numpy() for found in STAGES[stage](self._parts, *tensors)]

    def map[A, B](self, function: Callable[[A], B], batches: Iterable[A]) -> Iterable[B]:
        return map(function, batches)


def _flat(*view: Tensor) -> list[Tensor]:
    return [values.flatten(0, 1) for values in view]
