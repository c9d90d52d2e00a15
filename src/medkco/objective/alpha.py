"""Schedules for alpha, the weight of the text-to-image term of the contrastive loss."""

import math
from collections.abc import Callable
from typing import Literal

AlphaSchedule = Literal["linear", "cosine", "exponential", "constant"]

_EXPONENTIAL_RATE = 5
_SCHEDULES: dict[AlphaSchedule, Callable[[float], float]] = {
    "linear": lambda progress: progress,
    "cosine": lambda progress: (1 - math.cos(math.pi * progress)) / 2,
    "exponential": lambda progress: (
        math.expm1(_EXPONENTIAL_RATE * progress) / math.expm1(_EXPONENTIAL_RATE)
    ),
    "constant": lambda progress: 1.0,
}


def alpha_at(step: int, steps: int, schedule: AlphaSchedule = "linear") -> float:
    """Compute the weight of the text-to-image loss at a training step.

    Args:
        step: Zero-based training step.
        steps: Total number of training steps.
        schedule: "linear", "cosine" and "exponential" increase from 0 at the first step to 1 at
            the last. "constant" is always 1, which gives CLIP's symmetric loss.

    Returns:
        Alpha, in [0, 1].

    Raises:
        KeyError: If `schedule` is unknown.
    """
    return compute_alpha(compute_progress(step, steps), schedule)


def compute_alpha(progress: float, schedule: AlphaSchedule) -> float:
    """Evaluate `schedule` at `progress`, the completed fraction of training in [0, 1]."""
    return _SCHEDULES[schedule](progress)


def compute_progress(step: int, step_count: int) -> float:
    """Map the zero-based `step` linearly to [0, 1], with 1 at the last of `step_count` steps."""
    return min(step / (step_count - 1), 1.0) if step_count > 1 else 1.0
