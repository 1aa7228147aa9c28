"""Where a model runs."""

import ctypes
import platform

import torch

from anyview.errors import AnyviewError


def pick_device(requested: str | None) -> str:
    """CUDA if there is one and nothing else is asked for. A device that is asked for and absent is an error."""
    available = ["cuda"] * torch.cuda.is_available() + ["cpu"]
    if requested is not None and requested not in available:
        raise AnyviewError(f"There is no device {requested!r} here. Choose from: {', '.join(available)}.")
    return requested or available[0]


def has_fast_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def keep_freed_memory() -> None:
    """Have glibc reuse a step's buffers. By default it returns them, and page faults take a fifth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # The parameters' numbers in malloc.h.
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
