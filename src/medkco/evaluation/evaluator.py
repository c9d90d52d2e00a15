"""The interface shared by `evaluate`, `compare` and validation during training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from medkco.data.audit.filtering import AuditSummary
from medkco.data.samples.table import SampleTable
from medkco.evaluation.metrics.bootstrap import DEFAULT_RESAMPLE_COUNT
from medkco.evaluation.metrics.classification import RowSelection, Scores
from medkco.evaluation.results import Difference, Evaluation, Group
from medkco.evaluation.units import Units


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluator[ModelType](ABC):
    """Scores any number of models on fixed samples.

    Attributes:
        samples: The samples to score, already filtered.
        audit: The exclusion and leak counts, to be reported with the metrics.
        group_columns: Columns to group the metrics by.
        per_study: Score one prediction per study instead of one per image.
    """

    task_name: ClassVar[str]

    samples: SampleTable
    audit: AuditSummary = field(default_factory=AuditSummary)
    group_columns: Sequence[str] = ()
    per_study: bool = False

    @cached_property
    def units(self) -> Units:
        """The images or studies that are scored."""
        return Units(self.samples, self.per_study)

    @abstractmethod
    def compute_metrics(
        self, model: ModelType, *, resample_count: int = DEFAULT_RESAMPLE_COUNT
    ) -> Evaluation:
        """Run `model` on the samples and score its outputs.

        Args:
            model: The model, in evaluation mode.
            resample_count: The number of bootstrap resamples. 0 gives intervals of zero width.

        Returns:
            The metrics with their 95% confidence intervals.
        """

    def compute_difference(
        self,
        evaluation: Evaluation,
        reference: Evaluation,
        *,
        resample_count: int = DEFAULT_RESAMPLE_COUNT,
    ) -> Difference:
        """Subtract the metrics of two models on the same bootstrap resamples.

        Args:
            evaluation: A result of `compute_metrics`.
            reference: The result to subtract, on the same samples.
            resample_count: The number of bootstrap resamples.
        """
        raise NotImplementedError(f"The task '{self.task_name}' has no paired difference.")

    def list_inputs(self) -> list[SampleTable]:
        """Return every table that the metrics depend on."""
        return [self.samples]

    def _build_evaluation[ResultType: Evaluation](
        self,
        result_type: type[ResultType],
        compute_scores: Callable[[RowSelection], Scores],
        **fields: Any,
    ) -> ResultType:
        """Score all units and each group, and add the audit and the task's own `fields`."""
        units = self.units

        def score_group(row_selection: RowSelection) -> Group:
            patient_indices = units.patient_indices[row_selection]
            return Group(
                int(units.image_counts[row_selection].sum()),
                len(np.unique(patient_indices)),
                *compute_scores(row_selection),
                studies=len(patient_indices) if self.per_study else None,
            )

        evaluation = result_type(
            task=self.task_name,
            **vars(score_group(slice(None))),
            **asdict(self.audit),
            groups={
                column: {
                    value: score_group(row_indices)
                    for value, row_indices in units.group_units(column).items()
                }
                for column in self.group_columns
            },
            **fields,
        )
        evaluation.rows, evaluation.units = units.rows, units
        return evaluation
