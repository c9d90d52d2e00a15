"""The encoders of an open_clip model."""

from collections.abc import Iterable
from tempfile import TemporaryDirectory
from typing import Any

import transformers
from open_clip.model import _build_text_tower, _build_vision_tower
from timm.layers import AttentionPoolLatent
from torch import Tensor, nn

from medkco.models.config import ImageTowerConfig, TextTowerConfig
from medkco.models.towers.published import LibraryEncoder

# The names of the last layer in open_clip's towers. The first one that exists is the output layer.
_IMAGE_OUTPUT_LAYERS = (
    *("proj", "attnpool.c_proj", "head.proj", "head.mlp.fc2", "head.pool.proj"),
    *("trunk.head", "trunk.head.fc", "trunk.fc", "trunk.classifier"),
)
_TEXT_OUTPUT_LAYERS = ("text_projection", "proj", "proj.2")


class _OpenClipEncoder(LibraryEncoder):
    def __init__(self, name: str, tower: nn.Module, output_layer_names: Iterable[str]) -> None:
        super().__init__()
        self.add_module(name, tower)
        layer_names = {key for key, layer in tower.named_modules() if isinstance(layer, nn.Linear)}
        layer_names.update(dict(tower.named_parameters(recurse=False)))
        self.output_layer_name = next(
            (f"{name}.{key}" for key in output_layer_names if key in layer_names), None
        )

    def get_layer_groups(self) -> list[list[nn.Parameter]]:
        """Return the parameters of open_clip's layer groups, without the projection."""
        return [
            [
                parameter
                for member in members
                for parameter in (
                    member.parameters() if isinstance(member, nn.Module) else [member]
                )
            ]
            for name, members in self._get_tower().layer_groups()
            if name != "proj"
        ]

    def enable_activation_checkpointing(self) -> None:
        """Enable open_clip's gradient checkpointing."""
        self._get_tower().set_grad_checkpointing(True)

    def _get_tower(self) -> Any:
        return next(self.children())


class OpenClipImageEncoder(_OpenClipEncoder):
    """The `visual` tower of an open_clip model."""

    def __init__(self, visual: Any) -> None:
        super().__init__("visual", visual, _IMAGE_OUTPUT_LAYERS)
        pooling = getattr(getattr(visual, "trunk", None), "attn_pool", None)
        # SigLIP's attention pooling is the last operation, unless a normalization follows it.
        if (
            self.output_layer_name is None
            and isinstance(pooling, AttentionPoolLatent)
            and isinstance(visual.trunk.fc_norm, nn.Identity)
        ):
            self.output_layer_name = "visual.trunk.attn_pool.mlp.fc2"
            self.has_skip_connection = True

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the embeddings of normalized `pixels`, shape (batch, dim)."""
        return self._get_tower()(pixels)

    def compute_patch_features(self, pixels: Tensor) -> Tensor:
        """Return the output of the last block or stage, shape (batch, patches, dim)."""
        output = self._get_tower().forward_intermediates(
            pixels, indices=1, normalize_intermediates=True, intermediates_only=True
        )
        return output["image_intermediates"][0].flatten(2).transpose(1, 2)


class OpenClipTextEncoder(_OpenClipEncoder):
    """The `text` tower of an open_clip model, which derives any mask from the token ids."""

    def __init__(self, text: nn.Module) -> None:
        super().__init__("text", text, _TEXT_OUTPUT_LAYERS)

    def forward(self, token_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Return the embeddings of the texts, shape (batch, dim)."""
        return self._get_tower()(token_ids)


def build_image_encoder(config: ImageTowerConfig) -> LibraryEncoder:
    """Return the image encoder that `config` describes, with randomly initialized weights."""
    return OpenClipImageEncoder(_build_vision_tower(**config.arguments))


def build_text_encoder(config: TextTowerConfig) -> LibraryEncoder:
    """Return the text encoder that `config` describes, with randomly initialized weights."""
    arguments = dict(config.architecture)
    with TemporaryDirectory() as directory:
        # open_clip reads the config of a Hugging Face tower by name, usually from the Hub.
        if encoder_config := arguments.pop("hf_config", None):
            transformers.AutoConfig.for_model(**encoder_config).save_pretrained(directory)
            arguments["text_cfg"] = arguments["text_cfg"] | {"hf_model_name": directory}
        return OpenClipTextEncoder(_build_text_tower(**arguments))
