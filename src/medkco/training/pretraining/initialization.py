"""Construction of the model at step 0 of a pretraining run."""

import torch

from medkco.errors import InputError
from medkco.knowledge.pack import Pack
from medkco.models.config import ModelConfig
from medkco.models.dual_encoder import DualEncoder
from medkco.models.lora import add_lora_adapters
from medkco.models.model import Model
from medkco.models.storage import load_with_config, read_model_config, resolve_model_directory
from medkco.models.towers.factory import build_towers
from medkco.models.towers.timm_image import load_image_encoder
from medkco.models.towers.transformers_loading import load_encoder_and_tokenizer
from medkco.settings.pretraining import Settings
from medkco.training.optimizer import freeze_layers


def build_initial_model(settings: Settings, pack: Pack) -> Model:
    """Seed PyTorch, then load `model.start_from` or build a model from the configured encoders.

    Args:
        settings: The run's resolved settings.
        pack: The run's knowledge pack. It replaces the pack of a loaded model.

    Returns:
        The model on the CPU, with layer freezing, activation checkpointing and LoRA applied.

    Raises:
        InputError: The model or an encoder cannot be loaded, or does not support the settings.
    """
    torch.default_generator.manual_seed(settings.seed)
    if settings.model.start_from:
        model = _load_starting_model(settings.model.start_from, settings, pack)
    else:
        model = _build_from_encoders(settings, pack)
    network = model.network
    for tower, frozen_layers, lora_rank in (
        (network.image, network.config.image.frozen_layers, settings.optimizer.lora_image),
        (network.text, network.config.text.frozen_layers, settings.optimizer.lora_text),
    ):
        freeze_layers(tower, frozen_layers)
        if settings.runtime.checkpoint_activations:
            tower.enable_activation_checkpointing()
        if lora_rank:
            add_lora_adapters(tower.encoder, lora_rank)
    return Model(network, model.tokenizer, pack)


def _load_starting_model(name: str, settings: Settings, pack: Pack) -> Model:
    directory = resolve_model_directory(name)
    config = _set_frozen_layers(read_model_config(directory).with_windows(pack), settings)
    if config.image.has_variable_grid and settings.data.augment:
        raise InputError(
            f"{name} gives each image its own patch grid, which augmentation would not preserve. "
            "Set data.augment to false."
        )
    image_config = config.image.model_copy(
        update={"feature_dropout": settings.model.feature_dropout}
    )
    return load_with_config(directory, config.model_copy(update={"image": image_config}), "cpu")


def _set_frozen_layers(config: ModelConfig, settings: Settings) -> ModelConfig:
    """Adapters change the output of every layer, so an encoder with LoRA has none to cache."""
    optimizer = settings.optimizer
    image_config = config.image.model_copy(
        update={"frozen_layers": 0 if optimizer.lora_image else optimizer.freeze_image}
    )
    text_config = config.text.model_copy(
        update={"frozen_layers": 0 if optimizer.lora_text else optimizer.freeze_text}
    )
    return config.model_copy(update={"image": image_config, "text": text_config})


def _build_from_encoders(run_settings: Settings, pack: Pack) -> Model:
    settings = run_settings.model
    text_encoder, text_config, tokenizer = load_encoder_and_tokenizer(
        settings.text_encoder, pretrained=settings.pretrained, max_tokens=settings.max_tokens
    )
    image_encoder, image_config = load_image_encoder(
        settings.image_encoder,
        pack.image.model_copy(
            update={"size": settings.image_size, "fit": settings.image_fit or pack.image.fit}
        ),
        pretrained=settings.pretrained,
        normalize=settings.normalize_pixels,
        needs_patches=settings.framework == "filip" or settings.image_pooling == "statistics",
    )
    config = ModelConfig(
        framework=settings.framework,
        embedding_size=settings.embedding_size,
        image=image_config.model_copy(
            update={
                "pooling": settings.image_pooling,
                "standardize_features": settings.standardize_features,
                "feature_dropout": settings.feature_dropout,
            }
        ),
        text=text_config.model_copy(update={"pooling": settings.text_pooling}),
    )
    config = _set_frozen_layers(config, run_settings)
    towers = build_towers(config, image_encoder=image_encoder, text_encoder=text_encoder)
    network = DualEncoder(config, *towers, temperature=run_settings.loss.temperature)
    return Model(network, tokenizer, pack)
