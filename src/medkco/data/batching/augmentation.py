"""Image augmentation: parameters are sampled on the host and applied in batches on the device."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from medkco.knowledge.pack import AugmentationSettings


class AugmentationParameters(NamedTuple):
    """The augmentations to apply to a batch of images.

    Attributes:
        flip_indices: Indices of the images to flip horizontally, int64.
        affine_indices: Indices of the images to rotate, scale and translate, int64.
        affine_matrices: Maps from output to input coordinates, float32 of shape
            (len(affine_indices), 2, 3).
        brightness: Brightness factors, float32 of shape (images,).
        contrast: Contrast factors, float32 of shape (images,).
    """

    flip_indices: Tensor
    affine_indices: Tensor
    affine_matrices: Tensor
    brightness: Tensor
    contrast: Tensor


class AugmentationMasks(NamedTuple):
    """`AugmentationParameters` whose shapes depend only on the number of images.

    Attributes:
        flip_mask: Whether to flip each image, bool of shape (images,).
        affine_mask: Whether to transform each image, bool of shape (images,).
        affine_matrices: float32 of shape (images, 2, 3).
        brightness: Brightness factors, float32 of shape (images,).
        contrast: Contrast factors, float32 of shape (images,).
    """

    flip_mask: Tensor
    affine_mask: Tensor
    affine_matrices: Tensor
    brightness: Tensor
    contrast: Tensor


type Augmentation = AugmentationParameters | AugmentationMasks


def sample_augmentation(
    settings: AugmentationSettings,
    is_flippable: NDArray[np.bool_],
    rng: np.random.Generator,
    local_slice: slice,
) -> AugmentationParameters:
    """Sample the augmentation parameters of this process's shard of a batch.

    Values are sampled for the global batch and then sliced, so they do not depend on the number of
    processes.

    Args:
        settings: Probabilities and ranges of the augmentations.
        is_flippable: Whether each image of the global batch may be flipped, shape (images,).
        rng: Random number generator, in the same state in all processes.
        local_slice: This process's shard of the global batch.

    Returns:
        The parameters, with indices relative to the shard.
    """

    def sample_uniform(low: float, high: float) -> NDArray[np.float32]:
        return rng.uniform(low, high, len(is_flippable)).astype(np.float32)[local_slice]

    def sample_jitter(max_magnitude: float) -> NDArray[np.float32]:
        return sample_uniform(-max_magnitude, max_magnitude)

    flip_mask = (sample_uniform(0, 1) < settings.flip) & is_flippable[local_slice]
    affine_mask = sample_uniform(0, 1) < settings.affine_probability
    color_mask = sample_uniform(0, 1) < settings.colour_probability
    angle, scale = np.deg2rad(sample_jitter(settings.degrees)), sample_uniform(*settings.scale)
    cos, sin = np.cos(angle) / scale, np.sin(angle) / scale
    # Normalized coordinates span [-1, 1], so the image is 2 units wide.
    shift_x, shift_y = 2 * sample_jitter(settings.shift), 2 * sample_jitter(settings.shift)
    affine_matrices = np.stack([cos, -sin, shift_x, sin, cos, shift_y], axis=1).reshape(-1, 2, 3)
    return AugmentationParameters(
        flip_indices=torch.from_numpy(np.flatnonzero(flip_mask)),
        affine_indices=torch.from_numpy(np.flatnonzero(affine_mask)),
        affine_matrices=torch.from_numpy(affine_matrices[affine_mask]),
        brightness=torch.from_numpy(1 + color_mask * sample_jitter(settings.brightness)),
        contrast=torch.from_numpy(1 + color_mask * sample_jitter(settings.contrast)),
    )


def convert_indices_to_masks(parameters: AugmentationParameters) -> AugmentationMasks:
    """Return the equivalent of `parameters` with static shapes."""
    image_indices = torch.arange(len(parameters.brightness))
    matrices = parameters.affine_matrices.new_zeros(len(image_indices), 2, 3)
    return AugmentationMasks(
        flip_mask=torch.isin(image_indices, parameters.flip_indices),
        affine_mask=torch.isin(image_indices, parameters.affine_indices),
        affine_matrices=matrices.index_copy(
            0, parameters.affine_indices, parameters.affine_matrices
        ),
        brightness=parameters.brightness,
        contrast=parameters.contrast,
    )


def convert_to_float_images(pixels: Tensor) -> Tensor:
    """Convert pixels to the input format of an image tower.

    Args:
        pixels: uint8 of shape (images, height, width, 3).

    Returns:
        float32 in [0, 1] of shape (images, 3, height, width), in channels-last memory format.
    """
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def augment_images(pixels: Tensor, parameters: Augmentation | None) -> Tensor:
    """Convert pixels to the input format of an image tower, and augment them.

    Args:
        pixels: uint8 of shape (images, height, width, 3). Not modified.
        parameters: The parameters in either form, on the device of `pixels`, or None for no
            augmentation.

    Returns:
        float32 in [0, 1] of shape (images, 3, height, width), in channels-last memory format.
    """
    if parameters is None:
        return convert_to_float_images(pixels)
    if isinstance(parameters, AugmentationMasks):
        images = _transform_by_masks(pixels, parameters)
    else:
        images = _transform_by_indices(pixels, parameters)
    brightness = parameters.brightness.view(-1, 1, 1, 1)
    contrast = parameters.contrast.view(-1, 1, 1, 1)
    mean = images.mean(dim=(1, 2, 3), keepdim=True)
    return images.mul_(brightness * contrast).add_(mean * brightness * (1 - contrast)).clamp_(0, 1)


def _transform_by_indices(pixels: Tensor, parameters: AugmentationParameters) -> Tensor:
    flipped_pixels = pixels.index_select(0, parameters.flip_indices).flip(2)
    images = convert_to_float_images(pixels.index_copy(0, parameters.flip_indices, flipped_pixels))
    if len(indices := parameters.affine_indices):
        images[indices] = _apply_affine_matrices(images[indices], parameters.affine_matrices)
    return images


def _transform_by_masks(pixels: Tensor, parameters: AugmentationMasks) -> Tensor:
    pixels = torch.where(parameters.flip_mask.view(-1, 1, 1, 1), pixels.flip(2), pixels)
    images = convert_to_float_images(pixels)
    transformed_images = _apply_affine_matrices(images, parameters.affine_matrices)
    images = torch.where(parameters.affine_mask.view(-1, 1, 1, 1), transformed_images, images)
    return images.contiguous(memory_format=torch.channels_last)


def _apply_affine_matrices(images: Tensor, matrices: Tensor) -> Tensor:
    # In half precision, the coordinates would have errors of whole pixels.
    with torch.autocast(images.device.type, enabled=False):
        sampling_grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images, sampling_grid, align_corners=False)
