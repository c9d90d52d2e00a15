"""Import of the FLAIR and MedKCO authors' checkpoints, which have the same keys."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from medkco.errors import InputError
from medkco.knowledge.pack import Pack
from medkco.models.config import ModelConfig
from medkco.models.dual_encoder import DualEncoder
from medkco.models.global_state import preserve_random_state
from medkco.models.model import Model
from medkco.models.preprocessing import LibraryImageSettings
from medkco.models.towers.factory import build_towers
from medkco.models.towers.timm_image import load_image_encoder
from medkco.models.towers.transformers_loading import load_text_encoder, load_tokenizer
from medkco.models.weights import load_weights, read_tensors

_EMBEDDING_DIM = 512
# BERT tensors that do not affect the text embeddings.
_UNUSED_KEYS = {
    "text_model.model.embeddings.position_ids",
    "text_model.model.pooler.dense.weight",
    "text_model.model.pooler.dense.bias",
}


@preserve_random_state()
def read_flair_checkpoint(path: Path, pack: Pack, text_encoder_name: str, max_tokens: int) -> Model:
    """Load a FLAIR or MedKCO checkpoint.

    Args:
        path: A PyTorch or safetensors file that contains a state dict.
        pack: The model's knowledge pack, which also sets the image size.
        text_encoder_name: The Hub id or directory of the tokenizer and the BERT config, neither
            of which is in the checkpoint.
        max_tokens: The truncation length of texts.

    Returns:
        The model on the CPU, in evaluation mode.

    Raises:
        InputError: The checkpoint or text encoder cannot be read, or their weights do not match.
    """
    weights = {
        key: tensor for key, tensor in _read_state_dict(path).items() if key not in _UNUSED_KEYS
    }
    text_encoder, text_config = load_text_encoder(text_encoder_name, pretrained=False)
    # timm's ResNet-50 has the same layers and keys as torchvision's.
    image_encoder, image_config = load_image_encoder(
        "resnet50",
        LibraryImageSettings(
            resizer="flair", size=pack.image.size, fit="pad", interpolation="bilinear"
        ),
        pretrained=False,
        normalize=False,
    )
    config = ModelConfig(
        framework="clip", embedding_size=_EMBEDDING_DIM, image=image_config, text=text_config
    )
    towers = build_towers(config, image_encoder=image_encoder, text_encoder=text_encoder)
    network = DualEncoder(config, *towers)
    load_weights(_map_checkpoint_keys(network), weights, path)
    return Model(network.eval(), load_tokenizer(text_encoder_name, max_tokens), pack)


def _map_checkpoint_keys(network: DualEncoder) -> nn.Module:
    """Expose the network's parameters under the checkpoint's keys, so that errors name those."""
    wrapper = nn.ModuleDict()
    for prefix, tower in (("vision", network.image), ("text", network.text)):
        head = nn.ModuleDict({"projection": tower.get_submodule("projection")})
        submodules = {"model": tower.encoder, f"projection_head_{prefix}": head}
        wrapper[f"{prefix}_model"] = nn.ModuleDict(submodules)
    wrapper.register_parameter("logit_scale", network.log_scale)
    return wrapper


def _read_state_dict(path: Path) -> Mapping[str, Tensor]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix == ".safetensors":
        return read_tensors(path)
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # On corrupt input, the unpickler can raise any exception type.
        raise InputError(
            f"Cannot read {path}: it is truncated, is not a PyTorch checkpoint, or contains "
            "objects other than weights, which are never loaded."
        ) from None
    if not isinstance(weights, Mapping) or not all(map(torch.is_tensor, weights.values())):
        raise InputError(f"{path} must contain a model's state_dict() and nothing else.")
    return weights
