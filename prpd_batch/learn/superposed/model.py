"""`superposed`: its recipe, its calibration, and what it says of a pattern."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from prpd_batch.learn.examples import Examples
from prpd_batch.learn.protocol import Model, Predictor, Recipe
from prpd_batch.learn.superposed.canvas import ROWS, SHORT_ROWS, to_canvas, to_log_rows
from prpd_batch.learn.superposed.layers import Features, Layers, Wrapped
from prpd_batch.learn.superposed.network import OverlayNetwork
from prpd_batch.learn.superposed.overlay import OWNER_CELL, Variation
from prpd_batch.pd.inputs import Inputs
from prpd_batch.pd.prediction import Prediction
from prpd_batch.pd.verdict import window_starts

_SCORING_BATCH = {"cpu": 64, "cuda": 1024}


class Superposed(Model):
    variation = Variation()
    ownership_weight = 1.0
    temperature: Tensor

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__(classes)
        self.network = OverlayNetwork(len(classes) - 1, self.variation, self.ownership_weight)
        self.register_buffer("temperature", torch.ones(1))

    @staticmethod
    def recipe(patterns: int) -> Recipe:
        # Overlays never run out, so the steps do not follow the size of the training set.
        return Recipe(
            batch=64,
            epochs=20,
            steps_per_epoch=600,
            learning_rate=4e-3,
            patience=None,
            weight_decay=0.05,
            averaging=0.998,
        )

    def networks(self) -> list[OverlayNetwork]:
        return [self.network]

    def calibrate(self, training: Examples, validation: Examples, device: torch.device) -> None:
        if not len(validation):
            return
        network = self.network
        pool = {name: values.to(device) for name, values in network.pool(validation).items()}
        batches = list(network.validation_batches(pool))
        evidence = torch.cat([network.layers(b.counts, b.floor).evidence for b in batches])
        scores, present = network.sets.scores(evidence), torch.cat([b.present for b in batches])
        candidates = np.geomspace(0.7, 3, 30).tolist()
        self.temperature.fill_(
            min(candidates, key=lambda t: network.sets.loss(scores / t, present))
        )

    def predictor(self, device: torch.device) -> Predictor:
        layers, sets = self._fused_layers(), self.network.sets

        @torch.inference_mode()
        def predict(inputs: Inputs) -> Prediction:
            windows = window_starts(inputs)
            probability = np.empty((len(windows), len(self.classes)), np.float32)
            named = np.empty(probability.shape, np.bool_)
            unfamiliar = np.zeros(len(windows), np.bool_)
            for rows, features, _ in _read(layers, inputs, windows, device):
                chance = (sets.scores(features.evidence) / self.temperature).softmax(dim=1)
                probability[rows] = sets.marginals(chance).cpu().numpy()
                named[rows] = sets.decode(chance).cpu().numpy()
            # The scales of a window share one logarithmic image, and so one answer.
            window = np.searchsorted(windows, np.arange(len(inputs)), side="right") - 1
            return Prediction(probability[window], named[window], unfamiliar[window])

        return predict

    @torch.inference_mode()
    def shares(
        self, inputs: Inputs, patterns: NDArray[np.intp], named: NDArray[np.bool_]
    ) -> list[NDArray[np.float32]]:
        """Divide each cell of these patterns' `log_counts` among their `named` (n, K) sources.

        For each, (sources named + 1, 160, 64) shares that sum to 1. The last is the background's.
        """
        layers, shares = self._fused_layers(), {}
        for rows, features, first_rows in _read(layers, inputs, patterns, self.temperature.device):
            logits = interpolate(layers.ownership(features), None, OWNER_CELL, "bilinear").cpu()
            for row, own, first in zip(rows, logits, first_rows, strict=True):
                owners = torch.from_numpy(np.append(named[row], True))
                shares[row] = to_log_rows(own[owners].softmax(dim=0).numpy(), first)
        return [shares[row] for row in sorted(shares)]

    def _fused_layers(self) -> Layers:
        layers = copy.deepcopy(self.network.layers).eval()
        for module in list(layers.modules()):
            if isinstance(module, Wrapped):
                module.fuse()
        return layers.requires_grad_(False)


def _read(
    layers: Layers, inputs: Inputs, patterns: NDArray[np.intp], device: torch.device
) -> Iterator[tuple[NDArray[np.intp], Features, NDArray[np.int64]]]:
    """Batches of positions in `patterns`, their features, and where their canvases start."""
    size = _SCORING_BATCH[device.type]
    for start in range(0, len(patterns), size):
        canvas = to_canvas(inputs, patterns[start : start + size])
        short = canvas.height <= SHORT_ROWS
        for height, chosen in ((SHORT_ROWS, short), (ROWS, ~short)):
            if chosen.any():
                counts = torch.from_numpy(canvas.counts[chosen, :height]).to(device)
                features = layers(counts, torch.from_numpy(canvas.floor[chosen]).to(device))
                yield start + np.flatnonzero(chosen), features, canvas.first_log_row[chosen]
