"""Evaluation of generated reports, compared with baselines that need no decoder."""

from dataclasses import dataclass

from medkco.captioning.baselines import Baselines
from medkco.captioning.captioner import DEFAULT_BEAM_COUNT, Captioner
from medkco.captioning.clinical_metrics import extract_abnormalities, score_abnormalities
from medkco.captioning.image_groups import ImageGroups
from medkco.captioning.text_metrics import score_reports, tokenize_words
from medkco.evaluation.evaluator import Evaluator
from medkco.evaluation.metrics.bootstrap import DEFAULT_RESAMPLE_COUNT, Estimate
from medkco.evaluation.metrics.classification import RowSelection
from medkco.evaluation.results import Evaluation
from medkco.knowledge.pack import Pack


@dataclass(kw_only=True)
class CaptionerEvaluation(Evaluation):
    """An `Evaluation` whose `rows` have the generated `report` beside the reference `caption`.

    Attributes:
        distinct_reports: The number of unique generated reports. A small number for many images
            indicates that the decoder ignores the image.
        baselines: The metrics of `best_constant_report`, `most_common_report` and
            `nearest_image`. Empty if no training rows are available.
    """

    distinct_reports: int
    baselines: dict[str, dict[str, Estimate]]


@dataclass(frozen=True, eq=False, kw_only=True)
class CaptionEvaluator(Evaluator[Captioner]):
    """Compares generated reports with the reference captions.

    Attributes:
        beam_count: The width of the beam search.
        baselines: The training data for the baselines, or None to omit them.
        pack: The pack for `clinical_f1`, or None to omit it.
    """

    task_name = "report generation"

    beam_count: int = DEFAULT_BEAM_COUNT
    baselines: Baselines | None = None
    pack: Pack | None = None

    def compute_metrics(
        self, model: Captioner, *, resample_count: int = DEFAULT_RESAMPLE_COUNT
    ) -> CaptionerEvaluation:
        """Generate and score one report per unit. See `Evaluator.compute_metrics`."""
        units, pack = self.units, self.pack or Pack()
        groups = ImageGroups.from_ids(units.unit_indices, model.max_study_images)
        reports, embeddings = model.generate_with_embeddings(
            self.samples.images, groups, self.beam_count
        )

        def score_texts(
            texts: list[str], selection: RowSelection = slice(None)
        ) -> dict[str, Estimate]:
            rows = units.rows.assign(report=texts).iloc[selection]
            columns, patient_indices = (
                (rows["report"], rows["caption"]),
                units.patient_indices[selection],
            )
            candidates, references = (list(map(tokenize_words, column)) for column in columns)
            metrics = score_reports(candidates, references, patient_indices, resample_count)
            labels, reference_labels = (extract_abnormalities(column, pack) for column in columns)
            return metrics | score_abnormalities(
                labels, reference_labels, patient_indices, resample_count
            )

        baseline_reports = {}
        if baselines := self.baselines:
            baseline_reports = {
                "best_constant_report": [baselines.find_best_constant_caption()] * len(units),
                "most_common_report": [baselines.find_most_common_caption()] * len(units),
                "nearest_image": baselines.find_nearest_captions(embeddings),
            }
        evaluation = self._build_evaluation(
            CaptionerEvaluation,
            lambda selection: (score_texts(reports, selection), {}),
            distinct_reports=len(set(reports)),
            baselines={name: score_texts(texts) for name, texts in baseline_reports.items()},
        )
        evaluation.rows = units.rows.assign(report=reports)
        return evaluation
