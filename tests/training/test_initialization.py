"""The model at step 0, LoRA, and interpolation with the starting weights."""

import pytest
import torch

import medkco
from medkco.models.lora import merge_lora_adapters
from medkco.settings.recipes import resolve_settings
from medkco.training.pretraining.initialization import build_initial_model
from medkco.training.pretraining.interpolation import WeightInterpolation


def build_network(settings):
    pack = medkco.load_pack("cfp")
    return build_initial_model(resolve_settings(settings, pack), pack).network.eval()


def test_interpolated_adapters_merge_to_interpolated_weights(frozen_settings):
    start = build_network(frozen_settings).state_dict()
    network = build_network(frozen_settings | {"optimizer.lora_image": 2})
    interpolation = WeightInterpolation(network, 0.25)
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) / 10)
    pixels = torch.rand(2, 3, 64, 64)
    merged_network = merge_lora_adapters(network)
    trained = {key: tensor.clone() for key, tensor in merged_network.state_dict().items()}

    with interpolation.apply_weights():
        interpolated = merge_lora_adapters(network).state_dict()

    assert interpolated.keys() == start.keys()
    key = "image.encoder.blocks.0.attn.qkv.weight"
    assert torch.linalg.matrix_rank(trained[key] - start[key], atol=1e-4) == 2
    for key, tensor in interpolated.items():
        torch.testing.assert_close(tensor, 0.75 * start[key] + 0.25 * trained[key])
    torch.testing.assert_close(network.image(pixels), merged_network.image(pixels))


def test_lora_rejects_an_encoder_without_linear_layers(tiny_settings):
    with pytest.raises(medkco.InputError, match="LoRA needs an encoder with linear layers"):
        build_network(tiny_settings | {"optimizer.lora_image": 2})
