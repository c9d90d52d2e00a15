"""An image tower around any timm encoder."""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medkco.errors import InputError
from medkco.knowledge.pack import ImageSettings
from medkco.models.config import ImageTowerConfig, strip_local_path
from medkco.models.optimizations.convolution import subsample_before_pointwise_convolutions
from medkco.models.optimizations.resnet import fuse_batch_norms
from medkco.models.towers.base import ImageTower
from medkco.models.towers.heads import StandardizedHead
from medkco.models.towers.sources import convert_encoder_error, resolve_encoder_source


class TimmImageTower(ImageTower):
    """Pixel normalization, a timm encoder, pooling and a projection.

    Args:
        encoder: A timm model without a classifier.
        config: Provides the pixel normalization, the pooling and the kind of projection.
        embedding_dim: The output dimension of the projection.
        per_patch: Return one embedding per patch instead of using the encoder's pooling.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, encoder: Any, config: ImageTowerConfig, embedding_dim: int, *, per_patch: bool
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.per_patch = per_patch
        self.pooling = config.pooling
        self.has_frozen_features = config.frozen_layers == "all"
        feature_dim = self._get_feature_dim()
        self.projection = (
            StandardizedHead(feature_dim, embedding_dim, config.feature_dropout)
            if config.standardize_features
            else nn.Linear(feature_dim, embedding_dim, bias=False)
        )
        self.register_buffer("mean", torch.tensor(config.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Return the embeddings of `images`; see `ImageTower.forward` for the shapes."""
        return self.embed_features(self.compute_features(images))

    def compute_features(self, inputs: Tensor) -> Tensor:
        """Run the encoder and the pooling on `inputs`, which are images as in `forward`."""
        return self._pool_feature_map(self.compute_feature_map(inputs))

    def embed_features(self, features: Tensor) -> Tensor:
        """Project and normalize `features`, the result of `compute_features`."""
        return self.project_features(self.compute_head_input(features))

    def project_features(self, head_input: Tensor) -> Tensor:
        """Project and normalize `head_input`, the result of `compute_head_input`."""
        return F.normalize(self.projection(head_input).float(), dim=-1)

    def fit_standardization(self, feature_batches: Iterable[Tensor]) -> None:
        """Fit the head's input statistics, if it has any, to results of `compute_features`."""
        if isinstance(self.projection, StandardizedHead):
            self.projection.fit_standardization(map(self.compute_head_input, feature_batches))

    def compute_feature_map(self, images: Tensor) -> Tensor:
        """Normalize the pixels and run the encoder up to its pooling.

        Args:
            images: Float pixels in [0, 1], shape (batch, 3, size, size).

        Returns:
            Float features in the encoder's own layout: NCHW, NHWC or (batch, tokens, channels).
        """
        return self.encoder.forward_features((images - self.mean).div_(self.std))

    def extract_patch_features(self, feature_map: Tensor) -> Tensor:
        """Convert a feature map to a sequence of patches.

        Args:
            feature_map: The result of `compute_feature_map`.

        Returns:
            Float features, shape (batch, patches, channels), in row-major patch order and without
            the class tokens that the encoder declares.

        Raises:
            InputError: The encoder returns no single feature map.
        """
        return _extract_patches(self.encoder, feature_map)

    def optimize_for_inference(self) -> Self:
        """Return a copy in which a ResNet's batch norms are fused into its convolutions."""
        return copy.deepcopy(self, {id(self.encoder): fuse_batch_norms(self.encoder)})

    def get_layer_groups(self) -> list[list[nn.Parameter]]:
        """Return the encoder's parameters by depth: the stem, then each stage or block."""
        matcher = self.encoder.group_matcher(coarse=True)
        groups = timm.models.group_parameters(self.encoder, matcher, return_values=True)
        return list(groups.values())

    def enable_activation_checkpointing(self) -> None:
        """Enable timm's gradient checkpointing, or raise `InputError` if the encoder has none."""
        try:
            self.encoder.set_grad_checkpointing(True)
        except AssertionError as error:
            raise InputError(
                f"The image encoder does not support activation checkpointing ({error}). "
                "Set runtime.checkpoint_activations to false."
            ) from None

    @property
    def _class_token_count(self) -> int:
        return int(getattr(self.encoder, "cls_token", None) is not None)

    def _get_feature_dim(self) -> int:
        if self.per_patch:
            return self.encoder.num_features
        if self.pooling == "encoder":
            return self.encoder.head_hidden_size
        return self.encoder.num_features * (3 + self._class_token_count)

    def _pool_feature_map(self, feature_map: Tensor) -> Tensor:
        if self.per_patch:
            return self.extract_patch_features(feature_map)
        if self.pooling == "encoder":
            return self.encoder.forward_head(feature_map)
        patches = self.extract_patch_features(feature_map)
        # The extremes preserve a lesion that covers one patch, which the mean dilutes.
        statistics = [patches.mean(dim=1), patches.amax(dim=1), patches.amin(dim=1)]
        return torch.cat([feature_map[:, 0]] * self._class_token_count + statistics, dim=1)


