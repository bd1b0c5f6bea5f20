"""The convolutional network, which wraps round in phase and ignores a 180-degree flip."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, pixel_shuffle, relu
from torch.nn.utils.fusion import fuse_conv_bn_eval

from prpd_batch.learn.kinds import SuperposedDesign
from prpd_batch.learn.superposed.canvas import OCTAVE


class Features(NamedTuple):
    middle: Tensor
    coarse: Tensor
    evidence: Tensor  # (n, K + 5): for each source, then for each number of sources


class Wrapped(nn.Module):
    """A normalised convolution that is circular in phase."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.margin = (kernel - stride + 1) // 2
        self.convolution = nn.Conv2d(inputs, outputs, kernel, stride, (self.margin, 0), bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        if self.margin:
            # In the order that memory has, or the gradient is summed across layouts, and slowly.
            x = x.permute(0, 2, 3, 1)
            x = torch.cat([x[:, :, -self.margin :], x, x[:, :, : self.margin]], dim=2)
            x = x.permute(0, 3, 1, 2)
        y: Tensor = self.norm(self.convolution(x))
        return y

    def fuse(self) -> None:
        """Fold the normalisation into the kernel. Only for a copy that will never be trained."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.convolution = fuse_conv_bn_eval(self.convolution, self.norm)
            self.norm = nn.Identity()


class Layers(nn.Module):
    def __init__(self, sources: int, design: SuperposedDesign) -> None:
        super().__init__()
        fine, middle, coarse = design.channels
        wide, self.reads_magnitude = 2 * coarse, design.reads_magnitude
        self.stem = Wrapped(2, fine, kernel=4, stride=2)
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

    def middle_features(self, counts: Tensor, floor: Tensor) -> Tensor:
        x = torch.stack([counts.clamp(max=1), (counts + 1).log() / 3], dim=3).permute(0, 3, 1, 2)
        x = self.to_middle(relu(self.stem(x)))
        x = relu(x + self._position(x, floor))
        return relu(x + self.middle(x))

    def paired_features(self, middle: Tensor) -> Tensor:
        """At an eighth of the size, where each place has seen the one half a cycle away."""
        x = relu(self.to_coarse(middle))
        places = x.permute(0, 2, 3, 1)
        paired = torch.cat([places, places.roll(x.shape[3] // 2, dims=2)], dim=3)
        return relu(x + self.half_cycles(paired.permute(0, 3, 1, 2)))

    def forward(self, counts: Tensor, floor: Tensor) -> Features:
        middle = self.middle_features(counts, floor)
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
