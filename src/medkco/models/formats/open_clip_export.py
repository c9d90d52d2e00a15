"""Export as a model directory that open_clip loads by itself."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from medkco.data.batching.tokens import get_max_tokens
from medkco.files import write_json
from medkco.models.config import ModelConfig
from medkco.models.formats import key_mapping
from medkco.models.formats.library_export import (
    UnsupportedModelError,
    get_logit_weights,
    merge_published_towers,
    verify_export,
)
from medkco.models.formats.published import OPEN_CLIP_CONFIG_FILE, TEXT_ENCODER_DIRECTORY
from medkco.models.formats.tokenizer_conversion import save_library_tokenizer
from medkco.models.formats.transformers_export import ARGMAX_EOS_TOKEN_ID
from medkco.models.hub import is_hub_id
from medkco.models.model import Model
from medkco.models.preprocessing import OPEN_CLIP_RESIZE_MODES
from medkco.models.towers.factory import check_library_is_installed
from medkco.models.towers.heads import StandardizedHead
from medkco.models.weights import write_tensors
from medkco.progress import print_notice

# The Hugging Face text towers that open_clip supports and medkco pools as it does.
_TEXT_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "modernbert")
_GELU_APPROXIMATIONS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}


class OpenClipModel(NamedTuple):
    """A model in open_clip's terms. A `hf_*_name` of "." refers to the model's own directory."""

    vision_cfg: dict[str, Any]
    text_cfg: dict[str, Any]
    weights: key_mapping.Weights
    quick_gelu: bool = False
    hf_config: dict[str, Any] | None = None


def save_open_clip(model: Model, output_directory: Path, final_directory: Path) -> None:
    """Write the config, weights and tokenizer of `model`.

    Args:
        model: The model, on the CPU.
        output_directory: The directory to write into.
        final_directory: The absolute path to which `output_directory` will be renamed.

    Raises:
        UnsupportedModelError: open_clip cannot express the towers.
        InputError: open_clip is not installed, or the written model gives other embeddings.
    """
    vision_cfg, text_cfg, weights, quick_gelu, hf_config = convert_for_open_clip(model)
    check_library_is_installed("open_clip")
    network, image_config = model.network, model.network.config.image
    if hf_config:
        encoder_config = transformers.AutoConfig.for_model(**hf_config)
        encoder_config.save_pretrained(output_directory / TEXT_ENCODER_DIRECTORY)
        if text_cfg["hf_model_name"] == ".":
            text_cfg = text_cfg | {"hf_model_name": str(final_directory / TEXT_ENCODER_DIRECTORY)}
            print_notice(
                f"open_clip needs the text encoder's config by Hub id or path, so hf_model_name in "
                f"{OPEN_CLIP_CONFIG_FILE} is an absolute path. Update it if you move the directory."
            )
    if image_config.input.fit == "pad":
        print_notice(
            "open_clip's transform centers an image that is not square. For medkco's results, "
            "first pad it to a square with black, on the right and at the bottom."
        )
    model_cfg = {
        "embed_dim": network.config.embedding_size,
        "quick_gelu": quick_gelu,
        "custom_text": True,
        "init_logit_bias": None if network.logit_bias is None else network.logit_bias.item(),
        "vision_cfg": vision_cfg,
        "text_cfg": text_cfg,
    }
    preprocess_cfg = {
        "mean": image_config.mean,
        "std": image_config.std,
        "interpolation": getattr(image_config.input, "interpolation", "bicubic"),
        "resize_mode": OPEN_CLIP_RESIZE_MODES.get(image_config.input.fit, "longest"),
    }
    write_json(
        output_directory / OPEN_CLIP_CONFIG_FILE,
        {"model_cfg": model_cfg, "preprocess_cfg": preprocess_cfg},
    )
    write_tensors(
        output_directory / "open_clip_model.safetensors", weights | get_logit_weights(network)
    )
    if text_cfg.get("hf_tokenizer_name"):
        save_library_tokenizer(model.tokenizer, None, output_directory)
    verify_export(model, output_directory)


def convert_for_open_clip(model: Model) -> OpenClipModel:
    """Return `model` in open_clip's terms, or raise `UnsupportedModelError`."""
    config = model.network.config
    if config.image.library is None:
        return _convert_medkco_model(model)
    weights = merge_published_towers(model.network)
    if config.image.library == "transformers":
        return _convert_transformers_model(config, weights)
    text = config.text.architecture
    return OpenClipModel(
        config.image.arguments["vision_cfg"],
        text["text_cfg"],
        weights,
        text["quick_gelu"],
        text.get("hf_config"),
    )


