"""Dropout that uses 16 random bits per element, because PyTorch samples masks slowly on a CPU."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class FastDropout(nn.Dropout):
    """A replacement for `nn.Dropout` that uses `apply_dropout`."""

    def forward(self, values: Tensor) -> Tensor:
        """Return `values` with dropout applied in training mode, and unchanged otherwise."""
        return apply_dropout(values, self.p) if self.training else values


def apply_dropout(values: Tensor, probability: float) -> Tensor:
    """Zero random elements and rescale the others to preserve the expected value.

    Args:
        values: A float tensor. On a GPU and in compiled code, PyTorch's dropout is used.
        probability: The probability of zeroing each element.

    Returns:
        A tensor with the shape and dtype of `values`.
    """
    if not values.is_cpu or torch.compiler.is_compiling() or not 0 < probability < 1:
        return F.dropout(values, probability)
    # Seeded from PyTorch's generator, so that `torch.manual_seed` and activation checkpointing
    # reproduce the mask.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    element_count = values.numel()
    samples = generator.random_raw((element_count + 3) // 4).view(np.uint16)[:element_count]
    keep_mask = samples >= int(probability * 2**16)
    factors = torch.from_numpy(keep_mask.view(np.uint8)).view(values.shape).to(values.dtype)
    return values * factors.div_(1 - probability)


def replace_dropout(model: nn.Module) -> None:
    """Replace every `nn.Dropout` in `model` with a `FastDropout`, in place."""
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, FastDropout(module.p).train(module.training))
