"""Disk cache of resized images, which avoids decoding each image in every epoch."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from medkco.data.images.disk_cache import compute_file_key, open_tensor_cache
from medkco.data.images.inputs import ImageInput, to_image_ref
from medkco.data.images.reading import (
    MIN_DECODE_SIZE,
    READER_VERSION,
    get_decode_size,
    load_pixels,
    resize_to_square,
)
from medkco.knowledge.pack import ImageSettings


class ImageCache:
    """Disk cache of resized uint8 images, keyed by file, frame and image settings.

    In-memory images bypass it. An instance references no pixels or open files,
    so it is cheap to pickle.

    Args:
        settings: The image size and resize mode.

    Raises:
        InputError: If `MEDKCO_CACHE_GB` is invalid.
    """

    def __init__(self, settings: ImageSettings) -> None:
        self.settings = settings
        self._disk_cache = open_tensor_cache()
        self._key_parameters = *settings.model_dump().values(), READER_VERSION
        self._max_entry_size = 3 * settings.size**2

    def load_pixels(self, image: ImageInput) -> np.ndarray:
        """Return the resized image, decoding and caching it on a cache miss.

        Args:
            image: The image to load.

        Returns:
            A writable uint8 array of shape (size, size, 3).

        Raises:
            ImageError: If the image is not cached and cannot be read.
        """
        image = to_image_ref(image)
        if image.data:
            return load_pixels(image, self.settings)
        key = self._compute_key(image)
        content = self._disk_cache.read_entry(key)
        if content is None:
            pixels = load_pixels(image, self.settings)
            self._write_pixels(key, pixels)
            return pixels
        size = self.settings.size
        pixels = np.frombuffer(content, np.uint8).reshape(size, size, -1)
        return np.dstack([pixels] * 3) if pixels.shape[2] == 1 else pixels.copy()

    def evict_entries(self, required_images: Iterable[ImageInput]) -> None:
        """Evict the oldest entries of other images until all `required_images` fit."""
        required_keys = {self._compute_key(image) for image in required_images}
        self._disk_cache.evict_entries(required_keys, self._max_entry_size)

    def cache_image(self, image: ImageInput, decoded_image: Image.Image | None) -> None:
        """Add an image to the cache, unless it is already cached or the cache is full.

        Args:
            image: The image to cache.
            decoded_image: The result of `decode_image(image, MIN_DECODE_SIZE)`, if available.

        Raises:
            ImageError: If the image must be decoded and cannot be read.
        """
        key = self._compute_key(image)
        if self._disk_cache.has_entry(key):
            return
        if not self._disk_cache.has_capacity(self._max_entry_size):
            return
        is_reusable = (
            get_decode_size(self.settings) == MIN_DECODE_SIZE and not self.settings.windows
        )
        if decoded_image is None or not is_reusable:
            self._write_pixels(key, load_pixels(image, self.settings))
        else:
            self._write_pixels(key, resize_to_square(decoded_image, self.settings))

    def _compute_key(self, image: ImageInput) -> str:
        path, frame_index, _ = to_image_ref(image)
        return compute_file_key(path, frame_index, *self._key_parameters)

    def _write_pixels(self, key: str, pixels: np.ndarray) -> None:
        red, green, blue = pixels.transpose(2, 0, 1)
        is_grayscale = np.array_equal(red, green) and np.array_equal(red, blue)
        self._disk_cache.write_entry(key, (red if is_grayscale else pixels).tobytes())
