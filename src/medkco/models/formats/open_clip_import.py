"""Import of open_clip models, whose towers may come from open_clip, timm or transformers."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
import transformers
from open_clip.transform import PreprocessCfg, merge_preprocess_dict
from safetensors import SafetensorError
from tokenizers import Regex, Tokenizer, normalizers
from torch import nn

from medkco.errors import InputError
from medkco.files import read_json
from medkco.models.config import ModelConfig, strip_local_path
from medkco.models.formats.published import (
    OPEN_CLIP_CONFIG_FILE,
    TEXT_ENCODER_DIRECTORY,
    list_weight_files,
)
from medkco.models.formats.tokenizer_conversion import (
    PUNCTUATION_PATTERN,
    convert_tokenizer,
    prepend_normalizers,
    verify_tokenizer,
)
from medkco.models.formats.transformers_import import convert_to_dict, load_transformers_config
from medkco.models.preprocessing import OPEN_CLIP_RESIZE_MODES
from medkco.models.towers.open_clip_encoders import build_image_encoder, build_text_encoder
from medkco.models.towers.published import LibraryEncoder
from medkco.schema import validate_schema

_LOAD_ERRORS = (
    *(AssertionError, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError),
    *(SafetensorError, pickle.UnpicklingError),
)
# The repairs of open_clip's text cleaning (ftfy and HTML unescaping) that ordinary text needs.
_CHARACTER_REPAIRS = {
    **{"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&nbsp;": " "},
    **{"[\u02bc\u2018-\u201b]": "'", "[\u201c-\u201f]": '"', "\ufb01": "fi", "\ufb02": "fl"},
}


def read_model_config(directory: Path) -> ModelConfig:
    """Describe the model in `directory`, or raise `InputError` if it is invalid or unsupported."""
    model_cfg, preprocess_cfg = _read_config(directory)
    vision_cfg, text_cfg = model_cfg["vision_cfg"], model_cfg["text_cfg"]
    sizes = set(np.ravel(vision_cfg.get("image_size", open_clip.CLIPVisionCfg.image_size)).tolist())
    fits = {mode: fit for fit, mode in OPEN_CLIP_RESIZE_MODES.items()}
    if len(sizes) > 1 or preprocess_cfg["fill_color"]:
        raise InputError(f"The model in {directory} must take square images with black padding.")
    shared_arguments = {
        "embed_dim": model_cfg["embed_dim"],
        "quick_gelu": model_cfg.get("quick_gelu", False),
    }
    text_architecture = {**shared_arguments, "text_cfg": _remove_local_paths(text_cfg)}
    if encoder_name := text_cfg.get("hf_model_name"):
        stored_copy = directory / TEXT_ENCODER_DIRECTORY
        encoder_config = load_transformers_config(
            stored_copy if stored_copy.is_dir() else encoder_name
        )
        text_architecture["hf_config"] = convert_to_dict(encoder_config)
    shared_fields = {
        "origin": strip_local_path(str(directory)),
        "library": "open_clip",
        "frozen_layers": "all",
    }
    fields = {
        "framework": "clip",
        "embedding_size": model_cfg["embed_dim"],
        "has_logit_bias": model_cfg.get("init_logit_bias") is not None,
        "image": {
            **shared_fields,
            "architecture": "open_clip",
            "arguments": {**shared_arguments, "vision_cfg": vision_cfg},
            "input": {
                "resizer": "open_clip",
                "size": sizes.pop(),
                "fit": fits.get(preprocess_cfg["resize_mode"]),
                "interpolation": preprocess_cfg["interpolation"].replace("random", "bicubic"),
            },
            **{key: np.broadcast_to(preprocess_cfg[key], 3).tolist() for key in ("mean", "std")},
        },
        "text": {
            **shared_fields,
            "architecture": text_architecture,
            "padding": _describe_padding(text_architecture, directory, text_cfg),
        },
    }
    return validate_schema(ModelConfig, fields, f"the model in {directory}")


def read_tokenizer(directory: Path) -> Tokenizer:
    """Return the tokenizer in `directory`, or raise `InputError` if it is unusable."""
    text_cfg = _read_config(directory)[0]["text_cfg"]
    source = _load_tokenizer(directory, text_cfg)
    if is_simple := isinstance(source, open_clip.SimpleTokenizer):
        special_tokens = {"bos_token": "<start_of_text>", "eos_token": "<end_of_text>"}
        equivalent = transformers.CLIPTokenizer(
            source.encoder,
            list(source.bpe_ranks),
            **special_tokens,
            **dict.fromkeys(("unk_token", "pad_token"), special_tokens["eos_token"]),
        )
    else:
        equivalent = source.tokenizer
    tokenizer = convert_tokenizer(equivalent, source.context_length, source.pad_token_id or 0)
    cleaning = (text_cfg.get("tokenizer_kwargs") or {}).get("clean", "lower" if is_simple else "")
    prepend_normalizers(tokenizer, _build_cleaning_steps(cleaning))
    verify_tokenizer(tokenizer, lambda text: source(text)[0].tolist(), directory)
    return tokenizer


def load_encoders(
    directory: Path, config: ModelConfig
) -> tuple[LibraryEncoder, LibraryEncoder, float, float]:
    """Load the model in `directory`, as `transformers_import.load_encoders` does."""
    weights_path = list_weight_files(directory)[0]
    try:
        image_encoder, text_encoder = (
            build_image_encoder(config.image),
            build_text_encoder(config.text),
        )
        # The layout of open_clip's CustomTextCLIP, to which it converts every checkpoint.
        model = nn.ModuleDict({"visual": image_encoder.visual, "text": text_encoder.text})  # type: ignore[dict-item]
        scalars = {"logit_scale": nn.Parameter(torch.zeros(()))}
        if config.has_logit_bias:
            scalars["logit_bias"] = nn.Parameter(torch.zeros(()))
        for name, parameter in scalars.items():
            model.register_parameter(name, parameter)
        open_clip.load_checkpoint(model, str(weights_path), weights_only=True)
    except _LOAD_ERRORS as error:
        raise InputError(f"Cannot load {weights_path}: {str(error)[:1000]}") from None
    logit_bias = scalars["logit_bias"].item() if config.has_logit_bias else 0
    return image_encoder, text_encoder, scalars["logit_scale"].item(), logit_bias


def _read_config(directory: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model's config, set to download no base weights, and its preprocessing."""
    path = directory / OPEN_CLIP_CONFIG_FILE
    content = read_json(path)
    model_cfg = content.get("model_cfg", {})
    if not {"embed_dim", "vision_cfg", "text_cfg"} <= model_cfg.keys():
        raise InputError(f"{path} must have a model_cfg with embed_dim, vision_cfg and text_cfg.")
    traits = open_clip.traits_from_config(model_cfg)
    if (traits.family, traits.image_input) != ("clip", "fixed"):
        raise InputError(
            f"{path} describes a {traits.family.value} model with {traits.image_input.value} image "
            "input. Only CLIP and SigLIP models with a fixed image size are supported."
        )
    model_cfg["vision_cfg"] |= {"timm_model_pretrained": False, "output_tokens": False}
    model_cfg["text_cfg"] |= {"hf_model_pretrained": False, "output_tokens": False}
    model_cfg["text_cfg"].setdefault("context_length", open_clip.CLIPTextCfg.context_length)
    model_cfg["text_cfg"].pop("hf_model_dtype", None)
    return model_cfg, merge_preprocess_dict(PreprocessCfg(), content.get("preprocess_cfg", {}))


