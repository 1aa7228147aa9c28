"""Where a model runs."""

import torch

from anyview.errors import AnyviewError


def pick_device(requested: str | None) -> str:
    """CUDA if there is one and nothing else is asked for. A device that is asked for and absent is an error."""
    available = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    if requested is not None and requested not in available:
        raise AnyviewError(f"There is no device {requested!r} here. Choose from: {', '.join(available)}.")
    return requested or available[0]


def has_fast_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
