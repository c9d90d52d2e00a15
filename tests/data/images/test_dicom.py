"""Tests of DICOM decoding and display transforms."""

from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.pixels import apply_modality_lut, apply_windowing
from sample_images import make_similar_image, save_dicom

from medkco.data.images.reading import read_image
from medkco.errors import InputError

PYDICOM_SAMPLE_DIRECTORY = Path(pydicom.__file__).parent / "data" / "test_files"
RGB_PIXELS = np.asarray(make_similar_image(0))[20:130]
GRAY_PIXELS = RGB_PIXELS[..., 0].copy()
GRAY_PIXELS[:8, :8] = 255  # Defines the white level of the files that declare 16 bits.
GRAY_12_BIT_PIXELS = np.rint(GRAY_PIXELS * (4095 / 255)).astype(np.uint16)
encode_12_bit_jpeg = partial(imagecodecs.jpeg8_encode, level=95, bitspersample=12)
COMPRESSIONS = {
    "none": None,
    "12-bit JPEG": (uid.JPEGExtended12Bit, encode_12_bit_jpeg),
    "lossless JPEG": (uid.JPEGLosslessSV1, partial(encode_12_bit_jpeg, lossless=True, level=1)),
    "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "JPEG 2000": (uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="J2K")),
    "HTJ2K": (uid.HTJ2KLossless, partial(imagecodecs.htj2k_encode, reversible=True)),
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_dataset(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def make_lut_sequence(values, first_mapped_value, bit_depth):
    lut_item = Dataset()
    lut_item.add_new("LUTDescriptor", "US", [len(values), first_mapped_value, bit_depth])
    lut_item.add_new("LUTData", "OW", np.array(values, "<u2").tobytes())
    return [lut_item]


def compute_max_gray_error(path, frame=None):
    return np.abs(read_image(path, frame).astype(int) - GRAY_PIXELS[..., None]).max()


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("is_inverted", [False, True])
def test_decodes_compression_and_polarity(tmp_path, compression, is_inverted):
    stored_values = 4095 - GRAY_12_BIT_PIXELS if is_inverted else GRAY_12_BIT_PIXELS
    polarity = "MONOCHROME1" if is_inverted else "MONOCHROME2"
    path = save_dicom(
        tmp_path / "IM1", stored_values, polarity, 12, compression=COMPRESSIONS[compression]
    )
    assert compute_max_gray_error(path) <= (compression == "12-bit JPEG")


DISPLAY_CASES = {
    "8 bits": (GRAY_PIXELS, {}),
    "rescale with two windows": (
        GRAY_PIXELS.astype(np.int16) * 2 - 300,
        {
            "RescaleSlope": 2,
            "RescaleIntercept": -1000,
            "WindowCenter": [-1090, 0],
            "WindowWidth": [1021, 10],
        },
    ),
    "empty window": (GRAY_12_BIT_PIXELS, {"WindowCenter": None, "WindowWidth": None}),
    "zero-width window": (GRAY_12_BIT_PIXELS, {"WindowCenter": 0, "WindowWidth": 0}),
    "8-bit VOI LUT with 1024 entries": (
        GRAY_PIXELS.astype(np.uint16) * 4 + 500,
        {"VOILUTSequence": make_lut_sequence(np.arange(1024) // 4, 500, 8)},
    ),
    "12-bit VOI LUT declared as 16-bit": (
        255 - GRAY_PIXELS,
        {"VOILUTSequence": make_lut_sequence(np.linspace(4095, 0, 256), 0, 16)},
    ),
    "modality LUT": (
        255 - GRAY_PIXELS,
        {
            "ModalityLUTSequence": make_lut_sequence(range(1255, 999, -1), 0, 16),
            "WindowCenter": 1128,
            "WindowWidth": 256,
        },
    ),
    "INVERSE presentation LUT": (255 - GRAY_PIXELS, {"PresentationLUTShape": "INVERSE"}),
    "INVERSE presentation LUT with MONOCHROME1": (
        255 - GRAY_PIXELS,
        {"PresentationLUTShape": "INVERSE", "PhotometricInterpretation": "MONOCHROME1"},
    ),
}


@pytest.mark.parametrize("case_name", DISPLAY_CASES)
def test_applies_display_transforms(tmp_path, case_name):
    stored_values, elements = DISPLAY_CASES[case_name]
    assert compute_max_gray_error(save_dicom(tmp_path / "a.dcm", stored_values, **elements)) <= 1


@given(
    center=st.integers(-1000, 3000),
    width=st.integers(200, 4000),
    voi_function=st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]),
)
def test_windowing_matches_pydicom(tmp_path_factory, center, width, voi_function):
    window = {"WindowCenter": center, "WindowWidth": width, "VOILUTFunction": voi_function}
    stored_values = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    path = save_dicom(
        tmp_path_factory.getbasetemp() / "window.dcm", stored_values, bits_stored=12, **window
    )
    expected = apply_windowing(stored_values, pydicom.dcmread(path)) * 255 / 4095
    assert np.abs(read_image(path)[..., 0] - expected).max() < 0.501


def test_decodes_rgb_and_ybr(tmp_path):
    assert np.array_equal(read_image(save_dicom(tmp_path / "a", RGB_PIXELS, "RGB")), RGB_PIXELS)
    compression = (uid.JPEGBaseline8Bit, partial(imagecodecs.jpeg8_encode, level=95))
    save_dicom(tmp_path / "b", RGB_PIXELS, "YBR_FULL", compression=compression)
    assert np.abs(read_image(tmp_path / "b").astype(int) - RGB_PIXELS).mean() < 2


def test_decodes_file_without_preamble(tmp_path):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a", GRAY_12_BIT_PIXELS))
    Dataset(dict(dataset)).save_as(tmp_path / "b", implicit_vr=True, little_endian=True)
    assert b"DICM" not in (tmp_path / "b").read_bytes()
    assert compute_max_gray_error(tmp_path / "b") == 0


@pytest.mark.parametrize("compression", ["none", "JPEG-LS"])
def test_applies_per_frame_window(tmp_path, compression):
    pixels = GRAY_PIXELS.astype(np.uint16)
    windows = [make_dataset(WindowCenter=128 + offset, WindowWidth=256) for offset in (0, 700, 300)]
    path = save_dicom(
        tmp_path / "a",
        np.stack([pixels[::-1], pixels + 700, pixels[::-1] + 300]),
        compression=COMPRESSIONS[compression],
        PerFrameFunctionalGroupsSequence=[
            make_dataset(FrameVOILUTSequence=[window]) for window in windows
        ],
    )
    assert [compute_max_gray_error(path, frame) == 0 for frame in range(3)] == [False, True, False]
    with pytest.raises(InputError, match="it has 3 frames"):
        read_image(path)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_rejects_truncated_file(tmp_path, compression):
    path = save_dicom(
        tmp_path / "a", GRAY_12_BIT_PIXELS, bits_stored=12, compression=COMPRESSIONS[compression]
    )
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def test_rejects_truncated_jpeg_codestream(tmp_path):
    compression = (uid.JPEGExtended12Bit, lambda frame: encode_12_bit_jpeg(frame)[:-500])
    with pytest.raises(InputError, match="truncated"):
        read_image(
            save_dicom(tmp_path / "a", GRAY_12_BIT_PIXELS, bits_stored=12, compression=compression)
        )


@pytest.mark.parametrize(
    "elements", [{"Rows": 60_000, "Columns": 60_000}, {"NumberOfFrames": 10**6}]
)
def test_rejects_excessive_pixel_or_frame_count(tmp_path, elements):
    with pytest.raises(InputError, match="more than the limit"):
        read_image(save_dicom(tmp_path / "a", GRAY_PIXELS, **elements), 0)


class TestPydicomSamples:
    @pytest.mark.parametrize(
        "path", sorted(PYDICOM_SAMPLE_DIRECTORY.glob("MR_small*.dcm")), ids=lambda path: path.stem
    )
    def test_decodes_same_slice_in_each_transfer_syntax(self, path):
        dataset = pydicom.dcmread(PYDICOM_SAMPLE_DIRECTORY / "MR_small.dcm")
        expected = (apply_windowing(dataset.pixel_array, dataset) + 32768) / 257
        assert np.abs(read_image(path)[..., 0] - expected).max() < 0.501

    @pytest.mark.parametrize(
        "path",
        [
            path
            for pattern in (
                "rgb_dcmtk*",
                "rgb_rle*",
                "rgb_j*_gdcm",
                "rgb_jls*",
                "rgb_gdcm*",
                "ybr*",
            )
            for path in sorted(PYDICOM_SAMPLE_DIRECTORY.glob(f"SC_{pattern}.dcm"))
        ],
        ids=lambda path: path.stem,
    )
    def test_decodes_color_bars(self, path):
        bar_colors = read_image(path, 0)[[4, 24, 44], 50]
        assert np.abs(bar_colors - 255 * np.eye(3)).max() < 12

    def test_ct_without_window_uses_min_max_normalization(self):
        dataset = pydicom.dcmread(PYDICOM_SAMPLE_DIRECTORY / "CT_small.dcm")
        hounsfield_units = apply_modality_lut(dataset.pixel_array, dataset)
        expected = (hounsfield_units - hounsfield_units.min()) / np.ptp(hounsfield_units) * 255
        assert (
            np.abs(read_image(PYDICOM_SAMPLE_DIRECTORY / "CT_small.dcm")[..., 0] - expected).max()
            < 0.501
        )

    def test_applies_color_palette(self):
        dataset = pydicom.dcmread(PYDICOM_SAMPLE_DIRECTORY / "examples_palette.dcm")
        blue_channel = np.frombuffer(dataset.BluePaletteColorLookupTableData, "<u2")[
            dataset.pixel_array
        ]
        assert np.abs(read_image(dataset.filename)[..., 2] - blue_channel / 257).max() < 0.501

    def test_rejects_only_corrupt_samples(self):
        rejected_names = set()
        for path in PYDICOM_SAMPLE_DIRECTORY.glob("*.dcm"):
            try:
                assert read_image(path, 0).shape[2] == 3
            except InputError:
                if "Rows" in pydicom.dcmread(path, force=True, stop_before_pixels=True):
                    rejected_names.add(path.stem)
        assert rejected_names == {"MR_truncated", "badVR", "JPEG2000-embedded-sequence-delimiter"}
