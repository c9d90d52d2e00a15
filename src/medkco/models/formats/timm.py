"""Export of the image encoder as a directory that timm loads without medkco."""

from pathlib import Path

from medkco.files import write_json
from medkco.models.formats.library_export import UnsupportedModelError
from medkco.models.model import Model
from medkco.models.weights import write_tensors

# timm needs these to replace the classifier or change the number of input channels.
_COPIED_CONFIG_KEYS = ("first_conv", "classifier", "fixed_input_size")
_CROP_MODES = {"pad": "border", "stretch": "squash"}


def save_timm(model: Model, output_directory: Path) -> None:
    """Write the image encoder of `model` and its preprocessing config to `output_directory`."""
    encoder, config = model.network.image.encoder, model.network.config.image
    timm_config = {
        "architecture": config.architecture,
        "num_classes": 0,
        # transformers passes `num_classes` too, so it must not be repeated here.
        "model_args": {
            key: value for key, value in config.arguments.items() if key != "num_classes"
        },
        "pretrained_cfg": {
            **{key: encoder.pretrained_cfg.get(key) for key in _COPIED_CONFIG_KEYS},
            "input_size": [3, config.input.size, config.input.size],
            "interpolation": getattr(config.input, "interpolation", "bicubic"),
            "crop_pct": 1.0,
            "crop_mode": _CROP_MODES[config.input.fit],
            "mean": config.mean,
            "std": config.std,
        },
    }
    write_json(output_directory / "config.json", timm_config)
    write_tensors(output_directory / "model.safetensors", encoder.state_dict())


def check_timm_support(model: Model) -> None:
    """Raise `UnsupportedModelError` unless the image encoder of `model` is a timm model."""
    if library := model.network.config.image.library:
        raise UnsupportedModelError(f"its image tower belongs to {library}")
