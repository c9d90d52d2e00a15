"""The self-paced asymmetric contrastive loss.

    loss = (image_to_text_loss + alpha * text_to_image_loss) / 2

Each term is a cross-entropy over the batch. Medical images are similar to each other while their
texts differ, so image-to-text matching can be learned early, when text-to-image matching is still
noisy. Alpha therefore increases from 0 to 1 during training: see `alpha_at`.
"""

import math
from collections.abc import Hashable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

type Groups = Tensor | Sequence[Hashable] | None


def contrastive_loss(
    image_to_text: Tensor, text_to_image: Tensor, alpha: float = 1.0, groups: Groups = None
) -> Tensor:
    """Compute the mean asymmetric contrastive loss of a batch of image-text pairs.

    Args:
        image_to_text: Logits with one row per image, shape (pairs, pairs). Matching pairs are on
            the diagonal.
        text_to_image: Logits with one row per text, shape (pairs, pairs).
        alpha: Weight of the text-to-image term. 1 gives CLIP's loss.
        groups: Group of each pair, as a tensor of shape (pairs,) or a sequence of hashable values.
            Pairs in one group are positives for each other. By default, no pairs are grouped.

    Returns:
        A scalar: float64 for float64 logits, and float32 otherwise.

    Raises:
        ValueError: If the shapes of the logits or of `groups` do not match.
    """
    image_to_text_loss, text_to_image_loss = compute_directional_losses(
        image_to_text, text_to_image, groups
    )
    return combine_losses(image_to_text_loss, text_to_image_loss, alpha).mean()


def combine_losses(
    image_to_text_loss: Tensor, text_to_image_loss: Tensor, alpha: Tensor | float
) -> Tensor:
    """Return `(image_to_text_loss + alpha * text_to_image_loss) / 2`, elementwise."""
    return (image_to_text_loss + alpha * text_to_image_loss) / 2


def compute_directional_losses(
    image_to_text: Tensor,
    text_to_image: Tensor,
    groups: Groups = None,
    negative_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Compute each pair's cross-entropy in both directions.

    With `negative_mask`, the paired texts may be followed by unpaired texts, which are negatives
    only and never queries.

    Args:
        image_to_text: Logits, shape (pairs, texts).
        text_to_image: Logits, shape (texts, pairs).
        groups: Group of each pair, as in `contrastive_loss`.
        negative_mask: Bool of shape (pairs, texts), True where a text is a valid negative for an
            image. Logits that are neither positives nor valid negatives are excluded from the
            softmax. By default, none is excluded.

    Returns:
        The image-to-text and text-to-image losses, each of shape (pairs,): float64 for float64
        logits, and float32 otherwise.

    Raises:
        ValueError: If the shapes of the logits or of `groups` do not match.
    """
    pair_count = len(image_to_text)
    text_count = pair_count if negative_mask is None else negative_mask.shape[1]
    if not image_to_text.shape == text_to_image.T.shape == (pair_count, text_count):
        raise ValueError(
            f"image_to_text and text_to_image must have shapes {pair_count, text_count} and "
            f"{text_count, pair_count}, got {tuple(image_to_text.shape)} and "
            f"{tuple(text_to_image.shape)}."
        )
    group_ids = _build_group_ids(groups, pair_count, image_to_text.device)
    positive_mask = F.pad(group_ids[:, None] == group_ids[None, :], (0, text_count - pair_count))
    if negative_mask is not None:
        is_excluded = ~(negative_mask | positive_mask)
        image_to_text = image_to_text.masked_fill(is_excluded, -torch.inf)
        text_to_image = text_to_image.masked_fill(is_excluded.T, -torch.inf)
    return (
        _compute_cross_entropy(image_to_text, positive_mask),
        _compute_cross_entropy(text_to_image[:pair_count], positive_mask.T[:pair_count]),
    )


def compute_source_offsets(
    source_indices: Tensor, group_ids: Tensor, text_count: int, weight: float
) -> Tensor:
    """Compute the logit offsets that weight the negatives from other sources.

    Args:
        source_indices: The source of each pair, shape (pairs,).
        group_ids: The group of each pair, shape (pairs,). Positives are not weighted.
        text_count: The number of texts. Those after the paired ones have no source.
        weight: The weight of such a negative in the softmax's denominator.

    Returns:
        Offsets of shape (pairs, texts), to add to the logits of both directions.
    """
    is_weighted = (source_indices[:, None] != source_indices) & (group_ids[:, None] != group_ids)
    return F.pad(is_weighted * math.log(weight), (0, text_count - len(group_ids)))


def _compute_cross_entropy(logits: Tensor, positive_mask: Tensor) -> Tensor:
    """Return each row's cross-entropy against a uniform distribution over its positives."""
    dtype = torch.promote_types(logits.dtype, torch.float32)
    log_probabilities = logits.log_softmax(dim=1, dtype=dtype)
    return -log_probabilities.where(positive_mask, 0).sum(dim=1) / positive_mask.sum(dim=1)


def _build_group_ids(groups: Groups, pair_count: int, device: torch.device) -> Tensor:
    if groups is None:
        return torch.arange(pair_count, device=device)
    if not isinstance(groups, Tensor):
        id_by_group: dict[Hashable, int] = {}
        groups = torch.tensor([id_by_group.setdefault(group, len(id_by_group)) for group in groups])
    if groups.shape != (pair_count,):
        raise ValueError(
            f"groups must have shape ({pair_count},), one per pair, got {tuple(groups.shape)}."
        )
    return groups.to(device)
