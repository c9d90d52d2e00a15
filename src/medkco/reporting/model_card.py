"""Model cards. They are published, so they describe a run's data only by counts and metrics."""

import re

import jinja2

from medkco.data.batching.tokens import get_max_tokens
from medkco.models.fitted_classifier import Classifier
from medkco.models.model import Model
from medkco.reporting.metric_names import format_metric_name
from medkco.runs.history import RunHistory


def render_model_card(model: Model, export_format: str, history: RunHistory | None) -> str:
    """Render the README of an export or of a classifier directory.

    Args:
        model: The model or classifier.
        export_format: The format of `medkco.export`, which selects the usage example.
        history: The history of the run that trained the model, or None if it is unknown.

    Returns:
        Markdown with Hugging Face front matter.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("medkco.reporting"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "escape_markdown": _escape_markdown,
        "format_metric_name": format_metric_name,
    }
    classifier_config = model.config if isinstance(model, Classifier) else None
    template_name = "classifier-card.md" if classifier_config else "model-card.md"
    return environment.get_template(template_name).render(
        classifier=classifier_config,
        format=export_format,
        config=model.network.config,
        pack=model.pack,
        max_tokens=get_max_tokens(model.tokenizer),
        parameter_count=sum(parameter.numel() for parameter in model.network.parameters()),
        run=history,
    )


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    return re.sub(r"[\\`*_\[\]<>&|#$~]", r"\\\g<0>", " ".join(text.split()))
