import pytest
import torch
import torch.nn.functional as F

from medkco.knowledge.pack import ImageSettings
from medkco.models.towers.factory import build_image_tower
from medkco.models.towers.timm_image import load_image_encoder


def build_tower(name, **config_fields):
    torch.manual_seed(0)
    encoder, config = load_image_encoder(
        name, ImageSettings(size=64), pretrained=False, normalize=False
    )
    config = config.model_copy(update={"pooling": "statistics", **config_fields})
    return build_image_tower(config, encoder, 8, per_patch=False).eval()


@torch.no_grad()
def test_statistics_come_from_three_depths():
    tower, images = build_tower("test_vit"), torch.rand(2, 3, 64, 64)
    block_outputs = []
    for block in tower.encoder.blocks:
        block.register_forward_hook(lambda module, inputs, output: block_outputs.append(output))
    last_tokens = tower.encoder.forward_features(images)
    assert len(block_outputs) == 6
    token_sets = [F.layer_norm(block_outputs[index], (64,), eps=1e-6) for index in (2, 4)]
    expected = [
        statistic
        for tokens in (*token_sets, last_tokens)
        for statistic in (
            tokens[:, 0],
            tokens[:, 1:].mean(dim=1),
            tokens[:, 1:].amax(dim=1),
            tokens[:, 1:].amin(dim=1),
        )
    ]
    torch.testing.assert_close(tower.compute_features(images), torch.cat(expected, dim=1))


@pytest.mark.parametrize("frozen_layers", [1, 4, 6, 7])
def test_split_after_frozen_blocks_preserves_embeddings(frozen_layers):
    tower, images = build_tower("test_vit", frozen_layers=frozen_layers), torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(tower(images), build_tower("test_vit")(images))

    tower.compute_features(images).square().sum().backward()
    parameters = tower.encoder.named_parameters()
    used_names = {name for name, parameter in parameters if parameter.grad is not None}
    assert used_names == tower.get_feature_weights().keys() - {"norm.weight", "norm.bias"}


@torch.no_grad()
def test_convolutional_statistics_are_mean_and_extremes():
    tower, images = build_tower("test_resnet"), torch.rand(2, 3, 64, 64)
    feature_map = tower.encoder.forward_features(images)
    expected = torch.cat(
        [feature_map.mean(dim=(2, 3)), feature_map.amax(dim=(2, 3)), feature_map.amin(dim=(2, 3))],
        dim=1,
    )
    torch.testing.assert_close(tower.compute_features(images), expected)
    assert tower(images).shape == (2, 8)
