"""The concepts that a decoder is conditioned on: the findings of a report, or else its words.

A decoder that sees only the image generates the most probable report, which is a normal one unless
an abnormality is almost certain. So it is trained with the concepts of the reference report as a
further input. At generation, a linear classifier predicts them, with a threshold that maximizes F1.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse
from sklearn.metrics import precision_recall_curve
from sklearn.preprocessing import MultiLabelBinarizer
from torch import Tensor, nn

from medkco.captioning.clinical_metrics import extract_abnormalities
from medkco.captioning.text_metrics import tokenize_words
from medkco.evaluation.linear_probe import LabeledEmbeddings, LinearProbe
from medkco.knowledge.pack import Pack

# A concept must be present in this many training reports, and absent from as many.
_MIN_REPORT_COUNT = 10
# The decoder generates more frequent words without conditioning.
_MAX_WORD_FREQUENCY = 0.2


@dataclass(frozen=True, eq=False)
class ConceptCandidates:
    """The findings or words from which concepts are selected. Their names are never stored.

    Attributes:
        names: The sorted findings or words.
        pack: The pack whose findings they are, or None if they are words.
    """

    names: list[str]
    pack: Pack | None

    @classmethod
    def from_reports(cls, reports: Sequence[str], pack: Pack) -> Self:
        """Return the frequent findings of `pack` in `reports` or, if there are none, words."""
        max_count = len(reports) - _MIN_REPORT_COUNT
        if pack.labels and (names := _list_names(extract_abnormalities(reports, pack), max_count)):
            return cls(names, pack)
        return cls(_list_names(_extract_words(reports), _MAX_WORD_FREQUENCY * len(reports)), None)

    def build_targets(self, reports: Sequence[str]) -> sparse.csr_array:
        """Return a bool matrix of shape (reports, candidates), True where a report has one."""
        name_sets = (
            extract_abnormalities(reports, self.pack) if self.pack else _extract_words(reports)
        )
        known_names = frozenset(self.names)
        binarizer = MultiLabelBinarizer(classes=self.names, sparse_output=True)
        targets = binarizer.fit_transform(known_names & names for names in name_sets)
        return sparse.csr_array(targets, dtype=bool)


class ConceptHead(nn.Module):
    """Predicts the concepts of a report from its images, and has their cross-attention inputs.

    Args:
        concept_count: The number of concepts.
        feature_dim: The dimension of the image embeddings.
        hidden_dim: The decoder's width.

    Attributes:
        embeddings: The decoder's input for each concept, shape (concept_count, hidden_dim).
        candidate_indices: The index of each concept in `ConceptCandidates.names`. It is a buffer,
            so that a resumed run keeps the selection even if the features are rounded differently.
    """

    candidate_indices: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, concept_count: int, feature_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(torch.randn(concept_count, hidden_dim))
        self.register_buffer("candidate_indices", torch.arange(concept_count))
        self.register_buffer("weight", torch.zeros(concept_count, feature_dim))
        self.register_buffer("bias", torch.zeros(concept_count))

    def predict_concepts(self, image_embeddings: Tensor) -> Tensor:
        """Map embeddings of shape (reports, feature_dim) to bools of shape (reports, concepts)."""
        return F.linear(image_embeddings.to(self.weight), self.weight, self.bias) > 0

    def select_concepts(self, image_embeddings: Tensor, targets: sparse.csr_array) -> None:
        """Select the candidates whose targets have the highest squared correlation with the images.

        Args:
            image_embeddings: CPU tensor of shape (reports, feature_dim).
            targets: The result of `ConceptCandidates.build_targets` for these reports.
        """
        centered_embeddings = (image_embeddings - image_embeddings.mean(dim=0)).numpy()
        counts = targets.sum(axis=0)
        covariances = targets.T @ centered_embeddings
        scores = np.square(covariances).sum(axis=1) / (counts * (targets.shape[0] - counts))
        indices = np.argsort(-scores, kind="stable")[: len(self.candidate_indices)]
        self.candidate_indices.copy_(torch.from_numpy(np.sort(indices)))

    def select_targets(self, targets: sparse.csr_array) -> Tensor:
        """Return the columns of the selected concepts in `targets`, as a bool CPU tensor."""
        return torch.from_numpy(targets[:, self.candidate_indices.tolist()].toarray())

    def fit_classifier(
        self, image_embeddings: Tensor, targets: Tensor, is_held_out: NDArray[np.bool_]
    ) -> None:
        """Fit a logistic regression, and include the decision threshold in its bias.

        Args:
            image_embeddings: CPU tensor of shape (reports, feature_dim).
            targets: Bool CPU tensor of shape (reports, concepts).
            is_held_out: True for the reports that select the L2 penalty and the threshold.
        """
        samples = LabeledEmbeddings(
            image_embeddings.numpy(), targets.numpy(), np.ones(targets.shape, bool)
        )
        training_set, held_out_set = (
            samples.select_rows(np.flatnonzero(mask)) for mask in (~is_held_out, is_held_out)
        )
        probe = LinearProbe(training_set, held_out_set, single_label=False)
        weights = probe.projection @ probe.weights[:-1].numpy()
        bias = probe.weights[-1].numpy() - probe.mean_embedding @ weights
        is_fitted = probe.fitted_class_mask
        bias -= select_f1_threshold(
            held_out_set.embeddings @ weights + bias, held_out_set.targets[:, is_fitted]
        )
        self.weight[is_fitted] = torch.from_numpy(weights.T).to(self.weight)
        self.bias[is_fitted] = torch.from_numpy(bias).to(self.bias)


def select_f1_threshold(logits: NDArray[np.floating], targets: NDArray[np.bool_]) -> float:
    """Return the threshold on `logits` with the highest micro F1, or 0 if no target is True."""
    if not targets.any():
        return 0
    precisions, recalls, thresholds = precision_recall_curve(targets.ravel(), logits.ravel())
    scores = precisions * recalls / (precisions + recalls).clip(min=np.finfo(float).tiny)
    index = int(scores[:-1].argmax())
    # The midpoint to the next lower logit separates the two classes with a margin.
    return float(thresholds[max(index - 1, 0) : index + 1].mean())


def _extract_words(reports: Iterable[str]) -> list[frozenset[str]]:
    return [frozenset(tokenize_words(report)) for report in reports]


def _list_names(name_sets: Iterable[AbstractSet[str]], max_count: float) -> list[str]:
    counts = Counter(chain.from_iterable(name_sets))
    return sorted(name for name, count in counts.items() if _MIN_REPORT_COUNT <= count <= max_count)
