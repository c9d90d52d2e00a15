"""Tests of the resolution of image arguments."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sample_images import make_similar_image

from medkco.data.images.inputs import ImageRef, get_image_refs
from medkco.data.images.reading import read_image
from medkco.data.images.scan import scan_images
from medkco.data.samples.image_sources import (
    build_stored_rows,
    read_image_rows,
    resolve_images,
    resolve_single_image,
)
from medkco.errors import InputError

PIXELS = np.stack([np.asarray(make_similar_image(seed, 40))[5:35] for seed in (0, 1)])
TENSOR = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
MEMORY_SOURCES = {
    "PIL images": lambda: [Image.fromarray(pixels) for pixels in PIXELS],
    "generator of arrays": lambda: (pixels for pixels in PIXELS),
    "array batch": lambda: PIXELS,
    "int64 batch": lambda: PIXELS.astype(np.int64),
    "floats up to 255": lambda: PIXELS.astype(np.float32),
    "opaque RGBA floats": lambda: np.concatenate([PIXELS / 255, np.ones((2, 30, 40, 1))], axis=3),
    "uint8 tensor": lambda: TENSOR,
    "tensor with gradient": lambda: (TENSOR / 255).requires_grad_(),
    "bfloat16 tensors": lambda: list(TENSOR.bfloat16()),
    "iterator of batches": lambda: iter(TENSOR.split(1)),
    "Series": lambda: pd.Series(list(PIXELS), index=[7, 3]),
    "DataFrame": lambda: pd.DataFrame({"Image": list(PIXELS), "labels": "normal"}),
}


@pytest.mark.parametrize("source_name", MEMORY_SOURCES)
def test_memory_sources_keep_their_pixels(source_name):
    images = resolve_images(MEMORY_SOURCES[source_name]())
    assert np.array_equal([read_image(image) for image in images], PIXELS)


@pytest.mark.parametrize(
    ("shape", "image_count"),
    [((30, 40), 1), ((30, 40, 1), 1), ((1, 30, 40), 1), ((3, 30, 40), 1), ((5, 30, 40), 5)],
)
def test_distinguishes_images_from_batches(shape, image_count):
    images = resolve_images(np.zeros(shape, np.uint8))
    assert [read_image(image).shape for image in images] == [(30, 40, 3)] * image_count


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((4, 30, 40)), "one RGBA image or four"),
        (np.zeros((2, 5, 30, 40)), r"shape is \(5, 30, 40\)"),
        (np.zeros((30, 40, 2)), r"shape is \(30, 40, 2\)"),
        (np.zeros((0, 40)), r"shape is \(0, 40\)"),
        ((TENSOR / 255 - 0.45) / 0.22, "own mean and standard deviation"),
        ([None], "got NoneType"),
        ({"image": "a.png"}, "got dict"),
        (b"a.png", "got bytes"),
    ],
)
def test_rejects_invalid_sources(source, message):
    with pytest.raises(InputError, match=message):
        resolve_images(source)


def test_pil_image_is_oriented_like_its_file_and_not_modified(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        assert np.array_equal(read_image(resolve_single_image(image)), PIXELS[0])
        assert (image.size, image.getexif()[0x0112]) == ((30, 40), 6)


def test_rejects_pil_image_that_was_closed_before_loading(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as loaded_image, Image.open(tmp_path / "a.png") as image:
        loaded_image.load()
    assert np.array_equal(read_image(loaded_image), PIXELS[0])
    with pytest.raises(InputError, match="closed before"):
        resolve_images(image)


def test_reused_buffer_is_copied():
    def iterate_frames():
        buffer = np.zeros((8, 8), np.uint8)
        for gray_level in (10, 20):
            buffer[:] = gray_level
            yield buffer

    assert [read_image(image).max() for image in resolve_images(iterate_frames())] == [10, 20]


def test_mixed_sources_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "directory").mkdir()
    for name in ("directory/a.png", "b.export"):
        Image.fromarray(PIXELS[1]).save(tmp_path / name, "PNG")
    (tmp_path / "table.csv").write_text("image,site\nb.export,north\n")
    rows = read_image_rows(["table.csv", PIXELS[0], "directory", "b.export", PIXELS[0].copy()])
    memory_name = rows["image"][1]
    expected_paths = [str(tmp_path / name) for name in ("b.export", "directory/a.png")]
    assert build_stored_rows(rows)[["image", "site"]].to_numpy().tolist() == [
        [expected_paths[0], "north"],
        [memory_name, ""],
        [expected_paths[1], ""],
        [expected_paths[0], ""],
        [memory_name, ""],
    ]
    assert get_image_refs(rows)[3] == ImageRef("b.export")
    scan = scan_images(rows)
    assert scan.errors == {}
    assert pd.factorize(scan.digests)[0].tolist() == [0, 1, 0, 0, 1]


def test_empty_iterable_has_no_images():
    assert resolve_images(iter([])) == []
    with pytest.raises(InputError, match="one image, got 2"):
        resolve_single_image(PIXELS)
