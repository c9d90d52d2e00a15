"""An image tower and a text tower with a learned logit scale."""

import math

import torch
from torch import Tensor, nn

from medkco.models.config import ModelConfig
from medkco.models.towers.base import ImageTower, TextTower
from medkco.objective.similarity import SIMILARITIES

# Some published models exceed the usual cap: the scale of SigLIP is about 117.
_MAX_SCALE, _MAX_PUBLISHED_SCALE = 100, 1000


class DualEncoder(nn.Module):
    """Embeds images and texts in one space and converts their similarities to logits.

    Args:
        config: The stored description of the model. Its framework selects the similarity.
        image_tower: Any image tower.
        text_tower: Any text tower with the same embedding dimension. With None, the network has no
            attribute `text` until one is assigned.
        temperature: The initial temperature, which is the inverse of the logit scale.
        logit_bias: The initial value of the learned bias, if `config.has_logit_bias`.

    Attributes:
        similarity: Maps image and text embeddings to the similarities in both directions.
        log_scale: The logarithm of the logit scale, a scalar parameter.
        logit_bias: A scalar parameter, or None, in which case the state dict has no such key.
    """

    def __init__(
        self,
        config: ModelConfig,
        image_tower: ImageTower,
        text_tower: TextTower | None,
        *,
        temperature: float = 0.07,
        logit_bias: float = 0,
    ) -> None:
        super().__init__()
        self.config = config
        self.similarity = SIMILARITIES[config.framework]
        self.image = image_tower
        if text_tower is not None:
            self.text = text_tower
        self.log_scale = nn.Parameter(torch.tensor(-math.log(temperature)))
        self.logit_bias = (
            nn.Parameter(torch.tensor(float(logit_bias))) if config.has_logit_bias else None
        )

    def compute_scale(self) -> Tensor:
        """Return the logit scale (the inverse temperature), which is capped, as a scalar tensor."""
        max_scale = _MAX_PUBLISHED_SCALE if self.config.image.library else _MAX_SCALE
        # Straight-through clamp: with a zero gradient at the cap, the scale could never decrease.
        excess = (self.log_scale.detach() - math.log(max_scale)).clamp(min=0)
        return (self.log_scale - excess).exp()

    def compute_logits(self, similarities: Tensor) -> Tensor:
        """Return `similarities`, of any shape, times the scale, plus the bias if there is one."""
        logits = similarities * self.compute_scale()
        return logits if self.logit_bias is None else logits + self.logit_bias
