"""Fits a classifier to samples: the head, optionally the tower, and then the thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.evaluation.classes import ClassSet
from medkco.evaluation.metrics.classification import ClassScores, Predictions, score_predictions
from medkco.evaluation.target_classes import TargetClassSet, find_negative_class, parse_value
from medkco.knowledge.pack import Pack
from medkco.models.classifier_config import ClassifierConfig, FitSummary
from medkco.models.classifier_head import TaskKind, convert_to_probabilities
from medkco.models.fitted_classifier import Classifier
from medkco.models.model import Model
from medkco.progress import print_notice
from medkco.training.classification.features import encode_images
from medkco.training.classification.finetuning import finetune_tower
from medkco.training.classification.operating_points import select_operating_points
from medkco.training.classification.prior import PromptPrior
from medkco.training.classification.regression import concatenate_held_out_indices, fit_regression
from medkco.training.classification.samples import FittingSamples
from medkco.training.classification.targets import Targets

_NO_VALIDATION_CAUSE = (
    "there are no 'val' rows that are new to the model, and no such training patients can be held "
    "out. Add 'val' rows."
)


@dataclass(frozen=True)
class FitOptions:
    """The options of `medkco.fit` that the training depends on.

    Raises:
        InputError: If a value is out of range.
    """

    sensitivity: float | None
    negative_class: str | None
    finetune: bool
    epoch_count: int
    learning_rate: float

    def __post_init__(self) -> None:
        if self.sensitivity is not None and not 0 < self.sensitivity < 1:
            raise InputError(
                f"--sensitivity must be a fraction above 0 and below 1, got {self.sensitivity}."
            )
        if self.epoch_count < 1:
            raise InputError(f"--epochs must be 1 or more, got {self.epoch_count}.")
        if not 0 < self.learning_rate < 1:
            raise InputError(
                f"--learning-rate must be above 0 and below 1, got {self.learning_rate}."
            )


def fit_classifier(
    model: Model, classes: ClassSet, prior: PromptPrior, data: FittingSamples, options: FitOptions
) -> Classifier:
    """Fit and calibrate a head on the features of `model`, which is not modified.

    Raises:
        InputError: If `options` need validation rows and `data` has no fold, the negative class
            is invalid or is required and unknown, or an image is unreadable.
    """
    negative_class = _select_negative_class(model.pack, classes, options)
    if not data.folds:
        if options.sensitivity is not None or options.finetune:
            option_name = "--finetune" if options.finetune else "--sensitivity"
            raise InputError(f"{option_name} needs validation images, but {_NO_VALIDATION_CAUSE}")
        print_notice(f"The probabilities are not calibrated: {_NO_VALIDATION_CAUSE}")
    kind = _get_task_kind(classes)
    targets = Targets.from_classes(kind, *data.samples.build_targets(classes.names))
    columns, projection = encode_images(model, data.samples.images, prior, data.training_count)
    fit = fit_regression(columns, targets, data.training_count, data.folds, prior.trust)
    head, logits, epoch_count = projection.build_head(fit.weights, fit.bias), fit.held_out_logits, 0
    if options.finetune:
        finetuned = finetune_tower(
            model,
            head,
            data,
            targets,
            fit.prevalences,
            epoch_count=options.epoch_count,
            learning_rate=options.learning_rate,
        )
        if finetuned:
            model, head = finetuned.model, finetuned.head
            logits, epoch_count = finetuned.validation_logits, finetuned.epoch_count
        else:
            print_notice("Fine-tuning did not lower the validation loss. The tower is unchanged.")
    if kind == "ordinal":
        # The cumulative probabilities must not increase with the grade.
        bias = head.bias.cummin(dim=0).values
        head.bias, logits = bias, logits + bias - head.bias

    held_out_samples = data.samples.select_rows(concatenate_held_out_indices(data.folds))
    validation = _build_predictions(logits, held_out_samples, classes)
    offsets = targets.compute_offsets(fit.prevalences.double())
    prevalences = convert_to_probabilities(offsets[None], kind)[0].numpy()
    config = ClassifierConfig(
        kind=kind,
        classes=tuple(classes.names),
        target=classes.column if isinstance(classes, TargetClassSet) else None,
        is_one_vs_rest=len(classes.labels) == 1,
        negative_class=negative_class,
        prevalences=prevalences.tolist(),
        thresholds=select_operating_points(validation, prevalences, options.sensitivity).tolist(),
        sensitivity=options.sensitivity,
        prompt_labels=tuple(prior.labels),
        prompts=prior.prompts,
        summary=FitSummary(
            training_images=data.training_count,
            validation_images=len(held_out_samples),
            is_cross_validated=bool(data.folds) and data.training_count == len(data.samples),
            finetuned_epochs=epoch_count,
            metrics={},
        ),
    )
    if data.folds:
        validation = replace(
            validation, decisions=config.compute_decisions(validation.probabilities)
        )
        metrics, class_scores = score_predictions(validation, held_out_samples.patient_indices, 0)
        _print_missed_sensitivities(config, class_scores)
        config.summary.metrics.update({name: metric.value for name, metric in metrics.items()})
    return Classifier.from_model(model, head, config)


def _get_task_kind(classes: ClassSet) -> TaskKind:
    if classes.ordinal:
        return "ordinal"
    return "single-label" if classes.single_label else "multi-label"


def _build_predictions(logits: Tensor, samples: SampleTable, classes: ClassSet) -> Predictions:
    """Return predictions without decisions, which depend on thresholds."""
    probabilities = convert_to_probabilities(logits.to(torch.float64), _get_task_kind(classes))
    return Predictions(
        classes.names,
        probabilities.numpy(),
        np.zeros(probabilities.shape, bool),
        *samples.build_targets(classes.names),
        single_label=classes.single_label,
        ordinal=classes.ordinal,
    )


def _select_negative_class(pack: Pack, classes: ClassSet, options: FitOptions) -> str | None:
    """Return the class without a finding: that of `options`, or else one inferred by name."""
    kind, requested_name = _get_task_kind(classes), options.negative_class
    class_list = "; ".join(classes.names)
    if kind != "single-label":
        if requested_name is not None:
            raise InputError(f"--negative-class needs a single-label task, but this one is {kind}.")
        return None
    if requested_name is None:
        negative_class = find_negative_class(pack, classes.names)
        if negative_class is None and options.sensitivity is not None and len(classes.names) == 2:
            raise InputError(
                "--sensitivity needs the class without a finding. Pass one of these as "
                f"--negative-class: {class_list}."
            )
        return negative_class
    for name in classes.names:
        is_alias = classes.pack.find(name) == (classes.pack.find(requested_name) or "")
        if is_alias or parse_value(name) == parse_value(requested_name):
            return name
    raise InputError(f"--negative-class must be one of {class_list}; got '{requested_name}'.")


def _print_missed_sensitivities(
    config: ClassifierConfig, class_scores: Mapping[str, ClassScores]
) -> None:
    """Name the findings that miss the sensitivity because another finding takes precedence."""
    if config.sensitivity is None or config.kind != "single-label":
        return
    descriptions = [
        f"{name} ({estimate.value:.2f})"
        for name, scores in class_scores.items()
        if name != config.negative_class
        and (estimate := scores.metrics.get("sensitivity"))
        and round(estimate.value, 6) < config.sensitivity
    ]
    if descriptions:
        print_notice(
            "Only one class is predicted per image, so these classes have a validation sensitivity "
            f"below {config.sensitivity:g}: {'; '.join(descriptions)}. To screen for one finding, "
            "fit a binary classifier."
        )
