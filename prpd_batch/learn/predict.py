"""From a stored model to a function that scores patterns."""

from collections.abc import Mapping
from typing import Any

import torch

from prpd_batch.learn.hardware import best_device
from prpd_batch.learn.kinds import model_type
from prpd_batch.learn.protocol import Model, Predictor, Weights


def load_model(card: Mapping[str, Any], weights: Weights) -> Model:
    """The model on the CPU, in eval mode."""
    model = model_type(card["kind"])(card["classes"])
    model.load(weights)
    return model.eval().requires_grad_(False)


def load_predictor(
    card: Mapping[str, Any], weights: Weights, device: torch.device | None = None
) -> Predictor:
    """A reusable function from `Inputs` to a `Prediction`, on the GPU if there is one."""
    device = device or best_device()
    return load_model(card, weights).to(device).predictor(device)
