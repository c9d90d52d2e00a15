"""The table and the plot of `medkco compare`."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from medkco.evaluation.comparison import Comparison
from medkco.files import write_atomically

PLOT_WIDTH = 1170  # In pixels.
_PLOT_DPI = 130


def format_comparison_table(comparison: Comparison) -> str:
    """Return `comparison` as a Markdown table with one row per test set and arm."""
    lines = ["| Test | Arm | Mean | Spread | Difference from the first arm (95% interval) |"]
    lines.append("|---" * 5 + "|")
    for test_name, scores_by_arm in comparison.scores.items():
        for arm_index, (arm, score) in enumerate(scores_by_arm.items()):
            cell_texts = [f"`{test_name}`", f"`{arm}`", f"{score.mean:.3f}", f"{score.spread:.3f}"]
            lines.append(f"| {' | '.join(cell_texts)} | {score.difference if arm_index else ''} |")
    return "\n".join(lines) + "\n"


@matplotlib.rc_context({"text.parse_math": False, "font.size": 9})
def write_comparison_plot(comparison: Comparison, path: Path) -> None:
    """Plot the scores by seed on each test set, followed by the validation curves.

    Args:
        comparison: The results of a study.
        path: The output file. Its extension selects the format.
    """
    subplot_count = len(comparison.scores) + len(comparison.curves)
    figure = Figure((PLOT_WIDTH / _PLOT_DPI, 2.6 * subplot_count), layout="constrained")
    subplots = iter(figure.subplots(subplot_count, squeeze=False).flat)
    for (test_name, scores_by_arm), axes in zip(comparison.scores.items(), subplots, strict=False):
        for arm_index, score in enumerate(scores_by_arm.values()):
            color = f"C{arm_index}"
            axes.plot(score.by_seed, [arm_index] * comparison.seeds, "o", color=color, alpha=0.5)
            axes.plot(score.mean, arm_index, "|", color=color, markersize=18, markeredgewidth=2)
        arm_labels = [arm.replace(",", "\n") for arm in scores_by_arm]
        axes.set_yticks(range(len(arm_labels)), arm_labels)
        axes.set(title=test_name, ylim=(len(arm_labels) - 0.5, -0.5))
    for (metric_name, curves), axes in zip(comparison.curves.items(), subplots, strict=True):
        for curve in curves.values():
            axes.plot(*zip(*curve, strict=True), marker=".")
        axes.set(title=f"validation {metric_name}", xlabel="step")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=_PLOT_DPI)
