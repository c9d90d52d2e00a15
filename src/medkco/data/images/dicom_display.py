"""The display pipeline of DICOM PS3.3 section C.11, from stored values to 8-bit pixels."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut

from medkco.data.images.dicom_elements import (
    get_code,
    get_frame_attributes,
    get_optional_value,
    read_numbers,
)
from medkco.data.images.intensity import (
    apply_ct_windows,
    apply_tone_curve,
    apply_window,
    normalize_min_max,
    normalize_white_level,
)
from medkco.data.images.limits import DecodeError
from medkco.knowledge.pack import Window

# These modalities use a small and varying part of the range that BitsStored declares.
_UNCALIBRATED_MODALITIES = ("MR", "PT", "NM")


def render_frame(
    stored_values: np.ndarray, dataset: Dataset, frame_index: int, ct_windows: Sequence[Window]
) -> np.ndarray:
    """Apply the modality, VOI and presentation transforms.

    Args:
        stored_values: The result of `read_stored_values`.
        dataset: The file's elements.
        frame_index: The zero-based index of the frame.
        ct_windows: Windows that replace the VOI transform of a CT image, if there are any.

    Returns:
        A uint8 array of shape (rows, columns) or (rows, columns, 3).

    Raises:
        DecodeError: If the modality transform is invalid.
    """
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        rgb_values = apply_color_lut(stored_values, dataset)[..., :3]
        # Some files have 8-bit entries in a 16-bit palette.
        entry_depth = 16 if rgb_values.max() > np.iinfo(np.uint8).max else 8
        return apply_tone_curve(
            rgb_values, lambda values: normalize_white_level(values, entry_depth)
        )
    bit_depth = _get_declared_bit_depth(dataset, stored_values)
    if stored_values.ndim == 3:
        return apply_tone_curve(
            stored_values, lambda values: normalize_white_level(values, bit_depth or 8)
        )

    is_padding = _find_padding(stored_values, dataset)
    if is_padding is not None:
        stored_values = np.where(is_padding, stored_values.flat[is_padding.argmin()], stored_values)
    transform = _GrayscaleTransform(dataset, frame_index, bit_depth)
    # An 8-bit CT file is a screen capture, whose values are not Hounsfield units.
    if ct_windows and get_code(dataset, "Modality") == "CT" and stored_values.itemsize > 1:
        hounsfield_units = transform.apply_modality_transform(stored_values.astype(np.float64))
        pixels = apply_ct_windows(hounsfield_units, ct_windows)
    else:
        pixels = apply_tone_curve(stored_values, transform.compute_intensities)
    if is_padding is not None:
        pixels[is_padding] = 0
    return pixels


def _find_padding(stored_values: np.ndarray, dataset: Dataset) -> np.ndarray | None:
    """Return the mask of the padding pixels (PS3.3 section C.7.5.1.1.2), or None without any."""
    is_float = stored_values.dtype.kind == "f"
    prefix = ("Float" if stored_values.itemsize == 4 else "DoubleFloat") if is_float else ""
    if not (numbers := read_numbers(dataset, f"{prefix}PixelPaddingValue")):
        return None
    numbers += read_numbers(dataset, f"{prefix}PixelPaddingRangeLimit")
    # The cast corrects a value that was written as US for signed pixels, or the reverse.
    limits = np.array(numbers, float if is_float else int).astype(stored_values.dtype)
    is_padding = (stored_values >= limits.min()) & (stored_values <= limits.max())
    image_values = stored_values[~is_padding]
    if image_values.size in (0, stored_values.size):
        return None
    # A padding value within the range of the image, such as 0 for water in CT, is a header error.
    return None if image_values.min() < limits[0] < image_values.max() else is_padding


def _get_declared_bit_depth(dataset: Dataset, stored_values: np.ndarray) -> int | None:
    """Return BitsStored, or None if it may exceed the bit depth of the data."""
    is_informative = (
        dataset.BitsStored < 8 * stored_values.itemsize
        and get_code(dataset, "Modality") not in _UNCALIBRATED_MODALITIES
    )
    return dataset.BitsStored if is_informative else None


class _GrayscaleTransform:
    """The transforms of one frame, as functions of float64 arrays.

    pydicom's functions are not used: they read neither functional groups nor decimal commas, and
    their table indices overflow for 8-bit tables and misread a signed first input.
    """

    def __init__(self, dataset: Dataset, frame_index: int, bit_depth: int | None) -> None:
        self._dataset, self._bit_depth = dataset, bit_depth
        self._voi_attributes = get_frame_attributes(dataset, frame_index, "FrameVOILUTSequence")
        attributes = get_frame_attributes(dataset, frame_index, "PixelValueTransformationSequence")
        self._modality_lut = _get_lut_item(attributes, "ModalityLUTSequence")
        if self._modality_lut is None and attributes.get("ModalityLUTSequence"):
            raise DecodeError("ModalityLUTSequence has no valid LUTDescriptor and LUTData")
        self._slope = next(iter(read_numbers(attributes, "RescaleSlope", strict=True)), 1) or 1
        self._intercept = next(iter(read_numbers(attributes, "RescaleIntercept", strict=True)), 0)
        self._is_signed = dataset.get("PixelRepresentation") != 0

    def apply_modality_transform(self, stored_values: np.ndarray) -> np.ndarray:
        """Map stored values to the modality's units, such as Hounsfield units."""
        if self._modality_lut:
            return self._apply_lut(stored_values, self._modality_lut, self._is_signed)[0]
        return stored_values * self._slope + self._intercept

    def compute_intensities(self, stored_values: np.ndarray) -> np.ndarray:
        """Map stored values to intensities, where 0 is black and 1 is white."""
        intensities = self._apply_voi_transform(self.apply_modality_transform(stored_values))
        # MONOCHROME1 files also set INVERSE. The two attributes specify a single inversion.
        is_inverted = (
            self._dataset.PhotometricInterpretation == "MONOCHROME1"
            or get_code(self._dataset, "PresentationLUTShape") == "INVERSE"
        )
        return 1 - intensities if is_inverted else intensities

    def _apply_voi_transform(self, values: np.ndarray) -> np.ndarray:
        if lut_item := _get_lut_item(self._voi_attributes, "VOILUTSequence"):
            can_be_negative = not self._modality_lut and (
                self._is_signed or min(self._slope, self._intercept) < 0
            )
            values, white_level = self._apply_lut(values, lut_item, can_be_negative)
            return values / white_level
        # Of several windows, the first is the default.
        centers = read_numbers(self._voi_attributes, "WindowCenter")
        widths = read_numbers(self._voi_attributes, "WindowWidth")
        if centers and widths and widths[0] > 0:
            voi_function = get_code(self._voi_attributes, "VOILUTFunction")
            return apply_window(values, centers[0], widths[0], voi_function)
        if self._is_signed or self._modality_lut or (self._slope, self._intercept) != (1, 0):
            return normalize_min_max(values)
        return normalize_white_level(values, self._bit_depth)

    def _apply_lut(
        self, values: np.ndarray, lut_item: Dataset, has_signed_input: bool
    ) -> tuple[np.ndarray, int]:
        """Return the output of a lookup table, and the table's white level."""
        entry_count, first_input, declared_depth = map(int, read_numbers(lut_item, "LUTDescriptor"))
        # The sign of the first input follows the table's input (PS3.3 section C.11.2.1.1).
        if has_signed_input and first_input >= 2**15:
            first_input -= 2**16
        lut = lut_item.LUTData
        if isinstance(lut, bytes):
            has_byte_entries = len(lut) - (entry_count % 2**16 or 2**16) == entry_count % 2
            byte_order = "<" if self._dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
            lut = np.frombuffer(lut, "u1" if has_byte_entries else f"{byte_order}u2")
            lut = lut[: entry_count % 2**16 or None]
        lut = np.array(lut, np.float64, ndmin=1)
        indices = np.rint(values - first_input).clip(0, len(lut) - 1).astype(np.intp)
        # Descriptors often declare 16 bits for a 12-bit table, so 16 is not trusted.
        bit_depth = max(int(lut.max()).bit_length(), declared_depth if declared_depth < 16 else 8)
        return lut[indices], 2**bit_depth - 1


def _get_lut_item(attributes: Dataset, sequence_keyword: str) -> Dataset | None:
    """Return the first item of a LUT sequence, or None if it is absent or incomplete."""
    for item in (get_optional_value(attributes, sequence_keyword) or [])[:1]:
        if len(read_numbers(item, "LUTDescriptor")) == 3 and get_optional_value(item, "LUTData"):
            return item
    return None
