"""Detection of texts that a tokenizer reduces to its unknown token, such as [UNK]."""

from collections.abc import Callable, Sequence

from tokenizers import Encoding, Tokenizer

from medkco.errors import InputError, format_bullet_list

_MAX_UNKNOWN_FRACTION = 0.5
_CHUNK_SIZE = 1024
_EXCERPT_LENGTH = 40
# A private-use character, which no vocabulary has.
_UNASSIGNED_CHARACTER = "\U0010fffd"
_REMEDY = (
    "Translate or remove them, or train with a model.text_encoder for their language, such as "
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
)


def check_text_coverage(
    tokenizer: Tokenizer, texts: Sequence[str], get_location: Callable[[int], str] | None = None
) -> None:
    """Check that the vocabulary covers more than half of the characters of each text.

    Args:
        tokenizer: The text tower's tokenizer.
        texts: The texts.
        get_location: Maps an index of `texts` to its location, such as a row, for the message.

    Raises:
        InputError: It lists the texts that are not covered.
    """
    fractions = compute_unknown_fractions(tokenizer, texts)
    descriptions = [
        (f"{get_location(index)}: " if get_location else "") + repr(texts[index][:_EXCERPT_LENGTH])
        for index, fraction in fractions.items()
        if fraction >= _MAX_UNKNOWN_FRACTION
    ]
    if descriptions:
        raise InputError(
            "At least half of each of these texts is outside the text encoder's vocabulary, and "
            f"becomes its unknown token:\n{format_bullet_list(descriptions, limit=10)}\n{_REMEDY}"
        )


def check_label_coverage(tokenizer: Tokenizer, labels: Sequence[str]) -> None:
    """Apply `check_text_coverage` to `labels`, and check that their tokens distinguish them.

    Raises:
        InputError: A label is not covered, or two labels differ only in unknown tokens.
    """
    check_text_coverage(tokenizer, labels)
    labels_by_ids: dict[tuple[int, ...], str] = {}
    for index in compute_unknown_fractions(tokenizer, labels):
        label = labels[index]
        other_label = labels_by_ids.setdefault(tuple(tokenizer.encode(label).ids), label)
        if other_label.casefold().split() != label.casefold().split():
            raise InputError(
                f"The labels {other_label!r} and {label!r} differ only in characters outside the "
                f"text encoder's vocabulary, so they have the same tokens. {_REMEDY}"
            )


def compute_unknown_fractions(tokenizer: Tokenizer, texts: Sequence[str]) -> dict[int, float]:
    """Compute the fraction of each text's characters that `tokenizer` maps to its unknown token.

    Returns:
        The fraction by index of `texts`, only for those above 0. Truncated tokens do not count.
    """
    # A Unigram model has no attribute for its unknown token. A byte-level model has no such token.
    probe_tokens = tokenizer.model.tokenize(_UNASSIGNED_CHARACTER)
    if len(probe_tokens) != 1:
        return {}
    unknown_id, fractions = probe_tokens[0].id, {}
    for start in range(0, len(texts), _CHUNK_SIZE):
        encodings = tokenizer.encode_batch(list(texts[start : start + _CHUNK_SIZE]))
        for index, encoding in enumerate(encodings, start):
            if unknown_id in encoding.ids and (fraction := _measure_token(encoding, unknown_id)):
                fractions[index] = fraction
    return fractions


def _measure_token(encoding: Encoding, token_id: int) -> float:
    """Return the fraction of the characters that have `token_id`. Padding has no characters."""
    ids_by_offset: dict[int, int] = {}
    # A word-start marker can have the offsets of the character that follows it.
    for current_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
        ids_by_offset.update(dict.fromkeys(range(start, end), current_id))
    return list(ids_by_offset.values()).count(token_id) / max(1, len(ids_by_offset))
