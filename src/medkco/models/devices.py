"""Device selection and mixed precision."""

from itertools import chain
from typing import Literal

import torch
from torch import nn

from medkco.errors import InputError

type Precision = Literal["fp32", "bf16", "fp16"]


def resolve_device(name: str = "auto") -> torch.device:
    """Convert a device name to an available device.

    Args:
        name: "cpu", "cuda", "cuda:N", or "auto" for CUDA if it is available and else the CPU.

    Returns:
        The device.

    Raises:
        InputError: The device is unknown or not available.
    """
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return torch.device(name)
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    device_type, _, device_index = name.partition(":")
    if f"{device_type}:{device_index or 0}" in gpu_names:
        return torch.device(name)
    available_names = ", ".join(["cpu", *gpu_names])
    raise InputError(f"Unknown device '{name}'. Available devices: {available_names}.")


def select_precision(device: torch.device) -> Precision:
    """Return the fastest precision on `device`. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def enable_autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Return an autocast context for `precision` on `device`. "fp32" disables autocast."""
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "fp32")


def move_to_device[M: nn.Module](module: M, device: torch.device) -> M:
    """Return `module` on `device` in channels-last format, which speeds up convolutions."""
    # `Module.to(memory_format=...)` raises an error for a tensor with five dimensions.
    for tensor in chain(module.to(device).parameters(), module.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
    return module