@torch.no_grad()
def _convert_medkco_model(model: Model) -> OpenClipModel:
    network, config = model.network, model.network.config
    if (config.framework, config.image.pooling, config.text.pooling) != ("clip", "encoder", "last"):
        raise UnsupportedModelError(
            "it needs model.framework=clip, model.image_pooling=encoder and model.text_pooling=last"
        )
    trunk, text_encoder = network.image.encoder, network.text.encoder
    if trunk.head_hidden_size != trunk.num_features:
        raise UnsupportedModelError("its image encoder changes the dimension after the pooling")
    if text_encoder.config.model_type not in _TEXT_MODEL_TYPES:
        raise UnsupportedModelError(f"its text encoder is none of {', '.join(_TEXT_MODEL_TYPES)}")
    weights = {
        **trunk.state_dict(prefix="visual.trunk."),
        **text_encoder.state_dict(prefix="text.transformer."),
        **network.text.get_submodule("projection").state_dict(prefix="text.proj."),
    }
    head = network.image.get_submodule("projection")
    if isinstance(head, StandardizedHead):
        weights["visual.head.proj.weight"] = matrix = head.linear.weight / head.std
        weights["visual.head.proj.bias"] = -matrix @ head.mean
    else:
        weights |= head.state_dict(prefix="visual.head.proj.")
    vision_cfg = {
        "image_size": config.image.input.size,
        "timm_model_name": config.image.architecture,
        "timm_model_kwargs": config.image.arguments,
        "timm_pool": "",
        "timm_proj_bias": isinstance(head, StandardizedHead),
    }
    encoder_name = _get_hub_id(config.text.origin)
    text_cfg = {
        "context_length": get_max_tokens(model.tokenizer),
        "hf_model_name": encoder_name,
        "hf_tokenizer_name": encoder_name,
        "hf_model_config": {"vocab_size": text_encoder.config.vocab_size},
        "hf_pooler_type": "mean_pooler",
        "hf_proj_type": "linear",
    }
    return OpenClipModel(vision_cfg, text_cfg, weights, hf_config=config.text.architecture)


def _convert_transformers_model(config: ModelConfig, weights: key_mapping.Weights) -> OpenClipModel:
    vision, text, padding = config.image.arguments, config.text.architecture, config.text.padding
    assert padding is not None
    activation, settings = vision["hidden_act"], config.image.input.model_dump()
    if (
        settings["fit"] == "patches"
        or settings["resize_size"]
        or padding.is_masked
        or (padding.side == "left" or settings["interpolation"] not in ("bilinear", "bicubic"))
    ):
        raise UnsupportedModelError("open_clip does not have its resizing or its text padding")
    is_clip = config.image.architecture == "clip"
    activations = [*_GELU_APPROXIMATIONS, *["quick_gelu"] * is_clip]
    if activation != text["hidden_act"] or activation not in activations:
        raise UnsupportedModelError("open_clip does not have its activation functions")
    text_cfg = _convert_shared_fields(text) | {
        "heads": text["num_attention_heads"],
        "context_length": text["max_position_embeddings"],
        "vocab_size": text["vocab_size"],
        "hf_tokenizer_name": _get_hub_id(config.text.origin),
    }
    layer_counts = vision["num_hidden_layers"], text["num_hidden_layers"]
    if is_clip:
        vision_cfg = _convert_shared_fields(vision) | {
            "head_width": vision["hidden_size"] // vision["num_attention_heads"],
            "image_size": vision["image_size"],
            "patch_size": vision["patch_size"],
        }
        if text["eos_token_id"] != ARGMAX_EOS_TOKEN_ID:
            text_cfg |= {"pool_type": "eos", "eos_id": text["eos_token_id"]}
        weights = key_mapping.convert_to_open_clip(
            weights, key_mapping.list_clip_rules(*layer_counts)
        )
        return OpenClipModel(vision_cfg, text_cfg, weights, activation == "quick_gelu")
    vision_cfg = {
        "image_size": vision["image_size"],
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
        "timm_model_kwargs": {
            "img_size": vision["image_size"],
            "patch_size": vision["patch_size"],
            "embed_dim": vision["hidden_size"],
            "depth": vision["num_hidden_layers"],
            "num_heads": vision["num_attention_heads"],
            "mlp_ratio": _compute_mlp_ratio(vision),
            "act_layer": "gelu" if activation == "gelu" else "gelu_tanh",
        },
    }
    text_cfg |= {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}
    return OpenClipModel(
        vision_cfg, text_cfg, key_mapping.convert_siglip_to_open_clip(weights, *layer_counts)
    )


def _convert_shared_fields(config: dict[str, Any]) -> dict[str, Any]:
    approximation = _GELU_APPROXIMATIONS.get(config["hidden_act"])
    return {
        "width": config["hidden_size"],
        "layers": config["num_hidden_layers"],
        "mlp_ratio": _compute_mlp_ratio(config),
        "norm_kwargs": {"eps": config["layer_norm_eps"]},
        "act_kwargs": {"approximate": "tanh"} if approximation == "tanh" else None,
    }


def _compute_mlp_ratio(config: dict[str, Any]) -> float:
    """The libraries truncate `width * ratio`, so the ratio must not be rounded down."""
    return math.nextafter(config["intermediate_size"] / config["hidden_size"], math.inf)


def _get_hub_id(origin: str) -> str:
    return origin if is_hub_id(origin) else "."
