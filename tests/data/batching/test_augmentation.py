"""Tests for image augmentation."""

import numpy as np
import pytest
import torch

from medkco.data.batching.augmentation import augment_images, sample_augmentation
from medkco.knowledge.pack import AugmentationSettings

NO_AUGMENTATION = {"flip": 0, "affine_probability": 0, "colour_probability": 0, "shift": 0}


def augment_pixels(pixels, is_flippable=True, **overrides):
    """Return augmented pixels in the layout and the range of the input."""
    flippable_mask = np.broadcast_to(is_flippable, len(pixels))
    rng = np.random.default_rng(0)
    parameters = sample_augmentation(
        AugmentationSettings(**NO_AUGMENTATION | overrides), flippable_mask, rng, slice(None)
    )
    return augment_images(pixels, parameters).permute(0, 2, 3, 1) * 255


@pytest.fixture
def pixels():
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (4, 8, 8, 3), dtype=torch.uint8, generator=generator)


def test_flips_only_flippable_images(pixels):
    actual = augment_pixels(pixels, [True, False, False, True], flip=1)
    expected = torch.stack([pixels[0].flip(1), pixels[1], pixels[2], pixels[3].flip(1)])
    torch.testing.assert_close(actual, expected.float())


def test_half_scale_shrinks_image_about_center():
    white_image = torch.full((1, 8, 8, 3), 255, dtype=torch.uint8)
    expected = torch.zeros(1, 8, 8, 3)
    expected[:, 2:6, 2:6] = 255
    actual = augment_pixels(white_image, affine_probability=1, degrees=0, scale=(0.5, 0.5))
    torch.testing.assert_close(actual, expected)


def test_brightness_is_sampled_per_image_within_range():
    gray_images = torch.full((400, 2, 2, 3), 100, dtype=torch.uint8)
    intensities = augment_pixels(gray_images, colour_probability=0.25, brightness=0.2)[:, 0, 0, 0]
    jittered_intensities = intensities[(intensities - 100).abs() > 1e-3]
    assert 70 < len(jittered_intensities.unique()) < 130
    assert 80 <= jittered_intensities.min() < 83
    assert 117 < jittered_intensities.max() <= 120


def test_affine_transform_is_unaffected_by_autocast(pixels):
    with torch.autocast("cpu", torch.bfloat16):
        autocast_output = augment_pixels(pixels, affine_probability=1)
    assert torch.equal(autocast_output, augment_pixels(pixels, affine_probability=1))
