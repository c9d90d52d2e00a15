"""Decoding of the slices of a NIfTI volume, with memory use that is independent of its size."""

import gzip
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from io import BufferedReader
from typing import Any

import nibabel
import numpy as np
from PIL import Image

from medkco.data.images.disk_cache import compute_open_file_key
from medkco.data.images.intensity import apply_ct_windows, apply_tone_curve
from medkco.data.images.limits import (
    MAX_VOXEL_COUNT,
    DecodeError,
    check_frame_count,
    check_pixel_count,
    resolve_frame_index,
)
from medkco.data.images.orientation import AXIAL_PLANE, find_anatomical_axes, orient_slices
from medkco.knowledge.pack import Window

_GZIP_MAGIC = b"\x1f\x8b"
_SLAB_VOXEL_COUNT = 2**21
# An axis whose spacing exceeds both others by this factor is the one that the scanner sliced.
_MIN_SLICE_SPACING_RATIO = 1.4
# NIfTI has no modality. Values are Hounsfield units if they reach those of fat or air.
_FAT_HOUNSFIELD_UNITS, _AIR_HOUNSFIELD_UNITS = -100, -1024
_WHITE_QUANTILE = 0.999
# The histogram has one bin per value of the leading bits of a float32, so it needs no range.
_HISTOGRAM_BIT_COUNT = 20

# Each thread keeps its latest volume alive, and threads that read the same file share it.
_volumes: weakref.WeakValueDictionary[tuple[int, str], "_Volume"] = weakref.WeakValueDictionary()
_thread_state = threading.local()
_lock = threading.Lock()


def decode_nifti(
    file: BufferedReader, frame_index: int, ct_windows: Sequence[Window] = ()
) -> Image.Image:
    """Decode one slice, with square pixels and in the radiological display orientation.

    Args:
        file: A NIfTI file, opened by `open_image_file`, which converts decoder exceptions.
        frame_index: The zero-based slice index in display order, or `NO_FRAME` for a 2D file.
        ct_windows: Windows for a volume of Hounsfield units. Otherwise, or if there are none, all
            slices are scaled by the intensity range of the volume.

    Returns:
        An image in mode "L" or "RGB", with the `info` that `decode_image` documents.

    Raises:
        DecodeError: If the file is not a 3D scalar volume, exceeds a limit or lacks the slice.
    """
    # Forked processes must not share a volume, because they would share its file position.
    key = os.getpid(), compute_open_file_key(file)
    with _lock:
        if (volume := _volumes.get(key)) is None:
            resolve_frame_index(frame_index, count_slices(file))
            volume = _volumes[key] = _Volume(file)
        _thread_state.volume = volume
        values = volume.read_slice(resolve_frame_index(frame_index, volume.shape[0]))
    black_level, white_level = volume.intensity_range
    if ct_windows and black_level <= _FAT_HOUNSFIELD_UNITS:
        pixels = apply_ct_windows(values, ct_windows)
    else:
        scale = white_level - black_level or 1
        pixels = apply_tone_curve(values, lambda values: (values - black_level) / scale)
    image = Image.fromarray(pixels).resize(volume.display_size, Image.Resampling.BICUBIC)
    image.info |= {"encoding": f"NIfTI {image.size}", "patient_hash": 0}
    return image


def count_slices(file: BufferedReader) -> int:
    """Return the slice count from the header of `file`, or raise `DecodeError` if it is invalid."""
    image = _open_nifti(file)
    return _get_shape(image)[_select_slice_axis(image)]


