"""Loading of transformers text encoders and their tokenizers."""

import json
import pickle
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import nn

from medkco.errors import InputError
from medkco.models.config import TextTowerConfig, strip_local_path
from medkco.models.global_state import preserve_random_state, silence_transformers
from medkco.models.towers.sources import convert_encoder_error, resolve_encoder_source
from medkco.progress import print_notice

# Hub revisions with safetensors weights, for models whose main branch has only a pickle file.
_SAFETENSORS_REVISIONS = {
    "emilyalsentzer/Bio_ClinicalBERT": "587607fe30b99405d51a27a47254de2b66763a8f",
}
_LOAD_ERRORS = (OSError, RuntimeError, ValueError, pickle.UnpicklingError)
# The relative change of a hidden state that counts as rounding.
_PADDING_TOLERANCE = 1e-3


def load_encoder_and_tokenizer(
    name: str, *, pretrained: bool, max_tokens: int
) -> tuple[nn.Module, TextTowerConfig, Tokenizer]:
    """Load a text encoder and a tokenizer whose every output the encoder accepts.

    Tokens without an embedding get a random one.

    Args:
        name: A Hugging Face Hub id, or a directory saved by transformers.
        pretrained: Load the published weights instead of initializing randomly.
        max_tokens: The truncation length. The encoder's own limit applies if it is lower.

    Returns:
        The results of `load_text_encoder`, and the tokenizer.

    Raises:
        InputError: As for `load_text_encoder` and `load_tokenizer`.
    """
    encoder, config = load_text_encoder(name, pretrained=pretrained)
    tokenizer = load_tokenizer(name, min(max_tokens, _count_positions(encoder) or max_tokens))
    return encoder, _add_token_embeddings(encoder, config, tokenizer), tokenizer


@silence_transformers()  # It would list the pretraining heads, which are discarded intentionally.
def load_text_encoder(name: str, *, pretrained: bool) -> tuple[nn.Module, TextTowerConfig]:
    """Load a transformers encoder without its task head, and check that it encodes tokens.

    Args:
        name: A Hugging Face Hub id, or a directory saved by transformers.
        pretrained: Load the published weights instead of initializing randomly.

    Returns:
        The float32 encoder, and the config that rebuilds it.

    Raises:
        InputError: The model cannot be loaded or rebuilt, is not a text encoder, has missing
            weights, or has outputs that depend on padding.
    """
    name = resolve_encoder_source(name, "model.text_encoder")
    with convert_encoder_error(f"Cannot load the text encoder '{name}'"):
        encoder_config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not hasattr(encoder_config, "hidden_size"):
            raise ValueError("its config has no hidden_size, so it is not a plain text encoder.")
        config = TextTowerConfig(
            origin=strip_local_path(name), architecture=_serialize_config(encoder_config)
        )
        encoder = (
            _load_pretrained_encoder(name, encoder_config)
            if pretrained
            else build_text_encoder(config)
        )
    with convert_encoder_error(f"'{name}' ({encoder_config.model_type}) is no usable text encoder"):
        _check_token_features(encoder)
    return encoder, config


@silence_transformers()
def build_text_encoder(config: TextTowerConfig) -> nn.Module:
    """Return the float32 encoder that `config` describes, with randomly initialized weights."""
    encoder_config = transformers.AutoConfig.for_model(**config.architecture)
    model = transformers.AutoModel.from_config(
        encoder_config, dtype=torch.float32, trust_remote_code=False
    )
    return _extract_encoder(model)


@silence_transformers()
def load_tokenizer(name: str, max_tokens: int) -> Tokenizer:
    """Load a text encoder's Rust tokenizer, which is fast and saves its settings in one file.

    Args:
        name: A Hugging Face Hub id, or a directory saved by transformers.
        max_tokens: The truncation length. The tokenizer's own limit applies if it is lower.

    Returns:
        The tokenizer, with truncation and right padding enabled.

    Raises:
        InputError: The tokenizer cannot be loaded or saved, or has no vocabulary.
    """
    name = resolve_encoder_source(name, "model.text_encoder")
    with convert_encoder_error(f"Cannot load the tokenizer of '{name}'"):
        wrapper = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not hasattr(wrapper, "backend_tokenizer"):
        raise InputError(f"'{name}' has no fast tokenizer, which a model directory requires.")
    tokenizer = wrapper.backend_tokenizer
    if tokenizer.get_vocab_size() <= len(wrapper.all_special_ids):
        raise InputError(f"'{name}' has no vocabulary: its tokenizer files are missing.")
    with convert_encoder_error(f"The tokenizer of '{name}' cannot be saved in a model directory"):
        tokenizer.to_str()  # Fails for a component that is written in Python.
    tokenizer.enable_truncation(min(max_tokens, wrapper.model_max_length))
    tokenizer.enable_padding(pad_id=wrapper.pad_token_id or 0)
    return tokenizer


def _serialize_config(encoder_config: Any) -> dict[str, Any]:
    """Return the config as a saved model has it, so that saving and loading cannot fail later."""
    architecture = encoder_config.to_dict()
    architecture.pop("_name_or_path", None)
    try:
        architecture = json.loads(json.dumps(architecture, allow_nan=False))
        transformers.AutoConfig.for_model(**architecture)
    except (TypeError, ValueError) as error:
        raise ValueError(f"a model directory cannot store its config as JSON ({error}).") from None
    return architecture


