"""Evaluation of image embeddings by a linear probe, fitted on all rows or a few per class."""

from dataclasses import dataclass, replace

import numpy as np

from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.evaluation.classification import ClassificationEvaluator
from medkco.evaluation.linear_probe import LabeledEmbeddings, LinearProbe, sample_shots
from medkco.evaluation.metrics.bootstrap import DEFAULT_RESAMPLE_COUNT
from medkco.evaluation.metrics.thresholds import select_thresholds
from medkco.evaluation.results import Evaluation, ProbeFit
from medkco.evaluation.selection import NamedSamples
from medkco.evaluation.units import Units
from medkco.models.model import Model
from medkco.progress import print_notice, track_progress


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbeEvaluator(ClassificationEvaluator):
    """Fits logistic regression to frozen image embeddings, and scores it.

    Attributes:
        training: The samples to fit on.
        validation: The samples on which the L2 penalty and the thresholds are selected.
        shot_count: The number of training images or studies per class, or None for all.
        trial_count: The number of few-shot trials. Without shots there is one trial.
    """

    task_name = "probe"

    training: NamedSamples
    validation: NamedSamples
    shot_count: int | None = None
    trial_count: int = 1

    def list_inputs(self) -> list[SampleTable]:
        """Return the scored, validation and training samples."""
        return [*super().list_inputs(), self.training.samples]

    def compute_metrics(
        self, model: Model, *, resample_count: int = DEFAULT_RESAMPLE_COUNT
    ) -> Evaluation:
        """Fit and score one probe per trial. See `Evaluator.compute_metrics`.

        Raises:
            InputError: If fewer than two classes have training rows.
        """
        training = Units(self.training.samples, self.per_study)
        trial_indices = self._sample_trials(training)
        used_indices = np.unique(np.concatenate(trial_indices))
        used_samples = training.samples.select_rows(np.isin(training.unit_indices, used_indices))
        training_data, validation_data, test_data = (
            self._embed_units(model, Units(samples, self.per_study))
            for samples in (used_samples, self.validation.samples, self.samples)
        )

        trials, l2_penalties = [], []
        for row_indices in track_progress(trial_indices, "Fitting probes"):
            trial_data = training_data.select_rows(np.searchsorted(used_indices, row_indices))
            probe = LinearProbe(trial_data, validation_data, self.single_label)
            thresholds = select_thresholds(probe.compute_predictions(validation_data, self.classes))
            predictions = probe.compute_predictions(test_data, self.classes)
            trials.append(replace(predictions, thresholds=thresholds, ordinal=self.ordinal))
            l2_penalties.append(probe.l2_penalty)
        probe_fit = ProbeFit(self.training.summary, self.shot_count, l2_penalties)
        return self._score_trials(trials, resample_count, probe=probe_fit)

    def _embed_units(self, model: Model, units: Units) -> LabeledEmbeddings:
        embeddings = units.pool_embeddings(model.embed_images(units.samples.images))
        return LabeledEmbeddings(embeddings, *units.build_targets(self.classes))

    def _sample_trials(self, training: Units) -> list[np.ndarray]:
        """Return the indices of the training units of each trial."""
        targets = training.build_targets(self.classes)[0]
        class_sizes = targets.sum(axis=0)
        if np.count_nonzero(class_sizes) < 2:
            raise InputError("A probe needs training rows of at least two of the classes.")
        small_classes = [
            f"{name} ({size})"
            for name, size in zip(self.classes, class_sizes, strict=True)
            if size < (self.shot_count or 1)
        ]
        if small_classes:
            print_notice(
                f"These classes have fewer than {self.shot_count or 1} training images: "
                f"{'; '.join(small_classes)}."
            )
        if not self.shot_count:
            return [np.arange(len(training))]
        rng = np.random.default_rng(0)
        return [
            sample_shots(targets, training.patient_indices, self.shot_count, rng)
            for _ in range(self.trial_count)
        ]
