"""In-memory images: PIL images, NumPy arrays and tensors."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageFile

from medkco.data.images.intensity import MAX_UNDERSHOOT, convert_samples_to_uint8
from medkco.data.images.limits import DecodeError, check_pixel_count
from medkco.data.images.raster import convert_to_grayscale_or_rgb
from medkco.errors import InputError

_CHANNEL_COUNTS = (1, 3, 4)


class ImageArray(Protocol):
    """A NumPy array or a tensor. This package does not import PyTorch."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    def __array__(self) -> np.ndarray: ...


type ImageData = Image.Image | ImageArray


@dataclass(frozen=True)
class MemoryImage:
    """A copy of an in-memory image. Instances with equal pixels are equal.

    Attributes:
        image: The pixels, in mode "L" or "RGB", with the `info` that `decode_image` documents.
        digest: A 64-bit hash of the pixels, which takes the place of a file's hash.
    """

    image: Image.Image = field(compare=False)
    digest: int

    @property
    def name(self) -> str:
        """The text that takes the place of a path in results and messages."""
        return f"<image {self.digest:016x}>"


def is_image_data(value: Any) -> bool:
    """Return True if `value` is a PIL image, or a numeric array or tensor with 2 or more axes."""
    if isinstance(value, np.ndarray):
        return value.ndim >= 2 and value.dtype.kind in "biuf"
    return isinstance(value, Image.Image) or (_is_tensor(value) and value.ndim >= 2)


def split_image_batch(data: Any) -> list[ImageData]:
    """Return the images in `data`: itself if it is one image, else its items along axis 0."""
    if isinstance(data, Image.Image) or data.ndim == 2:
        return [data]
    if data.ndim == 3 and data.shape[0] == 4 and data.shape[2] not in _CHANNEL_COUNTS:
        raise InputError(
            f"An array of shape {tuple(data.shape)} can be one RGBA image or four grayscale "
            "images. Pass array[None] for one image, or list(array) for four."
        )
    is_single_image = data.ndim == 3 and (
        data.shape[0] in _CHANNEL_COUNTS or data.shape[2] <= max(_CHANNEL_COUNTS)
    )
    return [data] if is_single_image else list(data)


def copy_memory_image(data: ImageData) -> MemoryImage:
    """Convert an in-memory image to 8 bits per channel, by the rules for a raster file.

    Args:
        data: A PIL image, or an array or tensor of shape (height, width), (height, width,
            channels) or (channels, height, width), with 1, 3 or 4 channels. It is not modified.

    Raises:
        InputError: If `data` has another shape, exceeds the pixel limit or cannot be loaded.
    """
    try:
        if isinstance(data, ImageFile.ImageFile) and data.tile and data.fp is None:
            raise DecodeError("its file was closed before its pixels were loaded; call load()")
        source = data if isinstance(data, Image.Image) else _convert_array(data)
        check_pixel_count(*source.size)
        if not source.width * source.height:
            raise DecodeError("it has no pixels")
        image = convert_to_grayscale_or_rgb(source).copy()
    except (DecodeError, OSError, ValueError) as error:
        raise InputError(f"Cannot use an in-memory image: {error}.") from None
    image.info = {"encoding": f"memory {image.size}", "patient_hash": 0}
    digest = hashlib.sha256(f"{image.mode} {image.size}".encode() + image.tobytes()).digest()
    return MemoryImage(image, int.from_bytes(digest[:8]))


def _is_tensor(value: object) -> bool:
    return hasattr(type(value), "detach") and hasattr(type(value), "__array__")


def _convert_array(data: Any) -> Image.Image:
    if _is_tensor(data):  # NumPy has no bfloat16.
        data = (data.float() if data.is_floating_point() else data).numpy(force=True)
    values = np.asarray(data)
    if values.ndim == 3 and values.shape[2] not in _CHANNEL_COUNTS:
        values = np.moveaxis(values, 0, 2)
    if not values.size or values.shape[2:] not in [(), *((count,) for count in _CHANNEL_COUNTS)]:
        raise DecodeError(
            f"its shape is {tuple(data.shape)}, but must be (height, width), (height, width, "
            "channels) or (channels, height, width), with 1, 3 or 4 channels"
        )
    check_pixel_count(*values.shape[1::-1])
    if values.shape[2:] == (1,):
        values = values[..., 0]
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    if values.ndim == 3 and values.dtype.kind == "f":
        if values.min() < -MAX_UNDERSHOOT * max(values.max(), 0):
            raise DecodeError(
                f"its color values start at {values.min():.3g}. Pass values in [0, 1] or "
                "[0, 255]: the model applies its own mean and standard deviation"
            )
        values = values.clip(0)
    return Image.fromarray(convert_samples_to_uint8(values))
