"""An image tower that runs a timm `VisionTransformer` block by block."""

import math
from typing import Any

import timm
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from medkco.models.config import ImageTowerConfig
from medkco.models.towers.timm_image import TimmImageTower

# Middle blocks preserve texture and small structures that the last block abstracts away.
_POOLED_DEPTH_FRACTIONS = (0.5, 0.75, 1)


class TimmVitTower(TimmImageTower):
    """Pools statistics at several depths, and can split the encoder after its frozen blocks.

    If only the first blocks are frozen, `compute_features` returns their tokens, followed by any
    statistics that they have produced: shape (batch, tokens + statistics, channels). The arguments
    are those of `TimmImageTower`.
    """

    def __init__(
        self, encoder: Any, config: ImageTowerConfig, embedding_dim: int, *, per_patch: bool
    ) -> None:
        super().__init__(encoder, config, embedding_dim, per_patch=per_patch)
        self.has_frozen_features = config.frozen_layers != 0
        self._token_count = encoder.patch_embed.num_patches + encoder.num_prefix_tokens
        # The first layer group is the stem.
        self._split_depth = (
            None if config.frozen_layers in (0, "all") else int(config.frozen_layers) - 1
        )

    def compute_features(self, inputs: Tensor) -> Tensor:
        """Run the frozen blocks, or else the encoder and the pooling, on the images `inputs`."""
        encoder = self.encoder
        tokens = encoder._pos_embed(encoder.patch_embed((inputs - self.mean).div_(self.std)))
        tokens = encoder.norm_pre(encoder.patch_drop(tokens))
        if self._split_depth is None:
            return self._run_last_blocks(tokens, [], 0)
        tokens, statistics = self._run_blocks(tokens, range(self._split_depth))
        return torch.cat(
            [tokens, *(row.unflatten(1, (-1, tokens.shape[2])) for row in statistics)], dim=1
        )

    def get_feature_weights(self) -> dict[str, Tensor]:
        """Return the weights, by name, on which `compute_features` depends."""
        weights = self.encoder.state_dict()
        if self._split_depth is None:
            return weights
        matcher = self.encoder.group_matcher(coarse=True)
        name_groups = list(timm.models.group_parameters(self.encoder, matcher).values())
        return {
            name: weights[name] for names in name_groups[: self._split_depth + 1] for name in names
        }

    def compute_head_input(self, features: Tensor) -> Tensor:
        """Run the remaining blocks and the pooling on the result of `compute_features`."""
        if self._split_depth is None:
            return features
        tokens, statistics = features[:, : self._token_count], features[:, self._token_count :]
        return self._run_last_blocks(tokens, [statistics.flatten(1)], self._split_depth)

    def _get_feature_dim(self) -> int:
        return super()._get_feature_dim() * (1 + len(self._list_intermediate_depths()))

    def _list_intermediate_depths(self) -> list[int]:
        if self.per_patch or self.pooling == "encoder":
            return []
        block_count = len(self.encoder.blocks)
        depths = {math.ceil(fraction * block_count) for fraction in _POOLED_DEPTH_FRACTIONS}
        return sorted(depths - {block_count})

    def _run_blocks(self, tokens: Tensor, block_indices: range) -> tuple[Tensor, list[Tensor]]:
        """Return the output tokens, and the pooled features of the intermediate depths passed."""
        statistics, depths = [], self._list_intermediate_depths()
        for index in block_indices:
            block = self.encoder.blocks[index]
            if self.encoder.grad_checkpointing:
                tokens = checkpoint(block, tokens, use_reentrant=False)
            else:
                tokens = block(tokens)
            if index + 1 in depths:
                # Without the final normalization's weights, which may be trainable.
                statistics.append(
                    self._pool_feature_map(torch.layer_norm(tokens, tokens.shape[2:], eps=1e-6))
                )
        return tokens, statistics

    def _run_last_blocks(
        self, tokens: Tensor, statistics: list[Tensor], start_index: int
    ) -> Tensor:
        tokens, later_statistics = self._run_blocks(
            tokens, range(start_index, len(self.encoder.blocks))
        )
        features = self._pool_feature_map(self.encoder.norm(tokens))
        if self.per_patch:
            return features
        return torch.cat([*statistics, *later_statistics, features], dim=1)
