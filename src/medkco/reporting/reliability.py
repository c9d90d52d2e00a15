"""The reliability diagram: observed frequency against predicted probability."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from medkco.evaluation.metrics.calibration import BIN_COUNT
from medkco.files import write_atomically

PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def write_reliability_plot(curves: Sequence[pd.DataFrame], path: Path) -> None:
    """Plot one calibration curve per trial, above the mean number of predictions per bin.

    Args:
        curves: The result of `Calibration.compute_curve` for each trial.
        path: The output file. Its extension selects the format.
    """
    # Imported lazily: it takes 0.3 s, and most evaluations write no plot.
    from matplotlib.figure import Figure

    figure = Figure((4.8, 5.8), dpi=150, layout="constrained")
    curve_axes, histogram_axes = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    curve_axes.plot([0, 1], [0, 1], "--", color="gray", label="perfect calibration")
    for curve in curves:
        curve_axes.plot(curve["probability"], curve["observed"], "o-", color="C0", clip_on=False)
    curve_axes.set(xlim=(0, 1), ylim=(0, 1), ylabel="observed frequency")
    curve_axes.legend(frameon=False)
    bin_counts = pd.concat(curves)["cases"].groupby(level=0).sum() / len(curves)
    bars = histogram_axes.bar(
        (bin_counts.index + 0.5) / BIN_COUNT, bin_counts, 0.9 / BIN_COUNT, color="lightsteelblue"
    )
    histogram_axes.bar_label(bars, fmt="{:,.0f}", fontsize=7)
    histogram_axes.set(xlabel="predicted probability", ylabel="count", yticks=[], ymargin=0.3)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
