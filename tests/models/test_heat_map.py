from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import medkco
from medkco.knowledge.pack import ImageSettings
from medkco.models.classifier import ZeroShotClassifier
from medkco.models.dual_encoder import DualEncoder
from medkco.models.heat_map import compute_heat_maps
from medkco.models.model import Model
from medkco.models.preprocessing import LibraryImageSettings
from medkco.models.towers.factory import build_towers

# (x, y), as fractions of the image's width and height.
CIRCLE_CENTER = (0.8, 0.35)


class MaxPixelTower(torch.nn.Module):
    """Returns the maximum pixel value and a constant."""

    def forward(self, images):
        return torch.stack([images.amax(dim=(1, 2, 3)), torch.full([len(images)], 0.5)], dim=1)


def build_random_model(run_directory, **image_config_overrides):
    model = medkco.load(run_directory)
    image_config = model.network.config.image.model_copy(update=image_config_overrides)
    config = model.network.config.model_copy(update={"image": image_config})
    torch.manual_seed(0)
    return replace(model, network=DualEncoder(config, *build_towers(config)).eval())


def make_circle_image(size):
    image = Image.new("L", size)
    ImageDraw.Draw(image).circle(tuple(np.multiply(CIRCLE_CENTER, size)), min(size) / 14, 255)
    return image


def compute_centroid(heat_map):
    row_indices, column_indices = np.nonzero(heat_map > heat_map.max() / 2)
    height, width = heat_map.shape
    return (column_indices.mean() + 0.5) / width, (row_indices.mean() + 0.5) / height


@pytest.mark.parametrize(
    ("settings", "size", "softmax"),
    [
        (ImageSettings(size=96, fit="pad"), (300, 150), False),
        (ImageSettings(size=96, fit="pad"), (120, 200), True),
        (ImageSettings(size=96, fit="stretch"), (300, 150), True),
        (ImageSettings(size=96, fit="stretch"), (120, 200), False),
        (LibraryImageSettings(size=96, fit="crop", resizer="transformers"), (270, 200), False),
        (LibraryImageSettings(size=96, fit="crop", resizer="transformers"), (120, 260), False),
    ],
)
def test_attributes_the_circle_to_the_matching_label(
    tiny_run, monkeypatch, softmax, settings, size
):
    model = build_random_model(tiny_run, input=settings)
    model.network.image = MaxPixelTower()
    model.network.config = model.network.config.model_copy(update={"embedding_size": 2})

    def encode_labels(self, labels):
        return [torch.eye(2)[[0 if label == "circle" else 1]] for label in labels]

    monkeypatch.setattr(Model, "encode_labels", encode_labels)
    classifier = ZeroShotClassifier(model, ["circle", "square"], softmax=softmax)
    matching_map, other_map = compute_heat_maps(classifier, make_circle_image(size), size)
    assert compute_centroid(matching_map) == pytest.approx(CIRCLE_CENTER, abs=0.06)
    assert other_map.max() < matching_map.max() / 4
    if settings.fit == "crop":
        assert not matching_map[0, 0]


def test_localizes_the_circle_with_a_vision_transformer(each_tiny_run, tmp_path):
    model = build_random_model(each_tiny_run, architecture="test_vit", arguments={"img_size": 64})
    make_circle_image((300, 200)).save(tmp_path / "circle.png")
    heat_maps = medkco.heat_maps(model, tmp_path / "circle.png", ["drusen", "normal"], softmax=True)
    assert heat_maps.shape == (2, 200, 300)
    assert compute_centroid(heat_maps.sum(axis=0)) == pytest.approx(CIRCLE_CENTER, abs=0.15)
