"""Tests for the chunked FILIP similarity."""

import pytest
import torch
import torch.nn.functional as F

from medkco.objective import similarity
from medkco.objective.similarity import compute_filip_similarity

TEXT_LENGTHS = [6, 1, 3, 4]


def compute_reference_similarity(patches, tokens):
    products = [
        [
            image_patches @ text_tokens[:length].T
            for text_tokens, length in zip(tokens, TEXT_LENGTHS, strict=True)
        ]
        for image_patches in patches
    ]

    def reduce_products(max_dim):
        rows = [[matrix.max(max_dim).values.mean() for matrix in row] for row in products]
        return torch.stack([torch.stack(row) for row in rows])

    return reduce_products(max_dim=1), reduce_products(max_dim=0).T


def make_features(dtype):
    generator = torch.Generator().manual_seed(0)
    patches = F.normalize(torch.randn(5, 7, 8, generator=generator), dim=2)
    tokens = F.normalize(torch.randn(4, 6, 8, generator=generator), dim=2)
    tokens[torch.arange(6) >= torch.tensor(TEXT_LENGTHS)[:, None]] = 0
    return patches.to(dtype).requires_grad_(), tokens.to(dtype).requires_grad_()


@pytest.mark.parametrize("max_product_count", [1, 130, 400, 2**24])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@pytest.mark.parametrize("max_index_count", [0, 2**26])
def test_filip_values_and_gradients_match_reference(
    monkeypatch, max_product_count, max_index_count, dtype, tolerance
):
    monkeypatch.setattr(similarity, "_MAX_STORED_INDEX_COUNT", max_index_count)
    monkeypatch.setattr(similarity, "_MAX_PRODUCTS_PER_CHUNK", max_product_count)
    output_weights = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(1))

    def compute_outputs_and_gradients(similarity_function, inputs):
        image_to_text, text_to_image = similarity_function(*inputs)
        loss = (image_to_text * output_weights[0]).sum() + (
            text_to_image.T * output_weights[1]
        ).sum()
        gradients = torch.autograd.grad(loss, inputs)
        return [tensor.double() for tensor in (image_to_text, text_to_image, *gradients)]

    expected = compute_outputs_and_gradients(
        compute_reference_similarity, make_features(torch.float64)
    )
    actual = compute_outputs_and_gradients(compute_filip_similarity, make_features(dtype))
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    assert not torch.allclose(actual[0], actual[1].T)


def test_filip_excludes_padding_from_maximum():
    patch, token_and_padding = torch.tensor([[[1.0, 0]]]), torch.tensor([[[-1.0, 0], [0, 0]]])
    similarities = compute_filip_similarity(patch, token_and_padding)
    assert [scores.item() for scores in similarities] == [-1, -1]


@pytest.mark.parametrize(("max_index_count", "max_fraction"), [(2**26, 1 / 4), (2**14, 1 / 10)])
def test_filip_chunking_bounds_peak_memory(monkeypatch, max_index_count, max_fraction):
    monkeypatch.setattr(similarity, "_MAX_STORED_INDEX_COUNT", max_index_count)
    monkeypatch.setattr(similarity, "_MAX_PRODUCTS_PER_CHUNK", 2**14)
    patches, tokens = (torch.randn(16, 64, 4, requires_grad=True) for _ in range(2))
    with torch.profiler.profile(profile_memory=True) as profile:
        sum(scores.sum() for scores in compute_filip_similarity(patches, tokens)).backward()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    allocated_bytes = torch.tensor([event.self_cpu_memory_usage for event in events]).cumsum(0)
    unchunked_bytes = 16 * 16 * 64 * 64 * 4
    assert 0 < allocated_bytes.max() < max_fraction * unchunked_bytes
