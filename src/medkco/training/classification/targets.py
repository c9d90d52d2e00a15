"""The targets of a classifier head, with their loss and prevalences."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from medkco.models.classifier_head import TaskKind

_MIN_PRIOR_ROW_COUNT = 10


@dataclass(frozen=True, eq=False)
class Targets:
    """One binary target per output of a `ClassifierHead`.

    Attributes:
        kind: The kind of task.
        values: float32 zeros and ones, shape (rows, outputs). For grades, whether the row has at
            least each grade above the lowest.
        valid_mask: Of the same shape and dtype; 0 where the label is uncertain.
    """

    kind: TaskKind
    values: Tensor
    valid_mask: Tensor

    @classmethod
    def from_classes(
        cls, kind: TaskKind, class_mask: NDArray[np.bool_], valid_mask: NDArray[np.bool_]
    ) -> Self:
        """Convert the results of `SampleTable.build_targets`."""
        values = torch.tensor(class_mask, dtype=torch.float32)
        if kind == "multi-label":
            return cls(kind, values, torch.tensor(valid_mask, dtype=torch.float32))
        if kind == "ordinal":
            values = 1 - values.cumsum(dim=1)[:, :-1]
        return cls(kind, values, torch.ones_like(values))

    def __len__(self) -> int:
        return len(self.values)

    def select_rows(self, indices: NDArray[np.intp]) -> Self:
        """Return the targets of the rows at `indices`."""
        return type(self)(self.kind, self.values[indices], self.valid_mask[indices])

    def compute_loss(self, logits: Tensor) -> Tensor:
        """Return the negative log-likelihood of `logits`, summed over the rows and outputs."""
        if self.kind == "single-label":
            return -(self.values * logits.log_softmax(dim=1)).sum()
        return F.binary_cross_entropy_with_logits(
            logits, self.values, self.valid_mask, reduction="sum"
        )

    def estimate_prevalences(self, prior: Tensor | None = None) -> Tensor:
        """Return each output's fraction of positives, which is strictly between 0 and 1.

        Args:
            prior: Prevalences to shrink toward, with the weight of at least one positive row. By
                default, those of balanced classes with the weight of one row.
        """
        output_count = self.values.shape[1]
        prior_row_counts = torch.ones(output_count)
        if prior is None:
            prior = {
                "single-label": torch.full([output_count], 1 / output_count),
                "multi-label": torch.full([output_count], 0.5),
                "ordinal": torch.arange(output_count, 0, -1) / (output_count + 1),
            }[self.kind]
        elif self.kind == "ordinal":
            # Equal weights keep the cumulative prevalences in order.
            prior_row_counts *= max(_MIN_PRIOR_ROW_COUNT, 1 / float(prior.min()))
        else:
            prior_row_counts = (1 / prior).clamp(min=_MIN_PRIOR_ROW_COUNT)
        positive_counts = (self.values * self.valid_mask).sum(dim=0) + prior_row_counts * prior
        prevalences = positive_counts / (self.valid_mask.sum(dim=0) + prior_row_counts)
        return prevalences / prevalences.sum() if self.kind == "single-label" else prevalences

    def compute_offsets(self, prevalences: Tensor) -> Tensor:
        """Return the logits at which the probabilities equal `prevalences`."""
        return prevalences.log() if self.kind == "single-label" else prevalences.logit()
