"""Micro-batching and compilation of the towers in a training step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from medkco.data.batching.tokens import Tokens
from medkco.settings.runtime import RuntimeSettings
from medkco.training.compilation import compile_with_fallback


def encode_micro_batches(
    encoder: Callable[[Any], Tensor], inputs: Tensor | Tokens, micro_batch_size: int | None
) -> Tensor:
    """Encode a batch while holding the activations of only one micro-batch.

    The loss is still computed on the whole batch. The backward pass encodes each micro-batch
    again, with the same dropout masks.

    Args:
        encoder: Maps images or tokens to features.
        inputs: The batch.
        micro_batch_size: The number of items to encode at once, or None for all. A remainder of one
            image joins the last micro-batch, because batch normalization needs two.

    Returns:
        The features, of shape (batch, ...).
    """
    if micro_batch_size is None:
        return encoder(inputs)
    chunks = (
        inputs.split_rows(micro_batch_size)
        if isinstance(inputs, Tokens)
        else _split_images(inputs, micro_batch_size)
    )
    return torch.cat([checkpoint(encoder, chunk, use_reentrant=False) for chunk in chunks])


def wrap_image_encoder(
    encoder: Callable[[Tensor], Tensor], settings: RuntimeSettings
) -> Callable[[Tensor], Tensor]:
    """Apply the `compile` and `micro_batch` settings to `encoder`."""
    if settings.compile:
        encoder = compile_with_fallback(encoder, "the image tower")
    return partial(encode_micro_batches, encoder, micro_batch_size=settings.micro_batch)


def _split_images(images: Tensor, chunk_size: int) -> Sequence[Tensor]:
    min_chunk_size = min(2, chunk_size)
    return images.tensor_split(
        list(range(chunk_size, len(images) - min_chunk_size + 1, chunk_size))
    )
