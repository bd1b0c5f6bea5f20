"""`joint` (the paper's Eq. 2) and `baseline` (Eq. 1). They differ only in what they share."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from prpd_batch.learn.examples import Examples
from prpd_batch.learn.kinds import PaperDesign
from prpd_batch.learn.origin import centred
from prpd_batch.learn.paper import patches, sparse
from prpd_batch.learn.paper.layers import ConvolutionalStage, Heads
from prpd_batch.learn.protocol import Assessment, Batch, Model, Network, Pool, Predictor, Recipe
from prpd_batch.pd.inputs import BINARY_SIZE, Inputs, Prediction

_BATCH = 64
_SCORING_BATCH = {"cpu": 128, "cuda": 2048}
_TURN_COLUMNS = 10  # between the origins of phase that are tried; it divides a half cycle


class Classifier(Network):
    """One convolutional stage, and a head for each of `columns`."""

    def __init__(self, columns: Sequence[int], design: PaperDesign) -> None:
        super().__init__()
        self.columns = tuple(columns)
        self.stage = ConvolutionalStage(design)
        self.heads = Heads(len(columns), design)

    def blank(self, inputs: Inputs) -> NDArray[np.bool_]:
        return np.asarray(~inputs.binary.any(axis=(1, 2)))

    def pool(self, examples: Examples) -> Pool:
        # Each class is drawn equally often: archives, unlike the paper's data, are not balanced.
        weight = 1 / np.bincount(examples.label)[examples.label]
        return {
            "images": torch.tensor(examples.inputs.binary),
            "targets": torch.tensor(examples.label[:, None] == self.columns, dtype=torch.float32),
            "thresholds": torch.tensor(np.cumsum(weight)[:-1] / weight.sum(), dtype=torch.float32),
        }

    def draw(self, pool: Pool, size: int) -> Batch:
        thresholds = pool["thresholds"]
        rows = torch.searchsorted(thresholds, torch.rand(size, device=thresholds.device))
        return pool["images"][rows], pool["targets"][rows]

    def validation_batches(self, pool: Pool) -> Iterator[Batch]:
        return zip(pool["images"].split(_BATCH), pool["targets"].split(_BATCH), strict=True)

    def assess(self, batch: Batch) -> Assessment:
        images, targets = batch
        if images.is_cuda:  # a captured graph needs fixed shapes
            features = patches.features(self.stage, images)
        else:
            features = sparse.features(self.stage, sparse.lay_out(images))
        logits = self.heads(features).float()
        return Assessment(binary_cross_entropy_with_logits(logits, targets), logits, targets)


class _PaperModel(Model):
    design: PaperDesign

    def __init__(
        self, classes: Sequence[str], design: PaperDesign, shares: Sequence[Sequence[int]]
    ) -> None:
        super().__init__(classes, design)
        self.classifiers = nn.ModuleList(Classifier(columns, design) for columns in shares)

    @staticmethod
    def recipe(patterns: int) -> Recipe:
        steps = min(max(patterns // _BATCH, 10), 256)
        return Recipe(_BATCH, epochs=40, steps_per_epoch=steps, learning_rate=1e-2, patience=10)

    def networks(self) -> list[Classifier]:
        return [network for network in self.classifiers if isinstance(network, Classifier)]

    def predictor(self, device: torch.device, any_origin: bool = False) -> Predictor:
        size = _SCORING_BATCH[device.type]
        turns = range(0, BINARY_SIZE, _TURN_COLUMNS) if any_origin else [0]

        def answer(images: Tensor) -> Tensor:
            layout = sparse.lay_out(images)
            logits = [net.heads(sparse.features(net.stage, layout)) for net in self.networks()]
            return torch.cat(logits, dim=1).sigmoid()

        @torch.inference_mode()
        def predict(inputs: Inputs) -> Prediction:
            binary = centred(inputs.binary) if any_origin else inputs.binary
            probability = np.empty((len(inputs), len(self.classes)), np.float32)
            for start in range(0, len(inputs), size):
                images = torch.tensor(binary[start : start + size], device=device)
                answers = torch.stack([answer(images.roll(turn, dims=2)) for turn in turns])
                probability[start : start + size] = answers.mean(dim=0).cpu().numpy()
            named = probability > self.design.threshold
            return Prediction(probability, named, np.zeros(len(inputs), np.bool_))

        return predict


class Joint(_PaperModel):
    """One convolutional stage under K + 1 heads."""

    def __init__(self, classes: Sequence[str], design: PaperDesign) -> None:
        super().__init__(classes, design, [range(len(classes))])


class Baseline(_PaperModel):
    """K + 1 independent networks, each fitted and stopped on its own."""

    def __init__(self, classes: Sequence[str], design: PaperDesign) -> None:
        super().__init__(classes, design, [[column] for column in range(len(classes))])
