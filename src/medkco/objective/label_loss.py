"""The sigmoid loss, which scores each image against each label independently."""

import torch.nn.functional as F
from torch import Tensor


def compute_label_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted binary cross-entropy, averaged over the targets that are known.

    Args:
        logits: Log-odds, shape (images, labels).
        targets: 1 for a present label and 0 otherwise, with the shape and dtype of `logits`.
        weights: The weight of each term, with the same shape. It is 0 for an unknown target.

    Returns:
        A scalar, which is 0 if no target is known.
    """
    loss_sum = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return loss_sum / weights.count_nonzero().clamp(min=1)
