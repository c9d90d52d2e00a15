"""Tests of raster image decoding, resizing and directory search."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from sample_images import make_similar_image, save_dicom

from medkco.data.images.memory import copy_memory_image
from medkco.data.images.reading import find_images, load_pixels, read_image
from medkco.errors import InputError
from medkco.knowledge.pack import ImageSettings

RGB_IMAGE = make_similar_image(0).crop((0, 20, 160, 130))
RGB_IMAGE.paste("white", (0, 0, 8, 8))  # Defines the white level of the 16-bit files.
GRAY_IMAGE = RGB_IMAGE.getchannel("R")


def scale_to_uint16(image, white_level):
    return np.rint(np.asarray(image) * (white_level / 255)).astype(np.uint16)


def compute_pixel_errors(path, expected):
    pixels = read_image(path)
    assert pixels.dtype == np.uint8
    return np.abs(pixels.astype(int) - np.asarray(expected.convert("RGB")))


@pytest.mark.parametrize("image", [RGB_IMAGE, GRAY_IMAGE], ids=["rgb", "grayscale"])
class TestFileFormats:
    @pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "ppm", "jp2"])
    def test_decodes_lossless_formats_exactly(self, tmp_path, image, suffix):
        image.save(tmp_path / f"a.{suffix}")
        assert compute_pixel_errors(tmp_path / f"a.{suffix}", image).max() == 0

    @pytest.mark.parametrize(
        ("mode", "suffix"),
        [
            *[(mode, "jpg") for mode in ("RGB", "CMYK")],
            *[(mode, "tif") for mode in ("CMYK", "RGBA")],
            *[("P", suffix) for suffix in ("png", "gif", "bmp")],
            ("RGB", "webp"),
        ],
    )
    def test_converts_color_modes(self, tmp_path, image, mode, suffix):
        converted_image = image.quantize() if mode == "P" else image.convert(mode)
        converted_image.save(
            tmp_path / f"a.{suffix}", **({} if suffix == "tif" else {"quality": 95})
        )
        assert compute_pixel_errors(tmp_path / f"a.{suffix}", image).mean() < 2

    @pytest.mark.parametrize("white_level", [255, 1023, 4095, 65535])
    @pytest.mark.parametrize("file_format", ["png", "tiff", "lzw"])
    def test_decodes_16_bit_samples(self, tmp_path, image, white_level, file_format):
        values = scale_to_uint16(image, white_level)
        if file_format == "png":
            file_content = imagecodecs.png_encode(values)
        else:
            photometric = "rgb" if image is RGB_IMAGE else "minisblack"
            compression = "lzw" if file_format == "lzw" else None
            file_content = imagecodecs.tiff_encode(
                values, photometric=photometric, compression=compression
            )
        (tmp_path / "a").write_bytes(file_content)
        assert compute_pixel_errors(tmp_path / "a", image).max() == 0

    @pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
    def test_applies_exif_orientation(self, tmp_path, image, suffix):
        exif = Image.Exif()
        exif[0x0112] = 6
        image.rotate(90, expand=True).save(tmp_path / f"a.{suffix}", exif=exif)
        assert compute_pixel_errors(tmp_path / f"a.{suffix}", image).mean() < 3


@pytest.mark.parametrize("dtype", [">u2", "int32", "float32"])
def test_decodes_big_endian_and_32_bit_tiff(tmp_path, dtype):
    values = (
        np.asarray(GRAY_IMAGE) / 255 if dtype == "float32" else scale_to_uint16(GRAY_IMAGE, 4095)
    )
    Image.fromarray(values.astype(dtype)).save(tmp_path / "a.tif")
    assert compute_pixel_errors(tmp_path / "a.tif", GRAY_IMAGE).max() == 0


def test_decodes_16_bit_pgm(tmp_path):
    (tmp_path / "a.pgm").write_bytes(
        b"P5 160 110 4095\n" + scale_to_uint16(GRAY_IMAGE, 4095).byteswap().tobytes()
    )
    assert compute_pixel_errors(tmp_path / "a.pgm", GRAY_IMAGE).max() == 0


def test_inverts_16_bit_white_is_zero_tiff(tmp_path):
    file_content = imagecodecs.tiff_encode(
        65535 - scale_to_uint16(GRAY_IMAGE, 65535), photometric="miniswhite"
    )
    (tmp_path / "a.tif").write_bytes(file_content)
    assert compute_pixel_errors(tmp_path / "a.tif", GRAY_IMAGE).max() == 0


def test_negative_values_use_min_max_normalization(tmp_path):
    Image.fromarray(np.float32([[-10, 0, 40, np.nan]])).save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif")[0, :, 0].tolist() == [0, 51, 255, 0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-0.01, 0.2, 0.6], [0, 51, 153]),
        ([-20, 51, *[153] * 18], [0, 51, 153]),
        # The background of standardized data is negative.
        ([-1, 1, 9, *[-1] * 17], [0, 51, 255]),
    ],
)
def test_clips_undershoot_but_not_signed_values(tmp_path, values, expected):
    pixels = np.float32([values])
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif")[0, :3, 0].tolist() == expected
    assert np.asarray(copy_memory_image(pixels).image)[0, :3].tolist() == expected


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_composites_alpha_over_black(tmp_path, mode):
    pixels = np.uint8([[[200, 200, 200, alpha] for alpha in (0, 51, 255)]])
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[0, :, 0].tolist() == [0, 40, 200]


def test_multipage_tiff_requires_valid_frame_index(tmp_path):
    pages = [Image.new("L", (4, 4), gray_level) for gray_level in (10, 20, 30)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert [read_image(tmp_path / "a.tif", frame).max() for frame in range(3)] == [10, 20, 30]
    with pytest.raises(InputError, match="it has 3 frames"):
        read_image(tmp_path / "a.tif")
    with pytest.raises(InputError, match="no frame 3"):
        read_image(tmp_path / "a.tif", 3)


def test_ignores_mpo_preview_frame(tmp_path):
    RGB_IMAGE.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[RGB_IMAGE.reduce(4)])
    assert compute_pixel_errors(tmp_path / "a.jpg", RGB_IMAGE).mean() < 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "ppm", "webp"])
def test_rejects_truncated_file(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    RGB_IMAGE.save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"a.{suffix}: truncated"):
        read_image(path)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"", "empty"), (b"<html>", "not an image")]
)
def test_error_reports_path_and_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=f"a.jpg: .*{cause}"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("image_size", [9_000, 60_000])
def test_rejects_excessive_pixel_count_in_header(tmp_path, image_size):
    png_bytes = bytearray(imagecodecs.png_encode(np.zeros((1, 1), np.uint8)))
    png_bytes[16:24] = struct.pack(">II", image_size, image_size)
    png_bytes[29:33] = zlib.crc32(png_bytes[12:29]).to_bytes(4)
    (tmp_path / "a.png").write_bytes(png_bytes)
    with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
        read_image(tmp_path / "a.png")


def test_pads_right_and_bottom_with_black(tmp_path):
    Image.new("L", (200, 100), 90).save(tmp_path / "wide.png")
    Image.new("L", (100, 200), 90).save(tmp_path / "tall.png")
    expected = np.zeros((32, 32, 3), np.uint8)
    expected[:16] = 90
    pad_settings, stretch_settings = (ImageSettings(size=32, fit=fit) for fit in ("pad", "stretch"))
    assert np.array_equal(load_pixels(tmp_path / "wide.png", pad_settings), expected)
    assert np.array_equal(load_pixels(tmp_path / "tall.png", pad_settings), expected.swapaxes(0, 1))
    assert (load_pixels(tmp_path / "wide.png", stretch_settings) == 90).all()


def test_downscaling_does_not_alias(tmp_path):
    Image.fromarray(np.tile(np.uint8([0, 200]), (500, 250))).save(tmp_path / "a.png")
    pixels = load_pixels(tmp_path / "a.png", ImageSettings(size=32))
    assert np.abs(pixels.astype(int) - 100).max() <= 3


def test_downscaled_jpeg_decoding_matches_full_resolution(tmp_path):
    make_similar_image(0).resize((2100, 1300)).save(tmp_path / "a.jpg")
    Image.fromarray(read_image(tmp_path / "a.jpg")).save(tmp_path / "a.bmp")
    downscaled_pixels, reference_pixels = (
        load_pixels(tmp_path / f"a.{suffix}", ImageSettings()) for suffix in ("jpg", "bmp")
    )
    assert np.abs(downscaled_pixels.astype(int) - reference_pixels).mean() < 0.5


def test_finds_images_recursively(tmp_path):
    (tmp_path / "series").mkdir()
    for name in ["b.JPG", "._b.JPG", "Thumbs.db", "notes.txt", "DICOMDIR"]:
        (tmp_path / name).touch()
    dicom_path = save_dicom(tmp_path / "series" / "IM0001", np.asarray(GRAY_IMAGE))
    image_paths = find_images([tmp_path, tmp_path / "notes.txt"])
    assert image_paths == [tmp_path / "b.JPG", dicom_path, tmp_path / "notes.txt"]


def test_rejects_directory_without_images(tmp_path):
    with pytest.raises(InputError, match="no images"):
        find_images([tmp_path])


def test_floats_slightly_above_one_are_scaled_by_maximum(tmp_path):
    Image.fromarray(np.float32([[0, 0.204, 1.02]])).save(tmp_path / "resampled.tif")
    assert read_image(tmp_path / "resampled.tif")[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("max_value", [255, 1023, 4095, 16383, 65535])
def test_brightness_is_continuous_in_the_maximum(max_value):
    values = np.linspace(0, max_value, 400).astype(np.int32).reshape(20, 20)
    incremented_values = np.where(values == max_value, max_value + 1, values)
    assert np.abs(read_image(values).astype(int) - read_image(incremented_values)).max() <= 1


HIGH_DEPTH_ENCODERS = {
    "PNG": imagecodecs.png_encode,
    "JPEG 2000": imagecodecs.jpeg2k_encode,
    "TIFF": lambda samples: imagecodecs.tiff_encode(samples, photometric="rgb"),
    "planar TIFF": lambda samples: imagecodecs.tiff_encode(
        np.moveaxis(samples, 2, 0).copy(), photometric="rgb", planarconfig="separate"
    ),
}


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [
        ("PNG", "LA"),
        ("PNG", "RGBA"),
        ("JPEG 2000", "RGB"),
        ("TIFF", "RGBA"),
        ("planar TIFF", "RGB"),
    ],
)
def test_decodes_12_bit_data_with_several_channels(tmp_path, file_format, mode):
    image = RGB_IMAGE.convert(mode)
    (tmp_path / "a").write_bytes(HIGH_DEPTH_ENCODERS[file_format](scale_to_uint16(image, 4095)))
    assert compute_pixel_errors(tmp_path / "a", image).max() == 0


def make_png_chunk(chunk_type, content):
    checksum = zlib.crc32(chunk_type + content).to_bytes(4)
    return len(content).to_bytes(4) + chunk_type + content + checksum


DAMAGED_METADATA = {
    "PNG checksum": ("png", make_png_chunk(b"tEXt", b"Title\0scan")[:-1] + b"?"),
    "PNG resolution": ("png", make_png_chunk(b"pHYs", b"\1")),
    "PNG large text": ("png", make_png_chunk(b"zTXt", b"Mask\0\0" + zlib.compress(bytes(2**21)))),
    "JPEG color profile": ("jpg", b"\xff\xe2\x00\x0eICC_PROFILE\0"),
    "JPEG Adobe segment": ("jpg", b"\xff\xee\x00\x07Adobe"),
}


@pytest.mark.parametrize("case_name", DAMAGED_METADATA)
def test_damaged_metadata_keeps_pixels_and_orientation(tmp_path, case_name):
    suffix, metadata = DAMAGED_METADATA[case_name]
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = 8
    GRAY_IMAGE.rotate(-90, expand=True).save(path, exif=exif)
    content, header_size = path.read_bytes(), {"png": 33, "jpg": 2}[suffix]
    path.write_bytes(content[:header_size] + metadata + content[header_size:])
    assert compute_pixel_errors(path, GRAY_IMAGE).mean() < 3


def test_ignores_unreadable_exif_data(tmp_path):
    GRAY_IMAGE.save(tmp_path / "a.png", exif=b"Exif\0\0removed")
    assert compute_pixel_errors(tmp_path / "a.png", GRAY_IMAGE).max() == 0


def test_finds_images_by_content_and_counts_other_files(tmp_path, capsys):
    RGB_IMAGE.save(tmp_path / "a.export", "JPEG")
    save_dicom(tmp_path / "b.img", np.asarray(GRAY_IMAGE))
    for name in ("c.heic", "d.HEIC", "e.csv"):
        (tmp_path / name).write_text("BMI,image\n")
    assert [path.name for path in find_images([tmp_path])] == ["a.export", "b.img"]
    assert "no supported image format: 2 .heic, 1 .csv" in capsys.readouterr().err
