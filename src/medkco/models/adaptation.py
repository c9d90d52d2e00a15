"""Adaptation of zero-shot decisions to a new site, from images without labels.

The embeddings of the site are modeled as a mixture of Gaussians, with one component per class and a
shared spherical covariance. Each image's zero-shot probabilities are its prior, which ties every
component to its class. The class proportions are estimated too, so a rare or absent class is not
forced to take an equal share of the images.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy
import torch
from numpy.typing import NDArray

from medkco.data.images.inputs import ImageInput
from medkco.errors import InputError, check_is_list
from medkco.models.calibration import LinearTerm
from medkco.models.fitted_classifier import Classifier
from medkco.models.model import Model
from medkco.objective.similarity import pool_features

MIN_IMAGE_COUNT = 50

_COMPONENT_COUNT = 16
_ITERATION_COUNT = 10
# The pseudo-count of the prior that shrinks each class mean toward the overall mean.
_SHRINKAGE_COUNT = 15
_MIN_VARIANCE = 1e-12


def adapt_model(model: Model, images: Sequence[ImageInput], labels: Sequence[str]) -> Model:
    """Return `model` adapted to `images`. It replaces any earlier adaptation.

    Args:
        model: The model. Its weights do not change.
        images: Images of the new site.
        labels: The mutually exclusive classes that the images can have.

    Raises:
        InputError: If `model` is a classifier, `labels` is invalid, there are fewer than 50
            images, or one is unreadable.
    """
    if isinstance(model, Classifier):
        raise InputError(
            "adapt applies to zero-shot models, not to a classifier. Adapt its model, or fit again "
            "with rows of the new site."
        )
    check_is_list(labels, "labels")
    if len(labels) < 2:
        raise InputError(
            f"Adaptation needs two or more mutually exclusive classes, got {list(labels)!r}."
        )
    model.check_labels(labels, softmax=True)
    if len(images) < MIN_IMAGE_COUNT:
        raise InputError(f"Adaptation needs at least {MIN_IMAGE_COUNT} images, got {len(images)}.")
    model = replace(model, calibration=model.calibration.model_copy(update={"adaptation": {}}))
    compute_logits = model.build_class_scorer(labels)
    batches = [
        (pool_features(features).cpu(), compute_logits(features).cpu())
        for features in model.iterate_image_features(images)
    ]
    embeddings, logits = (torch.cat(parts).numpy() for parts in zip(*batches, strict=True))
    weights, biases = fit_mixture(embeddings, logits)
    # The adaptation replaces the correction for unseen classes, so its biases include that.
    biases += model.compute_unseen_offsets(labels, model.encode_labels(labels)).cpu().numpy()
    adaptation = {
        model.pack.find(label) or label.strip(): LinearTerm(weights=tuple(row), bias=bias)
        for label, row, bias in zip(labels, weights.tolist(), biases.tolist(), strict=True)
    }
    return replace(
        model, calibration=model.calibration.model_copy(update={"adaptation": adaptation})
    )


def fit_mixture(
    embeddings: NDArray[np.floating], logits: NDArray[np.floating]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Fit the mixture by expectation maximization.

    Args:
        embeddings: Shape (images, dim).
        logits: The zero-shot logits, shape (images, classes).

    Returns:
        Weights of shape (classes, dim) and biases of shape (classes,). The adapted logits are
        `logits + embeddings @ weights.T + biases`.
    """
    mean = embeddings.mean(axis=0, dtype=np.float64)
    centered = embeddings - mean
    variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
    # Partial whitening, so that neither the largest direction nor the noise dominates.
    projection = (axes * variances.clip(_MIN_VARIANCE) ** -0.25)[:, -_COMPONENT_COUNT:]
    points = centered @ projection
    adapted_logits = logits.astype(np.float64)
    for _ in range(_ITERATION_COUNT):
        responsibilities = scipy.special.softmax(adapted_logits, axis=1)
        counts = responsibilities.sum(axis=0)
        class_means = responsibilities.T @ points / (counts[:, None] + _SHRINKAGE_COUNT)
        squared_norms = np.square(class_means).sum(axis=1)
        variance = max(
            (np.square(points).sum() - counts @ squared_norms) / points.size, _MIN_VARIANCE
        )
        biases = np.log((counts + 1) / len(points)) - squared_norms / (2 * variance)
        adapted_logits = logits + points @ class_means.T / variance + biases
    weights = class_means @ projection.T / variance
    return weights, biases - weights @ mean
