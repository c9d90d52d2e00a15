"""Towers around the encoders of a published model, which include their pooling and projection."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medkco.data.batching.tokens import Tokens
from medkco.models.config import ImageTowerConfig, TextTowerConfig
from medkco.models.towers.base import ImageTower, TextTower, Tower
from medkco.models.towers.heads import ResidualHead


class LibraryEncoder(nn.Module, ABC):
    """The modules of a library that compute unnormalized embeddings, under that library's keys.

    An image encoder takes normalized pixels. A text encoder takes token ids and an attention mask,
    which may be None.

    Attributes:
        output_layer_name: The name of the last linear layer, or of a matrix that serves as one,
            shape (input, output). None if the encoder ends in another operation.
        has_skip_connection: Whether the output of that layer is added to a skip connection.
    """

    output_layer_name: str | None = None
    has_skip_connection = False

    @abstractmethod
    def get_layer_groups(self) -> list[list[nn.Parameter]]:
        """Return the parameters by depth, as `Tower.get_layer_groups` does."""

    @abstractmethod
    def enable_activation_checkpointing(self) -> None:
        """Recompute each block's activations in the backward pass instead of storing them."""

    def compute_patch_features(self, pixels: Tensor) -> Tensor:
        """Return an image encoder's features before its pooling, shape (batch, patches, dim)."""
        raise NotImplementedError


