"""Measure the time to load one image at 128 px from each file format, and from the cache.

python benchmarks/image_reading.py
"""

import os
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from large_files import write_dicom
from PIL import Image

from medkco.cli.output import print_table
from medkco.data.images.cache import ImageCache
from medkco.data.images.inputs import NO_FRAME, ImageRef
from medkco.data.images.reading import load_pixels
from medkco.knowledge.pack import ImageSettings

REPEAT_COUNT = 15
VOLUME_FRAME_INDEX = 100


def generate_pixels(image_size: int) -> np.ndarray:
    """Generate a noisy 12-bit sinusoidal pattern that compresses about as well as an X-ray.

    Args:
        image_size: The height and width in pixels.

    Returns:
        A uint16 array of shape (image_size, image_size).
    """
    sinusoid = np.sin(np.linspace(0, 20, image_size))
    noise = np.random.default_rng(0).normal(0, 20, (image_size, image_size))
    return (2000 + 1500 * np.outer(sinusoid, sinusoid) + noise).astype(np.uint16)


def benchmark_formats(working_directory: Path) -> None:
    """Write one file per format to `working_directory`, and print the median load times."""
    rgb_image = Image.fromarray((generate_pixels(2000) >> 4).astype(np.uint8)).convert("RGB")
    dicom_pixels = generate_pixels(3000)
    volume = np.stack([generate_pixels(512)] * 128)
    frames = [Image.fromarray(frame) for frame in volume]
    writers_by_format = {
        "JPEG, 224 px": partial(rgb_image.resize((224, 224)).save, format="JPEG", quality=90),
        "JPEG, 2,000 px": partial(rgb_image.save, format="JPEG", quality=90),
        "16-bit PNG, 2,000 px": partial(Image.fromarray(generate_pixels(2000)).save, format="PNG"),
        "DICOM, 3,000 px": partial(write_dicom, pixels=dicom_pixels),
        "DICOM in lossless JPEG, 3,000 px": partial(
            write_dicom, pixels=dicom_pixels, compressed=True
        ),
        "DICOM volume, 128 x 512 px": partial(write_dicom, pixels=volume),
        "TIFF volume, 128 x 512 px": partial(
            frames[0].save, format="TIFF", save_all=True, append_images=frames[1:]
        ),
    }
    os.environ["MEDKCO_CACHE_DIR"] = str(working_directory)
    settings, table_rows = ImageSettings(size=128), []
    for index, (format_name, write_image) in enumerate(writers_by_format.items()):
        path = working_directory / str(index)
        write_image(path)
        image = ImageRef(str(path), VOLUME_FRAME_INDEX if "volume" in format_name else NO_FRAME)
        loaders = (
            partial(load_pixels, image, settings),
            partial(ImageCache(settings).load_pixels, image),
        )
        median_seconds = [
            np.median(timeit.repeat(loader, number=1, repeat=REPEAT_COUNT)) for loader in loaders
        ]
        table_rows.append([format_name, *(f"{1000 * seconds:.2f}" for seconds in median_seconds)])
    print_table(["format", "decoded, ms", "cached, ms"], table_rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_formats(Path(temporary_directory))
