"""Layouts of tokenized texts whose shapes come from a few buckets."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from medkco.data.batching.tokens import Tokens

_MIN_TEXT_LENGTH = 32
# torch.compile specializes on a dimension of size 1.
_MIN_ROW_COUNT = 2
# The row counts are 2 to 8, 10, 12, 14, 16, 20 and so on, so rounding adds less than 25%.
_PACKED_ROW_COUNT_BITS = 3


class PackedTokens(NamedTuple):
    """Texts that share rows of a fixed length, for an encoder that accepts a block-diagonal mask.

    Attributes:
        ids: Token ids, int64 of shape (rows, row length).
        position_ids: The position of each token in its text, with the same shape.
        segment_ids: The text of each token, or -1 at padding, with the same shape.
        token_indices: The index into the flattened `ids` of each text's tokens, int64 of shape
            (texts, length).
        attention_mask: Bool of shape (texts, length), False where `token_indices` is padding.
    """

    ids: Tensor
    position_ids: Tensor
    segment_ids: Tensor
    token_indices: Tensor
    attention_mask: Tensor


class PaddedTokens(NamedTuple):
    """One text per row, for any encoder.

    Attributes:
        ids: Token ids, int64 of shape (rows, length), padded on the right.
        attention_mask: Bool with the same shape, False at padding.
        row_indices: The row of each text, int64 of shape (texts,).
    """

    ids: Tensor
    attention_mask: Tensor
    row_indices: Tensor


class HostTokens(NamedTuple):
    """Texts whose features are cached. A loader leaves arrays on the host, where the lookup runs.

    Attributes:
        ids: Token ids of shape (texts, length), padded on the right.
        lengths: The length of each text without padding, shape (texts,).
    """

    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]


def round_up_to_bucket(value: int, significant_bit_count: int = 1) -> int:
    """Round `value` up to `significant_bit_count` leading bits. One bit gives a power of two."""
    bucket_width = 1 << max(0, value.bit_length() - significant_bit_count)
    return -(-value // bucket_width) * bucket_width


def pad_to_length_bucket(tokens: Tokens, max_length: int, pad_id: int) -> Tokens:
    """Pad `tokens` with `pad_id` to a power of two, or to `max_length` if that is smaller."""
    length = tokens.ids.shape[1]
    bucket_length = min(round_up_to_bucket(max(length, _MIN_TEXT_LENGTH)), max_length)
    return Tokens(F.pad(tokens.ids, (0, bucket_length - length), value=pad_id), tokens.lengths)


def build_packed_tokens(tokens: Tokens, text_count: int, row_length: int) -> PackedTokens:
    """Pack texts into rows by first-fit decreasing.

    Args:
        tokens: The texts, on the CPU.
        text_count: The number of texts in the result. The additional ones refer to the tokens of
            the first text, so they are not encoded.
        row_length: The capacity of a row, which is at least the padded length of `tokens`.

    Returns:
        The texts in their original order, with a bucketed number of rows.
    """
    lengths = np.array(tokens.lengths)
    row_sizes, start_indices = np.zeros_like(lengths), np.zeros_like(lengths)
    for text_index in np.argsort(-lengths, kind="stable"):
        row_index = np.argmax(row_sizes + lengths[text_index] <= row_length)
        start_indices[text_index] = row_index * row_length + row_sizes[row_index]
        row_sizes[row_index] += lengths[text_index]
    row_count = max(int(np.count_nonzero(row_sizes)), _MIN_ROW_COUNT)
    slot_count = round_up_to_bucket(row_count, _PACKED_ROW_COUNT_BITS) * row_length
    positions = np.arange(tokens.ids.shape[1], dtype=np.int64)
    attention_mask = positions < lengths[:, None]
    # Masked indices are spread out, because the backward pass adds to them atomically.
    token_indices = (start_indices[:, None] + positions) % slot_count
    text_indices, position_ids = np.nonzero(attention_mask)

    def scatter_to_rows(values: NDArray[np.integer], fill_value: int) -> Tensor:
        slots = np.full(slot_count, fill_value, np.int64)
        slots[token_indices[attention_mask]] = values
        return torch.from_numpy(slots.reshape(-1, row_length))

    source_indices = _build_source_indices(len(lengths), text_count)
    return PackedTokens(
        ids=scatter_to_rows(tokens.ids.numpy()[attention_mask], 0),
        position_ids=scatter_to_rows(position_ids, 0),
        segment_ids=scatter_to_rows(text_indices, -1),
        token_indices=torch.from_numpy(token_indices[source_indices]),
        attention_mask=torch.from_numpy(attention_mask[source_indices]),
    )


def build_padded_tokens(tokens: Tokens, text_count: int) -> PaddedTokens:
    """Repeat the first of `tokens` up to a bucketed number of rows, and to `text_count` texts."""
    unique_count = len(tokens.ids)
    row_count = max(min(round_up_to_bucket(unique_count), text_count), _MIN_ROW_COUNT)
    ids, lengths = build_host_tokens(tokens, row_count)
    return PaddedTokens(
        ids=torch.from_numpy(ids),
        attention_mask=torch.from_numpy(np.arange(ids.shape[1]) < lengths[:, None]),
        row_indices=torch.from_numpy(_build_source_indices(unique_count, text_count)),
    )


def build_host_tokens(tokens: Tokens, text_count: int) -> HostTokens:
    """Repeat the first of `tokens` up to `text_count` texts."""
    source_indices = _build_source_indices(len(tokens.ids), text_count)
    return HostTokens(tokens.ids.numpy()[source_indices], np.array(tokens.lengths)[source_indices])


def _build_source_indices(unique_count: int, total_count: int) -> NDArray[np.int64]:
    """Return 0 to `unique_count` - 1, followed by zeros up to the length `total_count`."""
    return np.pad(np.arange(unique_count, dtype=np.int64), (0, total_count - unique_count))
