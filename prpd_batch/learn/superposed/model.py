"""`superposed`: its recipe, its calibration, and what it says of a pattern."""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import interpolate

from prpd_batch.learn.examples import Examples
from prpd_batch.learn.kinds import STARTER_FILE, SuperposedDesign
from prpd_batch.learn.protocol import Model, Predictor, Recipe
from prpd_batch.learn.superposed.canvas import (
    COLUMNS,
    ROWS,
    SHORT_ROWS,
    gaps_of,
    to_canvas,
    to_log_rows,
)
from prpd_batch.learn.superposed.layers import Layers, Wrapped
from prpd_batch.learn.superposed.network import OverlayNetwork
from prpd_batch.learn.superposed.novelty import (
    Memory,
    class_embeddings,
    has_times,
    pool_features,
)
from prpd_batch.learn.superposed.overlay import OWNER_CELL, Overlays
from prpd_batch.pd.inputs import Inputs, Prediction
from prpd_batch.pd.verdict import window_starts

_SCORING_BATCH = {"cpu": 64, "cuda": 1024}
_TEMPERATURES = np.geomspace(0.7, 3, 30).tolist()
_SHORTER = 0.25
# The starter's layers but those that name its classes, and one that never saw a magnitude.
_SHARED = re.compile(r"network\.layers\.(?!evidence|owner|usual_magnitude)")