def _remove_local_paths(text_cfg: dict[str, Any]) -> dict[str, Any]:
    """Replace each name of a local directory with ".", which no Hub id equals."""
    return text_cfg | {
        key: "."
        for key in ("hf_model_name", "hf_tokenizer_name")
        if (name := text_cfg.get(key)) and (Path(name).is_absolute() or Path(name).is_dir())
    }


def _load_tokenizer(directory: Path, text_cfg: dict[str, Any]) -> Any:
    arguments = {
        **(text_cfg.get("tokenizer_kwargs") or {}),
        "context_length": text_cfg["context_length"],
    }
    if text_cfg.get("tokenizer_type"):
        raise InputError(f"The tokenizer type '{text_cfg['tokenizer_type']}' is not supported.")
    try:
        if not (name := text_cfg.get("hf_tokenizer_name")):
            # This option selects tokens at random, for training.
            return open_clip.SimpleTokenizer(**arguments | {"reduction_mask": ""})
        return open_clip.tokenizer.HFTokenizer(
            directory if any(directory.glob("tokenizer*")) else name,
            tokenizer_mode=text_cfg.get("tokenizer_mode"),
            **arguments | {"trust_remote_code": False},
        )
    except (ImportError, *_LOAD_ERRORS) as error:
        raise InputError(f"Cannot load the tokenizer of {directory}: {error}") from None


def _describe_padding(
    architecture: dict[str, Any], directory: Path, text_cfg: dict[str, Any]
) -> dict[str, Any]:
    """Return the fields of `TextPadding`, with a fixed length unless padding has no effect."""
    tokenizer = _load_tokenizer(directory, text_cfg) if text_cfg.get("hf_tokenizer_name") else None
    pad_id = getattr(tokenizer, "pad_token_id", None) or 0
    if "hf_config" in architecture:
        ignores_padding = architecture["hf_config"].get("pad_token_id") == pad_id
    else:
        ignores_padding = text_cfg.get("pool_type", "argmax") in ("argmax", "eos") and not any(
            map(text_cfg.get, ("no_causal_mask", "embed_cls", "text_arch"))
        )
    return {"token_id": pad_id, "length": None if ignores_padding else text_cfg["context_length"]}


def _build_cleaning_steps(cleaning: str) -> list[normalizers.Normalizer]:
    replacements = dict(_CHARACTER_REPAIRS)
    if cleaning in ("canonicalize", "whitespace_underscore"):
        replacements["_"] = " "
    if cleaning == "canonicalize":
        replacements[PUNCTUATION_PATTERN] = ""
    steps = [normalizers.Replace(Regex(pattern), text) for pattern, text in replacements.items()]
    lowercase_steps = [normalizers.Lowercase()] if cleaning in ("canonicalize", "lower") else []
    return [normalizers.NFC(), *steps, *lowercase_steps]
