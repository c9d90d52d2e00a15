"""Selection of a classifier's thresholds."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from medkco.evaluation.metrics.classification import Predictions
from medkco.models.classifier_config import compute_threshold_scores
from medkco.progress import print_notice

_MIN_PROBABILITY = 1e-15
# With fewer validation images per grade, their quantiles are worse thresholds than the median.
_MIN_ROWS_PER_GRADE = 5
# With fewer validation positives, nothing shows that a finding's probability is informative, and
# its prevalence as the threshold could flag half of all images.
_MIN_POSITIVE_COUNT, _MAX_RARE_FALSE_POSITIVE_RATE = 5, 0.01


def select_operating_points(
    validation: Predictions, prevalences: NDArray[np.float64], sensitivity: float | None
) -> NDArray[np.float64]:
    """Select one threshold per class, as `ClassifierConfig.thresholds` defines them.

    By default, a class's threshold is its prevalence, which maximizes sensitivity plus specificity
    for calibrated probabilities. A rare finding of a multi-label task gets at least the threshold
    with 1% false positives. The default thresholds of grades reproduce the grades' prevalences in
    the predictions, which nearly maximizes the quadratic kappa.

    Args:
        validation: The probabilities and targets of the held-out rows. There may be none.
        prevalences: The prevalences that the probabilities are calibrated for, shape (classes,).
        sensitivity: The expected sensitivity of each threshold, or None for the defaults. A class
            without a positive row keeps its default. A rare finding with too few positive rows
            for this sensitivity keeps its limit on false positives.

    Returns:
        The thresholds, shape (classes,).
    """
    scores, targets, thresholds = validation.probabilities, validation.truth, prevalences.copy()
    first_index = int(validation.ordinal)
    minimum_thresholds = np.zeros(len(thresholds))
    if validation.ordinal:
        scores = compute_threshold_scores(scores, "ordinal")
        targets = compute_threshold_scores(targets.astype(int), "ordinal") > 0
        thresholds = _match_prevalences(scores, prevalences)
    elif not validation.single_label:
        minimum_thresholds = _limit_rare_false_positives(validation)
        thresholds = np.maximum(thresholds, minimum_thresholds)
    if sensitivity is None:
        return thresholds

    required_count = math.ceil(round(sensitivity / (1 - sensitivity), 6))
    small_classes = []
    for index in range(first_index, len(thresholds)):
        positive_scores = scores[targets[:, index], index]
        if len(positive_scores):
            thresholds[index] = find_sensitivity_threshold(positive_scores, sensitivity)
        if len(positive_scores) < required_count:
            thresholds[index] = max(thresholds[index], minimum_thresholds[index])
            small_classes.append(f"{validation.classes[index]} ({len(positive_scores)})")
    if small_classes:
        limit_text = (
            f" Those with under {_MIN_POSITIVE_COUNT} are limited to "
            f"{_MAX_RARE_FALSE_POSITIVE_RATE:.0%} false positives."
        )
        print_notice(
            f"A sensitivity of {sensitivity:g} needs {required_count:,} positive validation images "
            f"per class. Expect a lower one for these: {'; '.join(small_classes)}."
            f"{limit_text if minimum_thresholds.any() else ''}"
        )
    return thresholds


def _match_prevalences(
    cumulative_probabilities: NDArray[np.float64], prevalences: NDArray[np.float64]
) -> NDArray[np.float64]:
    thresholds = np.full(len(prevalences), 0.5)
    if len(cumulative_probabilities) >= _MIN_ROWS_PER_GRADE * len(prevalences):
        for index, scores in enumerate(cumulative_probabilities.T):
            thresholds[index] = np.quantile(scores, prevalences[:index].sum())
    thresholds[0] = 0
    return thresholds


def _limit_rare_false_positives(validation: Predictions) -> NDArray[np.float64]:
    """Return a minimum threshold for each class with few positives and many negatives, else 0."""
    is_negative = validation.known & ~validation.truth
    has_enough_negatives = is_negative.sum(axis=0) * _MAX_RARE_FALSE_POSITIVE_RATE >= 1
    is_rare = (validation.truth.sum(axis=0) < _MIN_POSITIVE_COUNT) & has_enough_negatives
    thresholds = np.zeros(len(validation.classes))
    for index in np.flatnonzero(is_rare):
        negative_scores = validation.probabilities[is_negative[:, index], index]
        thresholds[index] = np.quantile(negative_scores, 1 - _MAX_RARE_FALSE_POSITIVE_RATE)
    return thresholds


def find_sensitivity_threshold(positive_scores: NDArray[np.float64], sensitivity: float) -> float:
    """Return a threshold whose expected sensitivity on new positives is `sensitivity`.

    A new positive falls below the k-th lowest of n scores with a probability of k / (n + 1). The
    usual threshold, the highest one that reaches `sensitivity` on the n scores, therefore falls
    short on new rows. The result is never above that one.

    Args:
        positive_scores: The probabilities of one or more held-out positives.
        sensitivity: A fraction strictly between 0 and 1.
    """
    log_odds = logit(positive_scores.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    unbiased_threshold = expit(np.quantile(log_odds, 1 - sensitivity, method="weibull"))
    miss_count = math.floor(round((1 - sensitivity) * len(positive_scores), 6))
    highest_threshold = np.sort(positive_scores)[min(miss_count, len(positive_scores) - 1)]
    # The margin keeps a positive at the threshold from being missed in another batch or on a GPU.
    return float(min(unbiased_threshold, highest_threshold) * (1 - 1e-4))