class _View(NamedTuple):
    """What the layers read."""

    counts: Tensor
    gaps: Tensor
    floor: Tensor

    def turned(self, columns: int) -> "_View":
        if not columns:
            return self
        return _View(self.counts.roll(columns, 2), self.gaps.roll(columns // 2, 2), self.floor)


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
            revision=3,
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
            _, _, strangeness = self.judge([(evidence, embeddings)])
            memory.set_limit(strangeness[defect & (has_times(embeddings) == memory.timed)])

    def judge(self, views: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
        """Each set's chance, the set named and its strangeness, from evidence and embeddings."""
        sets = self.network.sets
        chances = [sets.probability(evidence, self.temperature) for evidence, _ in views]
        chance = torch.stack(chances).mean(dim=0)
        named = sets.decode(chance)
        each = torch.stack([self._strangeness(embeddings) for _, embeddings in views])
        doubt = 1 + self.design.doubt_weight * (1 - chance.amax(dim=1))
        return chance, named, doubt * (each * named).sum(dim=2).amin(dim=0) / named.sum(dim=1)

    def _strangeness(self, embeddings: Tensor) -> Tensor:
        plain: Tensor = self.memory(embeddings)
        if self.timed_memory is None:
            return plain
        timed = has_times(embeddings)[:, None] & (self.timed_memory.known.amax() > 0)
        return torch.where(timed, self.timed_memory(embeddings), plain)

    def predictor(self, device: torch.device, any_origin: bool = False) -> Predictor:
        layers, sets = self._fused_layers(), self.network.sets
        turns = _turns(any_origin)

        @torch.inference_mode()
        def predict(inputs: Inputs) -> Prediction:
            windows = window_starts(inputs)
            probability = np.empty((len(windows), len(self.classes)), np.float32)
            named = np.empty(probability.shape, np.bool_)
            unfamiliar = np.empty(len(windows), np.bool_)
            for rows, view, _ in _batches(inputs, windows, device):
                views = [_examine(layers, view.turned(turn)) for turn in turns]
                chance, decoded, strangeness = self.judge(views)
                probability[rows] = sets.marginals(chance).cpu().numpy()
                named[rows], unfamiliar[rows] = decoded.cpu().numpy(), strangeness.cpu().numpy() > 1
            # The scales of a window share one logarithmic image, and so one answer.
            window = np.searchsorted(windows, np.arange(len(inputs)), side="right") - 1
            return Prediction(probability[window], named[window], unfamiliar[window])

        return predict

    @torch.inference_mode()
    def shares(
        self,
        inputs: Inputs,
        patterns: NDArray[np.intp],
        named: NDArray[np.bool_],
        any_origin: bool = False,
    ) -> list[NDArray[np.float32]]:
        """Divide each cell of these patterns' `log_counts` among their `named` (n, K) sources.

        For each, (sources named + 1, 160, 64) shares that sum to 1. The last is the background's.
        """
        layers, shares = self._fused_layers(), {}
        for rows, view, first_rows in _batches(inputs, patterns, self.device):
            views = [_ownership(layers, view, turn) for turn in _turns(any_origin)]
            logits = torch.stack(views).mean(dim=0).cpu()
            for row, own, first in zip(rows, logits, first_rows, strict=True):
                owners = torch.from_numpy(np.append(named[row], True))
                shares[row] = to_log_rows(own[owners].softmax(dim=0).numpy(), first)
        return [shares[row] for row in sorted(shares)]

    @torch.inference_mode()
    def embed(self, inputs: Inputs) -> NDArray[np.float32]:
        """(n, features): the shape and texture of each pattern as a whole.

        They are the middle layers' mean and root mean square, and the latter of the next layers.
        """
        layers, (_, middle_width, paired_width) = self._fused_layers(), self.design.channels
        embeddings = np.empty((len(inputs), 2 * middle_width + paired_width), np.float32)
        for rows, view, _ in _batches(inputs, np.arange(len(inputs)), self.device):
            middle, counts = layers.middle_features(*view), view.counts
            paired = pool_features(layers.paired_features(middle), counts)[:, :, paired_width:]
            embeddings[rows] = torch.cat([pool_features(middle, counts), paired], 2)[:, 0].cpu()
        return embeddings

    @property
    def device(self) -> torch.device:
        return self.temperature.device

    def _examine(self, batches: Iterable[Overlays]) -> tuple[Tensor, Tensor]:
        views = (_View(*(part.to(self.device) for part in batch[:3])) for batch in batches)
        found = [_examine(self.network.layers, view) for view in views]
        return torch.cat([each[0] for each in found]), torch.cat([each[1] for each in found])

    def _fused_layers(self) -> Layers:
        layers = copy.deepcopy(self.network.layers).eval()
        for module in list(layers.modules()):
            if isinstance(module, Wrapped):
                module.fuse()
        return layers.requires_grad_(False)


def _examine(layers: Layers, view: _View) -> tuple[Tensor, Tensor]:
    """The evidence for each source, and its embedding."""
    features = layers(*view)
    ownership = layers.ownership(features)
    return features.evidence, class_embeddings(features.middle, ownership, view.counts, view.gaps)


def _turns(any_origin: bool) -> range:
    """In columns. Half a cycle of them will do, since the network ignores a flip."""
    return range(COLUMNS // 2 if any_origin else 1)


def _ownership(layers: Layers, view: _View, turn: int) -> Tensor:
    """The logits of each cell's owner, as seen with phase turned by so many columns."""
    logits = layers.ownership(layers(*view.turned(turn)))
    logits = interpolate(logits, scale_factor=OWNER_CELL, mode="bilinear")
    return logits.roll(-turn, dims=3)


def _batches(
    inputs: Inputs, patterns: NDArray[np.intp], device: torch.device
) -> Iterator[tuple[NDArray[np.intp], _View, NDArray[np.int64]]]:
    """Canvases of one height: positions in `patterns`, their view, and their first log rows."""
    size = _SCORING_BATCH[device.type]
    for start in range(0, len(patterns), size):
        canvas = to_canvas(inputs, patterns[start : start + size])
        short = canvas.height <= SHORT_ROWS
        for height, chosen in ((SHORT_ROWS, short), (ROWS, ~short)):
            if chosen.any():
                rows = start + np.flatnonzero(chosen)
                gaps = gaps_of(inputs, patterns[rows], height)
                arrays = (canvas.counts[chosen, :height], gaps, canvas.floor[chosen])
                view = _View(*(torch.from_numpy(values).to(device) for values in arrays))
                yield rows, view, canvas.first_log_row[chosen]
