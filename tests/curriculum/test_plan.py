"""Tests for step allocation in plans and for the curriculum sampler."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medkco import CurriculumSampler, make_plan
from medkco.curriculum.plan import allocate_steps

STAGES = [3, 1, 2, 2, 1, 2, 2, 2, 3, 2]
STAGE_LIST_STRATEGY = st.lists(st.integers(1, 4), min_size=1, max_size=30)


def summarize_plan(plan):
    return [(stage.indices.tolist(), stage.steps) for stage in plan.stages]


def test_disjoint_stages_get_steps_proportional_to_sample_count():
    plan = make_plan(STAGES, 50, cumulative=False)
    assert summarize_plan(plan) == [([1, 4], 10), ([2, 3, 5, 6, 7, 9], 30), ([0, 8], 10)]


def test_cumulative_stages_include_earlier_samples():
    plan = make_plan(STAGES, 50, final_share=0.6)
    assert summarize_plan(plan) == [
        ([1, 4], 4),
        ([1, 2, 3, 4, 5, 6, 7, 9], 12),
        (list(range(10)), 34),
    ]


def test_changing_stages_of_one_level_does_not_affect_other_level():
    levels = [0] * 10 + [1] * 9
    balanced_plan, skewed_plan = (
        make_plan(STAGES + second_level_stages, 37, levels=levels, cumulative=False)
        for second_level_stages in ([1] * 5 + [2] * 4, [1] + [2] * 8)
    )
    assert summarize_plan(balanced_plan)[:3] == summarize_plan(skewed_plan)[:3]
    assert balanced_plan.steps == skewed_plan.steps == 37


@given(st.integers(0, 500), st.lists(st.integers(1, 10**6), min_size=1, max_size=6))
def test_allocation_sums_to_total_and_gives_each_stage_a_step(total_step_count, sample_counts):
    step_counts = allocate_steps(total_step_count, sample_counts)
    assert sum(step_counts) == total_step_count
    assert min(step_counts) >= (total_step_count >= len(sample_counts))
    exact_step_counts = np.array(sample_counts) * total_step_count / sum(sample_counts)
    assert np.abs(step_counts - exact_step_counts).max() <= len(sample_counts)


@given(STAGE_LIST_STRATEGY, st.integers(1, 30), st.integers(2, 9), st.booleans())
def test_batches_are_full_and_cover_their_stage_uniformly(
    stages, step_count, batch_size, cumulative
):
    plan = make_plan(stages, step_count, cumulative=cumulative)
    batches = list(CurriculumSampler(plan, batch_size))
    assert [len(batch) for batch in batches] == [batch_size] * step_count
    for stage, start_step in zip(plan.stages, plan.start_steps, strict=False):
        stage_batches = batches[start_step : start_step + stage.steps]
        index_counts = Counter(index for batch in stage_batches for index in batch)
        assert set(index_counts) <= set(stage.indices)
        assert np.ptp([index_counts[index] for index in stage.indices]) <= 1


@given(STAGE_LIST_STRATEGY, st.integers(0, 11), st.sampled_from([1, 2, 3]))
def test_batches_are_independent_of_start_and_world_size(stages, start_step, world_size):
    plan = make_plan(stages, 12)
    samplers = [
        CurriculumSampler(plan, 6, seed=7, start=start_step, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    global_batches = [
        [index for shard in shards for index in shard] for shards in zip(*samplers, strict=True)
    ]
    assert global_batches == list(CurriculumSampler(plan, 6, seed=7))[start_step:]
    assert len(samplers[0]) == 12 - start_step


def test_shuffle_differs_across_epochs_and_seeds():
    plan = make_plan([1] * 20, 2)
    first_epoch, second_epoch = CurriculumSampler(plan, 20)
    assert first_epoch != second_epoch
    assert first_epoch != next(iter(CurriculumSampler(plan, 20, seed=1)))


def test_sampling_frequency_is_proportional_to_weight():
    sampler = CurriculumSampler(make_plan([1] * 4, 200), 4, weights=[1, 1, 2, 4])
    index_counts = np.bincount(np.concatenate(list(sampler)))
    assert index_counts == pytest.approx([100, 100, 200, 400], abs=20)


def test_rejects_batch_size_not_divisible_by_world_size():
    with pytest.raises(ValueError, match=r"batch_size \(5\) must be divisible by world_size \(2\)"):
        CurriculumSampler(make_plan(STAGES, 5), 5, world_size=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1, got 0"),
        ({"batch_size": 4, "rank": 2, "world_size": 2}, r"rank \(2\) .* world_size=2"),
    ],
)
def test_sampler_error_names_invalid_parameter(arguments, message):
    with pytest.raises(ValueError, match=message):
        CurriculumSampler(make_plan(STAGES, 5), **arguments)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"stages": []}, "stages must contain at least one sample"),
        ({"steps": 0}, "steps must be at least 1, got 0"),
        ({"final_share": 1.5}, r"final_share must be in \[0, 1\], got 1.5"),
    ],
)
def test_plan_error_names_invalid_parameter(overrides, message):
    with pytest.raises(ValueError, match=message):
        make_plan(**{"stages": STAGES, "steps": 5} | overrides)
