"""Rendering of the HTML templates, which escape all inserted text."""

from base64 import b64encode

import jinja2
import numpy as np
from numpy.typing import NDArray

from medkco.evaluation.summary import format_threshold
from medkco.reporting.class_plots import (
    compute_confusion_matrix,
    compute_precision_recall_curves,
    compute_roc_curves,
)
from medkco.reporting.metric_names import format_metric_name
from medkco.reporting.palette import get_stage_color
from medkco.schema import flatten_dict


def build_environment() -> jinja2.Environment:
    """Return an environment that loads the package's templates, with the filters that they use."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("medkco.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "compute_confusion_matrix": compute_confusion_matrix,
        "compute_precision_recall_curves": compute_precision_recall_curves,
        "compute_roc_curves": compute_roc_curves,
        "encode_base64": lambda content: b64encode(content).decode(),
        "flatten_dict": flatten_dict,
        "format_count": "{:,}".format,
        "format_metric_name": format_metric_name,
        "format_svg_points": _format_svg_points,
        "format_threshold": format_threshold,
        "get_stage_color": get_stage_color,
    }
    return environment


def _format_svg_points(points: NDArray[np.floating]) -> list[str]:
    """Convert points in the unit square to SVG coordinates in [0, 100], with y pointing down."""
    return [f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in points]
