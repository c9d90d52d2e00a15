"""The interfaces that every image tower and text tower implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn

from medkco.data.batching.tokens import Tokens


class Tower(nn.Module, ABC):
    """A library's encoder, followed by pooling and a projection into the embedding space.

    A tower runs in two parts, `compute_features` and `embed_features`, so that the result of the
    first can be cached while its weights are frozen.

    Attributes:
        encoder: The wrapped module, without the projection.
        has_frozen_features: Whether training leaves the result of `compute_features` unchanged.
    """

    encoder: Any
    has_frozen_features = False

    def compute_features(self, inputs: Any) -> Tensor:
        """Run the first part of the tower on a batch of `inputs`. By default, that is all of it."""
        return self(inputs)

    def embed_features(self, features: Tensor) -> Tensor:
        """Run the rest of the tower on `features`, the result of `compute_features`."""
        return features

    def get_feature_weights(self) -> dict[str, Tensor]:
        """Return the weights and buffers, by name, on which `compute_features` depends."""
        return self.encoder.state_dict()

    @abstractmethod
    def get_layer_groups(self) -> list[list[nn.Parameter]]:
        """Return the encoder's parameters by depth: the input layers, then each block or stage."""

    @abstractmethod
    def enable_activation_checkpointing(self) -> None:
        """Recompute the encoder's activations in the backward pass instead of storing them.

        Raises:
            InputError: The encoder does not support activation checkpointing.
        """


class ImageTower(Tower):
    """Maps images to L2-normalized embeddings."""

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Encode a batch of images.

        Args:
            images: Float pixels in [0, 1], shape (batch, 3, size, size).

        Returns:
            L2-normalized float32 embeddings, shape (batch, dim), or (batch, patches, dim) if the
            tower does not pool.
        """

    def compute_head_input(self, features: Tensor) -> Tensor:
        """Run the rest of the tower on `features` as far as the input of its projection."""
        return features

    def project_features(self, head_input: Tensor) -> Tensor:
        """Complete `embed_features` on `head_input`, the result of `compute_head_input`."""
        return self.embed_features(head_input)

    @property
    def has_fitted_head(self) -> bool:
        """Whether `fit_standardization` would invalidate the weights of a loaded tower."""
        return True

    def fit_standardization(self, feature_batches: Iterable[Tensor]) -> None:
        """Fit the head's input statistics, if it has any, to results of `compute_features`."""

    def optimize_for_inference(self) -> Self:
        """Return an equivalent, possibly faster tower that is valid until the weights change."""
        return self


class TextTower(Tower):
    """Maps tokenized texts to L2-normalized embeddings.

    Attributes:
        use_packing: Whether the tower accepts texts that are concatenated into one sequence.
    """

    use_packing = False

    def forward(self, tokens: Tokens) -> Tensor:
        """Encode `tokens` as `encode_padded` does. A subclass may override this to skip padding."""
        device = tokens.ids.device
        lengths = torch.tensor(tokens.lengths, device=device)
        attention_mask = torch.arange(tokens.ids.shape[1], device=device) < lengths[:, None]
        return self.encode_padded(tokens.ids, attention_mask)

    @abstractmethod
    def encode_padded(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Encode right-padded texts in one pass that can be traced for export.

        Args:
            token_ids: int64, shape (batch, tokens).
            attention_mask: bool, shape (batch, tokens); False at padding.

        Returns:
            L2-normalized float32 embeddings, shape (batch, dim), or (batch, tokens, dim) with
            zeros at padding if the tower does not pool.
        """
