"""The first convolution and pooling as one matrix product.

The image is binary, so a pooled cell depends on nothing but a 4 x 4 patch of bits. Libraries are
slow at normalising and convolving a single channel, and fast at multiplying patches by a matrix.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad, relu

from prpd_batch.learn.hardware import linear
from prpd_batch.learn.paper.layers import FILTERS, ConvolutionalStage


def features(stage: ConvolutionalStage, images: Tensor) -> Tensor:
    """What `stage(images)` gives, in shapes that do not depend on what the images hold."""
    bits, inside = _cut(images), _cut(torch.ones_like(images[:1]))
    x = first_pooling(stage, bits, inside, count_pixels(images)).permute(0, 3, 1, 2)
    x = relu(stage.norm1(x))
    x = relu(stage.norm2(max_pool2d(stage.conv2(x), 2)))
    return x.permute(0, 2, 3, 1).flatten(1)


def count_pixels(images: Tensor) -> Tensor:
    """How many pixels are 0, and how many are 1."""
    ones = images.sum()
    return torch.stack([images.numel() - ones, ones]).float()


def first_pooling(
    stage: ConvolutionalStage, bits: Tensor, inside: Tensor, pixels: Tensor
) -> Tensor:
    """(..., 16) patches to (..., 36). `inside` is 0 where a patch hangs over the image's edge."""
    off, on = normalise(stage.norm0, torch.arange(2.0, device=bits.device)[:, None], pixels)
    return convolve_and_pool(stage.conv1, torch.addcmul(inside * off, bits, on - off))


def convolve_and_pool(conv: nn.Conv2d, patches: Tensor) -> Tensor:
    """(..., 4 * 4 * channels) to (..., 36)."""
    # The kernels of the four positions that one pooling chooses among.
    shifts = [(left, 1 - left, top, 1 - top) for top in (0, 1) for left in (0, 1)]
    kernels = torch.cat([pad(conv.weight, shift) for shift in shifts])
    x = linear(patches, kernels.permute(0, 2, 3, 1).flatten(1))
    pooled = max_pool2d(x.view(-1, 2, 2, FILTERS).permute(0, 3, 1, 2), 2)
    assert conv.bias is not None
    return pooled.view(*patches.shape[:-1], FILTERS) + conv.bias.to(x.dtype)


def normalise(norm: nn.BatchNorm2d, x: Tensor, counts: Tensor) -> Tensor:
    """Batch normalisation of (m, channels), where row i stands for `counts[i]` equal rows."""
    mean, variance = norm.running_mean, norm.running_var
    assert mean is not None
    assert variance is not None
    if not norm.training:
        centred = x - mean
    else:
        total = counts.sum()
        with torch.autocast(x.device.type, enabled=False):
            batch_mean = (counts / total) @ x
            centred = x - batch_mean
            batch_variance = (counts / total) @ centred.square()
        assert norm.momentum is not None
        mean.lerp_(batch_mean.detach(), norm.momentum)
        variance.lerp_(batch_variance.detach() * total / (total - 1), norm.momentum)
        variance = batch_variance
    return torch.addcmul(norm.bias, centred, norm.weight * torch.rsqrt(variance + norm.eps))


def _cut(images: Tensor) -> Tensor:
    """(n, 100, 100) to (n, 50, 50, 16)."""
    return pad(images, (1, 1, 1, 1)).unfold(1, 4, 2).unfold(2, 4, 2).flatten(3).float()
