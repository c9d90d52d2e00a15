"""Tests of NIfTI decoding, slice orientation, CT windows and the expansion of volumes."""

import itertools
import tracemalloc

import nibabel
import numpy as np
import pandas as pd
import pytest
from pydicom import Dataset
from sample_images import save_dicom, save_nifti

from medkco.data.images.cache import ImageCache
from medkco.data.images.inputs import ImageRef
from medkco.data.images.reading import read_image
from medkco.data.images.scan import scan_images
from medkco.data.images.volumes import expand_volume_rows, expand_volumes
from medkco.errors import InputError
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import ImageSettings

# In RAS order. Both 0 and 255 occur, so a voxel's value is its gray level.
VOXELS = np.random.default_rng(0).permutation(np.linspace(0, 255, 120).astype(np.int16))
VOXELS = VOXELS.reshape(4, 5, 6)
HOUNSFIELD_UNITS = np.int16([[-1000, -600, 0, 40, 80, 1300]])


def read_slices(path, slice_count):
    return np.stack([read_image(path, index)[..., 0] for index in range(slice_count)])


@pytest.mark.parametrize("axis_order", list(itertools.permutations(range(3))), ids=str)
def test_axial_slices_are_independent_of_axis_order(tmp_path, monkeypatch, axis_order):
    monkeypatch.setattr("medkco.data.images.nifti._SLAB_VOXEL_COUNT", 50)
    # Inferior slices come first, anterior is at the top, and the patient's right is on the left.
    expected = VOXELS[::-1, ::-1].T
    for index, signs in enumerate([(1, 1, 1), (-1, 1, -1), (1, -1, 1)]):
        orientation = np.column_stack([axis_order, signs])
        path = save_nifti(tmp_path / f"{index}.nii.gz", VOXELS, orientation=orientation)
        assert np.array_equal(read_slices(path, 6), expected)


@pytest.mark.parametrize(
    ("spacings", "expected"),
    [
        ((5, 1, 1), VOXELS[::-1, ::-1, ::-1].transpose(0, 2, 1)),
        ((1, 5, 1), VOXELS[::-1, ::-1, ::-1].transpose(1, 2, 0)),
    ],
    ids=["sagittal", "coronal"],
)
def test_thick_slices_keep_their_plane(tmp_path, spacings, expected):
    path = save_nifti(tmp_path / "a.nii", VOXELS, spacings, [[2, 1], [0, -1], [1, 1]])
    assert np.array_equal(read_slices(path, len(expected)), expected)


def test_slices_have_square_pixels(tmp_path):
    assert read_image(save_nifti(tmp_path / "a.nii", VOXELS, (1, 2, 5)), 0).shape == (10, 4, 3)


def test_reads_nifti_2_with_scaling_and_without_extension(tmp_path):
    image = nibabel.Nifti2Image(VOXELS[:, :, :1, None] / 7, np.eye(4))
    image.set_data_dtype(np.int16)
    (tmp_path / "a").write_bytes(image.to_bytes())
    values = VOXELS[::-1, ::-1, 0].T
    expected = (values - values.min()) / np.ptp(values) * 255
    assert np.abs(read_image(tmp_path / "a")[..., 0] - expected).max() < 0.7


def test_outliers_and_nan_do_not_change_the_intensity_range(tmp_path):
    voxels = np.tile(np.float32([0, 100, 500]), (40, 40, 1))
    voxels[0, 0] = np.nan, np.inf, 30_000
    slices = read_slices(save_nifti(tmp_path / "a.nii", voxels), 3)
    assert slices[:, 5, 5].tolist() == [0, 51, 255]


def test_memory_use_is_independent_of_the_volume_size(tmp_path, monkeypatch):
    monkeypatch.setattr("medkco.data.images.nifti._SLAB_VOXEL_COUNT", 2**19)
    path = save_nifti(tmp_path / "a.nii", np.zeros((256, 256, 192), np.float32))
    tracemalloc.start()
    try:
        read_image(path, 100)
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_size < 0.7 * path.stat().st_size


def test_rejects_invalid_nifti_files(tmp_path):
    with pytest.raises(InputError, match="which is 2 volumes"):
        read_image(save_nifti(tmp_path / "series.nii", np.stack([VOXELS] * 2, axis=3)), 0)
    path = save_nifti(tmp_path / "a.nii", VOXELS)
    with pytest.raises(InputError, match="it has 6 frames"):
        read_image(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="truncated"):
        read_image(path, 0)


