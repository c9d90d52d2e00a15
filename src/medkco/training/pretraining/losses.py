"""The combination of loss terms that the settings of a pretraining run select."""

from collections.abc import Mapping

from torch import Tensor

from medkco.data.batching.batches import Batch
from medkco.objective.label_loss import compute_label_loss
from medkco.objective.loss import combine_losses, compute_directional_losses, compute_source_offsets
from medkco.objective.self_paced import compute_self_paced_loss
from medkco.settings.pretraining import LossSettings


def compute_losses(
    logits: Tensor, batch: Batch, settings: LossSettings, schedule: Mapping[str, Tensor | float]
) -> dict[str, Tensor]:
    """Compute the loss of a global batch.

    Args:
        logits: Image-to-text and text-to-image logits, shape (pairs, unique texts, 2).
        batch: Provides the positives, the negatives and the label targets.
        settings: Selects and weights the terms.
        schedule: The step's `alpha` and `progress`.

    Returns:
        The differentiable `loss`, and each of its terms without a gradient, as scalars.
    """
    pair_logits = logits.index_select(1, batch.pair_text_indices)
    if settings.cross_source_weight < 1:
        offsets = compute_source_offsets(
            batch.source_indices,
            batch.group_ids,
            pair_logits.shape[1],
            settings.cross_source_weight,
        )
        pair_logits = pair_logits + offsets[..., None]
    image_to_text_losses, text_to_image_losses = compute_directional_losses(
        pair_logits[..., 0], pair_logits[..., 1].T, batch.group_ids, batch.negative_mask
    )
    losses = combine_losses(image_to_text_losses, text_to_image_losses, schedule["alpha"])
    if settings.self_paced:
        loss = compute_self_paced_loss(losses, settings.self_paced, schedule["progress"])
    else:
        loss = losses.mean()
    terms = {
        "image_to_text_loss": image_to_text_losses.detach().mean(),
        "text_to_image_loss": text_to_image_losses.detach().mean(),
    }
    if labels := batch.labels:
        label_logits = logits[..., 0].index_select(1, labels.text_indices) + labels.offsets
        label_loss = compute_label_loss(label_logits, labels.targets, labels.weights)
        loss = loss + settings.label_weight * label_loss
        terms["label_loss"] = label_loss.detach()
    return {"loss": loss, **terms}
