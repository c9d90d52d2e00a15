"""Import of CLIP, SigLIP and SigLIP 2 models in the format of transformers."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from tokenizers import Tokenizer

from medkco.errors import InputError
from medkco.models.config import ModelConfig, strip_local_path
from medkco.models.formats.tokenizer_conversion import (
    convert_tokenizer,
    load_library_tokenizer,
    verify_tokenizer,
)
from medkco.models.preprocessing import compute_canvas_size
from medkco.models.towers.published import LibraryEncoder
from medkco.models.towers.transformers_encoders import TransformersTextEncoder, wrap_image_encoder
from medkco.schema import validate_schema

_LOAD_ERRORS = (OSError, RuntimeError, ValueError, SafetensorError, pickle.UnpicklingError)
_IGNORED_CONFIG_KEYS = (
    "_name_or_path",
    "transformers_version",
    "dtype",
    "architectures",
    "auto_map",
)


def read_model_config(directory: Path) -> ModelConfig:
    """Describe the model in `directory`, or raise `InputError` if it is invalid or unsupported."""
    config = load_transformers_config(directory)
    is_clip, origin = config.model_type == "clip", strip_local_path(str(directory))
    vision_config, text_config = config.vision_config, config.text_config
    if not (is_clip or getattr(vision_config, "vision_use_head", True)):
        raise InputError(f"The image encoder in {directory} has no pooling head.")
    # CLIP takes the dimension from the outer config, and ignores that of the towers' configs.
    projection = {"projection_dim": config.projection_dim} if is_clip else {}
    tokenizer = load_library_tokenizer(directory)
    padding = {"token_id": tokenizer.pad_token_id or 0}
    # CLIP's attention is causal, but SigLIP pools the last position, which is usually padding.
    if not is_clip:
        padding |= {
            "length": text_config.max_position_embeddings,
            "side": tokenizer.padding_side,
            "is_masked": "attention_mask" in tokenizer.model_input_names,
        }
    shared_fields = {"origin": origin, "library": "transformers", "frozen_layers": "all"}
    fields = {
        "framework": "clip",
        "embedding_size": config.projection_dim if is_clip else vision_config.hidden_size,
        "has_logit_bias": not is_clip,
        "image": {
            **shared_fields,
            "architecture": config.model_type,
            "arguments": convert_to_dict(vision_config) | projection,
            **_read_preprocessing(directory, vision_config),
        },
        "text": {
            **shared_fields,
            "architecture": convert_to_dict(text_config) | projection,
            "padding": padding,
        },
    }
    return validate_schema(ModelConfig, fields, f"the model in {directory}")


def read_tokenizer(directory: Path) -> Tokenizer:
    """Return the tokenizer in `directory`, or raise `InputError` if it is unusable."""
    source, text_config = (
        load_library_tokenizer(directory),
        load_transformers_config(directory).text_config,
    )
    if len(source) > text_config.vocab_size:
        raise InputError(
            f"The tokenizer in {directory} has {len(source)} tokens, but the model's vocab_size is "
            f"{text_config.vocab_size}."
        )
    max_tokens = text_config.max_position_embeddings
    tokenizer = convert_tokenizer(source, max_tokens, source.pad_token_id or 0)
    verify_tokenizer(
        tokenizer,
        lambda text: source.encode(text, truncation=True, max_length=max_tokens),
        directory,
    )
    return tokenizer


def load_encoders(
    directory: Path, config: ModelConfig
) -> tuple[LibraryEncoder, LibraryEncoder, float, float]:
    """Load the model in `directory`, whose config is `config`.

    Returns:
        The image encoder, the text encoder, the logarithm of the logit scale, and the logit bias.

    Raises:
        InputError: The weights are unreadable or incomplete.
    """
    try:
        model, loading_info = transformers.AutoModel.from_pretrained(
            directory, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    except _LOAD_ERRORS as error:
        raise InputError(f"Cannot load the weights in {directory}: {error}") from None
    if missing_keys := loading_info["missing_keys"]:
        raise InputError(
            f"The model in {directory} is missing {len(missing_keys)} of its weights, such as "
            f"{min(missing_keys)}."
        )
    image_projection = getattr(model, "visual_projection", None)
    return (
        wrap_image_encoder(model.vision_model, image_projection, config.image),
        TransformersTextEncoder(model.text_model, getattr(model, "text_projection", None)),
        model.logit_scale.item(),
        model.logit_bias.item() if config.has_logit_bias else 0,
    )


def load_transformers_config(name: Path | str) -> Any:
    """Return the config of the directory or Hub id `name`, or raise `InputError`."""
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # The validators of the config classes raise their own types.
        raise InputError(f"Cannot read the config of {name}: {error}") from None


def convert_to_dict(config: Any) -> dict[str, Any]:
    """Return the fields of a transformers `config` that describe the architecture, as JSON."""
    fields = json.loads(config.to_json_string(use_diff=False))
    return {key: value for key, value in fields.items() if key not in _IGNORED_CONFIG_KEYS}


def _read_preprocessing(directory: Path, vision_config: Any) -> dict[str, Any]:
    """Return the fields `input`, `mean` and `std` of `ImageTowerConfig`."""
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(
            directory, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the image processor in {directory}: {error}") from None
    # The tower's input is in [0, 1], so another rescale factor becomes part of the statistics.
    factor = round(255 * (processor.rescale_factor if processor.do_rescale else 1), 9)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return {
        "input": {
            "resizer": "transformers",
            "interpolation": Image.Resampling(int(processor.resample)).name.lower(),
            **_read_geometry(processor, vision_config, directory),
        },
        "mean": (np.broadcast_to(mean, 3) / factor).tolist(),
        "std": (np.broadcast_to(std, 3) / factor).tolist(),
    }


def _read_geometry(processor: Any, vision_config: Any, directory: Path) -> dict[str, Any]:
    if max_patch_count := getattr(processor, "max_num_patches", None):
        return {
            "fit": "patches",
            "size": compute_canvas_size(vision_config.patch_size, max_patch_count),
            "patch_size": vision_config.patch_size,
            "max_patch_count": max_patch_count,
        }
    size, sizes = getattr(vision_config, "image_size", None), dict(processor.size)
    fit = {("shortest_edge",): "crop", ("height", "width"): "stretch"}.get(tuple(sorted(sizes)))
    output_sizes = dict(processor.crop_size) if processor.do_center_crop else sizes
    if not (
        fit and len(set(sizes.values())) == 1 and output_sizes == {"height": size, "width": size}
    ):
        raise InputError(
            f"The image processor in {directory} gives the size {output_sizes}, but the model "
            f"takes square images of {size} pixels."
        )
    resize_size = max(sizes.values())
    return {"fit": fit, "size": size, "resize_size": None if resize_size == size else resize_size}
