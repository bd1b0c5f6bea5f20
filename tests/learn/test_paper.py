import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from prpd_batch.learn.kinds import PaperDesign
from prpd_batch.learn.paper import patches, sparse
from prpd_batch.learn.paper.layers import ConvolutionalStage, Heads
from prpd_batch.learn.paper.models import Baseline, Joint
from tests.learn.toy import CLASSES, toy_examples


@pytest.mark.parametrize(("model", "parameters"), [(Joint, 20_234_037), (Baseline, 20_307_273)])
def test_six_sources_give_the_parameter_count_of_table_2(model, parameters):
    assert sum(p.numel() for p in model("abcdefg", PaperDesign()).parameters()) == parameters


def test_heads_share_no_parameter():
    heads = Heads(3, PaperDesign())
    features = torch.randn(8, 22500)
    used = []
    for head in range(3):
        gradients = torch.autograd.grad(heads(features)[0, head], list(heads.parameters()))
        used.append(torch.cat([gradient.flatten() != 0 for gradient in gradients]))
    assert torch.stack(used).sum(dim=0).max() == 1


def sparse_features(stage, images):
    return sparse.features(stage, sparse.lay_out(images))


@pytest.mark.parametrize("features", [sparse_features, patches.features])
@pytest.mark.parametrize("density", [0.0005, 0.02, 0.5])
@pytest.mark.parametrize("training", [True, False])
def test_fast_stages_equal_the_plain_layers(features, density, training):
    torch.manual_seed(0)
    images = (torch.rand(5, 100, 100) < density).to(torch.uint8)
    images[0], images[1, 0], images[2, :, -1] = 0, 1, 1
    plain = ConvolutionalStage(PaperDesign()).train(training)
    for parameter in plain.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    fast = copy.deepcopy(plain)
    slope = torch.randn(5, 22500)

    expected, found = plain(images), features(fast, images)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)
    if not training:
        return

    (expected * slope).sum().backward()
    (found * slope).sum().backward()
    # Channels-last normalisation sums less exactly on a CPU, which flips a few ReLUs.
    largest = max(parameter.grad.abs().max() for parameter in plain.parameters())
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        gradient = 0 if ours.grad is None else ours.grad
        assert (gradient - theirs.grad).abs().max() < 0.02 * largest
    for ours, theirs in zip(fast.buffers(), plain.buffers(), strict=True):
        if ours.is_floating_point():
            torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", [Joint, Baseline])
def test_scoring_equals_the_plain_layers_for_any_number_of_patterns(kind):
    model, inputs = kind(CLASSES, PaperDesign()).eval(), toy_examples(44).inputs
    predict = model.predictor(torch.device("cpu"))
    images = torch.tensor(inputs.binary[::11])
    with torch.no_grad():
        expected = torch.cat([net.heads(net.stage(images)) for net in model.networks()], dim=1)

    np.testing.assert_allclose(predict(inputs).probability[::11], expected.sigmoid(), atol=1e-5)
    assert predict(inputs.take(slice(0))).probability.shape == (0, 3)


def test_with_any_origin_a_turn_of_phase_changes_nothing():
    predict = Joint(CLASSES, PaperDesign()).eval().predictor(torch.device("cpu"), any_origin=True)
    inputs = toy_examples(2).inputs
    turned = replace(inputs, binary=np.roll(inputs.binary, 33, axis=2))
    np.testing.assert_allclose(predict(turned).probability, predict(inputs).probability, atol=1e-6)
