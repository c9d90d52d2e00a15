"""Profile the CPU time of a training step by operator category, for any PyTorch training module.

python benchmarks/operator_profile.py STEPS MODULE ARGUMENT...
"""

import json
import runpy
import sys
import time

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

PROFILE_LINE_PREFIX = "profile: "
# An operator belongs to the first category with a pattern that is a substring of its name.
PATTERNS_BY_CATEGORY = {
    "Convolutions and matrix products": ("conv", "::mm", "addmm", "bmm", "scaled_dot_product"),
    "Normalization": ("batch_norm", "layer_norm"),
    "Other operators": ("aten::",),
}
_PROFILED_STEP_COUNT = 3


def summarize_profile(profiler, elapsed_seconds, iteration_count=1):
    """Sum the CPU time of the ATen operators by category.

    Args:
        profiler: A stopped `torch.profiler.profile`.
        elapsed_seconds: The wall-clock duration of the profiled code.
        iteration_count: The number of steps or images that the profiled code processed.

    Returns:
        The seconds per iteration for each category, for the time outside operators, and in total.
    """
    seconds_by_category = dict.fromkeys(PATTERNS_BY_CATEGORY, 0.0)
    for event in profiler.key_averages():
        if event.key.startswith("aten::"):
            category = next(
                category
                for category, patterns in PATTERNS_BY_CATEGORY.items()
                if any(pattern in event.key for pattern in patterns)
            )
            seconds_by_category[category] += event.self_cpu_time_total / 1e6
    seconds_by_category["Python and compiled code"] = elapsed_seconds - sum(
        seconds_by_category.values()
    )
    seconds_by_category["Total"] = elapsed_seconds
    return {
        category: seconds / iteration_count for category, seconds in seconds_by_category.items()
    }


def print_profiles(profiles):
    """Print `profiles`, the `summarize_profile` results by row label, as a table in ms."""
    categories = next(iter(profiles.values()))
    print(f"\n| ms | {' | '.join(categories)} |\n" + "|---" * (len(categories) + 1) + "|")
    for label, seconds_by_category in profiles.items():
        columns = (f"{1000 * seconds:,.1f}" for seconds in seconds_by_category.values())
        print(f"| {label} | {' | '.join(columns)} |")


def register_profiling_hook(step_count):
    """Profile the last three of `step_count` optimizer steps, and print the result as JSON."""
    profiler, step_end_times = torch.profiler.profile(), []

    def record_step(*_):
        if len(step_end_times) + 1 == step_count - _PROFILED_STEP_COUNT:
            profiler.start()
        step_end_times.append(time.perf_counter())
        if len(step_end_times) == step_count:
            profiler.stop()
            elapsed_seconds = step_end_times[-1] - step_end_times[-1 - _PROFILED_STEP_COUNT]
            summary = summarize_profile(profiler, elapsed_seconds, _PROFILED_STEP_COUNT)
            print(f"\n{PROFILE_LINE_PREFIX}{json.dumps(summary)}")

    register_optimizer_step_post_hook(record_step)


if __name__ == "__main__":
    register_profiling_hook(int(sys.argv[1]))
    sys.argv = sys.argv[2:]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
