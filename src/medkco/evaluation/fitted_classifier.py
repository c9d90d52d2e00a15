"""Evaluation of a classifier that `fit` saved, with its own classes and thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from medkco.errors import InputError
from medkco.evaluation.classes import ClassSet
from medkco.evaluation.classification import ClassificationEvaluator
from medkco.evaluation.evaluator import Evaluator
from medkco.evaluation.metrics.bootstrap import DEFAULT_RESAMPLE_COUNT
from medkco.evaluation.results import Evaluation
from medkco.evaluation.target_classes import build_classifier_classes
from medkco.models.fitted_classifier import Classifier
from medkco.models.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassifierEvaluator(ClassificationEvaluator):
    """Scores the probabilities and the decisions of a `Classifier`. It selects nothing."""

    task_name = "classifier"

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator[Model]) -> Self:
        """Return an evaluator with the samples and classes of the classification `evaluator`."""
        values: dict[str, Any] = {
            field.name: getattr(evaluator, field.name) for field in fields(cls)
        }
        values["validation"] = None
        return cls(**values)

    def compute_metrics(
        self, model: Model, *, resample_count: int = DEFAULT_RESAMPLE_COUNT
    ) -> Evaluation:
        """Classify the samples with the head of `model`. See `Evaluator.compute_metrics`."""
        assert isinstance(model, Classifier), "requires a model with a fitted head"
        class_indices = model.find_class_indices(self.classes)

        def compute_decisions(probabilities: NDArray[np.float64]) -> NDArray[np.bool_]:
            # Only independent findings can be a subset, so the omitted columns have no effect.
            all_probabilities = np.zeros((len(probabilities), len(model.classes)))
            all_probabilities[:, class_indices] = probabilities
            return model.compute_decisions(all_probabilities)[:, class_indices]

        thresholds = model.class_thresholds
        evaluator = replace(self, negative_class=model.config.negative_class or self.negative_class)
        return evaluator._score_probabilities(
            model.compute_probabilities(self.samples.images)[:, class_indices],
            compute_decisions,
            None if thresholds is None else thresholds[class_indices],
            resample_count,
            prompts=model.prompts,
        )


def select_classifier_classes(classifiers: Sequence[Classifier], labels: Sequence[str]) -> ClassSet:
    """Define the classes on which one or two `classifiers` are scored.

    Args:
        classifiers: The classifiers.
        labels: A subset of the classes of multi-label classifiers. If empty, all classes.

    Raises:
        InputError: If `labels` is not such a subset, or the classifiers have different tasks.
    """
    first, last = classifiers[0], classifiers[-1]
    classes = build_classifier_classes(first)
    names = [first.classes[index] for index in dict.fromkeys(first.find_class_indices(labels))]
    if not first.single_label:
        classes = replace(classes, labels=names)
    elif not set(classes.labels) <= set(names):
        raise InputError(
            "--label cannot select among the mutually exclusive classes of a classifier. "
            "Omit it, or select rows with --where."
        )
    if not _has_same_task(first, last, classes.names):
        descriptions = [
            f"{classifier.config.kind} '{classifier.target or 'labels'}' "
            f"({'; '.join(classifier.classes)})"
            for classifier in classifiers
        ]
        raise InputError(
            f"--versus requires classifiers of one task, got {' and '.join(descriptions)}."
        )
    return classes


def get_prompt_labels(classifier: Classifier, class_names: Sequence[str]) -> list[str]:
    """Return the labels with which a zero-shot model scores `class_names` of `classifier`.

    Raises:
        InputError: If no text describes the values of the classifier's target column.
    """
    if classifier.target is None:
        return list(class_names)
    if not (prompt_labels := classifier.config.prompt_labels):
        raise InputError(
            f"--versus cannot score a model zero-shot on '{classifier.target}', because no label "
            f"describes its values: {'; '.join(class_names)}. Fit a classifier on that model, and "
            "compare the two classifiers."
        )
    return [prompt_labels[index] for index in classifier.find_class_indices(class_names)]


def _has_same_task(first: Classifier, second: Classifier, class_names: list[str]) -> bool:
    if (first.config.kind, first.target) != (second.config.kind, second.target):
        return False
    class_indices = second.find_class_indices(class_names)
    if second.ordinal and class_indices != sorted(class_indices):
        return False
    return not second.single_label or len(class_indices) == len(second.classes)
