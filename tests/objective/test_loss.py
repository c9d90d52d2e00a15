"""Tests for the contrastive loss, the alpha schedules and the self-paced baselines."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from medkco import alpha_at, contrastive_loss
from medkco.objective.loss import compute_directional_losses
from medkco.objective.self_paced import (
    compute_logarithmic_weights,
    compute_logistic_weights,
    compute_self_paced_loss,
)


def compute_reference_loss(image_to_text, text_to_image, alpha, groups):
    def compute_cross_entropy(logits):
        total_loss = 0
        for query_group, row in zip(groups, logits.tolist(), strict=True):
            normalizer = sum(math.exp(logit) for logit in row)
            positive_log_probabilities = [
                math.log(math.exp(logit) / normalizer)
                for logit, group in zip(row, groups, strict=True)
                if group == query_group
            ]
            total_loss -= sum(positive_log_probabilities) / len(positive_log_probabilities)
        return total_loss / len(groups)

    return (compute_cross_entropy(image_to_text) + alpha * compute_cross_entropy(text_to_image)) / 2


def test_loss_matches_worked_example():
    image_to_text = torch.tensor([[3.0, 1.0], [1.0, 1.0]]).log()  # Diagonal softmax: 3/4, 1/2.
    text_to_image = torch.tensor([[1.0, 4.0], [1.0, 9.0]]).log()  # Diagonal softmax: 1/5, 9/10.
    expected = (-math.log(3 / 8) / 2 + 0.3 * -math.log(9 / 50) / 2) / 2
    assert contrastive_loss(image_to_text, text_to_image, alpha=0.3) == pytest.approx(expected)


@given(
    st.lists(st.sampled_from("abcd"), min_size=1, max_size=7), st.floats(0, 1), st.integers(0, 99)
)
def test_loss_matches_reference_implementation(groups, alpha, seed):
    generator = torch.Generator().manual_seed(seed)
    logits = 5 * torch.randn(2, len(groups), len(groups), generator=generator, dtype=torch.float64)
    expected = compute_reference_loss(*logits, alpha, groups)
    assert contrastive_loss(*logits, alpha, groups).item() == pytest.approx(expected)
    group_ids = torch.tensor([ord(group) for group in groups])
    assert contrastive_loss(*logits, alpha, group_ids).item() == pytest.approx(expected)


def test_default_loss_equals_clip_loss():
    logits = torch.randn(6, 6, generator=torch.Generator().manual_seed(0))
    targets = torch.arange(6)
    expected = (F.cross_entropy(logits, targets) + F.cross_entropy(logits.T, targets)) / 2
    assert contrastive_loss(logits, logits.T) == pytest.approx(expected.item())


def test_zero_alpha_produces_zero_text_to_image_gradient():
    image_to_text, text_to_image = (torch.eye(3, requires_grad=True) for _ in range(2))
    contrastive_loss(image_to_text, text_to_image, alpha=0).backward()
    assert image_to_text.grad.any()
    assert not text_to_image.grad.any()


def test_bfloat16_logits_produce_float32_loss():
    logits = (100 * torch.eye(4)).bfloat16()
    assert contrastive_loss(logits, logits).dtype == torch.float32


def test_rejects_mismatched_shapes():
    with pytest.raises(ValueError, match=r"must have shapes \(2, 2\)"):
        contrastive_loss(torch.zeros(2, 3), torch.zeros(3, 2))
    with pytest.raises(ValueError, match=r"groups must have shape \(2,\)"):
        contrastive_loss(torch.zeros(2, 2), torch.zeros(2, 2), groups=[1])


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", [0, 0.25, 0.5, 0.75, 1]),
        ("cosine", [0, 0.14645, 0.5, 0.85355, 1]),
        ("exponential", [0, 0.01689, 0.07586, 0.28166, 1]),
        ("constant", [1, 1, 1, 1, 1]),
    ],
)
def test_alpha_schedule_matches_expected_values(schedule, expected):
    assert [alpha_at(step, 5, schedule) for step in range(5)] == pytest.approx(expected, abs=1e-5)


def test_self_paced_weights_match_expected_values():
    losses = torch.tensor([0, 0.25, 0.5, 0.9])
    assert compute_logarithmic_weights(losses, 0.5).tolist() == pytest.approx(
        [1, 0.41504, 0, 0], abs=1e-5
    )
    assert compute_logistic_weights(losses, 0.5).tolist() == pytest.approx(
        [1, 0.90315, 0.80327, 0.64472], abs=1e-5
    )


def test_self_paced_weights_are_detached():
    losses = torch.tensor([2.0, 3.0, 6.0], requires_grad=True)  # Normalized: 0, 0.25 and 1.
    compute_self_paced_loss(losses, "log", progress=0).backward()
    assert losses.grad.tolist() == pytest.approx([1 / 1.41504, 0.41504 / 1.41504, 0], abs=1e-5)


@pytest.mark.parametrize("weighting", ["log", "logit"])
def test_weight_of_high_losses_increases_with_progress(weighting):
    losses = torch.linspace(0.1, 4, 48)
    assert (
        compute_self_paced_loss(losses, weighting, 0)
        < compute_self_paced_loss(losses, weighting, 1)
        < losses.mean()
    )
    assert compute_self_paced_loss(torch.full((4,), 3.0), weighting, 0) == pytest.approx(3)


def test_masked_logits_are_excluded_and_unpaired_texts_are_not_queries():
    logits = torch.tensor([[4.0, 100, 2], [1, 3, 100]]).log().requires_grad_()
    negative_mask = torch.tensor([[False, False, True], [True, False, False]])
    image_to_text, text_to_image = compute_directional_losses(
        logits, logits.T, negative_mask=negative_mask
    )
    assert (-image_to_text).exp().tolist() == pytest.approx([4 / (4 + 2), 3 / (3 + 1)])
    assert (-text_to_image).exp().tolist() == pytest.approx([4 / (4 + 1), 1])
    (image_to_text + text_to_image).sum().backward()
    assert (logits.grad == 0).tolist() == [[False, True, False], [False, False, True]]