@pytest.mark.parametrize(
    ("cosines", "store"),
    [
        ([1, 0, 0, 0, 1, 0], np.asarray),
        ([-1, 0, 0, 0, -1, 0], lambda pixels: pixels[::-1, ::-1]),
        ([0, 0.98, 0.2, -1, 0, 0], lambda pixels: pixels[:, ::-1].T),
        ([0, 1, 0, 0, 0, -1], np.asarray),
        ([1, 0, 0, 0, 0, 1], np.flipud),
        ([0, 0, 0, 0, 0, 0], np.asarray),
    ],
)
def test_dicom_slices_have_the_display_orientation(tmp_path, cosines, store):
    expected = VOXELS[0].astype(np.uint8)
    plane, group = Dataset(), Dataset()
    plane.ImageOrientationPatient = cosines
    group.PlaneOrientationSequence = [plane]
    for elements in (
        {"ImageOrientationPatient": cosines},
        {"SharedFunctionalGroupsSequence": [group]},
    ):
        path = save_dicom(tmp_path / "a", store(expected).copy(), Modality="MR", **elements)
        assert np.array_equal(read_image(path)[..., 0], expected)


@pytest.mark.parametrize("file_format", ["dicom", "nifti"])
def test_pack_windows_become_color_channels(tmp_path, file_format):
    if file_format == "nifti":
        path = save_nifti(tmp_path / "a.nii", HOUNSFIELD_UNITS[:, ::-1].T[..., None], (1, 1, 1))
    else:
        elements = {"RescaleIntercept": -1024, "WindowCenter": 0, "WindowWidth": 10}
        path = save_dicom(tmp_path / "a", HOUNSFIELD_UNITS + 1024, Modality="CT", **elements)
    pack_path = tmp_path / "ct.yaml"
    pack_path.write_text("image: {windows: [Lung, soft_tissue, {center: 40, width: 80}]}")
    settings = load_pack(pack_path).image
    expected = [
        np.clip((HOUNSFIELD_UNITS[0] - low) / (high - low), 0, 1) * 255
        for low, high in [(-1350, 149), (-160, 239), (0, 79)]
    ]
    pixels = read_image(path, windows=settings.model_dump()["windows"])
    assert np.abs(pixels[0].T - expected).max() < 0.501

    # The scan decodes without windows, and must not cache those pixels.
    cache = ImageCache(settings.model_copy(update={"size": 18, "fit": "stretch"}))
    scan_images(pd.DataFrame({"image": [str(path)], "frame": -1}), cache)
    assert np.array_equal(cache.load_pixels(path)[0, 1::3], pixels[0])


def test_windows_apply_only_to_hounsfield_units(tmp_path):
    mr_path = save_dicom(tmp_path / "a", HOUNSFIELD_UNITS, Modality="MR")
    for path in (mr_path, save_nifti(tmp_path / "a.nii", VOXELS)):
        assert np.array_equal(read_image(path, 0, windows="brain"), read_image(path, 0))


@pytest.mark.parametrize(
    ("windows", "message"),
    [("liver", "must be lung, soft tissue, brain, bone"), (["lung", "bone"], "got 2")],
)
def test_rejects_invalid_windows(windows, message):
    with pytest.raises(InputError, match=message):
        read_image(VOXELS[0], windows=windows)


def test_default_settings_serialize_without_windows():
    assert ImageSettings().model_dump_json() == '{"size":224,"fit":"pad"}'


def test_expands_only_volumes_without_a_frame(tmp_path):
    nifti_path = str(save_nifti(tmp_path / "a.NII.GZ", VOXELS[:, :, :3]))
    dicom_path = str(save_dicom(tmp_path / "b", VOXELS[:2], StudyInstanceUID="1.2"))
    images = [
        ImageRef(nifti_path),
        ImageRef("missing"),
        ImageRef(dicom_path, 1),
        ImageRef(dicom_path),
    ]
    slices, image_indices = expand_volumes(images)
    assert [image.frame for image in slices] == [0, 1, 2, -1, 1, 0, 1]
    assert image_indices.tolist() == [0, 0, 0, 1, 2, 3, 3]
    rows = pd.DataFrame({"image": [dicom_path, nifti_path], "frame": -1})
    assert expand_volume_rows(rows, add_studies=True)["study"].tolist() == ["1.2"] * 2 + [""] * 3
    assert expand_volume_rows(rows, inspect_dicom=False)["frame"].tolist() == [-1, 0, 1, 2]
