"""The label statistics that are saved with a pretrained model."""

import numpy as np

from medkco.data.batching.pairs import Pairs
from medkco.data.images.inputs import get_image_refs
from medkco.knowledge.refutation import Refutation
from medkco.models.model import Model
from medkco.training.runtime import Runtime

# A mean of fewer images would be noisy, and could reveal the embedding of one patient.
_MIN_IMAGE_COUNT, _MAX_IMAGE_COUNT = 10, 64


def compute_mean_embeddings(
    model: Model, pairs: Pairs, runtime: Runtime
) -> dict[str, tuple[float, ...]]:
    """Average the embeddings of up to 64 training images per label, for labels with at least 10.

    Args:
        model: The trained model, in evaluation mode.
        pairs: The training pairs.
        runtime: The process group, over which the encoding is sharded.

    Returns:
        The mean embedding by canonical label name. A subtype's images count for its parents.
    """
    refutation = Refutation(model.pack)
    present_labels = [
        sorted({*findings.positive, *refutation.collect_evidence(findings).present_labels})
        for findings in pairs.image_findings
    ]
    is_first_occurrence = ~pairs.rows.duplicated(["image", "frame"]).to_numpy()
    labeled_row_indices = np.flatnonzero((pairs.image_findings_indices >= 0) & is_first_occurrence)
    rows_by_label: dict[str, list[int]] = {}
    for row_index in np.random.default_rng(0).permutation(labeled_row_indices).tolist():
        for label in present_labels[pairs.image_findings_indices[row_index]]:
            if len(label_rows := rows_by_label.setdefault(label, [])) < _MAX_IMAGE_COUNT:
                label_rows.append(row_index)
    rows_by_label = {
        label: rows
        for label, rows in sorted(rows_by_label.items())
        if len(rows) >= _MIN_IMAGE_COUNT
    }
    if not rows_by_label:
        return {}
    row_indices = np.unique(np.concatenate(list(rows_by_label.values())))
    images = get_image_refs(pairs.rows.take(row_indices))
    embeddings = np.concatenate(
        runtime.map_shards(len(images), lambda shard: model.embed_images(images[shard]))
    )
    return {
        label: tuple(embeddings[np.searchsorted(row_indices, rows)].mean(axis=0).tolist())
        for label, rows in rows_by_label.items()
    }
