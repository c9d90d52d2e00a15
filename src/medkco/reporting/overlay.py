"""Heat maps blended with their image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

_MAX_OPACITY = 0.6
# In logits. Without a lower bound, normalizing by the maximum would amplify noise.
_MIN_COLOR_RANGE = 0.5


def overlay_heat_maps(image: Image.Image, heat_maps: NDArray[np.float32]) -> list[Image.Image]:
    """Blend each heat map with the image, using one color scale for all.

    The image is converted to grayscale, because a red fundus would resemble high values.

    Args:
        image: The image.
        heat_maps: Non-negative logits of shape (labels, image height, image width).

    Returns:
        One RGB image per label.
    """
    background = image.convert("L").convert("RGB")
    color_range = max(float(heat_maps.max()), _MIN_COLOR_RANGE)
    return [_blend_heat_map(background, heat_map / color_range) for heat_map in heat_maps]


def _blend_heat_map(background: Image.Image, heat_map: NDArray[np.float32]) -> Image.Image:
    intensity = Image.fromarray((heat_map * 255).astype(np.uint8))
    foreground = ImageOps.colorize(intensity, black="indigo", mid="red", white="yellow")
    opacity = Image.fromarray((np.minimum(1.5 * heat_map, _MAX_OPACITY) * 255).astype(np.uint8))
    return Image.composite(foreground, background, opacity)
