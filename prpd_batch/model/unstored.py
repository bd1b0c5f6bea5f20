"""The patterns of a recording that is in no store, compressed, as a week's would fill memory."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prpd_batch.model.batches import Numbers, Patterns
from prpd_batch.pd.inputs import Inputs
from prpd_batch.pd.patterns import Pattern
from prpd_batch.store.packing import compress, expand

_IMAGES = ("binary", "log_counts", "gaps")


class _Packed(NamedTuple):
    content: bytes
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Kept(NamedTuple):
    images: dict[str, _Packed]
    log_base: int
    window: int
    duration_s: float
    active: int  # pulses that are not noise


class PatternKeeper:
    """Keeps what a model with these `images` needs. The scales of a window share most."""

    def __init__(self, images: Collection[str]) -> None:
        self._names = {*images, "log_counts"}
        self._last: dict[str, tuple[NDArray[Any], _Packed]] = {}

    def __call__(self, pattern: Pattern) -> Kept:
        for name in _IMAGES:
            image = getattr(pattern, name)
            if name not in self._last or self._last[name][0] is not image:
                content = compress(image) if name in self._names else b""
                self._last[name] = image, _Packed(content, image.shape, image.dtype)
        images = {name: packed for name, (_, packed) in self._last.items()}
        active = int(pattern.log_counts.sum()) - pattern.noise_removed
        return Kept(images, pattern.log_base, pattern.window, pattern.duration_s, active)


def kept_patterns(kept: Sequence[Kept]) -> Patterns:
    def read(numbers: Numbers, names: Collection[str]) -> Inputs:
        some, columns = [kept[number] for number in numbers], {}
        for name, (_, shape, dtype) in kept[0].images.items():
            stack = columns[name] = np.zeros((len(some), *shape), dtype)  # free until it is written
            for one, image in zip(some, stack, strict=True) if name in names else ():
                expand(one.images[name].content, image)
        for name in ("log_base", "window", "duration_s"):
            columns[name] = np.array([getattr(one, name) for one in some])
        return Inputs(**columns, recording=np.zeros(len(some), np.int64))

    starts_window = np.diff([one.window for one in kept], prepend=-1) != 0
    return Patterns(np.arange(len(kept)), np.zeros(len(kept), np.int64), starts_window, read)
