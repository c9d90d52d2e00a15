import pytest
import timm
import torch

from medkco.errors import InputError
from medkco.knowledge.pack import ImageSettings
from medkco.models.towers.timm_image import TimmImageTower, build_image_encoder, load_image_encoder


@pytest.mark.parametrize(
    ("architecture", "patch_count"),
    [("test_resnet", 4), ("test_vit", 16), ("mobilenetv3_small_050", 4), ("test_mambaout", 4)],
)
def test_returns_one_embedding_per_image_or_patch(architecture, patch_count):
    encoder, config = load_image_encoder(
        architecture, ImageSettings(size=64), pretrained=False, normalize=True
    )
    build_image_encoder(config).load_state_dict(encoder.state_dict())
    images = torch.rand(2, 3, 64, 64)
    assert TimmImageTower(encoder, config, 8, per_patch=False)(images).shape == (2, 8)
    assert TimmImageTower(encoder, config, 8, per_patch=True)(images).shape == (2, patch_count, 8)


def test_config_from_a_directory_has_the_saved_arguments_and_image_size(tmp_path):
    saved_encoder = timm.create_model("vit_tiny_patch16_224", depth=2)
    timm.models.save_for_hf(
        saved_encoder, tmp_path / "vit", model_args={"depth": 2}, safe_serialization=True
    )
    encoder, config = load_image_encoder(
        str(tmp_path / "vit"), ImageSettings(size=64), pretrained=True, normalize=True
    )
    assert (config.origin, config.architecture) == ("vit", "vit_tiny_patch16_224")
    assert (config.arguments["depth"], config.arguments["img_size"]) == (2, 64)
    assert torch.equal(encoder.cls_token, saved_encoder.cls_token)
    build_image_encoder(config).load_state_dict(encoder.state_dict())


def save_encoder(directory, architecture, **arguments):
    encoder = timm.create_model(architecture, **arguments)
    timm.models.save_for_hf(encoder, directory, model_args=arguments, safe_serialization=True)
    return str(directory)


def load_random_encoder(name, image_size=32, **options):
    return load_image_encoder(
        name, ImageSettings(size=image_size), pretrained=False, normalize=False, **options
    )


@pytest.mark.parametrize(
    ("architecture", "channel_axis"), [("test_resnet", 1), ("test_mambaout", 3)]
)
def test_patches_of_a_map_with_equal_height_and_channel_count(architecture, channel_axis):
    encoder, config = load_random_encoder(architecture)
    side = encoder.num_features
    feature_map = torch.rand(1, side, side, side)
    patches = TimmImageTower(encoder, config, 8, per_patch=True).extract_patch_features(feature_map)
    assert torch.equal(patches[0, side + 2], feature_map.movedim(channel_axis, 3)[0, 1, 2])


def test_encoder_with_several_feature_maps_is_refused_only_for_patches(tmp_path):
    name = save_encoder(tmp_path, "crossvit_tiny_240", embed_dim=[6, 12], depth=[[1, 1, 0]])
    load_random_encoder(name, 96)
    with pytest.raises(InputError, match="does not return one map of patch features"):
        load_random_encoder(name, 96, needs_patches=True)


def test_error_names_the_cause_of_an_unusable_source(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    causes_by_name = {
        tmp_path: "not in timm's format",
        tmp_path / "config.json": "got a file",
        tmp_path / "absent": "does not exist",
        save_encoder(tmp_path / "gray", "test_resnet", in_chans=1): r"\(in_chans\) is 1",
        "resnet5O": "no architecture",
    }
    for name, cause in causes_by_name.items():
        with pytest.raises(InputError, match=cause):
            load_random_encoder(str(name))
