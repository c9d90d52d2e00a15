"""Logistic regression on top of the zero-shot scores, calibrated on held-out rows.

A candidate adds a linear function of the principal components to a multiple of the zero-shot
scores. The unchanged zero-shot scores are a candidate too. Each is calibrated on the held-out rows,
and the candidates are averaged with weights proportional to their likelihood there. Many rows thus
select the best candidate, whereas a few rows, which would select one by chance, keep a mixture.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from medkco.evaluation.linear_probe import minimize_objective
from medkco.progress import track_progress
from medkco.training.classification.targets import Targets

_PRIOR_WEIGHTS = (0.0, 0.5, 1.0)
# As in `LinearProbe`, the objective is the summed loss + l2_penalty / 2 * ||weights||^2.
_L2_PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
# Keeps the bias finite if a class has no positive or no negative row.
_BIAS_PENALTY = 0.01
# The precision of the normal prior on the calibration's biases and log-temperature.
_CALIBRATION_PENALTY = 4.0
# The marginal likelihood counts as at most this many rows, since it is only an approximation and
# the model may have been pretrained on the training rows.
_MAX_EVIDENCE_ROW_COUNT = 8


class Fold(NamedTuple):
    """The indices of rows to fit on, and of rows of other patients to calibrate on."""

    training_indices: NDArray[np.intp]
    held_out_indices: NDArray[np.intp]


class Calibration(NamedTuple):
    """A map from scores to `scale * scores + bias`, with its penalized loss."""

    scale: Tensor
    bias: Tensor
    loss: Tensor


class _Candidate(NamedTuple):
    """Scores as `columns @ weights + bias`, without the offsets of any prevalences.

    `evidence_loss` is the negative log marginal likelihood of the training rows.
    """

    weights: Tensor
    bias: Tensor
    evidence_loss: Tensor


@dataclass(frozen=True, eq=False)
class RegressionFit:
    """Calibrated logits as `columns @ weights + bias`.

    Attributes:
        weights: Shape (columns, scores).
        bias: Shape (outputs,).
        prevalences: The prevalences that the logits are calibrated for, shape (outputs,).
        held_out_logits: The logits of the held-out rows of all folds, shape (rows, outputs).
    """

    weights: Tensor
    bias: Tensor
    prevalences: Tensor
    held_out_logits: Tensor


def fit_regression(
    columns: Tensor, targets: Targets, training_count: int, folds: Sequence[Fold], trust: float
) -> RegressionFit:
    """Fit, calibrate and average the candidates.

    Args:
        columns: The result of `encode_images`: the training rows, then any validation rows.
        targets: The targets of these rows.
        training_count: The number of training rows.
        folds: One fold that holds out the validation rows, or else any number of folds of the
            training rows. Without a fold, the result is uncalibrated.
        trust: The `PromptPrior.trust` of the zero-shot scores.
    """
    training_targets = targets.select_rows(np.arange(training_count))
    candidates = list(_fit_candidates(columns[:training_count], training_targets))
    has_validation_rows = len(targets) > training_count
    output_count = targets.values.shape[1]
    fold_scores = [torch.empty(len(candidates), 0, output_count)]
    for training_indices, held_out_indices in track_progress(folds, "Calibrating"):
        fold_candidates = candidates
        if not has_validation_rows:
            fold_targets = targets.select_rows(training_indices)
            fold_candidates = list(_fit_candidates(columns[training_indices], fold_targets))
        held_out_columns = columns[held_out_indices]
        fold_scores.append(
            torch.stack([held_out_columns @ weights + bias for weights, bias, _ in fold_candidates])
        )
    held_out_targets = targets.select_rows(concatenate_held_out_indices(folds))
    prevalences = training_targets.estimate_prevalences()
    if has_validation_rows:
        prevalences = held_out_targets.estimate_prevalences(prevalences)

    candidate_scores = torch.cat(fold_scores, dim=1)
    calibrations = [
        fit_calibration(scores, held_out_targets, prevalences) for scores in candidate_scores
    ]
    scales, biases, losses = map(torch.stack, zip(*calibrations, strict=True))
    candidate_weights, candidate_biases, evidence_losses = map(
        torch.stack, zip(*candidates, strict=True)
    )
    candidate_prior = _compute_candidate_prior(evidence_losses, training_count, trust)
    posterior = (candidate_prior.log() - losses).softmax(dim=0)

    def average_candidates(values: Tensor) -> Tensor:
        return torch.tensordot(posterior * scales, values, dims=1)

    return RegressionFit(
        average_candidates(candidate_weights),
        average_candidates(candidate_biases) + posterior @ biases,
        prevalences,
        average_candidates(candidate_scores) + posterior @ biases,
    )


def concatenate_held_out_indices(folds: Sequence[Fold]) -> NDArray[np.intp]:
    """Return the held-out rows of all `folds`, in the order of `RegressionFit.held_out_logits`."""
    return np.concatenate([np.empty(0, np.intp), *(fold.held_out_indices for fold in folds)])


def fit_calibration(scores: Tensor, targets: Targets, prevalences: Tensor) -> Calibration:
    """Fit one temperature and one bias per output. With few rows, the scores change little.

    Args:
        scores: Logits without the offsets of any prevalences, shape (rows, outputs).
        targets: The targets of these rows, which the scores were not fitted on.
        prevalences: The expected prevalences, shape (outputs,).
    """
    offsets = targets.compute_offsets(prevalences)

    def compute_objective(log_scale: Tensor, bias: Tensor) -> Tensor:
        penalty = _CALIBRATION_PENALTY / 2 * (log_scale.square() + bias.square().sum())
        return targets.compute_loss(log_scale.exp() * scores + bias + offsets) + penalty

    curvatures = len(targets) * prevalences * (1 - prevalences)
    log_scale, bias = minimize_objective(
        compute_objective,
        [torch.zeros(()), torch.zeros_like(offsets)],
        [curvatures.sum() + _CALIBRATION_PENALTY, curvatures + _CALIBRATION_PENALTY],
    )
    return Calibration(log_scale.exp(), bias + offsets, compute_objective(log_scale, bias))


def _compute_candidate_prior(evidence_losses: Tensor, training_count: int, trust: float) -> Tensor:
    """Return each candidate's weight before any held-out row is seen.

    A few examples correct the scores of classes that the model does not know, but mostly add noise
    to the others. So the fraction `trust` goes to the candidates that explain the training rows
    with the least change, and the rest to all candidates equally.
    """
    candidate_count = len(evidence_losses)
    log_weights = -evidence_losses * min(1, _MAX_EVIDENCE_ROW_COUNT / training_count)
    # The zero-shot scores start with as much weight as the other candidates together.
    log_weights[0] += math.log(candidate_count - 1)
    return trust * log_weights.softmax(dim=0) + (1 - trust) / candidate_count


def _fit_candidates(columns: Tensor, targets: Targets) -> Iterator[_Candidate]:
    """Yield the zero-shot scores, if there are any, and then the fitted candidates."""
    output_count = targets.values.shape[1]
    score_count = 1 if targets.kind == "ordinal" else output_count
    prior_scores, components = columns[:, :score_count], columns[:, score_count:]
    offsets = targets.compute_offsets(targets.estimate_prevalences())
    identity, zero_bias = torch.eye(score_count), torch.zeros(output_count)
    zero_weights = torch.zeros(components.shape[1], score_count)
    has_prior = bool(prior_scores.any())
    if has_prior:
        loss = targets.compute_loss(prior_scores + offsets)
        yield _Candidate(torch.cat([identity, zero_weights]), zero_bias, loss)
    mean_scores = prior_scores.mean(dim=0)
    for prior_weight in _PRIOR_WEIGHTS if has_prior else (0,):
        fixed_logits = prior_weight * (prior_scores - mean_scores) + offsets
        weights, bias = zero_weights, zero_bias
        for l2_penalty in _L2_PENALTIES:
            weights, bias, loss = _fit_residual(
                components, fixed_logits, targets, l2_penalty, [weights, bias]
            )
            all_weights = torch.cat([prior_weight * identity, weights])
            yield _Candidate(all_weights, bias - prior_weight * mean_scores, loss)


def _fit_residual(
    components: Tensor,
    fixed_logits: Tensor,
    targets: Targets,
    l2_penalty: float,
    initial_values: list[Tensor],
) -> _Candidate:
    """Fit the linear function of `components` that is added to `fixed_logits`."""

    def compute_objective(weights: Tensor, bias: Tensor) -> Tensor:
        penalty = l2_penalty * weights.square().sum() + _BIAS_PENALTY * bias.square().sum()
        return targets.compute_loss(fixed_logits + components @ weights + bias) + penalty / 2

    def compute_curvatures(weights: Tensor, bias: Tensor) -> list[Tensor]:
        """Return the diagonal of the objective's Hessian."""
        logits = fixed_logits + components @ weights + bias
        is_softmax = targets.kind == "single-label"
        probabilities = logits.softmax(dim=1) if is_softmax else logits.sigmoid()
        variances = probabilities * (1 - probabilities) * targets.valid_mask
        weight_curvatures = (components.square().T @ variances).sum_to_size(weights.shape)
        return [weight_curvatures + l2_penalty, variances.sum(dim=0) + _BIAS_PENALTY]

    weights, bias = minimize_objective(
        compute_objective, initial_values, compute_curvatures(*initial_values)
    )
    # Laplace's approximation, with a diagonal Hessian.
    weight_curvatures, bias_curvatures = compute_curvatures(weights, bias)
    log_determinant = (weight_curvatures / l2_penalty).log().sum()
    log_determinant += (bias_curvatures / _BIAS_PENALTY).log().sum()
    return _Candidate(weights, bias, compute_objective(weights, bias) + log_determinant / 2)
