"""The zero-shot classifier that fitting starts from, as a linear function of the head's inputs."""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from medkco.data.samples.labels import build_label_matrix
from medkco.evaluation.classes import ClassSet
from medkco.evaluation.target_classes import TargetClassSet, parse_value
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import build_label_prompts
from medkco.models.classifier import define_log_odds
from medkco.models.model import Model
from medkco.objective.similarity import concatenate_features

# The second applies to a model that does not record its training labels.
_MAX_TRUST, _UNKNOWN_TRUST = 0.95, 0.5


@dataclass(frozen=True, eq=False)
class PromptPrior:
    """Zero-shot scores: logits without the classes' prevalences. The tensors are on the CPU.

    Attributes:
        labels: The label that describes each class, or [] if there are none.
        prompts: The prompts, by label.
        prompt_features: Their text features, as `compute_head_inputs` takes them.
        weights: The weights of the prompt similarities and then of the embedding, shape
            (prompts + dim, scores). There is one score per class, or a single one for grades.
        bias: Shape (scores,).
        trust: The weight, from 0 to below 1, of the assumption that the scores need no correction.
    """

    labels: list[str]
    prompts: dict[str, list[str]]
    prompt_features: Tensor
    weights: Tensor
    bias: Tensor
    trust: float


@torch.no_grad()
def build_prior(model: Model, classes: ClassSet, rows: pd.DataFrame) -> PromptPrior:
    """Encode the prompts of the classes. Classes that no text describes get scores of 0.

    Args:
        model: The image-text model.
        classes: The classes.
        rows: The training rows as they were read, before `classes.select_rows`.
    """
    labels, use_softmax = classes.names, classes.uses_softmax
    if isinstance(classes, TargetClassSet):
        labels = _find_prompt_labels(model.pack, classes, rows)
    embedding_dim, class_count = model.network.config.embedding_size, len(classes.names)
    if not labels:
        weights = torch.zeros(1 + embedding_dim, 1 if classes.ordinal else class_count)
        return PromptPrior([], {}, torch.zeros(1, 1, embedding_dim), weights, weights[0], trust=0)

    contrasts: list[dict[str, float]] = [
        {label: 1} if use_softmax else define_log_odds(model, label)[0] for label in labels
    ]
    prompted_labels = list(dict.fromkeys(label for contrast in contrasts for label in contrast))
    label_weights = torch.tensor(
        [[float(contrast.get(label, 0)) for contrast in contrasts] for label in prompted_labels]
    )
    if classes.single_label and not use_softmax:
        label_weights /= 2  # The softmax subtracts the log-odds of "no X" from those of X.
    label_features = model.encode_labels(prompted_labels)
    prompt_counts = torch.tensor([len(features) for features in label_features])
    similarity_weights = (label_weights / prompt_counts[:, None]).repeat_interleave(
        prompt_counts, dim=0
    )
    embedding_weights = torch.zeros(embedding_dim, class_count)
    bias = float(model.network.logit_bias or 0) * label_weights.sum(dim=0)
    if use_softmax:
        adapted_names = [
            model.calibration.find_adapted_class(model.pack, label) for label in labels
        ]
        terms = [model.calibration.adaptation[name] for name in adapted_names if name]
        if len(terms) == len(labels):
            embedding_weights = torch.tensor([term.weights for term in terms]).T
            bias += torch.tensor([term.bias for term in terms])
        else:
            bias += model.compute_unseen_offsets(labels, label_features).cpu()
    scale = float(model.network.compute_scale())
    weights = torch.cat([scale * similarity_weights, embedding_weights])
    if classes.ordinal:
        # The least-squares slope of the logits over the grades.
        grades = torch.arange(class_count)[:, None] - (class_count - 1) / 2
        grade_weights = grades / grades.square().sum()
        weights, bias = weights @ grade_weights, bias @ grade_weights
    prompts = {label: build_label_prompts(model.pack, label) for label in prompted_labels}
    prompt_features = _stack_prompt_features(label_features)
    trust = _estimate_trust(model, labels)
    return PromptPrior(labels, prompts, prompt_features, weights, bias, trust)


def _estimate_trust(model: Model, labels: list[str]) -> float:
    """Return a value that grows with the fraction of `labels` that the model was trained on."""
    calibration = model.calibration
    if not calibration.mean_embeddings:
        return _UNKNOWN_TRUST
    is_unseen = [calibration.list_reference_labels(model.pack, label)[1] for label in labels]
    # Squared, because a decision between two classes depends on the scores of both.
    return _MAX_TRUST * (1 - sum(is_unseen) / len(labels)) ** 2


def _stack_prompt_features(label_features: list[Tensor]) -> Tensor:
    features = concatenate_features(label_features).cpu()
    if features.ndim == 2:
        return features[:, None]
    return features.where(features.any(dim=2, keepdim=True), features[:, :1])


def _find_prompt_labels(pack: Pack, classes: TargetClassSet, rows: pd.DataFrame) -> list[str]:
    """Return a label that describes each value of a target column, or [] if there are none."""
    values = classes.names
    keys = [parse_value(value) for value in values]
    if all(pack.find(value) for value in values):
        return values
    if set(keys) == {0, 1} and (finding := pack.find(classes.column)):
        return [finding if key else f"no {finding}" for key in keys]

    # A grade such as "2" means nothing to a text encoder, but the label of its rows may.
    target_rows = classes.infer_image_classes(rows)
    row_labels = rows["labels"][target_rows.index]
    common_labels: list[str] = []
    for is_positive in build_label_matrix(target_rows, values).T:
        fractions = row_labels[is_positive].value_counts(normalize=True)
        common_labels += filter(_is_text, fractions.index[fractions > 0.5])
    if len(set(common_labels)) == len(values):
        return common_labels
    return values if all(map(_is_text, values)) else []


def _is_text(value: str) -> bool:
    return isinstance(parse_value(value), str) and any(map(str.isalpha, value))
