"""Where networks run, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is done in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast(device: torch.device) -> torch.autocast:
    # Cached casts would go stale inside a captured graph.
    return torch.autocast(device.type, torch.bfloat16, has_bf16(device), cache_enabled=False)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`. Scoring on a CPU goes to oneDNN, which on AMD's is twice as fast as MKL."""
    if torch.is_inference_mode_enabled() and x.is_cpu and torch.backends.mkldnn.is_available():
        return torch.nn.functional.linear(x.to_mkldnn(), weight).to_dense()
    return x @ weight.T


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Use kernels that repeat, and leave the caller's random state as it was."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield
