"""Linear probing: logistic regression on frozen image embeddings, and few-shot sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from medkco.evaluation.metrics.classification import BoolMatrix, Predictions

# The objective is the summed loss + l2_penalty / 2 * ||weights||^2, so the penalty equals
# `alpha` (1 / C) in scikit-learn's LogisticRegression.
L2_PENALTIES = (10.0, 1.0, 0.1, 0.01, 0.001, 0.0001)
_MAX_ITERATION_COUNT = 300
_GRADIENT_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class LabeledEmbeddings:
    """Image embeddings with their targets.

    Attributes:
        embeddings: Float32 array of shape (image_count, embedding_dim).
        targets: True where the image has the class, shape (image_count, class_count).
        valid_mask: False where the label is uncertain, shape (image_count, class_count).
    """

    embeddings: NDArray[np.float32]
    targets: BoolMatrix
    valid_mask: BoolMatrix

    def select_rows(self, row_indices: NDArray[np.intp]) -> Self:
        """Return a copy that contains the rows at `row_indices`."""
        return type(self)(
            self.embeddings[row_indices], self.targets[row_indices], self.valid_mask[row_indices]
        )


class LinearProbe:
    """L2-regularized logistic regression, fitted on construction.

    The probe is fitted once per value in `L2_PENALTIES` and keeps the weights with the lowest
    validation loss. Unlike scikit-learn, it fits all classes in one pass over the embeddings,
    with a separate valid mask for each class.

    Args:
        training_set: The rows to fit the weights on.
        validation_set: The rows to select the L2 penalty on.
        single_label: If True, use a softmax over the classes; otherwise one sigmoid per class.

    Attributes:
        l2_penalty: The selected L2 penalty.
        weights: Float32 tensor of shape (embedding_dim + 1, fitted_class_count), in the
            coordinates of `projection`. The last row is the bias.
    """

    def __init__(
        self, training_set: LabeledEmbeddings, validation_set: LabeledEmbeddings, single_label: bool
    ) -> None:
        self.single_label = single_label
        valid_counts = training_set.valid_mask.sum(axis=0).clip(min=1)
        self.prevalence = training_set.targets.sum(axis=0) / valid_counts
        # A class with constant targets is not fitted: its probability is its prevalence.
        self.fitted_class_mask = (self.prevalence > 0) & (self.prevalence < 1)

        self.mean_embedding = training_set.embeddings.mean(axis=0)
        centered_embeddings = training_set.embeddings - self.mean_embedding
        row_count = len(centered_embeddings)
        eigenvalues, eigenvectors = np.linalg.eigh(centered_embeddings.T @ centered_embeddings)
        # Project onto the principal axes, scaled so that the mean squared norm is 1.
        total_variance = float(eigenvalues.sum()) / row_count or 1.0
        self.projection = eigenvectors / total_variance**0.5

        # Diagonal of the loss's Hessian at a model that predicts the prevalences.
        fitted_prevalence = self.prevalence[self.fitted_class_mask]
        feature_square_sums = np.concatenate(
            [eigenvalues.clip(min=0) / total_variance, [row_count]]
        )
        self.hessian_diagonal = torch.from_numpy(
            np.outer(feature_square_sums, fitted_prevalence * (1 - fitted_prevalence))
        ).float()

        training_tensors = self._build_tensors(training_set)
        validation_tensors = self._build_tensors(validation_set)
        weights = torch.zeros(len(self.mean_embedding) + 1, int(self.fitted_class_mask.sum()))
        candidates = []
        for l2_penalty in L2_PENALTIES:
            if self.fitted_class_mask.any():
                weights = self._fit_weights(weights, l2_penalty, *training_tensors)
            validation_loss = float(self._compute_loss(weights, *validation_tensors))
            candidates.append((validation_loss, l2_penalty, weights))
        _, self.l2_penalty, self.weights = min(candidates, key=lambda candidate: candidate[0])

    def compute_predictions(
        self, samples: LabeledEmbeddings, class_names: list[str]
    ) -> Predictions:
        """Predict the probabilities and decisions for `samples`.

        Decisions compare each probability to the training prevalence of its class, so that rare
        classes are still predicted.

        Args:
            samples: The embeddings to classify. Their targets are copied into the result.
            class_names: The name of each target column.

        Returns:
            Predictions with matrices of shape (image_count, class_count) and no thresholds.
        """
        logits = _compute_logits(self.weights, self._build_tensors(samples)[0]).double()
        probabilities = np.tile(self.prevalence, (len(logits), 1))
        probabilities[:, self.fitted_class_mask] = (
            logits.softmax(1) if self.single_label else logits.sigmoid()
        )
        if self.single_label:
            prevalence_ratios = probabilities / np.where(self.prevalence > 0, self.prevalence, 1)
            predicted_indices = prevalence_ratios.argmax(axis=1, keepdims=True)
            decisions = np.arange(len(class_names)) == predicted_indices
        else:
            decisions = probabilities > self.prevalence
        return Predictions(
            class_names,
            probabilities,
            decisions,
            samples.targets,
            samples.valid_mask,
            single_label=self.single_label,
        )

    def _build_tensors(self, samples: LabeledEmbeddings) -> tuple[Tensor, Tensor, Tensor]:
        """Return the projected embeddings, and the targets and valid mask of the fitted classes."""
        return (
            torch.from_numpy((samples.embeddings - self.mean_embedding) @ self.projection),
            torch.from_numpy(samples.targets[:, self.fitted_class_mask]).float(),
            torch.from_numpy(samples.valid_mask[:, self.fitted_class_mask]).float(),
        )

    def _compute_loss(
        self, weights: Tensor, features: Tensor, targets: Tensor, valid_mask: Tensor
    ) -> Tensor:
        logits = _compute_logits(weights, features)
        if self.single_label:
            return -(targets * logits.log_softmax(dim=1)).sum()
        return F.binary_cross_entropy_with_logits(logits, targets, valid_mask, reduction="sum")

    def _fit_weights(
        self, initial_weights: Tensor, l2_penalty: float, *training_tensors: Tensor
    ) -> Tensor:
        def compute_objective(weights: Tensor) -> Tensor:
            loss = self._compute_loss(weights, *training_tensors)
            return loss + l2_penalty / 2 * weights[:-1].square().sum()

        curvatures = self.hessian_diagonal + l2_penalty
        return minimize_objective(compute_objective, [initial_weights], [curvatures])[0]


def minimize_objective(
    compute_objective: Callable[..., Tensor],
    initial_values: Sequence[Tensor],
    curvatures: Sequence[Tensor],
) -> list[Tensor]:
    """Minimize a smooth function with preconditioned L-BFGS.

    Args:
        compute_objective: Maps one tensor per parameter to a scalar.
        initial_values: The initial value of each parameter.
        curvatures: A positive estimate of the Hessian's diagonal for each parameter. With it,
            L-BFGS converges in far fewer iterations.

    Returns:
        The value of each parameter at the minimum.
    """
    scales = [curvature.rsqrt() for curvature in curvatures]
    updates = [torch.zeros_like(value, requires_grad=True) for value in initial_values]
    optimizer = torch.optim.LBFGS(
        updates,
        max_iter=_MAX_ITERATION_COUNT,
        tolerance_grad=_GRADIENT_TOLERANCE,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def compute_values() -> list[Tensor]:
        terms = zip(initial_values, scales, updates, strict=True)
        return [value + scale * update for value, scale, update in terms]

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        objective = compute_objective(*compute_values())
        objective.backward()
        return objective.detach()

    optimizer.step(compute_gradients)
    return [value.detach() for value in compute_values()]


def _compute_logits(weights: Tensor, features: Tensor) -> Tensor:
    return torch.addmm(weights[-1], features, weights[:-1])


def sample_shots(
    targets: BoolMatrix, patient_ids: NDArray[np.intp], shot_count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Sample a few-shot training set, using as many patients per class as possible.

    Args:
        targets: True where the image has the class, shape (image_count, class_count).
        patient_ids: The patient id of each image, shape (image_count,).
        shot_count: The number of rows per class. A class with fewer contributes all its rows.
        rng: The random number generator.

    Returns:
        The sorted, unique indices of the sampled rows, as a one-dimensional intp array.
    """
    sampled_indices = []
    for is_positive in targets.T:
        row_indices = rng.permutation(np.flatnonzero(is_positive))
        # Sorting by occurrence puts one row of every patient before any patient's second row.
        occurrence_indices = pd.Series(row_indices).groupby(patient_ids[row_indices]).cumcount()
        sort_indices = np.argsort(occurrence_indices.to_numpy(), kind="stable")
        sampled_indices.append(row_indices[sort_indices[:shot_count]])
    return np.unique(np.concatenate(sampled_indices))
