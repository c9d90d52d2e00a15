"""Conversion between the libraries' tokenizers and the Rust tokenizer of a model directory."""

import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Regex, Tokenizer, normalizers, processors

from medkco.data.batching.tokens import get_max_tokens
from medkco.errors import InputError
from medkco.files import write_json
from medkco.models.config import TextPadding

PUNCTUATION_PATTERN = "[" + "".join(f"\\{character}" for character in string.punctuation) + "]"

PROBE_TEXTS = (
    "normal",
    "Mild non-proliferative retinopathy, C/D ratio 0.7 (left eye).",
    "No  effusion;\nthe patient's nodule is <5 mm. " * 40,
)


def load_library_tokenizer(name: Path | str, **arguments: Any) -> Any:
    """Return the transformers tokenizer of a directory or Hub id, without running remote code.

    Raises:
        InputError: The tokenizer cannot be loaded, or has no vocabulary.
    """
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, **{**arguments, "trust_remote_code": False}
        )
    except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot load the tokenizer of {name}: {error}") from None
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no vocabulary: its tokenizer files are missing.")
    return tokenizer


def convert_tokenizer(source: Any, max_tokens: int, pad_id: int) -> Tokenizer:
    """Return a Rust tokenizer that equals the transformers tokenizer `source`.

    Args:
        source: A tokenizer with a Rust backend, or a `SiglipTokenizer`.
        max_tokens: The truncation length.
        pad_id: The id with which a batch is padded on the right.

    Raises:
        InputError: `source` is of another class.
    """
    if hasattr(source, "backend_tokenizer"):
        # A copy, because transformers patches methods of its instance.
        tokenizer = Tokenizer.from_str(source.backend_tokenizer.to_str())
    elif isinstance(source, transformers.SiglipTokenizer):
        tokenizer = _convert_siglip_tokenizer(source)
    else:
        raise InputError(f"The tokenizer class {type(source).__name__} has no fast version.")
    tokenizer.enable_truncation(max_tokens)
    tokenizer.enable_padding(pad_id=pad_id)
    return tokenizer


def prepend_normalizers(tokenizer: Tokenizer, steps: Sequence[normalizers.Normalizer]) -> None:
    """Make `tokenizer` apply `steps`, then collapse whitespace, before its own normalizer."""
    whitespace_steps = [normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
    own_steps = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
    tokenizer.normalizer = normalizers.Sequence([*steps, *whitespace_steps, *own_steps])


def verify_tokenizer(
    tokenizer: Tokenizer, encode_text: Callable[[str], list[int]], directory: Path
) -> None:
    """Compare a converted tokenizer with its source on sample texts.

    Args:
        tokenizer: The result of `convert_tokenizer`.
        encode_text: Returns the library's token ids of a text. They may be padded on the right.
        directory: The model's directory, for the error message.

    Raises:
        InputError: The token ids differ.
    """
    assert tokenizer.padding is not None
    for text in PROBE_TEXTS:
        token_ids, expected_ids = tokenizer.encode(text).ids, encode_text(text)
        padding = [tokenizer.padding["pad_id"]] * (len(expected_ids) - len(token_ids))
        if token_ids + padding != expected_ids:
            raise InputError(
                f"The tokenizer of {directory} uses options that are not supported: its fast "
                f"version gives other tokens for {text[:60]!r}."
            )


def save_library_tokenizer(
    tokenizer: Tokenizer, padding: TextPadding | None, output_directory: Path
) -> None:
    """Write `tokenizer` as files from which `AutoTokenizer` gives the same tokens.

    Args:
        tokenizer: A model's tokenizer.
        padding: The padding of its text tower. If None, texts are masked and padded on the right.
        output_directory: The directory to write into.
    """
    assert tokenizer.padding is not None
    pad_id = tokenizer.padding["pad_id"]
    if pad_id not in tokenizer.get_added_tokens_decoder():
        # open_clip pads with "!", which must not become a special token. Its text tower is causal.
        pad_id = tokenizer.encode("").ids[-1]
    is_unmasked = padding and padding.length and not padding.is_masked
    config = {
        # The model's own class would replace the normalizer with its default one.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": get_max_tokens(tokenizer),
        "model_input_names": ["input_ids"] if is_unmasked else ["input_ids", "attention_mask"],
        "pad_token": tokenizer.id_to_token(pad_id),
        "padding_side": padding.side if padding else "right",
    }
    write_json(output_directory / "tokenizer_config.json", config)
    plain_tokenizer = Tokenizer.from_str(tokenizer.to_str())
    plain_tokenizer.no_padding()
    plain_tokenizer.no_truncation()
    plain_tokenizer.save(str(output_directory / "tokenizer.json"))


def _convert_siglip_tokenizer(source: Any) -> Tokenizer:
    # A repository's tokenizer.json is no substitute: it keeps the characters /, < and >.
    from transformers.convert_slow_tokenizer import SpmConverter

    class SiglipConverter(SpmConverter):
        handle_byte_fallback = True

    tokenizer = SiglipConverter(source).converted()
    lowercase_steps = [normalizers.Lowercase()] if source.do_lower_case else []
    punctuation_step = normalizers.Replace(Regex(PUNCTUATION_PATTERN), "")
    prepend_normalizers(tokenizer, [*lowercase_steps, punctuation_step])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=["$A", source.eos_token], special_tokens=[(source.eos_token, source.eos_token_id)]
    )
    return tokenizer
