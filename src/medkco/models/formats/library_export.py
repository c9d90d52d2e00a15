"""What the exports to transformers and open_clip share."""

from pathlib import Path

import torch

from medkco.data.batching.tokens import tokenize_texts
from medkco.errors import InputError
from medkco.models.dual_encoder import DualEncoder
from medkco.models.formats.key_mapping import Weights
from medkco.models.formats.tokenizer_conversion import PROBE_TEXTS
from medkco.models.model import Model
from medkco.models.storage import load
from medkco.models.towers.published import PublishedImageTower, PublishedTextTower

_TOLERANCE = 1e-4


class UnsupportedModelError(InputError):
    """A format cannot express a model. The message is a clause that gives the cause."""


def merge_published_towers(network: DualEncoder) -> Weights:
    """Return the weights of a published model's towers under its library's keys, with the heads.

    Raises:
        UnsupportedModelError: A tower has a trained head, but no linear layer to merge it into.
    """
    weights: Weights = {}
    for tower in (network.image, network.text):
        assert isinstance(tower, PublishedImageTower | PublishedTextTower)
        if not tower.can_merge_head:
            raise UnsupportedModelError(
                "a tower has no projection that could hold its trained head"
            )
        weights |= tower.merge_head()
    return weights


def get_logit_weights(network: DualEncoder) -> Weights:
    """Return the scalars `logit_scale`, a logarithm, and `logit_bias` if `network` has one."""
    bias = {} if network.logit_bias is None else {"logit_bias": network.logit_bias.detach()}
    return {"logit_scale": network.compute_scale().detach().log(), **bias}


@torch.no_grad()
def verify_export(model: Model, directory: Path) -> None:
    """Load `directory` with its library's modules, and compare its embeddings with `model`'s.

    Raises:
        InputError: It cannot be loaded, or an embedding differs by more than 1e-4.
    """
    size = model.network.config.image.input.size
    pixels = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    if model.network.config.image.has_variable_grid:
        pixels[..., size // 3 :, :] = pixels[..., size // 3 :] = 0
    expected, actual = (
        torch.cat([network.image(pixels), network.text(tokenize_texts(tokenizer, PROBE_TEXTS))])
        for network, tokenizer in (
            (candidate.network, candidate.tokenizer)
            for candidate in (model, load(directory, "cpu"))
        )
    )
    if not (difference := (actual - expected).abs().max().item()) <= _TOLERANCE:
        raise InputError(
            f"The exported model's embeddings differ by {difference:.1e} (tolerance "
            f"{_TOLERANCE:.0e}), so nothing was written."
        )
