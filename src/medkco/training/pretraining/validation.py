"""Validation during pretraining, with the evaluators that `evaluate` uses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from medkco.data.images.inputs import ImageInput
from medkco.data.samples.table import SampleTable
from medkco.errors import TrainingStopped
from medkco.evaluation.classes import ClassSet
from medkco.evaluation.evaluator import Evaluator
from medkco.evaluation.groups import factorize_texts
from medkco.evaluation.metrics.bootstrap import Estimate
from medkco.evaluation.retrieval import RetrievalEvaluator
from medkco.evaluation.zero_shot import ZeroShotEvaluator
from medkco.knowledge.pack import Pack
from medkco.models.encoding import NonFiniteOutputError
from medkco.models.model import Model
from medkco.objective.similarity import concatenate_features, pool_features
from medkco.runs.directory import RunDirectory
from medkco.settings.pretraining import Settings
from medkco.training.runtime import Runtime

_LOGGED_METRICS = (
    "balanced_accuracy",
    "macro_auc",
    "image_to_text_recall_at_10",
    "text_to_image_recall_at_10",
)
# Unless it selects weights, the validation subset grows with the run, to bound its relative cost.
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 32, 2000
_TRAINING_PAIRS_PER_ROW = 20
# With fewer rows, differences between scores are mostly sampling noise.
_MIN_SELECTION_ROW_COUNT = 100
# FILIP keeps an embedding per patch, and compares each with every token.
_MAX_FILIP_SELECTION_ROW_COUNT = 256


class Validator:
    """Scores a fixed subset of the validation rows, and stores its embeddings for the run report.

    Without validation rows, it stores the embeddings of training rows and computes no metrics.

    Args:
        model: The model in training.
        samples: The samples of all splits.
        settings: The run's settings.
        step_count: The number of steps of the run.
        run: The directory for the embeddings.
        runtime: The process group, over which the encoding is sharded.

    Attributes:
        samples: The subset.
        row_counts: The number of scored rows by task name.
        can_select_weights: Whether the metrics come from enough rows to compare weights.
    """

    def __init__(
        self,
        model: Model,
        samples: SampleTable,
        settings: Settings,
        step_count: int,
        run: RunDirectory,
        runtime: Runtime,
    ) -> None:
        self._model = model
        self._run = run
        self._runtime = runtime
        has_validation_rows = (samples.rows["split"] == "val").any()
        samples = samples.select_splits("val" if has_validation_rows else "train")
        row_count = _MAX_ROW_COUNT
        if has_validation_rows and settings.selection.validation_count:
            if settings.model.framework == "filip":
                row_count = _MAX_FILIP_SELECTION_ROW_COUNT
        else:
            pair_count = step_count * settings.optimizer.batch_size
            row_count = min(max(pair_count // _TRAINING_PAIRS_PER_ROW, _MIN_ROW_COUNT), row_count)
        row_indices = np.random.default_rng(0).permutation(len(samples))[:row_count]
        self.samples = samples.select_rows(np.sort(row_indices))
        self._evaluators = (
            _build_evaluators(self.samples, model.pack) if has_validation_rows else []
        )
        self.row_counts = {
            evaluator.task_name: len(evaluator.samples) for evaluator in self._evaluators
        }
        self.can_select_weights = (
            max(self.row_counts.values(), default=0) >= _MIN_SELECTION_ROW_COUNT
        )

    def run_validation(self, step: int) -> dict[str, float]:
        """Store the image embeddings at `step`, and return the metrics by name.

        Raises:
            TrainingStopped: If the model's outputs are not finite.
        """
        try:
            return self._compute_metrics(step)
        except NonFiniteOutputError:
            raise TrainingStopped(
                f"The model's outputs are not finite in the validation at step {step}. Start a new "
                "run with a lower optimizer.learning_rate, or with runtime.precision=fp32."
            ) from None

    def _compute_metrics(self, step: int) -> dict[str, float]:
        images = self.samples.images

        def encode_shard(shard: slice) -> Tensor:
            return torch.cat(list(self._model.iterate_image_features(images[shard]))).cpu()

        image_features = torch.cat(self._runtime.map_shards(len(images), encode_shard))
        if self._runtime.is_main_process:
            embeddings = pool_features(image_features).half().numpy()
            self._run.write_embeddings(step, self.samples.rows, embeddings)

        model = _ValidationModel(
            **{field.name: getattr(self._model, field.name) for field in fields(self._model)},
            runtime=self._runtime,
            image_indices={image: index for index, image in enumerate(images)},
            image_features=image_features.to(self._model.device),
        )
        metrics: dict[str, Estimate] = {}
        for evaluator in self._evaluators:
            metrics |= evaluator.compute_metrics(model, resample_count=0).metrics
        return {name: metrics[name].value for name in _LOGGED_METRICS if name in metrics}


def compute_validation_score(metrics: Mapping[str, float], row_counts: Mapping[str, int]) -> float:
    """Average the macro AUC and the mean recall, weighted by the number of rows behind each.

    Args:
        metrics: The result of `Validator.run_validation`.
        row_counts: The number of scored rows by task name.

    Returns:
        The score, or NaN if `metrics` has neither metric.
    """
    scores, weights = [], []
    for task_name, keyword in (("zero-shot", "macro_auc"), ("retrieval", "recall")):
        if values := [value for name, value in metrics.items() if keyword in name]:
            scores.append(fmean(values))
            weights.append(row_counts[task_name])
    return fmean(scores, weights) if scores else math.nan


@dataclass(frozen=True, eq=False, kw_only=True)
class _ValidationModel(Model):
    """A model that looks up precomputed image features, and shards texts over the processes."""

    runtime: Runtime
    image_indices: dict[ImageInput, int]
    image_features: Tensor

    def iterate_image_features(self, images: Sequence[ImageInput]) -> Iterator[Tensor]:
        yield self.image_features[[self.image_indices[image] for image in images]]

    def iterate_text_features(self, texts: Sequence[str]) -> Iterator[Tensor]:
        def encode_shard(shard: slice) -> Tensor:
            return concatenate_features(list(Model.iterate_text_features(self, texts[shard]))).cpu()

        for features in self.runtime.map_shards(len(texts), encode_shard):
            yield features.to(self.device)


def _build_evaluators(samples: SampleTable, pack: Pack) -> list[Evaluator[Model]]:
    """Return an evaluator for each task that has at least two classes or captions in `samples`."""
    evaluators: list[Evaluator[Model]] = []
    classes = ClassSet.from_rows(samples.rows, pack)
    if len(classes.labels) >= 2:
        labeled_samples = SampleTable.from_rows(classes.select_rows(samples.rows))
        evaluators.append(
            ZeroShotEvaluator(
                samples=labeled_samples,
                classes=classes.names,
                single_label=classes.single_label,
                softmax=classes.uses_softmax,
            )
        )
    captioned_samples = samples.select_rows(samples.rows["caption"] != "")
    if len(factorize_texts(captioned_samples.rows["caption"])[1]) >= 2:
        evaluators.append(RetrievalEvaluator(samples=captioned_samples))
    return evaluators
