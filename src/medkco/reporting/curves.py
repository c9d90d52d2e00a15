"""Line charts of a run's metrics by step, with its stage boundaries."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from medkco.reporting.metric_names import format_metric_name
from medkco.reporting.palette import PALETTE, get_stage_color
from medkco.runs.history import RunHistory

_MAX_POINT_COUNT = 300
_MAX_MARKER_COUNT = 30
# A stage with a smaller fraction of the steps is too narrow for its label.
_MIN_LABELED_STAGE_FRACTION = 0.015
_RC_PARAMS = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3af",
    "axes.labelcolor": "#566070",
    "xtick.color": "#566070",
    "ytick.color": "#566070",
    "font.size": 8.5,
    "svg.hashsalt": "medkco",  # A fixed salt makes the SVG element ids deterministic.
}


@dataclass(frozen=True)
class Chart:
    """A rendered line chart.

    Attributes:
        title: The title, which is not part of `svg`.
        legend: The color of each line by name. Empty if the title names the only line.
        svg: The SVG file.
    """

    title: str
    legend: dict[str, str]
    svg: bytes


def render_charts(history: RunHistory) -> Iterator[Chart]:
    """Yield the charts of `history`: loss, validation metrics if any, alpha and learning rate."""
    if history.training_metrics.empty:
        return
    metrics = downsample_metrics(
        history.training_metrics.select_dtypes("number"),
        [stage.end_step for stage in history.stages],
    )
    losses = metrics[["image_to_text_loss", "text_to_image_loss"]]
    yield _render_chart("Loss", losses, history, height=2.7, y_limits=(None, None))
    if not history.validation_metrics.empty:
        yield _render_chart(
            "Validation", history.validation_metrics, history, height=2.7, y_limits=(0, 1)
        )
    yield _render_chart("Alpha, the weight of the text-to-image loss", metrics[["alpha"]], history)
    yield _render_chart("Learning rate", metrics[["learning_rate"]], history)


def downsample_metrics(metrics: pd.DataFrame, end_steps: list[int]) -> pd.DataFrame:
    """Average metrics over windows of consecutive steps.

    No window crosses a stage boundary, because the loss is discontinuous there.

    Args:
        metrics: Numeric columns, indexed by step from 1.
        end_steps: The last step of each stage.

    Returns:
        One row per window, indexed by its mean step.
    """
    steps = metrics.index.to_numpy()
    window_indices = (steps - 1) // compute_window_size(len(steps))
    stage_indices = np.searchsorted(end_steps, steps)
    windows = metrics.reset_index(names="step").groupby([stage_indices, window_indices])
    return windows.mean().set_index("step")


def compute_window_size(step_count: int) -> int:
    """Return the number of steps per point that reduces `step_count` steps to 300 points."""
    return math.ceil(step_count / _MAX_POINT_COUNT)


@matplotlib.rc_context(_RC_PARAMS)  # type: ignore[arg-type]
def _render_chart(
    title: str,
    metrics: pd.DataFrame,
    history: RunHistory,
    height: float = 1.8,
    y_limits: tuple[float | None, float | None] = (0, None),
) -> Chart:
    figure = Figure((5.4, height))
    # Fixed margins align the stage boundaries of vertically stacked charts.
    axes = figure.add_axes((0.125, 0.45 / height, 0.82, 1 - 0.67 / height))
    for stage in history.stages:
        stage_color = get_stage_color(stage)
        axes.axvspan(stage.start_step, stage.end_step, color=stage_color, alpha=0.1, linewidth=0)
        axes.axvline(stage.end_step, color="#9aa3af", linewidth=0.6, linestyle=(0, (3, 2)))
        if stage.summary.steps > _MIN_LABELED_STAGE_FRACTION * history.step_count:
            axes.text(
                (stage.start_step + stage.end_step) / 2,
                1.02,
                str(stage.number),
                transform=axes.get_xaxis_transform(),
                color=stage_color,
                horizontalalignment="center",
                weight="bold",
            )
    color_by_metric = dict(zip(metrics.columns, PALETTE, strict=False))
    marker = "o" if len(metrics) <= _MAX_MARKER_COUNT else ""
    for metric_name, color in color_by_metric.items():
        axes.plot(
            metrics[metric_name],
            color=color,
            linewidth=1.3,
            marker=marker,
            markersize=3.5,
            clip_on=False,
        )
    axes.set(xlim=(0, history.step_count), ylim=y_limits, xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.ticklabel_format(axis="y", style="plain", useOffset=False)
    axes.grid(axis="y", color="white", linewidth=0.8)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    legend = {
        format_metric_name(metric_name): color for metric_name, color in color_by_metric.items()
    }
    is_legend_redundant = title.startswith(tuple(legend))
    return Chart(title, {} if is_legend_redundant else legend, buffer.getvalue())
