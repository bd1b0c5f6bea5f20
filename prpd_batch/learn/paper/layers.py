"""The layers of the paper's Table 2, in its order."""

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

from prpd_batch.learn.hardware import linear
from prpd_batch.learn.kinds import PaperDesign
from prpd_batch.pd.inputs import BINARY_SIZE

# An epoch can be ten steps. Running statistics that lag by as many would spoil its validation.
_MOMENTUM = 0.3


class ConvolutionalStage(nn.Module):
    """(n, 100, 100) binary images to (n, 22500) features."""

    def __init__(self, design: PaperDesign) -> None:
        super().__init__()
        self.filters = filters = design.filters
        self.norm0 = nn.BatchNorm2d(1, design.epsilon, _MOMENTUM)
        self.conv1 = nn.Conv2d(1, filters, 3, padding=1)
        self.norm1 = nn.BatchNorm2d(filters, design.epsilon, _MOMENTUM)
        self.conv2 = nn.Conv2d(filters, filters, 3, padding=1)
        self.norm2 = nn.BatchNorm2d(filters, design.epsilon, _MOMENTUM)

    def forward(self, images: Tensor) -> Tensor:
        x = self.norm0(images[:, None].float())
        x = relu(self.norm1(max_pool2d(self.conv1(x), 2)))
        x = relu(self.norm2(max_pool2d(self.conv2(x), 2)))
        return x.permute(0, 2, 3, 1).flatten(1)


class Heads(nn.Module):
    """Dense parts that share no parameter, computed side by side: features to (n, heads) logits."""

    def __init__(self, heads: int, design: PaperDesign) -> None:
        super().__init__()
        wide, narrow = design.dense
        self.dense1 = nn.Linear((BINARY_SIZE // 4) ** 2 * design.filters, heads * wide)
        self.norm3 = nn.BatchNorm1d(heads * wide, design.epsilon, _MOMENTUM)
        self.dense2 = _DenseEach(heads, wide, narrow)
        self.norm4 = nn.BatchNorm1d(heads * narrow, design.epsilon, _MOMENTUM)
        self.dense3 = _DenseEach(heads, narrow, 1)

    def forward(self, features: Tensor) -> Tensor:
        x = relu(self.norm3(linear(features, self.dense1.weight) + self.dense1.bias))
        x = relu(self.norm4(self.dense2(x)))
        logits: Tensor = self.dense3(x)
        return logits


class _DenseEach(nn.Module):
    """A dense layer for each head, initialised as `nn.Linear` is."""

    def __init__(self, heads: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(heads, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(heads * outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        by_head = x.unflatten(1, (len(self.weight), -1)).transpose(0, 1)
        return torch.bmm(by_head, self.weight).transpose(0, 1).flatten(1) + self.bias
