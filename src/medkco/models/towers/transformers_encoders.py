"""The encoders of a CLIP, SigLIP or SigLIP 2 model of transformers."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from medkco.models.config import ImageTowerConfig, TextTowerConfig
from medkco.models.towers.published import LibraryEncoder

# The prefixes of the class names, by model type.
_CLASS_PREFIXES = {"clip": "CLIP", "siglip": "Siglip", "siglip2": "Siglip2"}


class _TransformersEncoder(LibraryEncoder):
    def get_layer_groups(self) -> list[list[nn.Parameter]]:
        """Return the parameters by depth: the embedding layers, then each block."""
        model = self._get_model()
        return [list(module.parameters()) for module in (model.embeddings, *model.encoder.layers)]

    def enable_activation_checkpointing(self) -> None:
        """Enable transformers' gradient checkpointing."""
        self._get_model().gradient_checkpointing_enable({"use_reentrant": False})

    def _get_model(self) -> Any:
        return next(self.children())


class TransformersImageEncoder(_TransformersEncoder):
    """A vision model and, for CLIP, its projection.

    Args:
        vision_model: A `CLIPVisionModel` or a `SiglipVisionModel`.
        projection: CLIP's `visual_projection`, or None for SigLIP.
    """

    def __init__(self, vision_model: nn.Module, projection: nn.Module | None) -> None:
        super().__init__()
        self.vision_model = vision_model
        self.visual_projection = projection or nn.Identity()
        self.has_skip_connection = projection is None
        self.output_layer_name = "visual_projection" if projection else "vision_model.head.mlp.fc2"

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the embeddings of normalized `pixels`, shape (batch, dim)."""
        return self.visual_projection(self._run_model(pixels).pooler_output)

    def compute_patch_features(self, pixels: Tensor) -> Tensor:
        """Return the last hidden state without CLIP's class token, shape (batch, patches, dim)."""
        tokens = self._run_model(pixels).last_hidden_state
        if self.has_skip_connection:
            return tokens
        return self._get_model().post_layernorm(tokens[:, 1:])

    def _run_model(self, pixels: Tensor) -> Any:
        return self.vision_model(pixels)


class NaFlexImageEncoder(TransformersImageEncoder):
    """A `Siglip2VisionModel`, which takes a variable grid of patches.

    Args:
        vision_model: The model.
        config: The tower's config, whose input has the fit "patches".
    """

    black: Tensor

    def __init__(self, vision_model: Any, config: ImageTowerConfig) -> None:
        super().__init__(vision_model, None)
        self._patch_size = vision_model.config.patch_size
        black = -torch.tensor(config.mean) / torch.tensor(config.std)
        self.register_buffer("black", black, persistent=False)

    def compute_patch_features(self, pixels: Tensor) -> Tensor:
        """Return the last hidden state for `pixels`, which are resized by `with_fixed_grid`."""
        grid = self._split_into_patches(pixels)
        shapes = torch.tensor(grid.shape[1:3], device=grid.device).expand(len(grid), 2)
        return self.vision_model(grid.flatten(3).flatten(1, 2), None, shapes).last_hidden_state

    def _split_into_patches(self, pixels: Tensor) -> Tensor:
        """Return a view of shape (batch, rows, columns, patch size, patch size, 3)."""
        size = self._patch_size
        return pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1)

    def _run_model(self, pixels: Tensor) -> Any:
        grid = self._split_into_patches(pixels)
        # The last patch that is not black has the marker, diagonally after the image's last patch.
        is_content = (grid != self.black).flatten(3).any(dim=3)
        counts = torch.arange(grid.shape[1], device=grid.device)
        shapes = torch.stack(
            [(is_content.any(dim=axis) * counts).amax(dim=1).clamp(min=1) for axis in (2, 1)], dim=1
        )
        patches = nn.utils.rnn.pad_sequence(
            [
                image[:row_count, :column_count].flatten(2).flatten(0, 1)
                for image, (row_count, column_count) in zip(grid, shapes.tolist(), strict=True)
            ],
            batch_first=True,
        )
        positions = torch.arange(patches.shape[1], device=grid.device)
        return self.vision_model(patches, (positions < shapes.prod(dim=1)[:, None]).int(), shapes)


class TransformersTextEncoder(_TransformersEncoder):
    """A text model and, for CLIP, its projection.

    Args:
        text_model: A `CLIPTextModel`, a `SiglipTextModel` or a `Siglip2TextModel`.
        projection: CLIP's `text_projection`, or None for SigLIP.
    """

    def __init__(self, text_model: nn.Module, projection: nn.Module | None) -> None:
        super().__init__()
        self.text_model = text_model
        self.text_projection = projection or nn.Identity()
        self.output_layer_name = "text_projection" if projection else "text_model.head"

    def forward(self, token_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Return the embeddings of the texts, shape (batch, dim)."""
        return self.text_projection(self.text_model(token_ids, attention_mask).pooler_output)


def wrap_image_encoder(
    vision_model: nn.Module, projection: nn.Module | None, config: ImageTowerConfig
) -> LibraryEncoder:
    """Return the encoder for `config` around `vision_model` and CLIP's `projection`."""
    if config.architecture == "siglip2":
        return NaFlexImageEncoder(vision_model, config)
    return TransformersImageEncoder(vision_model, projection)


def build_image_encoder(config: ImageTowerConfig) -> LibraryEncoder:
    """Return the image encoder that `config` describes, with randomly initialized weights."""
    modules = _build_modules(config.architecture, "Vision", config.arguments)
    return wrap_image_encoder(*modules, config)


def build_text_encoder(config: TextTowerConfig) -> LibraryEncoder:
    """Return the text encoder that `config` describes, with randomly initialized weights."""
    model_type = config.architecture["model_type"].removesuffix("_text_model")
    return TransformersTextEncoder(*_build_modules(model_type, "Text", config.architecture))


def _build_modules(
    model_type: str, modality: str, arguments: dict[str, Any]
) -> tuple[nn.Module, nn.Module | None]:
    model_class = getattr(transformers, f"{_CLASS_PREFIXES[model_type]}{modality}Model")
    config = model_class.config_class.from_dict(dict(arguments))
    model = model_class._from_config(config, dtype=torch.float32)
    if model_type != "clip":
        return model, None
    return model, nn.Linear(config.hidden_size, config.projection_dim, bias=False)
