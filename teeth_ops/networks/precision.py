"""Mixed precision."""

from contextlib import AbstractContextManager

import torch


def mixed_precision(device: torch.device, enabled: bool = True, on_cpu: bool = True) -> AbstractContextManager:
    """bfloat16 where the processor has it, float16 on older GPUs, and full precision on other CPUs."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16, enabled)
    features = torch.cpu.get_capabilities()
    has_it = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.autocast("cpu", enabled=enabled and on_cpu and has_it)
