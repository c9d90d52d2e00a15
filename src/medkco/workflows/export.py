"""`medkco export`: a model in a distributable format, with a model card."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from medkco.errors import InputError
from medkco.files import StrPath, check_output_path, write_atomically
from medkco.knowledge.pack import Pack
from medkco.models.fitted_classifier import Classifier
from medkco.models.formats.library_export import UnsupportedModelError
from medkco.models.formats.onnx import save_onnx
from medkco.models.formats.open_clip_export import convert_for_open_clip, save_open_clip
from medkco.models.formats.timm import check_timm_support, save_timm
from medkco.models.formats.transformers_export import convert_for_transformers, save_transformers
from medkco.models.global_state import preserve_random_state, silence_transformers
from medkco.models.model import Model
from medkco.models.storage import check_finite_weights, save_model
from medkco.reporting.model_card import render_model_card
from medkco.runs.directory import RunDirectory
from medkco.runs.history import RunHistory
from medkco.workflows.inputs import ensure_model

# Each function raises `UnsupportedModelError` for a model that its format cannot express.
_CHECKS_BY_FORMAT: dict[str, Callable[[Model], object]] = {
    "hub": lambda _: None,
    "onnx": lambda _: None,
    "timm": check_timm_support,
    "transformers": convert_for_transformers,
    "open_clip": convert_for_open_clip,
}


@preserve_random_state()
@silence_transformers()
def export(
    model: Model | StrPath,
    *,
    out: StrPath,
    format: str = "hub",
    modality: StrPath | Pack | None = None,
) -> Path:
    """Write a model and its model card to a local directory. Nothing is uploaded.

    Args:
        model: A loaded model, a run directory, a model directory or a Hugging Face id. For a
            run's model, the model card also summarizes the training.
        out: The output directory, which must be new or empty.
        format: "hub" (a model directory), "onnx" (both towers), "timm" (the image encoder), or
            "transformers" or "open_clip" (a model of that library).
        modality: The knowledge pack to store with a published model, which has none.

    Returns:
        The absolute path of `out`.

    Raises:
        InputError: If `format` is unknown or cannot express the model, `out` is in use or the
            model cannot be loaded.
    """
    if format not in _CHECKS_BY_FORMAT:
        raise InputError(f"format must be one of {', '.join(_CHECKS_BY_FORMAT)}, got '{format}'.")
    output_directory = Path(out).expanduser().resolve()
    check_output_path(output_directory)
    loaded_model = ensure_model(model, "cpu").with_modality(modality)
    if loaded_model.device.type != "cpu" or loaded_model.network.training:
        network = copy.deepcopy(loaded_model.network).cpu().eval()
        loaded_model = replace(loaded_model, network=network)
    check_finite_weights(loaded_model.network)
    if cause := _find_obstacle(loaded_model, format):
        formats = [name for name in _CHECKS_BY_FORMAT if not _find_obstacle(loaded_model, name)]
        raise InputError(
            f"The format '{format}' cannot express this model: {cause}. These formats can: "
            f"{', '.join(formats)}."
        )
    writers: dict[str, Callable[[Model, Path], None]] = {
        "hub": save_model,
        "onnx": save_onnx,
        "timm": save_timm,
        "transformers": save_transformers,
        "open_clip": partial(save_open_clip, final_directory=output_directory),
    }
    run = loaded_model.source and RunDirectory.from_model(loaded_model.source)
    history = RunHistory.from_directory(run) if run and run.exists else None
    with write_atomically(output_directory) as temporary_directory:
        writers[format](loaded_model, temporary_directory)
        model_card = render_model_card(loaded_model, format, history)
        (temporary_directory / "README.md").write_text(model_card, encoding="utf-8")
    return output_directory


def _find_obstacle(model: Model, export_format: str) -> str | None:
    """Return the reason why `export_format` cannot express `model`, or None if it can."""
    if isinstance(model, Classifier) and export_format not in ("hub", "onnx"):
        return "the classifier head would be lost"
    if export_format == "onnx" and model.network.config.image.has_variable_grid:
        return "its patch grid depends on the image"
    try:
        _CHECKS_BY_FORMAT[export_format](model)
    except UnsupportedModelError as error:
        return str(error)
    return None
