"""The optimizer, its learning rate schedule, and frozen layers."""

import math
from collections.abc import Mapping

import torch
from torch import nn

from medkco.errors import InputError
from medkco.models.towers.base import ImageTower, TextTower
from medkco.settings.pretraining import FrozenLayers, OptimizerSettings


def build_optimizer(
    model: nn.Module, settings: OptimizerSettings, module_learning_rates: Mapping[nn.Module, float]
) -> torch.optim.AdamW:
    """Build AdamW for the trainable parameters of `model`.

    Args:
        model: The module to optimize.
        settings: The main learning rate and the weight decay.
        module_learning_rates: Learning rates that replace the main one for some submodules.

    Returns:
        The optimizer. Each parameter group has its unscheduled learning rate under `peak_lr`.
    """
    learning_rates = {
        parameter: learning_rate
        for module, learning_rate in module_learning_rates.items()
        for parameter in module.parameters()
    }
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            # Biases, normalization gains and the temperature get no weight decay.
            weight_decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            learning_rate = learning_rates.get(parameter, settings.learning_rate)
            groups.setdefault((learning_rate, weight_decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": learning_rate, "weight_decay": weight_decay}
            for (learning_rate, weight_decay), parameters in groups.items()
        ],
        fused=True,
    )


def compute_learning_rate_factor(step: int, step_count: int, warmup_step_count: int) -> float:
    """Evaluate the schedule: a linear warm-up, then one cosine decay over the rest of the run.

    Args:
        step: The zero-based step.
        step_count: The total number of steps.
        warmup_step_count: The number of steps that the warm-up takes.

    Returns:
        The fraction of the peak learning rate, in (0, 1].
    """
    if step < warmup_step_count:
        return (step + 1) / warmup_step_count
    decay_step_count = step_count - warmup_step_count
    return (1 + math.cos(math.pi * (step - warmup_step_count) / decay_step_count)) / 2


def freeze_layers(tower: ImageTower | TextTower, layer_count: FrozenLayers) -> None:
    """Freeze the first `layer_count` layer groups of the encoder of `tower`, or "all" of it.

    The tower's projection remains trainable.

    Raises:
        InputError: If the encoder has fewer layer groups.
    """
    if layer_count == "all":
        tower.encoder.requires_grad_(False)
    elif layer_count:
        layer_groups = tower.get_layer_groups()
        if layer_count > len(layer_groups):
            raise InputError(
                f"Cannot freeze {layer_count} layers: the encoder has {len(layer_groups)} layer "
                "groups. Lower optimizer.freeze_image or optimizer.freeze_text."
            )
        for layer_group in layer_groups[:layer_count]:
            for parameter in layer_group:
                parameter.requires_grad_(False)


def enter_training_mode(model: nn.Module) -> None:
    """Call `model.train()`, but keep frozen submodules in evaluation mode.

    Frozen submodules therefore apply no dropout and do not update their batch statistics.
    """
    model.train()
    for module in model.modules():
        is_trainable = [parameter.requires_grad for parameter in module.parameters()]
        if is_trainable and not any(is_trainable):
            module.eval()
