import pytest

from medkco.training.optimizer import compute_learning_rate_factor


def test_learning_rate_has_linear_warmup_and_cosine_decay():
    factors = [
        compute_learning_rate_factor(step, step_count=6, warmup_step_count=2) for step in range(6)
    ]
    assert factors == pytest.approx([0.5, 1, 1, 0.85355, 0.5, 0.14645], abs=1e-5)
