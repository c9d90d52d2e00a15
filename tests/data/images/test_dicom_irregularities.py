"""Tests of DICOM files whose headers are damaged, incomplete or contradict the pixel data."""

from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from sample_images import save_dicom

from medkco.data.images.reading import read_image
from medkco.errors import InputError

# 30 rows by 52 columns, from 0 at the top left to 255 at the bottom right.
PIXELS = np.add.outer(np.arange(30) * 51 // 29, np.arange(52) * 4).astype(np.uint8)
PIXELS_12_BIT = np.rint(PIXELS * (4095 / 255)).astype(np.uint16)
COMPRESSIONS = {
    "JPEG": (uid.JPEGLosslessSV1, partial(imagecodecs.jpeg8_encode, lossless=True, level=1)),
    "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "JPEG 2000": (uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="J2K")),
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def read_gray(tmp_path):
    def save_and_read(*arguments, **options):
        path = save_dicom(tmp_path / "a.dcm", *arguments, **options)
        return read_image(path)[..., 0].astype(int)

    return save_and_read


def make_lut_sequence(entries, first_input, bit_depth, dtype="<u2"):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first_input % 2**16, bit_depth])
    item.add_new("LUTData", "OW", np.array(entries, dtype).tobytes())
    return [item]


@pytest.mark.parametrize("compression", COMPRESSIONS.values(), ids=COMPRESSIONS)
class TestCompressedFrames:
    def test_codestream_overrides_swapped_dimensions(self, read_gray, compression):
        assert np.array_equal(
            read_gray(PIXELS, compression=compression, Rows=52, Columns=30), PIXELS
        )

    @pytest.mark.parametrize("column_count", [40, 60])
    def test_rejects_other_dimensions(self, read_gray, compression, column_count):
        with pytest.raises(InputError, match=f"header has Rows 30, Columns {column_count}"):
            read_gray(PIXELS, compression=compression, Columns=column_count)

    @pytest.mark.parametrize("padding", [b"\0", b"\xff"])
    def test_ignores_trailing_padding(self, read_gray, compression, padding):
        syntax, encode_frame = compression
        padded = syntax, lambda frame: bytes(encode_frame(frame)) + 3000 * padding
        assert np.array_equal(read_gray(PIXELS, compression=padded), PIXELS)


@pytest.mark.parametrize(
    "elements",
    [{"Columns": 51}, {"Columns": 40}, {"Rows": 20}, {"Rows": 31}, {"BitsAllocated": 8}],
    ids=str,
)
def test_rejects_uncompressed_data_of_another_length(read_gray, elements):
    with pytest.raises(InputError, match="contradicts the header: its length is 3,120 bytes"):
        read_gray(PIXELS_12_BIT, **elements)


@pytest.mark.parametrize("padding", [bytes(900), b"\x07" * 30], ids=["zeros", "one per row"])
def test_ignores_padding_after_uncompressed_data(read_gray, padding):
    assert np.array_equal(read_gray(PIXELS, PixelData=PIXELS.tobytes() + padding), PIXELS)


def test_rejects_rle_data_of_another_length(tmp_path):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a", PIXELS_12_BIT))
    dataset.compress(uid.RLELossless)
    dataset.save_as(tmp_path / "valid")
    assert np.array_equal(read_image(tmp_path / "valid")[..., 0], PIXELS)
    dataset.Columns = 50
    dataset.save_as(tmp_path / "narrow")
    with pytest.raises(InputError, match="has 1,560 pixels, but the header"):
        read_image(tmp_path / "narrow")


OVERLAY_BITS = np.random.default_rng(0).integers(0, 16, PIXELS.shape, np.uint16) << 12
BIT_LAYOUTS = {
    "arbitrary high bits": (PIXELS_12_BIT | OVERLAY_BITS, 11),
    "data in the high bits": (PIXELS_12_BIT << 4, 15),
    "HighBit too large": (PIXELS_12_BIT, 15),
    "BitsStored too small": (PIXELS_12_BIT * 4, 11),
    "signed without sign extension": ((PIXELS_12_BIT.astype(np.int16) - 2048) & 0xFFF, 11),
}


@pytest.mark.parametrize("layout", BIT_LAYOUTS)
def test_extracts_stored_bits(read_gray, layout):
    stored_values, high_bit = BIT_LAYOUTS[layout]
    assert np.array_equal(read_gray(stored_values, BitsStored=12, HighBit=high_bit), PIXELS)


