"""Training plans: the samples of each curriculum stage and its number of steps."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike, NDArray

DEFAULT_FINAL_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class Stage:
    """A range of consecutive steps whose batches come from one set of samples.

    Attributes:
        level: Curriculum level, from the `levels` argument of `make_plan`.
        number: Stage number within the level, from the `stages` argument of `make_plan`.
        indices: Dataset indices of the stage's samples, in ascending order.
        steps: Number of training steps.
    """

    level: int
    number: int
    indices: NDArray[np.intp]
    steps: int


@dataclass(frozen=True, eq=False)
class Plan:
    """The stages of a training run.

    Attributes:
        stages: The stages in training order.
    """

    stages: tuple[Stage, ...]

    @cached_property
    def start_steps(self) -> list[int]:
        """The first step of each stage, followed by the total number of steps."""
        return [0, *accumulate(stage.steps for stage in self.stages)]

    @property
    def steps(self) -> int:
        """The total number of training steps."""
        return self.start_steps[-1]

    def locate_step(self, step: int) -> tuple[int, int]:
        """Find the stage that contains a step.

        Args:
            step: Zero-based training step.

        Returns:
            The index of the stage, and the offset of `step` from the stage's first step.

        Raises:
            IndexError: If `step` is outside the plan.
        """
        if not 0 <= step < self.steps:
            raise IndexError(f"step must be in [0, {self.steps}), got {step}.")
        stage_index = bisect_right(self.start_steps, step) - 1
        return stage_index, step - self.start_steps[stage_index]


def make_plan(
    stages: ArrayLike,
    steps: int,
    *,
    levels: ArrayLike | None = None,
    cumulative: bool = True,
    final_share: float = DEFAULT_FINAL_FRACTION,
) -> Plan:
    """Order samples by level and then by stage, and allocate training steps to the stages.

    Each stage gets steps in proportion to the number of samples that it introduces. Steps are
    allocated to levels first, so changing the stages within one level does not affect the others.

    Args:
        stages: Stage number of each sample, shape (samples,). Lower numbers are trained first.
        steps: Total number of training steps.
        levels: Level of each sample, shape (samples,). Defaults to a single level.
        cumulative: If True, a stage also contains the samples of all earlier stages. If False, the
            stages are disjoint, as in the paper.
        final_share: Fraction of `steps` reserved for the last stage, which contains all samples.
            Applies only if `cumulative` is True.

    Returns:
        A plan with one stage per unique (level, stage number) pair.

    Raises:
        ValueError: If `stages` is empty, `steps` is less than 1 or `final_share` is not in [0, 1].
    """
    sample_stages = np.asarray(stages)
    sample_count = len(sample_stages)
    if not sample_count:
        raise ValueError("stages must contain at least one sample, got 0.")
    if steps < 1:
        raise ValueError(f"steps must be at least 1, got {steps}.")
    if not 0 <= final_share <= 1:
        raise ValueError(f"final_share must be in [0, 1], got {final_share}.")

    sample_levels = np.zeros(sample_count, int) if levels is None else np.asarray(levels)
    reserved_step_count = round(final_share * steps) if cumulative else 0
    unique_levels, level_sample_counts = np.unique(sample_levels, return_counts=True)
    level_step_counts = allocate_steps(steps - reserved_step_count, level_sample_counts)

    planned_stages = []
    is_active = np.zeros(sample_count, bool)
    for level, level_step_count in zip(unique_levels, level_step_counts, strict=True):
        is_in_level = sample_levels == level
        stage_numbers, sample_counts = np.unique(sample_stages[is_in_level], return_counts=True)
        step_counts = allocate_steps(level_step_count, sample_counts)
        if level == unique_levels[-1]:
            step_counts[-1] += reserved_step_count
        for stage_number, step_count in zip(stage_numbers, step_counts, strict=True):
            is_in_stage = is_in_level & (sample_stages == stage_number)
            is_active = is_active | is_in_stage if cumulative else is_in_stage
            planned_stages.append(
                Stage(int(level), int(stage_number), np.flatnonzero(is_active), step_count)
            )
    return Plan(tuple(planned_stages))


def allocate_steps(
    total_step_count: int, sample_counts: Sequence[int] | NDArray[np.integer]
) -> list[int]:
    """Divide steps among groups in proportion to their sizes.

    Args:
        total_step_count: Number of steps to divide.
        sample_counts: Number of samples in each group.

    Returns:
        The step count of each group. The counts sum to `total_step_count`, and each is at least 1
        unless there are fewer steps than groups.
    """
    # Floor division guarantees a step to the last group, which may be the only stage that contains
    # all samples.
    boundaries = np.cumsum([0, *sample_counts]) * total_step_count // np.sum(sample_counts)
    step_counts = np.diff(boundaries)
    for empty_group_index in np.flatnonzero(step_counts == 0):
        if step_counts.max() > 1:
            step_counts[step_counts.argmax()] -= 1
            step_counts[empty_group_index] = 1
    return step_counts.tolist()