class _Volume:
    """The voxels of a file, stored slice by slice as float32 in an unnamed temporary file.

    A gzip stream cannot be read at random positions, and a slice may be spread over the whole
    file. The volume is therefore read once, in slabs along the file's slowest axis.
    """

    def __init__(self, file: BufferedReader) -> None:
        image = _open_nifti(file)
        file_shape, slice_axis = _get_shape(image), _select_slice_axis(image)
        self._axes = [slice_axis, *(axis for axis in (2, 1, 0) if axis != slice_axis)]
        self._directions = image.affine[:3, self._axes].T
        self.shape = tuple(file_shape[axis] for axis in self._axes)
        self.display_size = self._compute_display_size()
        self._slice_order = self._orient_slices(np.arange(self.shape[0]).reshape(-1, 1, 1)).ravel()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the instance)
        weakref.finalize(self, self._file.close)

        counts = np.zeros(2**_HISTOGRAM_BIT_COUNT, np.int64)
        voxels = image.dataobj.reshape(file_shape)
        slab_length = max(1, _SLAB_VOXEL_COUNT // math.prod(file_shape[:2]))
        for start in range(0, file_shape[2], slab_length):
            slab = np.asarray(voxels[:, :, start : start + slab_length], np.float32)
            bin_indices = slab.ravel("K").view(np.uint32) >> (32 - _HISTOGRAM_BIT_COUNT)
            counts += np.bincount(bin_indices, minlength=len(counts))
            first_slice, first_row = (start, 0) if slice_axis == 2 else (0, start)
            for slice_index, rows in enumerate(slab.transpose(self._axes), first_slice):
                self._seek_row(slice_index, first_row)
                self._file.write(rows.tobytes())
        self.intensity_range = _find_intensity_range(counts)

    def read_slice(self, frame_index: int) -> np.ndarray:
        """Return the float32 values of the slice at `frame_index` in display order."""
        self._seek_row(int(self._slice_order[frame_index]), 0)
        values = np.empty((1, *self.shape[1:]), np.float32)
        self._file.readinto(values.data)
        return self._orient_slices(values)[0]

    def _seek_row(self, slice_index: int, row_index: int) -> None:
        self._file.seek(4 * (slice_index * self.shape[1] + row_index) * self.shape[2])

    def _orient_slices(self, values: np.ndarray) -> np.ndarray:
        return orient_slices(values, self._directions)

    def _compute_display_size(self) -> tuple[int, int]:
        """Return the width and height of a slice with square pixels, at its finer spacing."""
        spacings = np.linalg.norm(self._directions[1:], axis=1)
        height, width = map(round, self.shape[1:] * spacings / spacings.min())
        check_pixel_count(width, height)
        _, height, width = self._orient_slices(np.broadcast_to(0, (1, height, width))).shape
        return width, height


def _open_nifti(file: BufferedReader) -> Any:
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    header = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    stream.seek(0)
    for image_class in (nibabel.Nifti1Image, nibabel.Nifti2Image):
        if image_class.header_class.may_contain_header(header):
            file_map = image_class.make_file_map({"image": stream})
            return image_class.from_file_map(file_map, mmap=False)
    raise DecodeError("not an image in a supported format, or its header is corrupt")


def _get_shape(image: Any) -> tuple[int, ...]:
    """Return the validated lengths of the three spatial axes."""
    shape = tuple(map(int, image.shape))
    if (volume_count := math.prod(shape[3:])) != 1:
        raise DecodeError(
            f"its shape is {shape}, which is {volume_count:,} volumes; save one volume per file"
        )
    if image.get_data_dtype().kind not in "iuf":
        raise DecodeError("its voxels are color or complex values, which are not supported")
    if math.prod(shape) > MAX_VOXEL_COUNT:
        raise DecodeError(f"more than the limit of {MAX_VOXEL_COUNT:,} voxels")
    shape = (*shape, 1, 1)[:3]
    check_pixel_count(*shape[:2])
    return shape


def _select_slice_axis(image: Any) -> int:
    """Return the file axis to slice along. The choice does not depend on the order of the axes."""
    shape, directions = _get_shape(image), image.affine[:3, :3].T
    anatomical_axes = find_anatomical_axes(np.nan_to_num(directions))[:, 0]
    if np.isnan(anatomical_axes).any():
        raise DecodeError("its affine matrix is singular, so its orientation is unknown")
    spacings = np.linalg.norm(directions, axis=1)
    if 1 in shape:
        axis = shape.index(1)
    elif spacings.max() > _MIN_SLICE_SPACING_RATIO * np.median(spacings):
        axis = int(spacings.argmax())
    else:
        axis = anatomical_axes.tolist().index(AXIAL_PLANE)
    check_frame_count(shape[axis])
    return axis


def _find_intensity_range(counts: np.ndarray) -> tuple[float, float]:
    """Return the minimum and a high quantile of the values above it, from their histogram."""
    bin_indices = np.flatnonzero(counts).astype(np.uint32)
    levels = (bin_indices << (32 - _HISTOGRAM_BIT_COUNT)).view(np.float32)
    is_finite = np.isfinite(levels)
    levels, counts = levels[is_finite], counts[bin_indices][is_finite]
    if not levels.size:
        return 0, 0
    # CT scanners pad the field of view with values far below that of air.
    black_level = max(float(levels.min()), _AIR_HOUNSFIELD_UNITS)
    if not (is_foreground := levels > black_level).any():
        return black_level, black_level
    white_level = np.quantile(
        levels[is_foreground], _WHITE_QUANTILE, weights=counts[is_foreground], method="inverted_cdf"
    )
    return black_level, float(white_level)
