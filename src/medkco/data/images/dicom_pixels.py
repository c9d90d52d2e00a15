"""Reading of the stored values of one DICOM frame, checked against the header."""

from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.pixels import as_pixel_options
from pydicom.pixels.utils import get_expected_length

from medkco.data.images.dicom_codecs import JPEG_FAMILY_SYNTAXES, PLUGIN_NAME, get_decoder
from medkco.data.images.dicom_elements import get_code, get_frame_count, read_numbers
from medkco.data.images.disk_cache import compute_open_file_key
from medkco.data.images.limits import DecodeError, check_frame_count, check_pixel_count

_PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Legacy files without a preamble declare no transfer syntax. The keys are the encoding that
# pydicom detects: (implicit VR, little endian).
_TRANSFER_SYNTAX_BY_ENCODING: dict[tuple[bool | None, bool | None], uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


class DicomHeader(NamedTuple):
    """A parsed DICOM file whose pixel data has not been loaded.

    Attributes:
        dataset: The elements. It is shared between calls and must not be modified.
        options: The arguments of pydicom's decoder.
        pixel_offset: The position of the pixel data in the file.
    """

    dataset: Dataset
    options: dict[str, Any]
    pixel_offset: int


def read_header(file: BufferedReader) -> DicomHeader:
    """Parse and validate the header of a file from `open_image_file`.

    Raises:
        DecodeError: If the file has no pixel data, exceeds the pixel limit, or has uncompressed
            pixel data whose length contradicts the header.
    """
    return _read_cached_header(file.name, compute_open_file_key(file))


def read_stored_values(file: BufferedReader, header: DicomHeader, frame_index: int) -> np.ndarray:
    """Decode one frame, without reading the others.

    Returns:
        An array of shape (rows, columns) or, for color, (rows, columns, 3) in RGB.
    """
    dataset, syntax = header.dataset, header.options["transfer_syntax_uid"]
    decoder = get_decoder(syntax)
    file.seek(header.pixel_offset)
    try:
        values, properties = decoder.as_array(
            dataset if syntax.is_deflated else file, index=frame_index, **header.options
        )
    except RuntimeError as error:  # pydicom prefixes the plugin's message with a list of plugins.
        raise ValueError(str(error).rpartition(f"{PLUGIN_NAME}: ")[2]) from error
    if values.dtype.kind == "u" and properties["bits_stored"] == 8 < dataset.BitsStored:
        return values.astype(np.uint8)  # The image was compressed to 8 bits under its old header.
    # A JPEG codestream has its own precision, but may omit the sign extension.
    if values.dtype.kind == "f" or (values.dtype.kind == "u" and syntax in JPEG_FAMILY_SYNTAXES):
        return values
    return _extract_stored_bits(values, header)


# The header of an enhanced file has items for every frame, so parsing it per frame is quadratic.
@lru_cache(maxsize=8)
def _read_cached_header(path: str, _file_key: str) -> DicomHeader:
    dataset = dcmread(path, defer_size="64 KB", force=True)
    keyword = next((keyword for keyword in _PIXEL_DATA_KEYWORDS if keyword in dataset), None)
    if keyword is None or not (dataset.get("Rows") and dataset.get("Columns")):
        raise DecodeError("the DICOM file is truncated or contains no image")
    check_pixel_count(dataset.Columns, dataset.Rows)
    _complete_header(dataset)
    syntax = dataset.file_meta.TransferSyntaxUID
    element: Any = dataset.get_item(keyword, keep_deferred=True)
    options = as_pixel_options(
        dataset,
        transfer_syntax_uid=syntax,
        pixel_keyword=keyword,
        pixel_vr=element.VR,
        correct_unused_bits=False,
    )
    check_frame_count(options["number_of_frames"])
    if syntax in uid.UncompressedTransferSyntaxes:
        available_length = element.length
        if not syntax.is_deflated:
            available_length = Path(path).stat().st_size - element.value_tell
        _check_data_length(dataset, keyword, min(element.length, available_length))
    return DicomHeader(dataset, options, element.value_tell)


def _complete_header(dataset: Dataset) -> None:
    """Set the missing or invalid elements that follow from the others."""
    for keyword in ("PhotometricInterpretation", "BitsAllocated"):
        if not dataset.get(keyword):
            raise DecodeError(f"the required DICOM element {keyword} is missing")
    if not dataset.file_meta.get("TransferSyntaxUID"):
        detected_syntax = _TRANSFER_SYNTAX_BY_ENCODING[dataset.original_encoding]
        dataset.file_meta.TransferSyntaxUID = detected_syntax
    color_space = dataset.PhotometricInterpretation = get_code(dataset, "PhotometricInterpretation")
    if not dataset.get("SamplesPerPixel"):
        dataset.SamplesPerPixel = 3 if color_space.startswith(("RGB", "YBR")) else 1
    if dataset.file_meta.TransferSyntaxUID not in uid.UncompressedTransferSyntaxes:
        dataset.PlanarConfiguration = 0
    if not 0 < (dataset.get("BitsStored") or 0) <= dataset.BitsAllocated:
        dataset.BitsStored = dataset.BitsAllocated
    # If 1 is wrong, the length of uncompressed pixel data reveals it.
    dataset.add_new("NumberOfFrames", "IS", get_frame_count(dataset))


def _check_data_length(dataset: Dataset, keyword: str, length: int) -> None:
    """Reject uncompressed pixel data that is too short, or too long to be explained by padding."""
    expected_length = get_expected_length(dataset)
    if length < expected_length:
        cause = "is truncated or contradicts the header"
    elif length > expected_length + 1 and not _is_padded(dataset, keyword, expected_length):
        cause = "contradicts the header"
    else:
        return
    raise DecodeError(
        f"the pixel data {cause}: its length is {length:,} bytes, but Rows, Columns, "
        f"SamplesPerPixel, BitsAllocated and NumberOfFrames specify {expected_length:,}"
    )


def _is_padded(dataset: Dataset, keyword: str, expected_length: int) -> bool:
    """Return True if the bytes after `expected_length` are padding, and not part of the image."""
    data = np.frombuffer(dataset[keyword].value, np.uint8)
    row_count = dataset.Rows * get_frame_count(dataset)
    row_length, excess = max(1, expected_length // row_count), data[expected_length:]
    if len(excess) > row_length and excess.any():
        return False
    if len(data) % row_count or row_count == 1:
        return True
    # The length also fits longer rows. At the true row length, adjacent rows are more similar.
    longer_rows = data.reshape(row_count, -1)
    declared_rows = data[: row_count * row_length].reshape(row_count, -1)
    return _compute_variation(declared_rows.T) <= _compute_variation(longer_rows.T)


def _extract_stored_bits(values: np.ndarray, header: DicomHeader) -> np.ndarray:
    """Keep the bits that BitsStored and HighBit select, unless the values contradict them."""
    bit_depth, container_depth = header.dataset.BitsStored, 8 * values.itemsize
    unused_bit_count = container_depth - bit_depth
    if unused_bit_count <= 0:
        return values
    low_bits = (values << unused_bit_count) >> unused_bit_count
    if np.array_equal(low_bits, values):
        return values
    high_bit = int(next(iter(read_numbers(header.dataset, "HighBit")), 0))
    if bit_depth <= high_bit < container_depth:
        return (values << (container_depth - 1 - high_bit)) >> unused_bit_count
    # Removing an overlay or arbitrary bits smooths an image. Removing image data adds edges.
    return low_bits if _compute_variation(low_bits) <= _compute_variation(values) else values


def _compute_variation(values: np.ndarray) -> float:
    """Return the sum of the absolute differences along axis 1, per element."""
    return float(np.abs(np.diff(values.astype(np.float32), axis=1)).sum()) / values.size
