"""Tokenization of texts into padded tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor


class Tokens(NamedTuple):
    """A batch of tokenized texts.

    Attributes:
        ids: Token ids, int64 of shape (texts, max length), padded on the right.
        lengths: Length of each text without padding. These are Python integers, so that reading
            them does not synchronize with the device.
    """

    ids: Tensor
    lengths: tuple[int, ...]

    def slice_rows(self, row_slice: slice) -> "Tokens":
        """Return the texts in `row_slice`, with the padded length unchanged."""
        return Tokens(self.ids[row_slice], self.lengths[row_slice])

    def select_rows(self, indices: list[int]) -> "Tokens":
        """Return the texts at `indices`, with the padded length unchanged."""
        return Tokens(self.ids[indices], tuple(self.lengths[index] for index in indices))

    def list_ids(self) -> list[list[int]]:
        """Return the token ids of each text, without padding."""
        return [ids[:length] for ids, length in zip(self.ids.tolist(), self.lengths, strict=True)]

    def to(self, device: torch.device) -> "Tokens":
        """Return the texts with `ids` on `device`, like `Tensor.to`."""
        return Tokens(self.ids.to(device), self.lengths)

    def split_rows(self, chunk_size: int) -> list["Tokens"]:
        """Split the batch into consecutive chunks of at most `chunk_size` texts."""
        chunk_starts = range(0, len(self.ids), chunk_size)
        return [self.slice_rows(slice(start, start + chunk_size)) for start in chunk_starts]


def tokenize_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> Tokens:
    """Tokenize a batch of texts.

    Args:
        tokenizer: A tokenizer with padding and truncation enabled.
        texts: The texts.

    Returns:
        The tokens, on the CPU.
    """
    encodings = tokenizer.encode_batch_fast(list(texts))
    token_ids = np.array([encoding.ids for encoding in encodings], dtype=np.int64)
    lengths = tuple(sum(encoding.attention_mask) for encoding in encodings)
    return Tokens(torch.from_numpy(token_ids), lengths)


def get_max_tokens(tokenizer: Tokenizer) -> int:
    """Return the truncation length of `tokenizer`, which must have truncation enabled."""
    assert tokenizer.truncation is not None
    return tokenizer.truncation["max_length"]
