"""The first convolution and pooling as one matrix product.

The image is binary, so a pooled cell depends on nothing but a 4 x 4 patch of bits. Libraries are
slow at normalising and convolving a single channel, and fast at multiplying patches by a matrix.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, conv2d, max_pool2d, pad

from prpd_batch.learn.hardware import linear
from prpd_batch.learn.paper.layers import ConvolutionalStage


def features(stage: ConvolutionalStage, images: Tensor) -> Tensor:
    """What `stage(images)` gives, in shapes that do not depend on what the images hold."""
    pixels = pad(torch.stack([images, torch.ones_like(images)], dim=-1), (0, 0, 1, 1, 1, 1))
    patches = pixels.unfold(1, 4, 2).unfold(2, 4, 2).permute(0, 1, 2, 4, 5, 3).flatten(3)
    device = images.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    # Tensor cores take channels eight at a time, so this many are carried that stay zero.
    spare = -stage.filters % 8
    first = pad(first_kernel(stage, count_pixels(images)), (0, 0, 0, 0, 0, 0, 0, spare))
    second = pad(stage.conv2.weight, (0, 0, 0, 0, 0, spare, 0, spare))

    x = convolve_and_pool(first, patches.to(dtype)).permute(0, 3, 1, 2)
    x = _add_bias_and_normalise(stage.conv1, stage.norm1, x).relu_()
    x = max_pool2d(conv2d(x, second, padding=1), 2)
    x = _add_bias_and_normalise(stage.conv2, stage.norm2, x).relu_()
    return x[:, : stage.filters].permute(0, 2, 3, 1).flatten(1)


def count_pixels(images: Tensor) -> Tensor:
    """How many pixels are 0, and how many are 1."""
    ones = images.sum()
    return torch.stack([images.numel() - ones, ones]).float()


def first_kernel(stage: ConvolutionalStage, pixels: Tensor) -> Tensor:
    """The first normalisation and convolution as one kernel, with no bias, over two channels.

    They are a pixel's bit, and whether it lies inside the image.
    """
    off, on = normalise(stage.norm0, torch.arange(2.0, device=pixels.device)[:, None], pixels)
    return stage.conv1.weight * torch.stack([on - off, off])[..., None]


def convolve_and_pool(kernel: Tensor, patches: Tensor) -> Tensor:
    """(..., 4 * 4 * channels) patches to (..., filters), by a (filters, channels, 3, 3) kernel."""
    # The kernel in each of the four positions that one pooling chooses among.
    shifted = pad(kernel, (1, 1, 1, 1)).unfold(2, 4, 1).unfold(3, 4, 1).permute(2, 3, 0, 4, 5, 1)
    x = linear(patches, shifted.reshape(4 * len(kernel), -1)).view(-1, 2, 2, len(kernel))
    # The same maximum, by whichever routine is faster on the device.
    pooled = x.flatten(1, 2).max(1).values if x.is_cuda else max_pool2d(x.permute(0, 3, 1, 2), 2)
    return pooled.view(*patches.shape[:-1], len(kernel))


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


def _add_bias_and_normalise(conv: nn.Conv2d, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """The bias only moves the mean that is then taken away, so it is applied to the mean."""
    assert conv.bias is not None
    assert norm.running_mean is not None
    assert norm.running_var is not None
    assert norm.momentum is not None
    bias, filters = conv.bias.detach(), conv.out_channels
    spare = x.shape[1] - filters
    mean, variance = pad(torch.stack([norm.running_mean - bias, norm.running_var]), (0, spare))
    scale, shift = pad(torch.stack([norm.weight, norm.bias]), (0, spare))
    x = batch_norm(x, mean, variance, scale, shift, norm.training, norm.momentum, norm.eps)
    if norm.training:
        norm.running_mean.copy_(mean[:filters] + bias)
        norm.running_var.copy_(variance[:filters])
    return x
