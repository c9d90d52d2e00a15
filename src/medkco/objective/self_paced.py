"""The self-paced learning baselines CL-log and CL-logit, which down-weight high-loss pairs."""

import math
from typing import Literal

import torch
from torch import Tensor

type SelfPacedWeighting = Literal["log", "logit"]

_INITIAL_THRESHOLD = 0.5
_FINAL_THRESHOLD = 0.99


def compute_self_paced_loss(
    losses: Tensor, weighting: SelfPacedWeighting, progress: Tensor | float
) -> Tensor:
    """Compute the weighted mean of per-pair losses, with no gradient through the weights.

    Args:
        losses: Loss of each pair, shape (pairs,).
        weighting: "log" for logarithmic weights or "logit" for logistic weights.
        progress: Fraction of training completed, in [0, 1]. The loss threshold increases linearly
            with it, so high-loss pairs gain weight during training.

    Returns:
        A scalar with the dtype of `losses`.
    """
    threshold = _INITIAL_THRESHOLD + progress * (_FINAL_THRESHOLD - _INITIAL_THRESHOLD)
    if weighting == "log":
        weights = compute_logarithmic_weights(_normalize_losses(losses.detach()), threshold)
    else:
        chance_level_loss = math.log(len(losses))
        weights = compute_logistic_weights(losses.detach(), threshold * chance_level_loss)
    return (weights * losses).sum() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)


def compute_logarithmic_weights(losses: Tensor, threshold: Tensor | float) -> Tensor:
    """Compute the CL-log weights, `log(loss + 1 - threshold) / log(1 - threshold)`.

    Args:
        losses: Non-negative losses, shape (pairs,).
        threshold: Loss at and above which the weight is 0, in (0, 1).

    Returns:
        Weights with the shape and dtype of `losses`. A loss of 0 has weight 1.
    """
    divisor = (1 - threshold).log() if isinstance(threshold, Tensor) else math.log(1 - threshold)
    return ((losses + 1 - threshold).log() / divisor).clamp(min=0)


def compute_logistic_weights(losses: Tensor, threshold: Tensor | float) -> Tensor:
    """Compute the CL-logit weights, `(1 + exp(-threshold)) / (1 + exp(loss - threshold))`.

    Args:
        losses: Non-negative losses, shape (pairs,).
        threshold: Loss at the inflection point of the sigmoid.

    Returns:
        Weights with the shape and dtype of `losses`. A loss of 0 has weight 1.
    """
    offset = (-threshold).exp() if isinstance(threshold, Tensor) else math.exp(-threshold)
    return (1 + offset) * torch.sigmoid(threshold - losses)


def _normalize_losses(losses: Tensor) -> Tensor:
    """Min-max normalize to [0, 1], so that the lowest-loss pair always has a nonzero weight."""
    min_loss, max_loss = losses.aminmax()
    return (losses - min_loss) / (max_loss - min_loss).clamp(min=1e-6)
