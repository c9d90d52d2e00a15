"""Low-rank adapters (LoRA) on an encoder's linear layers, which exist only during training."""

import copy
import re
from typing import Any

from torch import nn

from medkco.errors import InputError

# A peft adapter adds `lora_B @ lora_A` to a weight, and B starts at 0.
DOWN_PROJECTION_NAME = "lora_A"


def add_lora_adapters(encoder: nn.Module, rank: int) -> None:
    """Freeze `encoder`, and add trainable adapters of `rank` to its linear layers, in place.

    Raises:
        InputError: The encoder has no linear layer.
    """
    import peft

    # The subclass that `nn.MultiheadAttention` uses is never called, so an adapter has no effect.
    layer_names = [name for name, layer in encoder.named_modules() if type(layer) is nn.Linear]
    if not layer_names:
        raise InputError(
            "LoRA needs an encoder with linear layers, such as a transformer. Set "
            "optimizer.lora_image and optimizer.lora_text to 0 for any other."
        )
    # A list would also match the layers whose names end with one of its items.
    pattern = "|".join(map(re.escape, layer_names))
    peft.inject_adapter_in_model(
        peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=pattern), encoder
    )


def merge_lora_adapters[M: nn.Module](network: M) -> M:
    """Return a copy of `network` with its adapters merged, or `network` itself if it has none."""
    adapted_names = [
        name for name, layer in network.named_modules() if hasattr(layer, DOWN_PROJECTION_NAME)
    ]
    if not adapted_names:
        return network
    network = copy.deepcopy(network)
    for name in adapted_names:
        layer: Any = network.get_submodule(name)
        layer.merge()
        network.set_submodule(name, layer.get_base_layer())
    return network