class _PublishedTower(Tower):
    """Adds a `ResidualHead` to the embedding of a `LibraryEncoder`.

    The head's input is the embedding. After a skip connection, a map of the embedding could not be
    merged into the last layer, so the head's input is that layer's input.
    """

    encoder: LibraryEncoder

    def __init__(
        self, encoder: LibraryEncoder, embedding_dim: int, dropout_probability: float
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self._embedding_dim = self._head_input_dim = embedding_dim
        if encoder.has_skip_connection:
            self._head_input_dim = self._get_output_layer().in_features
        self.projection = ResidualHead(self._head_input_dim, embedding_dim, dropout_probability)

    def embed_features(self, features: Tensor) -> Tensor:
        """Correct and normalize the embeddings in `features`, the result of `compute_features`."""
        embeddings, head_inputs = self._split_features(features)
        return F.normalize(embeddings.float() + self.projection(head_inputs), dim=-1)

    def get_layer_groups(self) -> list[list[nn.Parameter]]:
        """Return the encoder's parameters by depth: the input layers, then each block."""
        return self.encoder.get_layer_groups()

    def enable_activation_checkpointing(self) -> None:
        """Recompute each block's activations in the backward pass instead of storing them."""
        self.encoder.enable_activation_checkpointing()

    @property
    def can_merge_head(self) -> bool:
        """Whether `merge_head` can represent the head in the encoder's weights."""
        return self.encoder.output_layer_name is not None or not self.projection.weight.any()

    @torch.no_grad()
    def merge_head(self) -> dict[str, Tensor]:
        """Return the encoder's state dict with the head merged in. Requires `can_merge_head`."""
        weights, name = self.encoder.state_dict(), self.encoder.output_layer_name
        if name is None:
            return weights
        matrix = self.projection.compute_matrix()
        if name in weights:
            weights[name] = weights[name] + weights[name] @ matrix.T
        elif self.encoder.has_skip_connection:
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + matrix
        else:
            for key in weights.keys() & {f"{name}.weight", f"{name}.bias"}:
                weights[key] = weights[key] + matrix @ weights[key]
        return weights

    def _run_encoder(self, *inputs: Tensor | None) -> Tensor:
        """Return the embeddings, followed by the head's input if that is another tensor."""
        if not self.encoder.has_skip_connection:
            return self.encoder(*inputs)
        # Keyed by thread, because concurrent calls trigger each other's hooks.
        layer_inputs: dict[int, Tensor] = {}
        with self._get_output_layer().register_forward_pre_hook(
            lambda _, arguments: layer_inputs.update({threading.get_ident(): arguments[0]})
        ):
            embeddings = self.encoder(*inputs)
        return torch.cat([embeddings, layer_inputs[threading.get_ident()].flatten(1)], dim=1)

    def _split_features(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return features[:, : self._embedding_dim], features[:, -self._head_input_dim :]

    def _get_output_layer(self) -> Any:
        return self.encoder.get_submodule(str(self.encoder.output_layer_name))


class PublishedImageTower(_PublishedTower, ImageTower):
    """Pixel normalization, a published image encoder and a `ResidualHead`.

    Args:
        encoder: The library's modules.
        config: Provides the pixel normalization and the head's dropout.
        embedding_dim: The encoder's output dimension.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, encoder: LibraryEncoder, config: ImageTowerConfig, embedding_dim: int
    ) -> None:
        super().__init__(encoder, embedding_dim, config.feature_dropout)
        self.has_frozen_features = config.frozen_layers == "all"
        self.register_buffer("mean", torch.tensor(config.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Return the embeddings of `images`; see `ImageTower.forward` for the shapes."""
        return self.embed_features(self.compute_features(images))

    def compute_features(self, inputs: Tensor) -> Tensor:
        """Run the encoder on `inputs`, which are images as in `forward`."""
        return self._run_encoder((inputs - self.mean) / self.std)

    @property
    def has_fitted_head(self) -> bool:
        """Whether the head has been trained. Until then, its statistics have no effect."""
        return bool(self.projection.weight.any())

    def fit_standardization(self, feature_batches: Iterable[Tensor]) -> None:
        """Fit the head's input statistics to results of `compute_features`."""
        embeddings, head_inputs = self._split_features(torch.cat(list(feature_batches)).float())
        self.projection.fit_standardization([head_inputs], embeddings.square().mean().sqrt())


class PublishedTextTower(_PublishedTower, TextTower):
    """A published text encoder with the padding of its pretraining, and a `ResidualHead`.

    Args:
        encoder: The library's modules.
        config: Provides the padding.
        embedding_dim: The encoder's output dimension.
    """

    def __init__(
        self, encoder: LibraryEncoder, config: TextTowerConfig, embedding_dim: int
    ) -> None:
        super().__init__(encoder, embedding_dim, 0)
        assert config.padding is not None
        self.padding = config.padding
        self.has_frozen_features = config.frozen_layers == "all"

    def forward(self, tokens: Tokens) -> Tensor:
        """Encode `tokens` as `encode_padded` does."""
        return self.embed_features(self.compute_features(tokens))

    def compute_features(self, inputs: Tokens) -> Tensor:
        """Run the encoder on `inputs`."""
        token_ids = inputs.ids[:, : max(inputs.lengths)]
        lengths = token_ids.new_tensor(inputs.lengths)
        positions = torch.arange(token_ids.shape[1], device=token_ids.device)
        return self._compute_padded_features(token_ids, positions < lengths[:, None])

    def encode_padded(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Encode padded texts in one pass; see `TextTower.encode_padded` for the shapes."""
        return self.embed_features(self._compute_padded_features(token_ids, attention_mask))

    def _compute_padded_features(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        padding = self.padding
        if padding.length:
            lengths = attention_mask.sum(dim=1, keepdim=True)
            positions = torch.arange(padding.length, device=token_ids.device).expand(
                token_ids.shape[0], -1
            )
            if padding.side == "left":
                positions = positions - (padding.length - lengths)
            attention_mask = (positions >= 0) & (positions < lengths)
            token_ids = token_ids.gather(1, positions * attention_mask)
        token_ids = token_ids.where(attention_mask, padding.token_id)
        return self._run_encoder(token_ids, attention_mask.long() if padding.is_masked else None)


class PublishedPatchTower(PublishedImageTower):
    """The patch features of a published image encoder, and a new projection, for a captioner.

    It has the two methods with which a captioner reads a `TimmImageTower`, and its arguments.
    """

    def __init__(
        self, encoder: LibraryEncoder, config: ImageTowerConfig, embedding_dim: int
    ) -> None:
        super().__init__(encoder.eval(), config, embedding_dim)
        with torch.no_grad():
            images = self.mean.new_zeros(1, 3, config.input.size, config.input.size)
            feature_dim = self.compute_feature_map(images).shape[2]
        self.projection = nn.Linear(feature_dim, embedding_dim, bias=False)  # type: ignore[assignment]

    def compute_features(self, inputs: Tensor) -> Tensor:
        """Return the result of `compute_feature_map` for the images `inputs`."""
        return self.compute_feature_map(inputs)

    def embed_features(self, features: Tensor) -> Tensor:
        """Project and normalize `features`, the result of `compute_features`."""
        return F.normalize(self.projection(features).float(), dim=-1)

    def compute_feature_map(self, images: Tensor) -> Tensor:
        """Return the patch features of `images`, shape (batch, patches, channels)."""
        return self.encoder.compute_patch_features((images - self.mean) / self.std)

    def extract_patch_features(self, feature_map: Tensor) -> Tensor:
        """Return `feature_map`, which is already a sequence of patches."""
        return feature_map
