"""Zero-shot classification by the similarity between images and label prompts."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from medkco.evaluation.classification import ClassificationEvaluator
from medkco.evaluation.metrics.bootstrap import DEFAULT_RESAMPLE_COUNT
from medkco.evaluation.metrics.thresholds import select_thresholds
from medkco.evaluation.results import Evaluation
from medkco.evaluation.units import Units
from medkco.models.adaptation import adapt_model
from medkco.models.classifier import ZeroShotClassifier
from medkco.models.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class ZeroShotEvaluator(ClassificationEvaluator):
    """Classifies images with the prompts of the model's pack.

    Attributes:
        prompt_labels: The label whose prompts describe each class. By default, its name.
        softmax: Whether the probabilities are a softmax over the classes, or independent.
        adapt: Adapt the model to the images of the samples first.
    """

    task_name = "zero-shot"

    prompt_labels: list[str] | None = None
    softmax: bool
    adapt: bool = False

    def compute_metrics(
        self, model: Model, *, resample_count: int = DEFAULT_RESAMPLE_COUNT
    ) -> Evaluation:
        """Classify the samples with `model`. See `Evaluator.compute_metrics`."""
        labels = self.prompt_labels or self.classes
        if self.adapt:
            model = adapt_model(model, self.samples.images, labels)
        classifier = ZeroShotClassifier(model, labels, softmax=self.softmax)
        decision_rule = partial(compute_decisions, single_label=self.single_label)
        thresholds = None
        if self.validation:
            units = Units(self.validation.samples, self.per_study)
            probabilities = classifier.compute_probabilities(units.samples.images)
            thresholds = select_thresholds(
                self._build_predictions(units, probabilities, decision_rule)
            )
        evaluation = self._score_probabilities(
            classifier.compute_probabilities(self.samples.images),
            decision_rule,
            thresholds,
            resample_count,
            softmax=self.softmax,
            prompts=classifier.prompts,
        )
        if self.adapt:
            evaluation.task = "zero-shot adapted to the test images"
        elif any(model.calibration.find_adapted_class(model.pack, name) for name in labels):
            evaluation.task = "zero-shot adapted to images that may include the test images"
        return evaluation


def compute_decisions(probabilities: NDArray[np.float64], single_label: bool) -> NDArray[np.bool_]:
    """Select the predicted classes.

    Args:
        probabilities: Shape (images, classes).
        single_label: Select the most probable class instead of every class above 0.5.

    Returns:
        A mask of the same shape.
    """
    if single_label:
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1, keepdims=True)
    return probabilities > 0.5
