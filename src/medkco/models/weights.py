"""Reading and writing safetensors files, and fast, strict loading of state dicts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from medkco.errors import InputError, format_bullet_list
from medkco.files import write_atomically

# The in-place operations of which the initializers of PyTorch, timm and transformers consist.
_INITIALIZING_OPERATIONS = frozenset(
    {"normal_", "trunc_normal_", "uniform_", "kaiming_uniform_", "erfinv_"}
    | {"mul_", "add_", "clamp_"}
)


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    *,
    private: bool = False,
    metadata: dict[str, str] | None = None,
) -> None:
    """Write `tensors` atomically to the safetensors file `path`, owner-only if `private`.

    Tied tensors are stored under each of their keys. `metadata` goes into the header.

    Raises:
        InputError: The file cannot be written.
    """
    with write_atomically(path, private=private) as temporary_path:
        # safetensors restricts the file to its owner, so restore the mode that the umask gives.
        temporary_path.touch()
        default_mode = temporary_path.stat().st_mode
        try:
            save_file(_separate_storages(tensors), temporary_path, metadata)
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}") from None
        temporary_path.chmod(default_mode)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the tensors in the safetensors file `path`, on the CPU.

    Raises:
        InputError: The file is missing or corrupt.
    """
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata in the header of `path`, a file that `read_tensors` has accepted."""
    with safe_open(path, "pt") as file:
        return file.metadata() or {}


def skip_parameter_initialization() -> TorchFunctionMode:
    """Return a context in which this thread builds modules with uninitialized parameters.

    Random initialization would dominate the time to build a module whose state dict is loaded
    next. Buffers are computed as usual, since a state dict need not have them.
    """
    return _SkipInitializationMode()


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], source_path: Path) -> None:
    """Copy a state dict into a module.

    Args:
        module: The module to update.
        weights: The state dict.
        source_path: The file that `weights` came from, for the error message.

    Raises:
        InputError: A key is missing or unexpected, a shape differs, or a weight is not finite.
    """
    expected = module.state_dict()
    mismatches = [f"missing: {key}" for key in expected if key not in weights]
    mismatches += [f"unexpected: {key}" for key in weights if key not in expected]
    mismatches += [
        f"{key} has shape {tuple(weights[key].shape)}, expected {tuple(tensor.shape)}"
        for key, tensor in expected.items()
        if key in weights and weights[key].shape != tensor.shape
    ]
    if mismatches:
        raise InputError(
            f"{source_path} does not match the model:\n{format_bullet_list(mismatches, limit=8)}"
        )
    # Buffers are exempt, because an attention mask may contain infinity.
    for key, _ in module.named_parameters():
        if key in weights and not weights[key].sum(dtype=torch.float32).isfinite():
            raise InputError(
                f"{source_path} has non-finite values (NaN or infinity) in {key}. The file is "
                "corrupt, or its training diverged."
            )
    module.load_state_dict(weights)


class _SkipInitializationMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) in _INITIALIZING_OPERATIONS:
            tensor = args[0] if args else kwargs.get("tensor")
            if isinstance(tensor, nn.Parameter):
                return tensor
        return func(*args, **kwargs)


def _separate_storages(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return contiguous tensors that share no memory, as safetensors requires."""
    separate_tensors, addresses = {}, set()
    for key, tensor in tensors.items():
        tensor = tensor.contiguous()
        address = tensor.untyped_storage().data_ptr()
        separate_tensors[key] = tensor.clone() if address in addresses else tensor
        addresses.add(address)
    return separate_tensors
