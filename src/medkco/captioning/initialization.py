"""The captioner that a run starts from: a pretrained image tower and a new decoder."""

import torch
from tokenizers import Tokenizer

from medkco.captioning.captioner import Captioner
from medkco.captioning.network import CaptionerConfig, CaptionNetwork
from medkco.captioning.pooled_tower import PooledTowerConfig
from medkco.knowledge.pack import ImageSettings
from medkco.models.devices import move_to_device
from medkco.models.model import Model
from medkco.models.preprocessing import LibraryImageSettings
from medkco.models.towers.timm_image import load_image_encoder
from medkco.settings.captioning import CaptionerSettings
from medkco.training.optimizer import freeze_layers
from medkco.training.runtime import Runtime


def get_image_input(model: Model, settings: CaptionerSettings) -> ImageSettings:
    """Return the preprocessing of `model`, with a fixed patch grid if the captioner needs one."""
    image_input = model.network.config.image.input
    needs_fixed_grid = settings.image_features == "patches" or settings.image_encoder
    if needs_fixed_grid and isinstance(image_input, LibraryImageSettings):
        return image_input.with_fixed_grid()
    return image_input


def build_initial_captioner(
    model: Model,
    tokenizer: Tokenizer,
    settings: CaptionerSettings,
    max_study_images: int,
    concept_count: int,
    runtime: Runtime,
) -> Captioner:
    """Return a captioner on the device of `runtime`, with its caches enabled.

    Args:
        model: The pretrained model. Its image encoder is shared, not copied.
        tokenizer: The decoder's tokenizer.
        settings: The run's settings.
        max_study_images: The maximum number of images per report.
        concept_count: The number of concepts that the decoder is conditioned on.
        runtime: The device and the precision.

    Raises:
        InputError: If `settings.image_encoder` cannot be loaded, or does not support `settings`.
    """
    is_pooled, model_config = settings.image_features == "pooled", model.network.config
    encoder = model.network.image.encoder
    image_config = model_config.image.model_copy(update={"input": get_image_input(model, settings)})
    tower_config = PooledTowerConfig(
        framework=model_config.framework, embedding_size=model_config.embedding_size
    )
    if settings.image_encoder:
        encoder, image_config = load_image_encoder(
            settings.image_encoder,
            image_config.input,
            pretrained=True,
            normalize=True,
            needs_patches=not is_pooled,
        )
        tower_config = PooledTowerConfig()
    # A patch tower has its own linear projection, and its own setting for frozen layers.
    image_config = image_config.model_copy(
        update={"frozen_layers": "all"}
        if is_pooled
        else {"standardize_features": False, "frozen_layers": 0}
    )
    torch.default_generator.manual_seed(settings.seed)
    config = CaptionerConfig(
        image=image_config,
        decoder=settings.decoder,
        vocabulary_size=tokenizer.get_vocab_size(),
        max_study_images=max_study_images,
        pooled_tower=tower_config if is_pooled else None,
        concept_count=concept_count,
    )
    network = CaptionNetwork(config, encoder)
    if is_pooled and not settings.image_encoder:
        network.image.load_state_dict(model.network.image.state_dict())
    freeze_layers(network.image, settings.optimizer.freeze_image)
    if settings.runtime.checkpoint_activations:
        network.image.enable_activation_checkpointing()
    network = move_to_device(network, runtime.device)
    return Captioner(network, tokenizer, runtime.precision, pack=model.pack).with_caches()
