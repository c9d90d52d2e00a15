"""Generation of image files at the native resolution of fundus cameras and X-ray detectors."""

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate


def upscale_with_noise(image, image_size, rng):
    """Resize an image and add noise, without which it would decode much faster than a real one.

    Args:
        image: An 8-bit grayscale or RGB PIL image.
        image_size: The output height and width in pixels.
        rng: The random number generator for the noise.

    Returns:
        A PIL image with the same mode as `image`.
    """
    pixels = np.asarray(image.resize((image_size, image_size)))
    noise = rng.integers(0, 8, (image_size, image_size, 1)[: pixels.ndim], dtype=np.uint8)
    return Image.fromarray(np.minimum(pixels, 247) + noise)


def write_dicom(path, pixels, compressed=False):
    """Write a 12-bit MONOCHROME1 DICOM file.

    Args:
        path: The output path.
        pixels: A uint16 array of shape (height, width) or (frame_count, height, width).
        compressed: Whether to use lossless JPEG compression. Requires a single frame.
    """
    dataset = Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME1", 12)
    dataset.WindowCenter, dataset.WindowWidth = 2000, 3000
    if compressed:
        dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
        jpeg_bytes = imagecodecs.jpeg8_encode(pixels, level=1, lossless=True, bitspersample=12)
        dataset.add_new("PixelData", "OB", encapsulate([bytes(jpeg_bytes)]))
    dataset.save_as(path, enforce_file_format=True)
