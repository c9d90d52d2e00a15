"""Agreement between the findings of generated and reference reports, by the rule-based labeler."""

from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet

import numpy as np
from numpy.typing import ArrayLike

from medkco.evaluation.metrics.bootstrap import (
    Estimate,
    FloatArray,
    Resamples,
    bootstrap_statistics,
)
from medkco.knowledge.labeling.labeler import ReportLabeler
from medkco.knowledge.pack import Pack
from medkco.knowledge.refutation import is_healthy_label


def extract_abnormalities(reports: Iterable[str], pack: Pack) -> list[frozenset[str]]:
    """Return the positive labels of each report, except those such as "normal"."""
    labeler = ReportLabeler(pack)
    abnormal_labels = frozenset(name for name in pack.labels if not is_healthy_label(pack, name))
    return [
        abnormal_labels.intersection(labeler.derive_findings(report).positive) for report in reports
    ]


def score_abnormalities(
    candidates: Sequence[AbstractSet[str]],
    references: Sequence[AbstractSet[str]],
    patient_ids: ArrayLike,
    resample_count: int,
) -> dict[str, Estimate]:
    """Compute the micro-averaged F1 of the labels of generated reports.

    Args:
        candidates: The labels of each generated report.
        references: The labels of each reference report.
        patient_ids: The patient of each report, shape (reports,).
        resample_count: The number of bootstrap resamples.

    Returns:
        An estimate of `clinical_f1`, or nothing if no reference has a label.
    """
    has_label = np.array([bool(reference) for reference in references])
    if not has_label.any():
        return {}
    pairs = list(zip(candidates, references, strict=True))
    match_counts = [len(candidate & reference) for candidate, reference in pairs]
    label_counts = [len(candidate) + len(reference) for candidate, reference in pairs]

    def compute_statistics(resamples: Resamples) -> dict[str, FloatArray]:
        match_mean, label_mean = map(resamples.compute_mean, (match_counts, label_counts))
        return {"clinical_f1": 2 * match_mean / label_mean}

    sample_sizes = {"clinical_f1": len(np.unique(np.asarray(patient_ids)[has_label]))}
    return bootstrap_statistics(compute_statistics, patient_ids, resample_count, sample_sizes)
