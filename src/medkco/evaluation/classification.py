"""The base class of classification evaluators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medkco.data.samples.rule_labels import is_rule_derived
from medkco.data.samples.table import SampleTable
from medkco.evaluation.evaluator import Evaluator
from medkco.evaluation.metrics.bootstrap import DEFAULT_RESAMPLE_COUNT
from medkco.evaluation.metrics.classification import (
    BoolMatrix,
    Predictions,
    score_differences,
    score_trials,
)
from medkco.evaluation.results import Difference, Evaluation
from medkco.evaluation.selection import NamedSamples
from medkco.evaluation.units import Units
from medkco.models.model import Model

type DecisionRule = Callable[[NDArray[np.float64]], BoolMatrix]


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassificationEvaluator(Evaluator[Model]):
    """An evaluator that scores class probabilities.

    Attributes:
        classes: The class names, spelled as in the samples.
        single_label: Whether the classes are mutually exclusive.
        ordinal: Whether the classes are grades, in ascending order.
        negative_class: The mutually exclusive class without a finding, if it is known.
        validation: The samples on which thresholds are selected, or None for no thresholds.
    """

    classes: list[str]
    single_label: bool
    ordinal: bool = False
    negative_class: str | None = None
    validation: NamedSamples | None = None

    def list_inputs(self) -> list[SampleTable]:
        """Return the scored samples and the validation samples."""
        return [self.samples, *([self.validation.samples] if self.validation else [])]

    def compute_difference(
        self,
        evaluation: Evaluation,
        reference: Evaluation,
        *,
        resample_count: int = DEFAULT_RESAMPLE_COUNT,
    ) -> Difference:
        """Subtract the metrics of two classifiers. See `Evaluator.compute_difference`."""
        trials, reference_trials = evaluation.trial_predictions, reference.trial_predictions
        patient_indices = self.units.patient_indices
        return Difference(
            *score_differences(trials, reference_trials, patient_indices, resample_count)
        )

    def _build_predictions(
        self, units: Units, image_probabilities: NDArray[np.float64], decision_rule: DecisionRule
    ) -> Predictions:
        probabilities = units.pool_probabilities(image_probabilities)
        return Predictions(
            self.classes,
            probabilities,
            decision_rule(probabilities),
            *units.build_targets(self.classes),
            single_label=self.single_label,
            ordinal=self.ordinal,
        )

    def _score_probabilities(
        self,
        image_probabilities: NDArray[np.float64],
        decision_rule: DecisionRule,
        thresholds: NDArray[np.float64] | None,
        resample_count: int,
        **fields: Any,
    ) -> Evaluation:
        """Score the units, and also their single images if they are studies."""
        predictions = self._build_predictions(self.units, image_probabilities, decision_rule)
        trials = [replace(predictions, thresholds=thresholds)]
        evaluation = self._score_trials(trials, resample_count, **fields)
        if self.per_study:
            trials = [
                self._build_predictions(Units(self.samples), image_probabilities, decision_rule)
            ]
            patient_indices = self.samples.patient_indices
            evaluation.image_metrics = score_trials(trials, patient_indices, resample_count)[0]
        return evaluation

    def _score_trials(
        self, trials: Sequence[Predictions], resample_count: int, **fields: Any
    ) -> Evaluation:
        patient_indices = self.units.patient_indices
        evaluation = self._build_evaluation(
            Evaluation,
            lambda selection: score_trials(trials, patient_indices, resample_count, selection),
            single_label=self.single_label,
            rule_derived=int(is_rule_derived(self.samples.rows).sum()),
            validation=self.validation.summary if self.validation else None,
            thresholds=trials[0].get_thresholds_by_class() if len(trials) == 1 else {},
            **fields,
        )
        evaluation.trial_predictions = [
            replace(trial, negative_class=self.negative_class) for trial in trials
        ]
        return evaluation
