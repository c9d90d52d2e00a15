"""Statistics over seeds for the arms of a study, with the first arm as the reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from medkco.evaluation.metrics.bootstrap import Estimate


@dataclass(frozen=True)
class RunOutcome:
    """The results of one training run.

    Attributes:
        scores: The score by test set name.
        validation_metrics: The validation metrics by step, then by metric name.
    """

    scores: dict[str, float]
    validation_metrics: dict[int, dict[str, float]]


@dataclass(frozen=True)
class ArmScore:
    """The score of one arm on one test set.

    Attributes:
        by_seed: The score of each run, in seed order.
        mean: The mean over seeds.
        spread: The sample standard deviation over seeds.
        difference: The mean difference from the reference arm, paired by seed, with a 95%
            Student's t interval.
    """

    by_seed: list[float]
    mean: float
    spread: float
    difference: Estimate


@dataclass(frozen=True)
class Comparison:
    """The results of a study.

    Attributes:
        seeds: The number of runs per arm.
        scores: The scores by test set name, then by arm. With several test sets, the last entry
            is their `mean`.
        curves: The (step, mean over seeds) points by validation metric name, then by arm.
    """

    seeds: int
    scores: dict[str, dict[str, ArmScore]]
    curves: dict[str, dict[str, list[tuple[int, float]]]]


def summarize_outcomes(outcomes_by_arm: dict[str, list[RunOutcome]]) -> Comparison:
    """Aggregate the test scores and validation curves of each arm over seeds.

    Args:
        outcomes_by_arm: The outcomes of each arm's runs, in seed order. The first arm is the
            reference.

    Returns:
        The aggregated scores and curves.
    """
    score_tables = {
        arm: pd.DataFrame([outcome.scores for outcome in outcomes])
        for arm, outcomes in outcomes_by_arm.items()
    }
    reference_table = next(iter(score_tables.values()))
    if len(reference_table.columns) > 1:
        for table in score_tables.values():
            table["mean"] = table.mean(axis=1)
    scores = {
        test_name: {
            arm: _summarize_arm(table[test_name], reference_table[test_name])
            for arm, table in score_tables.items()
        }
        for test_name in reference_table
    }
    curves: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for arm, outcomes in outcomes_by_arm.items():
        # Stage boundaries can depend on the seed. The sum is NaN at a step that any run lacks,
        # so the curve keeps only the steps common to all runs.
        metric_sums = sum(pd.DataFrame(outcome.validation_metrics) for outcome in outcomes)
        for metric_name, curve in pd.DataFrame(metric_sums / len(outcomes)).iterrows():
            curves.setdefault(metric_name, {})[arm] = list(curve.dropna().to_dict().items())
    return Comparison(len(reference_table), scores, curves)


def _summarize_arm(scores: Sequence[float], reference_scores: Sequence[float]) -> ArmScore:
    differences = np.subtract(scores, reference_scores)
    mean_difference = float(differences.mean())
    margin = float(scipy.stats.t.ppf(0.975, len(differences) - 1) * scipy.stats.sem(differences))
    return ArmScore(
        by_seed=list(scores),
        mean=float(np.mean(scores)),
        spread=float(np.std(scores, ddof=1)),
        difference=Estimate(mean_difference, mean_difference - margin, mean_difference + margin),
    )
