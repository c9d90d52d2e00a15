import torch

from medkco.data.batching.static_tokens import (
    build_packed_tokens,
    build_padded_tokens,
    pad_to_length_bucket,
    round_up_to_bucket,
)
from medkco.data.batching.tokens import Tokens

TOKENS = Tokens(torch.tensor([[1, 2, 0, 0], [3, 4, 5, 6], [7, 8, 9, 0]]), (2, 4, 3))


def test_buckets_keep_the_leading_bits():
    assert [round_up_to_bucket(value) for value in (1, 2, 3, 32, 33)] == [1, 2, 4, 32, 64]
    assert [round_up_to_bucket(value, 3) for value in (7, 9, 15, 33, 40)] == [7, 10, 16, 40, 40]


def test_length_bucket_does_not_exceed_the_truncation_length():
    assert pad_to_length_bucket(TOKENS, 256, 0).ids.shape == (3, 32)
    assert pad_to_length_bucket(TOKENS, 6, 99).ids[1].tolist() == [3, 4, 5, 6, 99, 99]


def test_packing_fills_the_first_row_with_capacity():
    packed = build_packed_tokens(TOKENS, text_count=4, row_length=6)
    assert packed.ids.tolist() == [[3, 4, 5, 6, 1, 2], [7, 8, 9, 0, 0, 0]]
    assert packed.position_ids.tolist() == [[0, 1, 2, 3, 0, 1], [0, 1, 2, 0, 0, 0]]
    assert packed.segment_ids.tolist() == [[1, 1, 1, 1, 0, 0], [2, 2, 2, -1, -1, -1]]
    unpacked_ids = packed.ids.flatten()[packed.token_indices] * packed.attention_mask
    assert unpacked_ids.tolist() == [*TOKENS.ids.tolist(), [1, 2, 0, 0]]


def test_padding_repeats_the_first_text():
    padded = build_padded_tokens(TOKENS, text_count=6)
    assert padded.ids[:, 0].tolist() == [1, 3, 7, 1]
    assert padded.attention_mask.sum(dim=1).tolist() == [2, 4, 3, 2]
    assert padded.row_indices.tolist() == [0, 1, 2, 0, 0, 0]
