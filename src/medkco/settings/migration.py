"""The defaults of earlier run formats, with which runs of those formats resume."""

from collections.abc import Mapping
from typing import Any

# Settings that format 1 lacks, with the values that reproduce its behavior.
_FORMAT_1_VALUES = {
    "data.one_finding": False,
    "loss.temperature": 0.07,
    "loss.negatives": "all",
    "loss.unseen_negatives": 0,
    "optimizer.text_rate_factor": 1,
}
_FORMAT_4_VALUES: dict[str, Any] = {
    "data.label_captions": False,
    "data.hold_out_separated_terms": False,
    "data.use_studies": False,
}
_FORMAT_4_PAPER_VALUES = {
    "loss.alpha_unit": "step",
    "optimizer.warmup": 0.04,
    "data.unknown_labels": "error",
}
_FORMAT_4_BASE_ENCODER = "timm/resnet50.a1_in1k"


def get_original_defaults(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Look up the defaults that have changed since a run started.

    Args:
        metadata: The run's metadata, with `format_version` and `settings`.

    Returns:
        The values at the start of the run, with dotted keys.
    """
    format_version, settings = metadata.get("format_version"), metadata.get("settings", {})
    if format_version not in (1, 2, 3, 4):
        return {}
    return _get_format_4_defaults(settings) | _get_early_defaults(format_version, settings)


def _get_format_4_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    defaults = _FORMAT_4_VALUES | (
        _FORMAT_4_PAPER_VALUES if settings.get("recipe") == "paper" else {}
    )
    if settings.get("model", {}).get("framework") == "filip":
        defaults["loss.label_weight"] = settings.get("loss", {}).get("label_weight", 0)
    image_encoder = settings.get("model", {}).get("image_encoder")
    if settings.get("preset") == "base" and image_encoder == _FORMAT_4_BASE_ENCODER:
        defaults["model.image_encoder"] = image_encoder
    return defaults


def _get_early_defaults(format_version: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    is_default_recipe = settings.get("recipe") == "default"
    if format_version == 2 and is_default_recipe:
        return {"optimizer.text_rate_factor": 0.2}
    if format_version != 1:
        return {}
    defaults = dict(_FORMAT_1_VALUES)
    if settings.get("preset") == "small":
        defaults["optimizer.image_rate_factor"] = 0.3
    if is_default_recipe:
        defaults["curriculum.balance"] = 0.5
    return defaults


def get_original_captioner_defaults(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the captioner defaults that have changed since the run with `metadata` started."""
    format_version = metadata.get("format_version")
    defaults: dict[str, Any] = {}
    if format_version in (1, 2, 3, 4):
        defaults = {"max_study_images": 1, "image_features": "patches", "optimizer.freeze_image": 0}
    return defaults | ({"vocabulary": "reports"} if format_version in (1, 2, 3) else {})
