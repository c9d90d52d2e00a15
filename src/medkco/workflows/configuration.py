"""The settings and samples of a run, as both `train` and `plan` resolve them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from medkco.data.audit.training_samples import (
    build_held_out_term_finder,
    prepare_study_column,
    select_pretraining_samples,
)
from medkco.data.samples.free_text_labels import move_unknown_labels_to_captions
from medkco.data.samples.rule_labels import label_training_rows
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.knowledge.holdout import HoldOut
from medkco.knowledge.pack import Pack
from medkco.models.config import strip_local_path
from medkco.progress import print_notice
from medkco.schema import flatten_dict
from medkco.settings.pretraining import DataSettings, Settings
from medkco.settings.recipes import resolve_settings


def resolve_training_settings(overrides: dict[str, Any], pack: Pack) -> Settings:
    """Resolve settings like `resolve_settings`, with the architecture of `model.start_from`.

    Args:
        overrides: The user's settings, with dotted keys.
        pack: The knowledge pack.

    Returns:
        The validated settings.

    Raises:
        InputError: If a setting is invalid, or conflicts with the model in `model.start_from`.
    """
    if "preset" not in overrides:
        overrides = overrides | {"preset": select_default_preset(overrides)}
    settings = resolve_settings(overrides, pack)
    if settings.model.start_from is None:
        return settings
    model_settings = _read_model_settings(settings.model.start_from)
    if settings.model.image_fit is None:  # It stays null, as in runs that predate this setting.
        del model_settings["model.image_fit"]
    requested_settings = flatten_dict(settings.model_dump())
    for key in overrides.keys() & model_settings.keys():
        requested_value = (
            strip_local_path(requested_settings[key])
            if key.endswith("_encoder")
            else requested_settings[key]
        )
        if requested_value != model_settings[key]:
            raise InputError(
                f"{key} is {model_settings[key]!r} in {settings.model.start_from}, and a run that "
                f"starts from it cannot change that to {requested_settings[key]!r}."
            )
    return resolve_settings(overrides | model_settings, pack)


def select_training_samples(
    rows: pd.DataFrame, hold_out: HoldOut, settings: DataSettings
) -> SampleTable:
    """Apply the data `settings` to manifest `rows`, then call `select_pretraining_samples`."""
    rows = prepare_study_column(rows, settings.use_studies)
    if settings.unknown_labels == "caption":
        rows = move_unknown_labels_to_captions(rows, hold_out.pack)
    if settings.label_captions:
        # Before the hold-out, which then also excludes the rows with a derived held-out label.
        rows = label_training_rows(rows, hold_out.pack)
    term_finder = None
    if settings.hold_out and settings.hold_out_separated_terms:
        term_finder = build_held_out_term_finder(hold_out, settings.hold_out)
    return select_pretraining_samples(rows, hold_out, term_finder)


def select_default_preset(overrides: Mapping[str, Any]) -> str:
    """Return the preset for `overrides` that name none, and print it."""
    if overrides.get("recipe") == "paper":
        preset, reason = "base", "the paper's model"
    elif _uses_gpu(str(overrides.get("runtime.device", "auto"))):
        preset, reason = "gpu", "the default on a GPU"
    else:
        preset, reason = "cpu", "the default on a CPU"
    print_notice(f"Using the preset '{preset}', {reason}.")
    return preset


def _uses_gpu(device_name: str) -> bool:
    if device_name != "auto":
        return device_name != "cpu"
    # Imported here because planning otherwise needs no PyTorch.
    from medkco.models.devices import resolve_device

    return resolve_device().type == "cuda"


def _read_model_settings(model: str) -> dict[str, Any]:
    # Imported here because planning otherwise needs no PyTorch.
    from medkco.data.batching.tokens import get_max_tokens
    from medkco.models.preprocessing import LibraryImageSettings
    from medkco.models.storage import read_model_config, read_tokenizer, resolve_model_directory

    model_directory = resolve_model_directory(model)
    config = read_model_config(model_directory)
    settings: dict[str, Any] = {
        "model.framework": config.framework,
        "model.embedding_size": config.embedding_size,
        "model.image_encoder": config.image.origin,
        "model.text_encoder": config.text.origin,
        "model.image_size": config.image.input.size,
        "model.image_fit": config.image.input.fit,
        "model.image_pooling": config.image.pooling,
        "model.text_pooling": config.text.pooling,
        "model.standardize_features": config.image.standardize_features,
        "model.feature_dropout": config.image.feature_dropout,
        "model.normalize_pixels": config.image.std != (1, 1, 1),
        "model.max_tokens": get_max_tokens(read_tokenizer(model_directory)),
        "model.pretrained": True,
    }
    if isinstance(config.image.input, LibraryImageSettings):  # It has its own resizing.
        settings["model.image_fit"] = None
    if config.image.library:  # The head is added by medkco, so the run chooses its dropout.
        del settings["model.feature_dropout"]
    return settings
