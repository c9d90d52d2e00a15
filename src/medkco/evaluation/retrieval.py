"""Evaluation by image-to-text and text-to-image retrieval."""

from dataclasses import dataclass

import torch

from medkco.data.samples.rows import format_manifest_names
from medkco.errors import InputError
from medkco.evaluation.evaluator import Evaluator
from medkco.evaluation.groups import factorize_texts
from medkco.evaluation.metrics.bootstrap import DEFAULT_RESAMPLE_COUNT
from medkco.evaluation.metrics.classification import RowSelection, Scores
from medkco.evaluation.metrics.retrieval import compute_ranks, score_ranks
from medkco.evaluation.results import Difference, Evaluation
from medkco.models.model import Model
from medkco.objective.similarity import concatenate_features


@dataclass(frozen=True, eq=False, kw_only=True)
class RetrievalEvaluator(Evaluator[Model]):
    """Ranks each image's caption among all unique captions, and each caption's images among all."""

    task_name = "retrieval"

    def compute_metrics(
        self, model: Model, *, resample_count: int = DEFAULT_RESAMPLE_COUNT
    ) -> Evaluation:
        """Rank the samples with `model`. See `Evaluator.compute_metrics`.

        Raises:
            InputError: If the samples have fewer than two unique captions.
        """
        rows = self.units.rows
        caption_indices, captions = factorize_texts(rows["caption"])
        if len(captions) < 2:
            raise InputError(
                f"{format_manifest_names(rows)}: retrieval requires at least two captions "
                f"that differ, got {len(captions)}."
            )
        image_features = torch.cat(list(model.iterate_image_features(self.samples.images)))
        if self.per_study:
            study_embeddings = self.units.pool_embeddings(image_features.cpu().numpy())
            image_features = torch.from_numpy(study_embeddings).to(model.device)
        text_features = concatenate_features(list(model.iterate_text_features(captions)))
        ranks = compute_ranks(
            model.network.similarity, image_features, text_features, caption_indices
        )

        def compute_scores(selection: RowSelection) -> Scores:
            patient_indices = self.units.patient_indices
            metrics = score_ranks(
                ranks, caption_indices, patient_indices, resample_count, selection
            )
            return metrics, {}

        evaluation = self._build_evaluation(Evaluation, compute_scores)
        evaluation.ranks = ranks
        return evaluation

    def compute_difference(
        self,
        evaluation: Evaluation,
        reference: Evaluation,
        *,
        resample_count: int = DEFAULT_RESAMPLE_COUNT,
    ) -> Difference:
        """Subtract the retrieval metrics of two models. See `Evaluator.compute_difference`."""
        assert evaluation.ranks is not None, "requires a result of compute_metrics"
        metrics = score_ranks(
            evaluation.ranks,
            factorize_texts(self.units.rows["caption"])[0],
            self.units.patient_indices,
            resample_count,
            reference_ranks=reference.ranks,
        )
        return Difference(metrics, {})