@pytest.mark.parametrize(
    ("bit_depth", "max_value", "modality", "expected"),
    [
        (12, 1023, "CR", 64),
        (12, 1024, "CR", 64),
        (15, 32767, "CR", 255),
        (6, 63, "OT", 255),
        (16, 1024, "CR", 255),
        (12, 600, "MR", 255),
    ],
)
def test_white_level_without_window(read_gray, bit_depth, max_value, modality, expected):
    stored_values = np.uint16([[0, max_value]])
    assert read_gray(stored_values, bits_stored=bit_depth, Modality=modality).max() == expected


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 2048, "WindowWidth": 4096}], ids=str)
@pytest.mark.parametrize("is_inverted", [False, True])
def test_padding_is_black_and_outside_the_range(read_gray, window, is_inverted):
    stored_values = np.pad(PIXELS_12_BIT, 2, constant_values=60_000)
    polarity = "MONOCHROME1" if is_inverted else "MONOCHROME2"
    pixels = read_gray(stored_values, polarity, PixelPaddingValue=60_000, **window)
    assert np.array_equal(pixels, np.pad(255 - PIXELS if is_inverted else PIXELS, 2))


def test_ignores_padding_value_within_the_image_range(read_gray):
    pixels = read_gray(np.int16([[-51, 0, 204]]), PixelPaddingValue=0)
    assert pixels.tolist() == [[0, 51, 255]]


@pytest.mark.parametrize(
    ("stored_values", "elements"),
    [
        (np.int16([[-2, -1, 0]]), {}),
        (np.uint16([[0, 1, 2]]), {"RescaleSlope": 1, "RescaleIntercept": -2}),
    ],
)
def test_voi_lut_has_signed_input_and_declared_output_range(read_gray, stored_values, elements):
    lut = make_lut_sequence([0, 100, 401], first_input=-2, bit_depth=10)
    assert read_gray(stored_values, VOILUTSequence=lut, **elements).tolist() == [[0, 25, 100]]


def test_voi_lut_with_odd_count_of_byte_entries(read_gray):
    lut = make_lut_sequence([9, 50, 200], first_input=0, bit_depth=8, dtype="u1")
    assert read_gray(np.uint8([[0, 1, 2, 3]]), VOILUTSequence=lut).tolist() == [[9, 50, 200, 200]]


def test_incomplete_voi_lut_falls_back_to_window(read_gray):
    pixels = read_gray(PIXELS, VOILUTSequence=[Dataset()], WindowCenter=64.5, WindowWidth=2)
    assert np.array_equal(pixels == 255, PIXELS > 64)


@pytest.mark.parametrize(
    ("keyword", "text", "expected"),
    [
        ("RescaleIntercept", b"10,000", [10, 255]),
        ("WindowCenter", b"n/a   ", [0, 255]),
        ("WindowCenter", b"138,00", [0, 245]),
    ],
)
def test_tolerates_malformed_numbers(tmp_path, keyword, text, expected):
    elements = {"WindowCenter": 128, "WindowWidth": 256, keyword: "1.2345"}
    path = save_dicom(tmp_path / "a", np.uint8([[0, 255]]), **elements)
    path.write_bytes(path.read_bytes().replace(b"1.2345", text))
    assert read_image(path)[0, :, 0].tolist() == expected


def test_rejects_malformed_rescale(tmp_path):
    path = save_dicom(tmp_path / "a", PIXELS, RescaleSlope="1.2345")
    path.write_bytes(path.read_bytes().replace(b"1.2345", b"n/a   "))
    with pytest.raises(InputError, match="RescaleSlope must be a number, got 'n/a'"):
        read_image(path)


def test_8_bit_codestream_overrides_bits_stored(read_gray):
    elements = {"BitsAllocated": 16, "BitsStored": 12, "HighBit": 11}
    assert np.array_equal(read_gray(PIXELS, compression=COMPRESSIONS["JPEG"], **elements), PIXELS)


@pytest.mark.parametrize("keyword", ["BitsStored", "SamplesPerPixel", "NumberOfFrames"])
def test_infers_empty_elements(read_gray, keyword):
    assert np.array_equal(read_gray(PIXELS, **{keyword: None}), PIXELS)


def test_rejects_unknown_polarity(read_gray):
    with pytest.raises(InputError, match="PhotometricInterpretation is missing"):
        read_gray(PIXELS, PhotometricInterpretation=None)


def test_does_not_register_a_plugin_with_pydicom(read_gray):
    read_gray(PIXELS, compression=COMPRESSIONS["JPEG-LS"])
    assert "imagecodecs" not in pydicom.pixels.get_decoder(uid.JPEGLSLossless).available_plugins
