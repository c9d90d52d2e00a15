"""Per-label statistics that turn a model's similarities into better decisions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from medkco.knowledge.pack import Pack
from medkco.knowledge.refutation import is_healthy_label
from medkco.schema import Schema


class LinearTerm(Schema):
    """A linear function of a pooled image embedding, which is added to a class's logit.

    Attributes:
        weights: One weight per embedding dimension.
        bias: The constant term.
    """

    weights: tuple[float, ...]
    bias: float


class Calibration(Schema):
    """Statistics by canonical label name. With none, logits are scaled similarities.

    Attributes:
        prior_log_odds: For each label of the label loss, its log-odds among the training rows.
        mean_embeddings: The mean image embedding of each label that had enough training rows.
        adaptation: The term of each of the mutually exclusive classes that `adapt` was given.
    """

    prior_log_odds: dict[str, float] = Field(default_factory=dict)
    mean_embeddings: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    adaptation: dict[str, LinearTerm] = Field(default_factory=dict)

    def compute_reference_embedding(
        self, pack: Pack, labels: Sequence[str]
    ) -> NDArray[np.float32] | None:
        """Estimate the mean embedding of a balanced set of images of the classes `labels`.

        Training fits the bias of a logit only for the labels that it sees. Subtracting the logits
        of this embedding removes the bias of an unseen class. Such a class is represented by
        the mean over the abnormal training labels.

        Returns:
            Shape (dim,), or None if no class is unseen or there are no statistics.
        """
        references = [self.list_reference_labels(pack, label) for label in labels]
        if len(labels) < 2 or not any(is_unseen for _, is_unseen in references):
            return None
        class_means = [
            np.mean([self.mean_embeddings[name] for name in names], axis=0)
            for names, _ in references
        ]
        return np.mean(class_means, axis=0).astype(np.float32)

    def list_reference_labels(self, pack: Pack, label: str) -> tuple[list[str], bool]:
        """Return the keys of `mean_embeddings` that represent `label`, and whether it is unseen."""
        name, means = pack.find(label) or label, self.mean_embeddings
        if name not in means and is_healthy_label(pack, name):
            name = pack.find("normal") or ""
        if name in means:
            return [name], False
        abnormal_names = [key for key in means if not is_healthy_label(pack, key)]
        return abnormal_names, bool(abnormal_names)

    def find_adapted_class(self, pack: Pack, label: str) -> str | None:
        """Return the key of `adaptation` that `label` denotes in `pack`, or None."""
        key = pack.get_label_key(label)
        return next((name for name in self.adaptation if pack.get_label_key(name) == key), None)
