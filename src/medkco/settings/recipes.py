"""Presets and recipes: named sets of settings, on which the training loop does not depend."""

from collections.abc import Mapping
from typing import Any

from medkco.errors import InputError
from medkco.knowledge.pack import Pack
from medkco.schema import flatten_dict, unflatten_dict, validate_schema
from medkco.settings.pretraining import Settings

type SettingValues = dict[str, Any]

_FROZEN_ENCODERS: SettingValues = {
    "model.image_encoder": "timm/vit_small_patch14_dinov2.lvd142m",
    "model.text_encoder": "sentence-transformers/all-MiniLM-L6-v2",
    "model.image_size": 224,
    "model.image_fit": "stretch",
    "model.normalize_pixels": True,
    "model.image_pooling": "statistics",
    "model.text_pooling": "last",
    "model.standardize_features": True,
    "model.feature_dropout": 0.3,
    "model.embedding_size": 256,
    "data.augment": False,
    "optimizer.freeze_image": "all",
    "optimizer.freeze_text": "all",
    "optimizer.batch_size": 48,
    "optimizer.learning_rate": 3e-4,
    "epochs": 3,
    "min_steps": 300,
    "selection.validation_count": 8,
    "selection.tolerance": 0.01,
    "selection.early_stopping": 4,
}
PRESETS: dict[str, SettingValues] = {
    "cpu": _FROZEN_ENCODERS,
    "gpu": {
        **_FROZEN_ENCODERS,
        "model.image_encoder": "timm/vit_base_patch14_dinov2.lvd142m",
        "model.image_size": 448,
    },
    # torchvision's IMAGENET1K_V2 weights, which the paper's authors use.
    "base": {"model.image_encoder": "timm/resnet50.tv2_in1k"},
    "small": {
        "model.image_encoder": "timm/resnet18.a1_in1k",
        "model.text_encoder": "google/bert_uncased_L-2_H-128_A-2",
        "model.image_size": 128,
        "optimizer.batch_size": 48,
        "optimizer.learning_rate": 5e-4,
    },
}

_SHUFFLED: SettingValues = {
    "curriculum.labels": False,
    "curriculum.descriptions": False,
    "loss.alpha": "constant",
}
RECIPES: dict[str, SettingValues] = {
    "default": {
        "loss.negatives": "refuted",
        "loss.unseen_negatives": 8,
        "loss.temperature": 0.2,
        "data.one_finding": True,
        "data.label_captions": True,
        "curriculum.balance": 0.25,
        "optimizer.text_rate_factor": 0.2,
    },
    "paper": {
        "curriculum.cumulative": False,
        "curriculum.cut": "width",
        "data.unknown_labels": "caption",
        "loss.alpha_unit": "epoch",
        "optimizer.warmup": "epoch",
    },
    "baseline": _SHUFFLED,
    "cl-log": {**_SHUFFLED, "loss.self_paced": "log"},
    "cl-logit": {**_SHUFFLED, "loss.self_paced": "logit"},
}
FROZEN_PRESETS = ("cpu", "gpu")
# For those presets, these values replace the ones of the recipe `default`.
FROZEN_DEFAULT_RECIPE: SettingValues = {
    "loss.label_weight": 2,
    "loss.cross_source_weight": 0.1,
    "loss.center_unseen": True,
    "loss.unseen_negatives": 0,
    "loss.temperature": 0.07,
}
# For those presets without labels, in every recipe. Unique captions are easier to memorize.
FROZEN_CAPTION_VALUES: SettingValues = {
    "model.feature_dropout": 0.5,
    "optimizer.batch_size": 128,
}
FROZEN_CAPTION_DEFAULT_RECIPE: SettingValues = {"loss.temperature": 0.25}


def resolve_settings(overrides: Mapping[str, Any], pack: Pack) -> Settings:
    """Merge and validate settings. In increasing precedence: pack, preset, recipe, overrides.

    Args:
        overrides: The user's settings, with dotted or nested keys.
        pack: The knowledge pack, which gives the default image size and optimizer settings.

    Returns:
        The validated settings.

    Raises:
        InputError: For an unknown preset, recipe or key, or an invalid value.
    """
    overrides = flatten_dict(overrides)
    preset, recipe = overrides.get("preset", "base"), overrides.get("recipe", "default")
    defaults = {
        "model.image_size": pack.image.size,
        "data.use_studies": True,
        "data.hold_out_separated_terms": True,
        **flatten_dict({"optimizer": pack.training.model_dump()}),
        **_get_named_values(PRESETS, "preset", preset),
        **_get_named_values(RECIPES, "recipe", recipe),
    }
    if preset in FROZEN_PRESETS:
        defaults |= _get_frozen_preset_values(recipe, has_labels=bool(pack.labels))
    # A reduced text learning rate suits the few prompts of a pack, but not free-text captions.
    if not pack.labels:
        defaults["optimizer.text_rate_factor"] = 1
    if overrides.get("model.framework") == "filip":
        defaults["model.embedding_size"] = 256
        # On validation rows, the label loss lowers FILIP's scores.
        defaults["loss.label_weight"] = 0
    # The presets' ResNets get pixels in [0, 1], as in the paper. Other encoders get the
    # normalization of their pretraining.
    if overrides.get("model.image_encoder") not in (None, *_list_unnormalized_encoders()):
        defaults["model.normalize_pixels"] = True
    return validate_schema(Settings, unflatten_dict(defaults | overrides), "these settings")


def _get_frozen_preset_values(recipe: str, *, has_labels: bool) -> SettingValues:
    if recipe != "default":
        return {} if has_labels else FROZEN_CAPTION_VALUES
    caption_values = {} if has_labels else FROZEN_CAPTION_VALUES | FROZEN_CAPTION_DEFAULT_RECIPE
    return FROZEN_DEFAULT_RECIPE | caption_values


def _get_named_values(choices: dict[str, SettingValues], kind: str, name: object) -> SettingValues:
    if str(name) not in choices:
        raise InputError(f"Unknown {kind} '{name}'. Choose from: {', '.join(choices)}.")
    return choices[str(name)]


def _list_unnormalized_encoders() -> list[str]:
    return [Settings().model.image_encoder] + [
        preset["model.image_encoder"]
        for preset in PRESETS.values()
        if not preset.get("model.normalize_pixels")
    ]
