"""`superposed`: its parts, its recipe and its calibration."""

import copy
import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from prpd_batch.learn.examples import Examples
from prpd_batch.learn.kinds import STARTER_FILE, SuperposedDesign
from prpd_batch.learn.protocol import Model, Predictor, Recipe
from prpd_batch.learn.superposed.inference import Inference
from prpd_batch.learn.superposed.layers import Layers, Wrapped
from prpd_batch.learn.superposed.network import OverlayNetwork
from prpd_batch.learn.superposed.novelty import (
    Memory,
    has_times,
)
from prpd_batch.learn.superposed.overlay import Overlays
from prpd_batch.learn.superposed.stages import Parts, TorchRuntime, examine, judge

_TEMPERATURES = np.geomspace(0.7, 3, 30).tolist()
_SHORTER = 0.25
# The starter's layers but those that name its classes, and one that never saw a magnitude.
_SHARED = re.compile(r"network\.layers\.(?!evidence|owner|usual_magnitude)")


class Superposed(Model):
    design: SuperposedDesign
    temperature: Tensor

    def __init__(self, classes: Sequence[str], design: SuperposedDesign) -> None:
        super().__init__(classes, design)
        self.network = OverlayNetwork(len(classes) - 1, design)
        self.memory = Memory(len(classes), design)
        self.timed_memory = Memory(len(classes), design, timed=True) if design.reads_gaps else None
        self.register_buffer("temperature", torch.ones(1))

    @staticmethod
    def recipe(patterns: int) -> Recipe:
        # Overlays never run out, so the steps do not follow the size of the training set.
        return Recipe(
            batch=64,
            epochs=20,
            steps_per_epoch=350,
            learning_rate=4e-3,
            patience=None,
            weight_decay=0.3,
            averaging=0.998,
            revision=4,
        )

    def networks(self) -> list[OverlayNetwork]:
        return [self.network]

    def begin(self) -> Self:
        if self.design.from_starter:
            described = {k: v for k, v in load_file(STARTER_FILE).items() if _SHARED.match(k)}
            self.load_state_dict(described, strict=False)
        return self

    def calibrate(self, training: Examples, validation: Examples, device: torch.device) -> None:
        network, sets = self.network, self.network.sets
        memories = [m for m in (self.memory, self.timed_memory) if m is not None]
        pool = network.pool(training)
        memories = memories if pool["has_times"] else memories[:1]
        for memory in memories:
            # A recording of a known defect is no stranger for being shorter.
            views = (network.as_recorded(pool, part, timed=memory.timed) for part in (1, _SHORTER))
            _, embeddings = self._examine(chain(*views))
            own = has_times(embeddings) == memory.timed
            memory.remember(embeddings[own], pool["label"].to(device).repeat(2)[own])
        if not len(validation):
            return

        pool = network.pool(validation)
        batches = list(network.validation_batches(pool))
        evidence, _ = self._examine(batches)
        present = torch.cat([batch.present for batch in batches]).to(device)

        def surprise(temperature: float) -> float:
            return float(sets.loss((sets.probability(evidence, temperature) + 1e-9).log(), present))

        self.temperature.fill_(min(_TEMPERATURES, key=surprise))
        defect = pool["label"].to(device) < network.sources
        for memory in memories:
            evidence, embeddings = self._examine(network.as_recorded(pool, timed=memory.timed))
            _, _, strangeness = judge(self.parts(network.layers), evidence, embeddings, turns=1)
            own = defect & (has_times(embeddings) == memory.timed)
            memory.set_limit(strangeness[own], len(pool["group"][own.cpu()].unique()))

    def predictor(self, device: torch.device, any_origin: bool = False) -> Predictor:
        return partial(self.inference().predict, any_origin=any_origin)

    def inference(self) -> Inference:
        return Inference(TorchRuntime(self.parts(self._fused_layers())), len(self.classes))

    def parts(self, layers: Layers) -> Parts:
        return Parts(layers, self.network.sets, self.memory, self.timed_memory, self.temperature)

    @property
    def device(self) -> torch.device:
        return self.temperature.device

    def _examine(self, batches: Iterable[Overlays]) -> tuple[Tensor, Tensor]:
        views = ([part.to(self.device) for part in batch[:3]] for batch in batches)
        found = [examine(self.network.layers, *view) for view in views]
        return torch.cat([each[0] for each in found]), torch.cat([each[1] for each in found])

    def _fused_layers(self) -> Layers:
        layers = copy.deepcopy(self.network.layers).eval()
        for module in list(layers.modules()):
            if isinstance(module, Wrapped):
                module.fuse()
        return layers.requires_grad_(False)