def load_image_encoder(
    name: str,
    image_settings: ImageSettings,
    *,
    pretrained: bool,
    normalize: bool,
    needs_patches: bool = False,
) -> tuple[nn.Module, ImageTowerConfig]:
    """Load a timm encoder without its classifier.

    Args:
        name: A timm architecture name, a Hugging Face Hub id, or a directory saved by timm.
        image_settings: The size and resize mode of input images.
        pretrained: Load the published weights instead of initializing randomly.
        normalize: Normalize pixels with the encoder's pretraining mean and standard deviation.
        needs_patches: Whether the tower will use patch features instead of the encoder's pooling.

    Returns:
        The encoder in evaluation mode, and the config that rebuilds it.

    Raises:
        InputError: The encoder cannot be loaded, does not accept RGB images of that size, or does
            not return the required features.
    """
    name = resolve_encoder_source(name, "model.image_encoder")
    with convert_encoder_error(f"Cannot load the image encoder '{name}'"):
        source, architecture, arguments = _resolve_architecture(name, image_settings.size)
        encoder = _create_encoder(source, arguments, pretrained=pretrained)
    _check_outputs(encoder.eval(), name, image_settings.size, needs_patches=needs_patches)
    pretrained_config: Any = encoder.pretrained_cfg
    pixel_statistics = {key: pretrained_config[key] for key in ("mean", "std") if normalize}
    return encoder, ImageTowerConfig(
        origin=strip_local_path(name),
        architecture=architecture,
        arguments=arguments,
        input=image_settings,
        **pixel_statistics,
    )


def build_image_encoder(config: ImageTowerConfig) -> nn.Module:
    """Return the timm encoder that `config` describes, with randomly initialized weights."""
    return _create_encoder(config.architecture, config.arguments, pretrained=False)


def _create_encoder(source: str, arguments: dict[str, Any], *, pretrained: bool) -> nn.Module:
    encoder = timm.create_model(source, pretrained=pretrained, **{**arguments, "num_classes": 0})
    subsample_before_pointwise_convolutions(encoder)
    return encoder


def _resolve_architecture(name: str, image_size: int) -> tuple[str, str, dict[str, Any]]:
    """Return timm's source string for `name`, its architecture name and its model arguments."""
    if Path(name).is_dir() or "/" in name:
        source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
        resolved = _resolve_saved_model(source)
        architecture, pretrained_config = resolved["model_name"], resolved["pretrained_cfg"]
        arguments = resolved.get("pretrained_model_args", {})
    elif timm.is_model(name):
        source, architecture, arguments = name, name, {}
        pretrained_config = timm.get_pretrained_cfg(name).to_dict()
    else:
        raise ValueError("timm has no architecture of that name.")
    channel_count = arguments.get("in_chans") or (pretrained_config.get("input_size") or [3])[0]
    if channel_count != 3:
        raise ValueError(f"its input channel count (in_chans) is {channel_count}, but must be 3.")
    if pretrained_config.get("fixed_input_size"):
        arguments = {**arguments, "img_size": image_size}
    return source, architecture, arguments


def _resolve_saved_model(source: str) -> dict[str, Any]:
    try:
        return timm.models.resolve_model_input_args(source)
    except KeyError:
        raise ValueError(
            "its config.json is not in timm's format. Use the timm version of the encoder. For a "
            "CLIP or SigLIP model, set model.start_from."
        ) from None


@torch.no_grad()
def _check_outputs(encoder: Any, name: str, image_size: int, *, needs_patches: bool) -> None:
    """Encode one blank image, and raise `InputError` unless a tower can use the result."""
    with convert_encoder_error(
        f"The image encoder '{name}', whose default size is "
        f"{encoder.pretrained_cfg['input_size'][-1]}, does not support a model.image_size of "
        f"{image_size}"
    ):
        feature_map = encoder.forward_features(torch.zeros(1, 3, image_size, image_size))
        features = None if needs_patches else encoder.forward_head(feature_map)
    if features is None:
        _extract_patches(encoder, feature_map)
    elif getattr(features, "shape", None) != (1, encoder.head_hidden_size):
        raise InputError(f"The image encoder '{name}' does not return one vector per image.")


def _extract_patches(encoder: Any, feature_map: Any) -> Tensor:
    """Implement `TimmImageTower.extract_patch_features`."""
    shape: tuple[int, ...] = getattr(feature_map, "shape", ())
    channel_count = encoder.num_features
    if len(shape) == 3 and shape[2] == channel_count:
        return feature_map[:, getattr(encoder, "num_prefix_tokens", 0) :]
    if len(shape) == 4:
        # Not every encoder declares its layout, so that only resolves an ambiguous shape.
        is_declared_last = getattr(encoder, "output_fmt", None) == "NHWC"
        if shape[3] == channel_count and (is_declared_last or shape[1] != channel_count):
            return feature_map.flatten(1, 2)
        if shape[1] == channel_count:
            return feature_map.permute(0, 2, 3, 1).flatten(1, 2)
    raise InputError(
        f"The image encoder ({type(encoder).__name__}) does not return one map of patch features, "
        "which filip, a captioner and model.image_pooling=statistics require. Choose another "
        "encoder, or use clip with model.image_pooling=encoder."
    )
