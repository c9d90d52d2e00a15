"""The data of confusion matrices, ROC curves and precision-recall curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve, roc_curve

from medkco.evaluation.metrics.classification import Predictions

_MAX_CLASS_COUNT = 48
_MAX_CURVE_COUNT = 96
# About one point per pixel, so that the page size is independent of the image count.
_RESOLUTION = 200


@dataclass(frozen=True, eq=False)
class Curve:
    """A curve in the unit square.

    Attributes:
        points: The (x, y) points, of shape (points, 2).
        chance_points: The two ends of the line that random scores would give.
    """

    points: NDArray[np.floating]
    chance_points: NDArray[np.floating]


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """Image counts by true and predicted class: grades in order, or the most frequent first.

    Attributes:
        true_classes: The row names: the classes that have images.
        predicted_classes: The column names: the classes that have images or predictions, or all
            grades. Classes after the 48th are merged into one column.
        counts: The image counts, of shape (true classes, predicted classes).
    """

    true_classes: list[str]
    predicted_classes: list[str]
    counts: NDArray[np.intp]


def compute_confusion_matrix(predictions: Predictions) -> ConfusionMatrix | None:
    """Count the images with exactly one label by that label and their predicted class.

    In a multi-label task, the predicted class is the most probable one.

    Returns:
        The matrix, or None if no image in `predictions` has exactly one label.
    """
    has_one_label = predictions.truth.sum(axis=1) == 1
    if not has_one_label.any():
        return None
    true_indices = predictions.truth[has_one_label].argmax(axis=1)
    scores = predictions.decisions if predictions.single_label else predictions.probabilities
    predicted_indices = scores[has_one_label].argmax(axis=1)
    class_count = len(predictions.classes)
    counts = np.zeros((class_count, class_count), np.intp)
    np.add.at(counts, (true_indices, predicted_indices), 1)
    class_indices = np.arange(class_count)
    if not predictions.ordinal:
        class_indices = np.argsort(-counts.sum(axis=1), kind="stable")
        class_indices = class_indices[(counts + counts.T).any(axis=1)[class_indices]]
    counts = counts[np.ix_(class_indices, class_indices)]
    class_names = [predictions.classes[class_index] for class_index in class_indices]
    if len(class_names) > _MAX_CLASS_COUNT + 1:
        counts = np.add.reduceat(counts, np.arange(_MAX_CLASS_COUNT + 1), axis=1)[:_MAX_CLASS_COUNT]
        class_names = [*class_names[:_MAX_CLASS_COUNT], "any other class"]
    has_images = counts.any(axis=1)
    return ConfusionMatrix(list(compress(class_names, has_images)), class_names, counts[has_images])


def count_outcomes(predictions: Predictions) -> NDArray[np.intp]:
    """Count the true positives, false negatives, false positives and true negatives of each class.

    Returns:
        An array of shape (classes, 4). Unknown targets are not counted.
    """
    targets, decisions = predictions.truth, predictions.decisions
    outcomes = [
        targets & decisions,
        targets & ~decisions,
        ~targets & decisions,
        ~targets & ~decisions,
    ]
    return np.column_stack([(mask & predictions.known).sum(axis=0) for mask in outcomes])


def compute_roc_curves(predictions: Predictions) -> dict[str, Curve]:
    """Return the (false positive rate, true positive rate) curves of `predictions`, by class."""
    curves = {}
    for name, targets, scores in _iterate_plotted_classes(predictions):
        points = np.column_stack(roc_curve(targets, scores)[:2])
        points = np.unique(np.round(points * _RESOLUTION), axis=0) / _RESOLUTION
        curves[name] = Curve(points, np.array([[0.0, 0.0], [1.0, 1.0]]))
    return curves


def compute_precision_recall_curves(predictions: Predictions) -> dict[str, Curve]:
    """Return (recall, precision) step curves by class. Each area is the average precision."""
    curves = {}
    for name, targets, scores in _iterate_plotted_classes(predictions):
        precisions, recalls = (
            values[::-1] for values in precision_recall_curve(targets, scores)[:2]
        )
        areas = np.concatenate([[0], np.cumsum(np.diff(recalls) * precisions[1:])])
        # Merge the steps within one pixel into one step of the same area.
        indices = np.unique(np.searchsorted(recalls, np.linspace(0, 1, _RESOLUTION + 1)))
        heights = np.diff(areas[indices]) / np.diff(recalls[indices])
        points = np.column_stack([recalls[indices].repeat(2)[1:-1], heights.repeat(2)])
        curves[name] = Curve(points, np.array([[0, targets.mean()], [1, targets.mean()]]))
    return curves


def _iterate_plotted_classes(
    predictions: Predictions,
) -> Iterator[tuple[str, NDArray[np.bool_], NDArray[np.float64]]]:
    """Yield the name, known targets and scores of the classes with positives and negatives."""
    for class_index in predictions.order_classes()[:_MAX_CURVE_COUNT]:
        valid_mask = predictions.known[:, class_index]
        targets = predictions.truth[valid_mask, class_index]
        if targets.any() and not targets.all():
            scores = predictions.probabilities[valid_mask, class_index]
            yield predictions.classes[class_index], targets, scores
