"""The targets of the label loss: the labels that each training image has or lacks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from medkco.data.batching.pairs import Pairs
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import build_label_prompts, parse_negated_label
from medkco.knowledge.refutation import Refutation

# Bounds the number of texts that a step encodes.
_MAX_LABELS_PER_BATCH = 64
_PSEUDO_COUNT = 0.5


class LabelTerms(NamedTuple):
    """The terms of the label loss of a global batch. Each array has shape (pairs, prompts).

    Attributes:
        prompts: One prompt per label.
        targets: 1 where the image has the label, and otherwise 0.
        weights: The weight of each term, or 0 where the target is unknown.
        offsets: The values that are added to the logits.
    """

    prompts: list[str]
    targets: NDArray[np.float32]
    weights: NDArray[np.float32]
    offsets: NDArray[np.float32]


class LabelTargets:
    """Builds the label loss's terms for every label that has positive and negative images.

    A logit is offset by the label's log-odds within the image's source. The source's prevalence is
    then already explained, so the model gains nothing from recognizing the source.

    Args:
        pairs: The training pairs.
        pack: Provides the prompts and the label hierarchy.
        row_weights: The relative sampling frequency of each row, shape (rows,).

    Attributes:
        labels: The canonical names of the labels.
    """

    def __init__(self, pairs: Pairs, pack: Pack, row_weights: NDArray[np.float64]) -> None:
        self._pairs = pairs
        refutation = Refutation(pack)
        findings = [refutation.infer_findings(stated) for stated in pairs.image_findings]
        # "no X" is scored as the complement of X.
        labels = sorted(
            {name for entry in findings for name in entry.positive if not parse_negated_label(name)}
        )
        # Shape (findings + 1, labels). The last row is for images without labels, at index -1.
        is_positive = np.zeros((len(findings) + 1, len(labels)), bool)
        is_known = np.zeros_like(is_positive)
        for index, entry in enumerate(findings):
            is_positive[index] = [label in entry.positive for label in labels]
            is_known[index] = [label not in entry.uncertain for label in labels]
        is_negative = is_known & ~is_positive
        has_negatives = is_negative.any(axis=0)
        self.labels = [
            label for label, is_used in zip(labels, has_negatives, strict=True) if is_used
        ]
        self._is_positive, self._is_negative = (
            is_positive[:, has_negatives],
            is_negative[:, has_negatives],
        )
        self._prompts = [build_label_prompts(pack, label) for label in self.labels]

        positive_counts, negative_counts = self._count_targets(row_weights / row_weights.mean())
        total_odds = _compute_odds(positive_counts.sum(axis=0), negative_counts.sum(axis=0))
        self._positive_weights = total_odds**-0.5
        # Weighting the positives multiplies the odds, so the offset includes the weight.
        self._offsets = np.log(
            _compute_odds(positive_counts, negative_counts) * self._positive_weights
        )

    def compute_prior_log_odds(self) -> dict[str, float]:
        """Return each label's log-odds among all training rows, by label."""
        counts = self._count_targets(np.ones(len(self._pairs.rows)))
        log_odds = np.log(_compute_odds(*(count.sum(axis=0) for count in counts)))
        return dict(zip(self.labels, log_odds.tolist(), strict=True))

    def sample_terms(self, row_indices: NDArray[np.intp], rng: np.random.Generator) -> LabelTerms:
        """Return the terms for the rows at `row_indices`, with a random prompt for each label."""
        label_indices = rng.permutation(len(self.labels))[:_MAX_LABELS_PER_BATCH]
        prompts = [
            self._prompts[index][int(draw * len(self._prompts[index]))]
            for index, draw in zip(label_indices, rng.random(len(label_indices)), strict=True)
        ]
        cells = np.ix_(self._pairs.image_findings_indices[row_indices], label_indices)
        targets = self._is_positive[cells]
        weights = targets * self._positive_weights[label_indices] + self._is_negative[cells]
        offsets = self._offsets[np.ix_(self._pairs.source_indices[row_indices], label_indices)]
        return LabelTerms(
            prompts, *(array.astype(np.float32) for array in (targets, weights, offsets))
        )

    def _count_targets(self, row_weights: NDArray[np.float64]) -> list[NDArray[np.float64]]:
        """Return the weighted counts of positives and of negatives, of shape (sources, labels)."""
        source_indices, findings_count = self._pairs.source_indices, len(self._is_positive)
        weight_sums = sparse.coo_array(
            (row_weights, (source_indices, self._pairs.image_findings_indices % findings_count)),
            (source_indices.max() + 1, findings_count),
        )
        return [weight_sums.tocsr() @ mask for mask in (self._is_positive, self._is_negative)]


def _compute_odds(
    positive_counts: NDArray[np.float64], negative_counts: NDArray[np.float64]
) -> NDArray[np.float64]:
    return (positive_counts + _PSEUDO_COUNT) / (negative_counts + _PSEUDO_COUNT)
