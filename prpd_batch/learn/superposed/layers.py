"""The convolutional network, which wraps round in phase and ignores a 180-degree flip."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, linear, max_pool2d, pixel_shuffle, relu
from torch.nn.utils.fusion import fuse_conv_bn_eval

from prpd_batch.learn.kinds import SuperposedDesign
from prpd_batch.learn.superposed.canvas import OCTAVE
from prpd_batch.pd.inputs import GAP_BINS


class Features(NamedTuple):
    middle: Tensor
    coarse: Tensor
    evidence: Tensor  # (n, K + 5): for each source, then for each number of sources


class _Wrap(torch.autograd.Function):
    """A column more at each end of phase. The gradient of plain slices would take three passes."""

    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)  # the order that memory has
        return torch.cat([x[:, :, -1:], x, x[:, :, :1]], dim=2).permute(0, 3, 1, 2)

    @staticmethod
    def backward(_: Any, wrapped: Tensor) -> Tensor:
        inner = wrapped[..., 1:-1].clone(memory_format=torch.channels_last)
        inner[..., 0] += wrapped[..., -1]
        inner[..., -1] += wrapped[..., 0]
        return inner


class Wrapped(nn.Module):
    """A normalised convolution that is circular in phase."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.margin = (kernel - stride + 1) // 2
        self.convolution = nn.Conv2d(inputs, outputs, kernel, stride, (self.margin, 0), bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(self.convolution(_Wrap.apply(x) if self.margin else x))
        return y

    def fuse(self) -> None:
        """Fold the normalisation into the kernel. Only for a copy that will never be trained."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.convolution = fuse_conv_bn_eval(self.convolution, self.norm)
            self.norm = nn.Identity()


class Timing(nn.Module):
    """What the gaps add to each place's features: nothing without times, or if it never had any."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(outputs, 2 * GAP_BINS + 1))

    def forward(self, gaps: Tensor) -> Tensor:
        timed = gaps.sum(dim=3, keepdim=True) + 1
        # Shares alone would lose a sparse source under a dense one.
        planes = torch.cat([1.5 * (gaps + 1).log(), gaps * (3 / timed), timed.log()], dim=3)
        return linear(planes, self.weight).permute(0, 3, 1, 2)


class Layers(nn.Module):
    def __init__(self, sources: int, design: SuperposedDesign) -> None:
        super().__init__()
        fine, middle, coarse = design.channels
        wide, self.reads_magnitude = 2 * coarse, design.reads_magnitude
        self.stem = Wrapped(2, fine, kernel=4, stride=2)
        self.timing = Timing(fine) if design.reads_gaps else None
        self.to_middle = Wrapped(fine, middle, stride=2)
        # Its running mean learns what magnitudes are usual, in whatever unit.
        self.usual_magnitude = nn.BatchNorm2d(1, affine=False, momentum=0.01)
        self.position = nn.Linear(3, middle)
        self.middle = Wrapped(middle, middle)
        self.to_coarse = Wrapped(middle, coarse, stride=2)
        self.half_cycles = Wrapped(2 * coarse, coarse, kernel=1)
        self.coarse = Wrapped(coarse, coarse)
        self.in_context = Wrapped(coarse, coarse)
        self.context = nn.Linear(coarse, coarse)
        self.widen = Wrapped(coarse, wide, kernel=1)
        self.evidence = nn.Linear(2 * wide, sources + design.most_sources + 1)
        self.narrow = nn.Conv2d(wide, middle, 1)
        self.owner = nn.Conv2d(middle, 4 * (sources + 1), 1)
        self.to(memory_format=torch.channels_last)

    def middle_features(self, counts: Tensor, gaps: Tensor, floor: Tensor) -> Tensor:
        x = torch.stack([counts.clamp(max=1), (counts + 1).log() / 3], dim=3).permute(0, 3, 1, 2)
        x = self.stem(x)
        x = self.to_middle(relu(x if self.timing is None else x + self.timing(gaps)))
        x = relu(x + self._position(x, floor))
        return relu(x + self.middle(x))

    def paired_features(self, middle: Tensor) -> Tensor:
        """At an eighth of the size, where each place has seen the one half a cycle away."""
        x = relu(self.to_coarse(middle))
        places = x.permute(0, 2, 3, 1)
        paired = torch.cat([places, places.roll(x.shape[3] // 2, dims=2)], dim=3)
        return relu(x + self.half_cycles(paired.permute(0, 3, 1, 2)))

    def forward(self, counts: Tensor, gaps: Tensor, floor: Tensor) -> Features:
        middle = self.middle_features(counts, gaps, floor)
        x = self.paired_features(middle)
        x = relu(x + self.coarse(x))
        # Only places with pulses are pooled, so empty rows above a pattern change next to nothing.
        mask = max_pool2d(counts[:, None], 8).clamp(max=1).to(x.dtype)
        x = x + self.context((x * mask).amax(dim=(2, 3)))[:, :, None, None]
        x = relu(x + self.in_context(x))
        coarse = relu(self.widen(x))
        x = coarse * mask
        mean = x.sum(dim=(2, 3)) / (mask.sum(dim=(2, 3)) + 1)
        pooled = torch.cat([x.amax(dim=(2, 3)), mean], dim=1)
        return Features(middle, coarse, self.evidence(pooled).float())

    def ownership(self, features: Features) -> Tensor:
        """(n, K + 1, rows / 2, 32): logits of the source (last: noise) that a pulse is from."""
        x = relu(features.middle + interpolate(self.narrow(features.coarse), scale_factor=2.0))
        return pixel_shuffle(self.owner(x), 2).float()

    def _position(self, x: Tensor, floor: Tensor) -> Tensor:
        """Magnitude, and phase within the half cycle, of places that are each an octave high."""
        n, _, rows, columns = x.shape
        floor = floor if self.reads_magnitude else torch.zeros_like(floor)
        octaves = floor[:, None] / OCTAVE + torch.arange(rows, device=x.device)
        magnitude = self.usual_magnitude(octaves[:, None, :, None])[:, 0].clamp(-3, 3)
        phase = torch.arange(columns, device=x.device) * (2 * math.tau / columns)
        place = [part.expand(n, rows, columns) for part in (magnitude, phase.sin(), phase.cos())]
        position: Tensor = self.position(torch.stack(place, dim=3))
        return position.permute(0, 3, 1, 2)
