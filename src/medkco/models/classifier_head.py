"""The linear head of a fitted classifier."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medkco.models.devices import Precision, enable_autocast
from medkco.models.towers.base import ImageTower
from medkco.objective.similarity import pool_features

type TaskKind = Literal["single-label", "multi-label", "ordinal"]

# Bounds the memory of FILIP's patch-token products. Chunking the prompts instead of the images
# keeps the batch axis of an exported graph dynamic.
_PROMPT_CHUNK_SIZE = 32


class ClassifierHead(nn.Module):
    """A linear function of an image's prompt similarities, embedding and pooled features.

    Args:
        prompt_features: The text features of the prompts, as in `compute_head_inputs`.
        weights: Shape (inputs, outputs). There is one output per class, or for grades, one per
            grade above the lowest: the log-odds of that grade or a higher one.
        bias: Shape (outputs,).
    """

    prompt_features: Tensor
    weights: Tensor
    bias: Tensor

    def __init__(self, prompt_features: Tensor, weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("prompt_features", prompt_features)
        self.register_buffer("weights", weights)
        self.register_buffer("bias", bias)

    def forward(self, tower: ImageTower, features: Tensor, precision: Precision = "fp32") -> Tensor:
        """Return float32 logits, shape (images, outputs). See `compute_head_inputs`."""
        inputs = compute_head_inputs(tower, features, self.prompt_features, precision)
        return torch.cat(inputs, dim=1) @ self.weights + self.bias


def compute_head_inputs(
    tower: ImageTower, features: Tensor, prompt_features: Tensor, precision: Precision = "fp32"
) -> tuple[Tensor, Tensor, Tensor]:
    """Run the rest of the image tower, and compare its output with the prompts.

    Args:
        tower: The image tower.
        features: The result of `tower.compute_features`.
        prompt_features: Shape (prompts, tokens, dim), with the first token repeated as padding.
            A CLIP prompt is one token.
        precision: The autocast precision of the tower.

    Returns:
        Three float32 tensors with one row per image: the similarity to each prompt, the embedding,
        and the pooled features before the projection.
    """
    with enable_autocast(features.device, precision):
        pooled_features = tower.compute_head_input(features)
        image_features = tower.project_features(pooled_features)
    patches = image_features if image_features.ndim == 3 else image_features[:, None]
    similarities = [
        torch.einsum("ipd,tkd->iptk", patches, chunk).amax(dim=3).mean(dim=1)
        for chunk in prompt_features.split(_PROMPT_CHUNK_SIZE)
    ]
    if pooled_features.ndim == 3:
        pooled_features = pooled_features.mean(dim=1)
    return torch.cat(similarities, dim=1), pool_features(image_features), pooled_features.float()


def convert_to_probabilities(logits: Tensor, kind: TaskKind) -> Tensor:
    """Convert the outputs of a `ClassifierHead` to probabilities of shape (images, classes)."""
    if kind == "single-label":
        return logits.softmax(dim=1)
    if kind == "multi-label":
        return logits.sigmoid()
    cumulative = logits.sigmoid()
    return (F.pad(cumulative, (1, 0), value=1) - F.pad(cumulative, (0, 1))).clamp(min=0)
