"""The paper's unit of time: every stage has the same number of epochs, whatever its size."""

import math

from medkco.curriculum.plan import Plan


def compute_epoch_progress(plan: Plan, step: int, epoch_count: float) -> float:
    """Compute the fraction of a run's epochs that have started at a step.

    Args:
        plan: The stages.
        step: Zero-based training step.
        epoch_count: The number of epochs into which the steps of each stage are divided.

    Returns:
        A value in (0, 1] that is constant within an epoch. With five stages of five epochs, it is
        1/25 in the first epoch and 1 in the last.
    """
    stage_index, offset = plan.locate_step(step)
    epoch_number = math.ceil((offset + 1) * epoch_count / plan.stages[stage_index].steps)
    return (stage_index + min(epoch_number / epoch_count, 1)) / len(plan.stages)


def count_first_epoch_steps(plan: Plan, epoch_count: float) -> int:
    """Return the step count of the first epoch of `plan`, if a stage has `epoch_count` epochs."""
    first_stage = plan.stages[plan.locate_step(0)[0]]
    return max(1, int(first_stage.steps / max(1, epoch_count)))