def _load_pretrained_encoder(name: str, encoder_config: Any) -> nn.Module:
    model, loading_info = _load_pretrained_model(name, encoder_config)
    tensors = model.state_dict(keep_vars=True)
    encoder = _extract_encoder(model)
    encoder_tensor_ids = set(map(id, encoder.state_dict(keep_vars=True).values()))
    missing_keys = [
        key
        for key in loading_info["missing_keys"]
        if id(tensors.get(key)) in encoder_tensor_ids and not key.startswith("pooler")
    ]
    if missing_keys:
        raise InputError(
            f"The text encoder '{name}' is missing {len(missing_keys)} of its weights, such as "
            f"{min(missing_keys)}."
        )
    return encoder


def _load_pretrained_model(name: str, encoder_config: Any) -> tuple[Any, dict[str, Any]]:
    """Return the model and its loading info, from safetensors if PyTorch rejects its pickle."""
    load_model = partial(
        transformers.AutoModel.from_pretrained,
        name,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
    )
    # Recent PyTorch versions reject the non-zip format that versions before 1.6 wrote.
    with suppress(pickle.UnpicklingError):
        return load_model(config=encoder_config)
    # The retries omit `encoder_config`, because it can tie cache lookups to the main branch.
    if name in _SAFETENSORS_REVISIONS:
        with suppress(*_LOAD_ERRORS):
            return load_model(revision=_SAFETENSORS_REVISIONS[name])
    if not Path(name).is_dir():
        # transformers then looks for a pull request with converted weights on the Hub.
        with suppress(*_LOAD_ERRORS):
            return load_model(use_safetensors=True)
    raise ValueError(
        f"PyTorch {torch.__version__} cannot safely load its pytorch_model.bin, which is corrupt, "
        "contains objects other than weights, or has the format of PyTorch before 1.6, and no "
        "safetensors version was found. Convert it to model.safetensors (load it with an older "
        "PyTorch and call save_pretrained), then set model.text_encoder to that directory."
    )


def _extract_encoder(model: Any) -> nn.Module:
    """Remove the pooler and the decoder, which the tower does not use."""
    # A pooler that is a single layer must stay: such models call it unconditionally.
    if isinstance(pooler := getattr(model, "pooler", None), nn.Module) and list(pooler.children()):
        model.pooler = None
    # The config of an encoder-only T5 denies having a decoder, but `AutoModel` builds one.
    has_decoder = model.config.is_encoder_decoder or hasattr(model, "decoder")
    return model.get_encoder() if has_decoder and hasattr(model, "encoder") else model


@torch.no_grad()
@preserve_random_state()
def _check_token_features(encoder: Any) -> None:
    """Encode one text with and without padding, and raise an exception if the results differ."""
    if (input_name := encoder.main_input_name) != "input_ids":
        raise ValueError(f"its input is {input_name}, not tokens.")
    was_training, token_ids = encoder.training, torch.arange(2, 10)[None]
    encoder.eval()
    padded_states, states = (
        encoder(
            input_ids=ids,
            attention_mask=(torch.arange(ids.shape[1]) < 5).long()[None],
            output_hidden_states=True,
        ).hidden_states[-1]
        for ids in (token_ids, token_ids[:, :5])
    )
    encoder.train(was_training)
    if states.shape != (1, 5, encoder.config.hidden_size):
        raise ValueError("it does not return one hidden state of hidden_size values per token.")
    if (padded_states[:, :5] - states).norm() > _PADDING_TOLERANCE * states.norm():
        raise ValueError(
            "padding changes its output, so a text's embedding would depend on the other texts "
            "of its batch."
        )


def _count_positions(encoder: Any) -> int | None:
    """Return the maximum token count of a text, or None if the encoder has no limit."""
    position_count = getattr(encoder.config, "max_position_embeddings", None) or -1
    if position_count < 0:
        return None
    # RoBERTa and its derivatives number the positions from the padding index plus one.
    embeddings = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(embeddings, "padding_idx", None)
    return position_count if padding_index is None else position_count - padding_index - 1


@silence_transformers()
def _add_token_embeddings(
    encoder: Any, config: TextTowerConfig, tokenizer: Tokenizer
) -> TextTowerConfig:
    """Give `encoder` an embedding for every id of `tokenizer`, and return its updated `config`."""
    token_count = max(tokenizer.get_vocab().values()) + 1
    missing_count = token_count - getattr(encoder.config, "vocab_size", token_count)
    if missing_count <= 0:
        return config
    print_notice(
        f"The text encoder has no embedding for {missing_count:,} of its tokenizer's tokens. "
        "These are initialized randomly."
    )
    with convert_encoder_error(f"Cannot add token embeddings to '{config.origin}'"):
        # With `mean_resizing`, a frozen encoder could not distinguish the new tokens.
        encoder.resize_token_embeddings(token_count, mean_resizing=False)
    architecture = config.architecture | {"vocab_size": token_count}
    return config.model_copy(update={"architecture": architecture})
