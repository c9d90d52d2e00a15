"""Export as a `CLIPModel`, `SiglipModel` or `Siglip2Model` that transformers loads by itself."""

from pathlib import Path
from typing import Any

import transformers

from medkco.models.config import ModelConfig
from medkco.models.formats.key_mapping import Weights, convert_to_transformers, list_clip_rules
from medkco.models.formats.library_export import (
    UnsupportedModelError,
    get_logit_weights,
    merge_published_towers,
    verify_export,
)
from medkco.models.formats.tokenizer_conversion import save_library_tokenizer
from medkco.models.model import Model
from medkco.models.preprocessing import LibraryImageSettings, build_image_processor
from medkco.models.weights import write_tensors

# With this value, transformers pools the token with the highest id, as open_clip's "argmax" does.
ARGMAX_EOS_TOKEN_ID = 2


def save_transformers(model: Model, output_directory: Path) -> None:
    """Write the config, weights, image processor and tokenizer of `model` to `output_directory`.

    Raises:
        UnsupportedModelError: transformers cannot express the towers.
        InputError: The written model gives other embeddings.
    """
    config, weights = convert_for_transformers(model)
    image_config = model.network.config.image
    assert isinstance(image_config.input, LibraryImageSettings)
    config.save_pretrained(output_directory)
    write_tensors(output_directory / "model.safetensors", weights)
    processor = build_image_processor(
        image_config.input, image_mean=list(image_config.mean), image_std=list(image_config.std)
    )
    processor.save_pretrained(output_directory)
    save_library_tokenizer(model.tokenizer, model.network.config.text.padding, output_directory)
    verify_export(model, output_directory)


def convert_for_transformers(model: Model) -> tuple[Any, Weights]:
    """Return the transformers config and weights of `model`, or raise `UnsupportedModelError`."""
    network, config = model.network, model.network.config
    if config.image.library is None:
        raise UnsupportedModelError("its towers are not those of CLIP or SigLIP")
    weights = merge_published_towers(network)
    if config.image.library == "open_clip":
        model_type, (vision_config, text_config) = "clip", _convert_open_clip_config(model)
        rules = list_clip_rules(
            vision_config["num_hidden_layers"], text_config["num_hidden_layers"]
        )
        if weights.keys() != {rule.open_clip_key for rule in rules}:
            raise UnsupportedModelError("its open_clip towers have layers that CLIPModel lacks")
        weights = convert_to_transformers(weights, rules)
    else:
        model_type = config.image.architecture
        vision_config, text_config = config.image.arguments, config.text.architecture
    is_clip = model_type == "clip"
    library_config = transformers.AutoConfig.for_model(
        model_type,
        vision_config=dict(vision_config),
        text_config=dict(text_config),
        **({"projection_dim": config.embedding_size} if is_clip else {}),
    )
    library_config.architectures = [type(library_config).__name__.replace("Config", "Model")]
    scalars = get_logit_weights(network)
    return library_config, weights | {
        key: scalar if is_clip else scalar[None] for key, scalar in scalars.items()
    }


def _convert_open_clip_config(model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the vision config and the text config of the equivalent `CLIPModel`."""
    from open_clip import CLIPTextCfg, CLIPVisionCfg

    config: ModelConfig = model.network.config
    vision = CLIPVisionCfg(**config.image.arguments["vision_cfg"])
    text = CLIPTextCfg(**config.text.architecture["text_cfg"])
    if not (
        not (vision.timm_model_name or text.hf_model_name or text.no_causal_mask)
        and not (vision.act_kwargs or text.act_kwargs or config.has_logit_bias)
        and isinstance(vision.layers, int)
        and (vision.pool_type, text.text_arch) == ("tok", "clip")
        and text.pool_type in ("argmax", "eos")
    ):
        raise UnsupportedModelError("its open_clip towers are not those of the original CLIP")
    if config.image.input.fit == "center":  # type: ignore[comparison-overlap]
        raise UnsupportedModelError("no image processor of transformers pads as it does")

    def convert_shared_fields(tower: Any, head_count: int) -> dict[str, Any]:
        return {
            "hidden_size": tower.width,
            "intermediate_size": int(tower.width * tower.mlp_ratio),
            "num_hidden_layers": tower.layers,
            "num_attention_heads": head_count,
            "hidden_act": "quick_gelu" if config.image.arguments["quick_gelu"] else "gelu",
            "layer_norm_eps": (tower.norm_kwargs or {}).get("eps", 1e-5),
            "projection_dim": config.embedding_size,
        }

    vision_fields = {"image_size": config.image.input.size, "patch_size": vision.patch_size}
    text_fields = {
        "vocab_size": text.vocab_size,
        "max_position_embeddings": text.context_length,
        "bos_token_id": None,
        "eos_token_id": text.eos_id if text.pool_type == "eos" else ARGMAX_EOS_TOKEN_ID,
    }
    return (
        convert_shared_fields(vision, vision.width // vision.head_width) | vision_fields,
        convert_shared_fields(text, text.heads) | text_fields,
    )
