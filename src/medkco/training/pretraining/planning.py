"""Derivation of a run's plan, sampling weights and text sampler from its pairs and settings."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from medkco.curriculum.plan import Plan, Stage, make_plan
from medkco.curriculum.representativeness import description_stages
from medkco.curriculum.sensitivity import STAGE_NAMES, compute_label_stage
from medkco.data.batching.label_targets import LabelTargets
from medkco.data.batching.pairs import DESCRIPTION_LEVEL, LABEL_LEVEL, LEVEL_NAMES, Pairs
from medkco.data.batching.texts import TextSampler
from medkco.knowledge.holdout import HoldOut
from medkco.knowledge.pack import Pack
from medkco.knowledge.refutation import Refutation
from medkco.runs.stages import StageSummary
from medkco.settings.pretraining import CurriculumSettings, Settings

# The stage number of the pairs of a level whose curriculum is disabled.
_SHUFFLED_STAGE = 0


def build_plan(
    pairs: Pairs, pack: Pack, settings: Settings, typicality: NDArray[np.floating] | None = None
) -> Plan:
    """Assign each pair to a stage, and the steps to the stages.

    Args:
        pairs: The training pairs.
        pack: The pack, which gives the stage of each label.
        settings: The run's settings.
        typicality: Shape (captioned rows,). If None, the description stages are equal slices of
            the table, as a placeholder until the ranking exists.

    Returns:
        A plan over pair indices.
    """
    curriculum = settings.curriculum
    levels = pairs.levels
    stages = np.full(len(pairs), _SHUFFLED_STAGE)
    if curriculum.labels:
        label_stages = {name: label.stage for name, label in pack.labels.items()}
        findings_stages = [
            compute_label_stage(
                label_stages, findings.positive, findings.uncertain, findings.negative
            )
            for findings in pairs.findings
        ]
        stages[levels == LABEL_LEVEL] = np.array(findings_stages, int)[pairs.findings_indices]
    if needs_ranking(pairs, curriculum):
        stage_count = curriculum.description_stages
        stages[levels == DESCRIPTION_LEVEL] = (
            description_stages(np.zeros(len(pairs.captioned_row_indices)), stage_count)
            if typicality is None
            else description_stages(typicality, stage_count, curriculum.cut)
        )
    if curriculum.order == "reversed":
        stages = -stages
    elif curriculum.order == "random":
        rng = np.random.default_rng(settings.seed)
        for level in (LABEL_LEVEL, DESCRIPTION_LEVEL):
            stages[levels == level] = rng.permutation(stages[levels == level])
    if not (curriculum.labels or curriculum.descriptions):
        levels = np.full_like(levels, levels.max())
    epoch_step_count = math.ceil(settings.epochs * len(pairs) / settings.optimizer.batch_size)
    return make_plan(
        stages,
        settings.steps or max(settings.min_steps, epoch_step_count),
        levels=levels,
        cumulative=curriculum.cumulative,
        final_share=curriculum.final_share,
    )


def needs_ranking(pairs: Pairs, curriculum: CurriculumSettings) -> bool:
    """Return whether `pairs` has captions and `curriculum` orders them by typicality."""
    is_ordered = curriculum.descriptions and curriculum.description_stages > 1
    return is_ordered and len(pairs.captioned_row_indices) > 0


def compute_sampling_weights(pairs: Pairs, balance: float) -> NDArray[np.float64] | None:
    """Weight each labeled row by the frequency of its rarest label, to the power of `-balance`.

    Args:
        pairs: The training pairs.
        balance: 0 samples rows uniformly, and 1 samples labels uniformly.

    Returns:
        Weights of shape (pairs,), or None for uniform sampling.
    """
    if not balance or not pairs.findings:
        return None
    label_sets = [findings.positive or findings.uncertain or ("",) for findings in pairs.findings]
    label_counts: Counter[str] = Counter()
    for labels, count in zip(label_sets, np.bincount(pairs.findings_indices).tolist(), strict=True):
        label_counts.update(dict.fromkeys(labels, count))
    rarest_counts = [min(label_counts[label] for label in labels) for labels in label_sets]
    weights = np.array(rarest_counts, float)[pairs.findings_indices] ** -balance
    row_weights = np.ones(len(pairs.rows))
    row_weights[pairs.row_indices[: len(weights)]] = weights / weights.mean()
    return row_weights[pairs.row_indices]


def build_text_sampler(pairs: Pairs, pack: Pack, settings: Settings) -> TextSampler:
    """Return the sampler of texts and negatives for `pairs`, as configured by `settings`."""
    allowed_labels = HoldOut(pack, settings.data.hold_out).remaining_labels
    return TextSampler(
        pairs,
        pack,
        refuted_only=settings.loss.negatives == "refuted",
        one_finding=settings.data.one_finding,
        unseen_labels=Refutation(pack).find_unseen_labels(allowed_labels, pairs.findings),
        unseen_negative_count=settings.loss.unseen_negatives,
    )


def build_label_targets(pairs: Pairs, pack: Pack, settings: Settings) -> LabelTargets | None:
    """Return the targets of the label loss, or None if it is disabled or no label has targets."""
    if not settings.loss.label_weight:
        return None
    pair_weights = compute_sampling_weights(pairs, settings.curriculum.balance)
    row_weights = np.bincount(pairs.row_indices, pair_weights, len(pairs.rows)).astype(float)
    targets = LabelTargets(pairs, pack, row_weights)
    return targets if targets.labels else None


def summarize_stages(plan: Plan, pairs: Pairs) -> list[StageSummary]:
    """Return the name and size of each stage of `plan`, a plan over `pairs`."""
    return [
        StageSummary(
            name=format_stage_name(stage),
            level=LEVEL_NAMES[stage.level],
            rows=int(np.count_nonzero(np.bincount(pairs.row_indices[stage.indices]))),
            pairs=len(stage.indices),
            steps=stage.steps,
        )
        for stage in plan.stages
    ]


def format_stage_name(stage: Stage) -> str:
    """Return the name of `stage` in logs, such as "labels 1: visible signs"."""
    if stage.number == _SHUFFLED_STAGE:
        return "shuffled"
    number = abs(stage.number)  # A reversed order negates the number.
    if stage.level == LABEL_LEVEL:
        return f"labels {number}: {STAGE_NAMES[number]}"
    return f"descriptions {number}"
