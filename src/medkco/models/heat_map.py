"""Occlusion heat maps: blur one image region at a time and measure the drop in the log-odds.

This works with any tower and similarity. Gradients would be cheaper, but they vanish for a label
that is predicted with high confidence and are large for the rejected labels.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from medkco.data.batching.augmentation import convert_to_float_images
from medkco.data.images.inputs import ImageInput
from medkco.data.images.reading import decode_image, resize_to_square
from medkco.knowledge.pack import ImageSettings
from medkco.models.classifier import ZeroShotClassifier
from medkco.models.devices import select_precision
from medkco.models.fitted_classifier import Classifier

type HeatMaps = NDArray[np.float32]

_REGIONS_PER_SIDE = 9
# The image is blurred by downsampling it to this size and upsampling it again.
_BLUR_RESOLUTION = 4
_BATCH_PIXEL_COUNT = 2**19


@torch.no_grad()
def compute_heat_maps(
    classifier: ZeroShotClassifier | Classifier,
    image_input: ImageInput,
    output_size: tuple[int, int] | None = None,
    class_indices: list[int] | slice = slice(None),
) -> HeatMaps:
    """Compute one occlusion heat map per label.

    Args:
        classifier: The classifier whose probabilities to explain.
        image_input: The image. The maps cover all of it, and are 0 where the model crops it.
        output_size: The (width, height) of the maps. By default, that of the image.
        class_indices: The labels to explain, among those of `classifier`.

    Returns:
        A non-negative float32 array, shape (labels, height, width): the drop in the log-odds of
        each label's probability when that location is blurred.

    Raises:
        InputError: If the image cannot be read.
    """
    model = classifier if isinstance(classifier, Classifier) else classifier.model
    image_settings = model.network.config.image.input
    image = decode_image(image_input, ct_windows=image_settings.windows)
    output_size = output_size or image.size
    input_size, precision = image_settings.size, select_precision(model.device)
    pixels = convert_to_float_images(
        torch.from_numpy(resize_to_square(image, image_settings)[None]).to(model.device)
    )
    (rows, output_rows), (columns, output_columns) = _locate_content(
        image.size, image_settings, output_size
    )
    content, blurred_pixels = pixels[..., rows, columns], pixels.clone()
    blurred_pixels[..., rows, columns] = F.interpolate(
        F.adaptive_avg_pool2d(content, _BLUR_RESOLUTION), content.shape[2:], mode="bilinear"
    )

    row_windows = _build_windows(rows, input_size).to(model.device)
    column_windows = _build_windows(columns, input_size).to(model.device)
    row_count, column_count = len(row_windows), len(column_windows)
    regions = torch.cartesian_prod(torch.arange(row_count), torch.arange(column_count))
    occluded_log_odds = []
    for batch in regions.split(max(1, _BATCH_PIXEL_COUNT // input_size**2)):
        row_indices, column_indices = batch.T
        blur_weights = (
            row_windows[row_indices, None, :, None] * column_windows[column_indices, None, None, :]
        )
        occluded_pixels = pixels.lerp(blurred_pixels, blur_weights)
        occluded_log_odds.append(classifier.compute_log_odds(occluded_pixels, precision))
    log_odds_drops = classifier.compute_log_odds(pixels, precision) - torch.cat(occluded_log_odds)
    region_maps = log_odds_drops.T[class_indices].reshape(1, -1, row_count, column_count).float()
    heat_maps = torch.zeros(region_maps.shape[1], *output_size[::-1])
    covered_maps = heat_maps[:, output_rows, output_columns]
    covered_maps.copy_(F.interpolate(region_maps, covered_maps.shape[1:], mode="bicubic")[0])
    return heat_maps.relu_().numpy()


def _locate_content(
    image_size: tuple[int, int], settings: ImageSettings, output_size: tuple[int, int]
) -> list[tuple[slice, slice]]:
    """Find where preprocessing pads and crops, by applying it to an image of coordinates.

    Returns:
        For the rows and then the columns: the range of the model's input that is not padding, and
        the range of an image of `output_size` that it shows.
    """
    gradient = Image.linear_gradient("L")
    bands = [gradient, gradient.transpose(Image.Transpose.TRANSPOSE), gradient.point([255] * 256)]
    coordinates = resize_to_square(Image.merge("RGB", bands).resize(image_size), settings)
    is_content = coordinates[..., 2] > 127
    ranges = []
    for axis, output_length in enumerate(output_size[::-1]):
        indices = np.flatnonzero(is_content.any(axis=1 - axis))
        values = coordinates[..., axis][is_content] / 255
        # The pixel centers span half a pixel less on each side, and have a resolution of 1 / 255.
        tolerance = 1 / min(len(indices), image_size[1 - axis], 128)
        start = values.min() if values.min() > tolerance else 0
        stop = values.max() if values.max() < 1 - tolerance else 1
        output_start = math.floor(start * output_length)
        output_stop = max(math.ceil(stop * output_length), output_start + 1)
        ranges.append((slice(indices[0], indices[-1] + 1), slice(output_start, output_stop)))
    return ranges


def _build_windows(content: slice, input_size: int) -> Tensor:
    """Return overlapping trapezoidal windows that tile `content`, shape (windows, input_size)."""
    content_length = int(content.stop - content.start)
    window_count = max(1, round(_REGIONS_PER_SIDE * content_length / input_size))
    pixel_centers = (torch.arange(input_size) - content.start + 0.5) * window_count / content_length
    window_centers = torch.arange(window_count)[:, None] + 0.5
    return (1.5 - (pixel_centers - window_centers).abs()).clamp(0, 1)
