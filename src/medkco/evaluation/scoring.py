"""Scoring of one model, or of two models on the same rows."""

from collections.abc import Sequence
from dataclasses import replace

from medkco.data.batching.vocabulary_coverage import check_text_coverage
from medkco.errors import InputError
from medkco.evaluation.evaluator import Evaluator
from medkco.evaluation.fitted_classifier import (
    ClassifierEvaluator,
    get_prompt_labels,
    select_classifier_classes,
)
from medkco.evaluation.results import Evaluation
from medkco.evaluation.selection import SampleSelector
from medkco.evaluation.tasks import EvaluationRequest, build_classifier_evaluator, build_evaluator
from medkco.models.fitted_classifier import Classifier
from medkco.models.model import Model
from medkco.progress import print_notice


def evaluate_models(
    request: EvaluationRequest, models: Sequence[Model], selector: SampleSelector
) -> Evaluation:
    """Score the first of `models`, and subtract the metrics of the second if there is one.

    Both get the same rows and targets. Those follow a classifier's classes if there is one, and
    otherwise the first pack that has labels.

    Args:
        request: The task, its rows and its options.
        models: One or two models.
        selector: The training data of all `models`, and the filter options.

    Raises:
        InputError: If the rows cannot be scored for this task.
    """
    classifiers = [
        model for model in models if isinstance(model, Classifier) and request.task == "zero-shot"
    ]
    evaluator = _build_shared_evaluator(request, models, classifiers, selector)
    if request.task == "retrieval":
        captions = evaluator.units.rows["caption"].unique().tolist()
        for model in models:
            check_text_coverage(model.tokenizer, captions)

    def score_model(model: Model) -> Evaluation:
        if model in classifiers:
            return ClassifierEvaluator.from_evaluator(evaluator).compute_metrics(model)
        if request.task == "zero-shot" and not model.pack.labels:
            print_notice(
                "A model has no knowledge pack, so its prompts use only the class names. "
                "--modality supplies one."
            )
        return evaluator.compute_metrics(model)

    evaluation = score_model(models[0])
    if len(models) > 1:
        evaluation.versus = score_model(models[1])
        evaluation.difference = evaluator.compute_difference(evaluation, evaluation.versus)
    return evaluation


def _build_shared_evaluator(
    request: EvaluationRequest,
    models: Sequence[Model],
    classifiers: Sequence[Classifier],
    selector: SampleSelector,
) -> Evaluator[Model]:
    classes = None
    prompt_labels = None
    if classifiers:
        if request.adapt:
            raise InputError("--adapt does not apply to a classifier.")
        classes = select_classifier_classes(classifiers, request.labels)
        classes = replace(classes, per_study=request.per_study)
        if len(classifiers) == len(models):
            return build_classifier_evaluator(request, selector, classes)
        prompt_labels = get_prompt_labels(classifiers[0], classes.names)
    pack = next((model.pack for model in models if model.pack.labels), models[0].pack)
    uses_filip = any(model.network.config.framework == "filip" for model in models)
    framework = "filip" if uses_filip else "clip"
    return build_evaluator(request, pack, framework, selector, classes, prompt_labels)
