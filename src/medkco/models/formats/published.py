"""Detection and loading of models in the formats of transformers and open_clip."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
from tokenizers import Tokenizer

from medkco.errors import InputError
from medkco.files import read_json
from medkco.models.config import Library, ModelConfig
from medkco.models.dual_encoder import DualEncoder
from medkco.models.global_state import silence_transformers
from medkco.models.towers.factory import build_towers, check_library_is_installed

TRANSFORMERS_CONFIG_FILE, OPEN_CLIP_CONFIG_FILE = CONFIG_FILES = (
    "config.json",
    "open_clip_config.json",
)
# Where an open_clip export has the config of a Hugging Face text tower.
TEXT_ENCODER_DIRECTORY = "text_encoder"
PREPROCESSING_FILES = (
    f"{TEXT_ENCODER_DIRECTORY}/config.json",
    *("preprocessor_config.json", "processor_config.json", "tokenizer*", "vocab.*", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json", "spiece.model", "sentencepiece*.model"),
)
# Alternative sets of file name patterns, in order of preference.
WEIGHT_FILES = {
    "transformers": (
        ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
        ("pytorch_model*.bin", "pytorch_model.bin.index.json"),
    ),
    "open_clip": (
        ("open_clip_model.safetensors",),
        ("open_clip_pytorch_model.safetensors",),
        ("open_clip_pytorch_model.bin",),
        ("*.safetensors",),
        ("*.bin", "*.pth"),
    ),
}
_MODEL_TYPES = ("clip", "siglip", "siglip2")


def detect_library(directory: Path) -> Library | None:
    """Return the library whose image-text model is in `directory`, or None if there is none."""
    if _read_model_type(directory) in _MODEL_TYPES:
        return "transformers"
    return "open_clip" if (directory / OPEN_CLIP_CONFIG_FILE).is_file() else None


def describe_unsupported_model(directory: Path) -> str:
    """Return a clause that explains why `detect_library` finds no model in `directory`."""
    if model_type := _read_model_type(directory):
        return (
            f"its transformers model type is '{model_type}'. Supported are "
            f"{', '.join(_MODEL_TYPES)} and open_clip models."
        )
    return "it has no config of a transformers or open_clip image-text model."


def list_weight_files(directory: Path) -> list[Path]:
    """Return the weight files of the published model in `directory`, if it has any."""
    for patterns in WEIGHT_FILES[str(detect_library(directory))]:
        if paths := sorted(path for pattern in patterns for path in directory.glob(pattern)):
            return paths
    return []


def list_model_files(directory: Path) -> list[Path]:
    """Return the config, preprocessing and weight files of the published model in `directory`."""
    is_open_clip = detect_library(directory) == "open_clip"
    patterns = (CONFIG_FILES[is_open_clip], *PREPROCESSING_FILES)
    paths = {path for pattern in patterns for path in directory.glob(pattern)}
    return [*sorted(paths), *list_weight_files(directory)]


@silence_transformers()
def read_model_config(directory: Path) -> ModelConfig:
    """Describe the published model in `directory`, with frozen towers, without reading weights.

    Raises:
        InputError: The model is invalid or unsupported, or its library is not installed.
    """
    return _import_reader(detect_library(directory)).read_model_config(directory)


@silence_transformers()
def read_tokenizer(directory: Path) -> Tokenizer:
    """Return the tokenizer of the published model in `directory`, or raise `InputError`."""
    return _import_reader(detect_library(directory)).read_tokenizer(directory)


@silence_transformers()
def load_network(directory: Path, config: ModelConfig) -> DualEncoder:
    """Load the published model in `directory`, whose config is `config`, on the CPU.

    Raises:
        InputError: The weights are missing, are unreadable or do not match the config.
    """
    if not list_weight_files(directory):
        raise InputError(f"{directory} has the config of a model, but no weights.")
    image_encoder, text_encoder, logit_scale, logit_bias = _import_reader(
        config.image.library
    ).load_encoders(directory, config)
    towers = build_towers(config, image_encoder=image_encoder, text_encoder=text_encoder)
    network = DualEncoder(config, *towers, logit_bias=logit_bias)
    torch.nn.init.constant_(network.log_scale, logit_scale)
    return network


def _import_reader(library: Library | None) -> ModuleType:
    check_library_is_installed(library)
    return import_module(f"medkco.models.formats.{library}_import")


def _read_model_type(directory: Path) -> object:
    path = directory / TRANSFORMERS_CONFIG_FILE
    return read_json(path).get("model_type") if path.is_file() else None
