"""The colors of the run report."""

from medkco.runs.stages import StageSpan

PALETTE = (
    *("#2b6cb0", "#e07b00", "#2f9e6e", "#d1344b", "#8458c4"),
    *("#8c564b", "#e377c2", "#17becf", "#b0b01c", "#1c2430"),
)
FALLBACK_COLOR = "#c3c9d2"

_COLORS_BY_LEVEL = {"label": ("#5a93cf", "#2b6cb0"), "description": ("#b85c00", "#d98a26")}


def get_stage_color(stage: StageSpan) -> str:
    """Return blue for a label `stage`, otherwise orange. Adjacent stages differ in shade."""
    colors = _COLORS_BY_LEVEL[stage.summary.level]
    return colors[stage.number % len(colors)]
