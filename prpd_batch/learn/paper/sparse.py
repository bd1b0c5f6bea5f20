"""The convolutional stage, computed only where a binary image has something in it.

After the first convolution and pooling, a cell depends on a 4 x 4 patch of bits, and a batch holds
few distinct patches. After the second, it depends on a 4 x 4 window of those cells, and most
windows are blank. So each distinct patch and each busy window is computed once, and batch
normalisation weights it by how often it occurs. Outputs and gradients are those of `layers`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad, relu

from prpd_batch.learn.paper.layers import ConvolutionalStage
from prpd_batch.learn.paper.patches import convolve_and_pool, count_pixels, first_kernel, normalise

_BITS = 16
# oneDNN compiles a kernel for each new shape, so row counts are rounded up to a multiple of this.
_ROUND_ROWS = 1024


@dataclass(frozen=True)
class Layout:
    """A batch of n images as u distinct patches and m windows."""

    patches: Tensor  # (u, 16 * 2): each pixel's bit, and whether it lies inside the image
    patch_counts: Tensor  # (u,)
    windows: Tensor  # (m, 16): the patch of each cell; u beyond the edge
    window_counts: Tensor  # (m,)
    outputs: Tensor  # (n, 625): the window of each output cell
    pixels: Tensor  # (2,): how many pixels are 0, and how many 1


def lay_out(images: Tensor) -> Layout:
    device, side = images.device, images.shape[1] // 2
    # A blank image goes first. Its windows stand in for the blank windows of all the others.
    bits = _pack(pad(images, (0, 0, 0, 0, 1, 0)))
    edge = torch.zeros(side, dtype=torch.int32, device=device)
    edge[0], edge[-1] = 1, 2
    codes = bits | (edge[:, None] << _BITS) | (edge << _BITS + 2)
    counts = torch.bincount(codes.flatten())
    distinct = _rounded(counts.nonzero()[:, 0])
    cells = ((counts > 0).cumsum(0) - 1)[codes]

    busy = _pack(bits != 0) != 0
    busy[0] = True
    image, row, column = _rounded(busy.nonzero()).unbind(1)
    windows = pad(cells, (1, 1, 1, 1), value=len(distinct)).unfold(1, 4, 2).unfold(2, 4, 2)
    position = busy.flatten().cumsum(0).view(len(busy), -1) - 1
    outputs = torch.where(busy.flatten(1), position, position[0])[1:]

    place = torch.arange(_BITS, device=device)
    outside = torch.stack([place // 4 == 0, place // 4 == 3, place % 4 == 0, place % 4 == 3])
    edges = (distinct[:, None] >> _BITS + place[:4]) & 1
    inside = ~(edges.bool()[:, :, None] & outside).any(dim=1)
    return Layout(
        patches=torch.stack([(distinct[:, None] >> place) & 1, inside], dim=2).flatten(1).float(),
        patch_counts=torch.bincount(cells[1:].flatten(), minlength=len(distinct)).float(),
        windows=windows[image, row, column].flatten(1),
        window_counts=torch.bincount(outputs.flatten(), minlength=len(image)).float(),
        outputs=outputs,
        pixels=count_pixels(images),
    )


def features(stage: ConvolutionalStage, layout: Layout) -> Tensor:
    """What `stage(images)` gives, for `layout = lay_out(images)`."""
    x = convolve_and_pool(first_kernel(stage, layout.pixels), layout.patches)
    dtype = x.dtype  # bf16 under autocast
    assert stage.conv1.bias is not None
    assert stage.conv2.bias is not None
    x = relu(normalise(stage.norm1, x + stage.conv1.bias, layout.patch_counts))
    cells = pad(x.to(dtype), (0, 0, 0, 1))
    # With no backward pass to keep them for, windows are taken a cacheful at a time.
    size = _ROUND_ROWS if cells.is_cpu and not cells.requires_grad else len(layout.windows)
    parts = layout.windows.split(size)
    x = torch.cat([convolve_and_pool(stage.conv2.weight, _rows(cells, part)) for part in parts])
    x = relu(normalise(stage.norm2, x + stage.conv2.bias, layout.window_counts))
    return _rows(x.to(dtype), layout.outputs)


def _pack(bits: Tensor) -> Tensor:
    """(n, s, s) bits to (n, s/2, s/2) numbers, each of the 4 x 4 bits that one pooling sees."""
    side = bits.shape[1]
    padded = pad(bits.to(torch.uint8), (1, 1, 1, 1))
    rows = [padded[:, i : i + side : 2].int() << 4 * i for i in range(4)]
    columns = rows[0] | rows[1] | rows[2] | rows[3]
    parts = [columns[:, :, i : i + side : 2] << i for i in range(4)]
    return parts[0] | parts[1] | parts[2] | parts[3]


def _rounded(rows: Tensor) -> Tensor:
    """Append copies of the first row, which nothing will refer to."""
    return torch.cat([rows, rows[:1].expand(-len(rows) % _ROUND_ROWS, *rows.shape[1:])])


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` with its last two axes joined."""
    if table.requires_grad:  # slower forwards, but many times faster backwards
        return table.gather(0, index.reshape(-1, 1).expand(-1, table.shape[1])).view(len(index), -1)
    return table.index_select(0, index.flatten()).view(len(index), -1)
