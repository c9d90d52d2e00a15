"""The checkpoint file. It contains no random state, because each step derives its own seeds."""

import shutil
from pathlib import Path

import torch
from torch import Tensor, nn

from medkco.errors import InputError
from medkco.models.weights import load_weights, read_tensors, write_tensors
from medkco.training.selection import WeightSelector


def check_disk_space(directory: Path, model: nn.Module) -> None:
    """Raise `InputError` if the disk of `directory` cannot even hold the weights of `model`."""
    required_size = sum(tensor.nbytes for tensor in model.state_dict().values())
    usage = shutil.disk_usage(directory)
    if usage.total and usage.free < required_size:  # Some network file systems report no sizes.
        raise InputError(
            f"The disk of {directory} has {usage.free / 1e6:,.0f} MB free, but the model needs "
            f"{required_size / 1e6:,.0f} MB, and a checkpoint up to four times as much."
        )


def save_checkpoint(
    path: Path,
    step: int,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    scaler: torch.GradScaler,
    selector: WeightSelector,
) -> None:
    """Write the training state atomically.

    Args:
        path: The safetensors file.
        step: The number of completed steps.
        model: The module whose weights and buffers are saved.
        optimizer: The optimizer of `model`.
        scaler: The gradient scaler, whose scale is saved if it is enabled.
        selector: The best weights so far, and their score.

    Raises:
        InputError: If the file cannot be written.
    """
    tensors = {"step": torch.tensor(step)}
    if scaler.is_enabled():
        tensors["loss_scale"] = torch.tensor(scaler.get_scale())
    tensors |= {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    tensors |= {f"best/{name}": tensor for name, tensor in selector.get_state().items()}
    for name, parameter in model.named_parameters():
        state = optimizer.state.get(parameter, {})
        tensors |= {f"optimizer/{name}/{key}": value for key, value in state.items()}
    write_tensors(path, tensors, private=True)


def restore_checkpoint(
    path: Path,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    scaler: torch.GradScaler,
    selector: WeightSelector,
) -> int:
    """Load the checkpoint at `path` into the other arguments, in place.

    Returns:
        The number of completed steps.

    Raises:
        InputError: If the file is corrupt or does not match `model`.
    """
    tensors = read_tensors(path)
    load_weights(model, _select_by_prefix(tensors, "model/"), path)
    selector.set_state(_select_by_prefix(tensors, "best/"))
    parameters = dict(model.named_parameters())
    for entry, value in _select_by_prefix(tensors, "optimizer/").items():
        name, key = entry.split("/")
        parameter = parameters[name]
        # Fused AdamW requires its moments to have the memory layout of their parameter.
        template = value.to(parameter.device) if key == "step" else parameter
        optimizer.state[parameter][key] = torch.empty_like(template).copy_(value)
    if scaler.is_enabled() and "loss_scale" in tensors:
        scaler.load_state_dict({**scaler.state_dict(), "scale": tensors["loss_scale"].item()})
    return int(tensors["step"])


def _select_by_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }
