"""The correspondence between the weights of CLIP and SigLIP in transformers and in open_clip."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

type Weights = dict[str, Tensor]


class KeyRule(NamedTuple):
    """An open_clip tensor, and the transformers tensors whose concatenation it is."""

    open_clip_key: str
    transformers_keys: tuple[str, ...]
    is_transposed: bool = False


_OPEN_CLIP_BLOCK = {
    "ln_1.": "layer_norm1",
    "attn.in_proj_": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "attn.out_proj.": "self_attn.out_proj",
    "ln_2.": "layer_norm2",
    "mlp.c_fc.": "mlp.fc1",
    "mlp.c_proj.": "mlp.fc2",
}
_TIMM_BLOCK = dict(
    zip(
        ("norm1.", "attn.qkv.", "attn.proj.", "norm2.", "mlp.fc1.", "mlp.fc2."),
        _OPEN_CLIP_BLOCK.values(),
        strict=True,
    )
)


def list_clip_rules(image_layer_count: int, text_layer_count: int) -> list[KeyRule]:
    """Return the rules for all weights of CLIP's towers, which have these numbers of blocks."""
    embeddings = "vision_model.embeddings"
    return [
        KeyRule("visual.conv1.weight", (f"{embeddings}.patch_embedding.weight",)),
        KeyRule("visual.class_embedding", (f"{embeddings}.class_embedding",)),
        KeyRule("visual.positional_embedding", (f"{embeddings}.position_embedding.weight",)),
        *_map_layers(
            "visual", "vision_model", {"ln_pre.": "pre_layrnorm", "ln_post.": "post_layernorm"}
        ),
        *_map_blocks("visual.transformer.resblocks", "vision", _OPEN_CLIP_BLOCK, image_layer_count),
        KeyRule("visual.proj", ("visual_projection.weight",), is_transposed=True),
        *_map_text_encoder(text_layer_count),
        KeyRule("text.text_projection", ("text_projection.weight",), is_transposed=True),
    ]


def convert_siglip_to_open_clip(
    weights: Weights, image_layer_count: int, text_layer_count: int
) -> Weights:
    """Return the towers' `weights`, from transformers, under the keys of a timm trunk."""
    trunk_layers = {
        "patch_embed.proj.": "embeddings.patch_embedding",
        "norm.": "post_layernorm",
        "attn_pool.proj.": "head.attention.out_proj",
        "attn_pool.norm.": "head.layernorm",
        "attn_pool.mlp.fc1.": "head.mlp.fc1",
        "attn_pool.mlp.fc2.": "head.mlp.fc2",
    }
    rules = [
        *_map_layers("visual.trunk", "vision_model", trunk_layers),
        *_map_blocks("visual.trunk.blocks", "vision", _TIMM_BLOCK, image_layer_count),
        KeyRule("visual.trunk.attn_pool.latent", ("vision_model.head.probe",)),
        *_map_text_encoder(text_layer_count),
        *_map_layers("text", "text_model", {"text_projection.": "head"}),
    ]
    result = convert_to_open_clip(weights, rules)
    positions = weights["vision_model.embeddings.position_embedding.weight"]
    result["visual.trunk.pos_embed"] = positions[None]
    for name in ("weight", "bias"):
        query, key, value = weights[f"vision_model.head.attention.in_proj_{name}"].chunk(3)
        result[f"visual.trunk.attn_pool.q.{name}"] = query.clone()
        result[f"visual.trunk.attn_pool.kv.{name}"] = torch.cat([key, value])
    return result


def convert_to_open_clip(weights: Weights, rules: list[KeyRule]) -> Weights:
    """Return the open_clip tensors that `rules` build from the transformers `weights`."""
    result = {}
    for rule in rules:
        tensor = torch.cat([weights[key] for key in rule.transformers_keys])
        result[rule.open_clip_key] = tensor.T if rule.is_transposed else tensor
    return result


def convert_to_transformers(weights: Weights, rules: list[KeyRule]) -> Weights:
    """Invert `convert_to_open_clip` for the open_clip `weights` and `rules`."""
    result: Weights = {}
    for open_clip_key, keys, is_transposed in rules:
        tensor = weights[open_clip_key].T if is_transposed else weights[open_clip_key]
        result |= dict(zip(keys, map(torch.clone, tensor.chunk(len(keys))), strict=True))
    return result


def _map_text_encoder(layer_count: int) -> Iterator[KeyRule]:
    embeddings = "text_model.embeddings"
    yield KeyRule("text.token_embedding.weight", (f"{embeddings}.token_embedding.weight",))
    yield KeyRule("text.positional_embedding", (f"{embeddings}.position_embedding.weight",))
    yield from _map_blocks("text.transformer.resblocks", "text", _OPEN_CLIP_BLOCK, layer_count)
    yield from _map_layers("text", "text_model", {"ln_final.": "final_layer_norm"})


def _map_blocks(
    open_clip_prefix: str, modality: str, layers: Mapping[str, str], block_count: int
) -> Iterator[KeyRule]:
    for index in range(block_count):
        yield from _map_layers(
            f"{open_clip_prefix}.{index}", f"{modality}_model.encoder.layers.{index}", layers
        )


def _map_layers(
    open_clip_prefix: str, transformers_prefix: str, layers: Mapping[str, str]
) -> Iterator[KeyRule]:
    """`layers` maps an open_clip key prefix to space-separated names of transformers layers."""
    for key_prefix, layer_names in layers.items():
        for name in ("weight", "bias"):
            keys = (f"{transformers_prefix}.{layer}.{name}" for layer in layer_names.split())
            yield KeyRule(f"{open_clip_prefix}.{key_prefix}{name}", tuple(keys))
