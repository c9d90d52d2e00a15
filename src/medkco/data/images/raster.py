"""Decoding of JPEG, PNG, TIFF and other non-DICOM formats with Pillow."""

from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
    TiffImageFile,
)

from medkco.data.images.intensity import convert_samples_to_uint8
from medkco.data.images.limits import (
    MAX_FRAME_COUNT,
    PIXEL_LIMIT_MESSAGE,
    DecodeError,
    check_pixel_count,
    resolve_frame_index,
)
from medkco.data.images.metadata import has_strippable_metadata, strip_metadata

# An allowlist, because Pillow runs external programs to decode some other formats.
_ALLOWED_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "PPM", "GIF", "WEBP", "JPEG2000", "AVIF")
_TIFF_WHITE_IS_ZERO = 0
_TRANSPOSITION_BY_ORIENTATION: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TIFF_SEPARATE_PLANES = 2
_MAX_HEADER_SIZE = 2**16
_PNG_BIT_DEPTH_OFFSET = 24
_JPEG_2000_SIZE_MARKERS, _JPEG_2000_BIT_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42


def decode_raster(file: BinaryIO, frame_index: int, min_size: int | None) -> Image.Image:
    """Decode one frame to 8 bits and apply its EXIF orientation.

    Args:
        file: An image file, opened by `open_image_file`, which converts decoder exceptions.
        frame_index: A zero-based index, or `NO_FRAME` for a single-frame file.
        min_size: If set, a JPEG may be downscaled while both sides have at least this many pixels.

    Returns:
        An image in mode "L" or "RGB", with the `info` that `decode_image` documents.

    Raises:
        DecodeError: If the format is unsupported, or the file exceeds a limit or lacks the frame.
    """
    try:
        return _decode_frame(file, frame_index, min_size)
    except Exception:  # Pillow raises arbitrary exception types for corrupt or large metadata.
        if not has_strippable_metadata(file):
            raise
    content, exif = strip_metadata(file.read())
    return _decode_frame(BytesIO(content), frame_index, min_size, exif)


def _decode_frame(
    file: BinaryIO, frame_index: int, min_size: int | None, exif: bytes = b""
) -> Image.Image:
    image = _open_frame(file, frame_index)
    if exif:
        image.info["exif"] = exif
    encoding = f"{image.format} {image.size} {getattr(image, 'quantization', '')}"
    if min_size:
        image.draft(None, (min_size, min_size))
    decoded_image = _decode_high_depth_color(image, file) or convert_to_grayscale_or_rgb(image)
    decoded_image.info |= {"encoding": encoding, "patient_hash": 0}
    return decoded_image


def is_raster(file: BinaryIO) -> bool:
    """Return True if `file` has the header of a supported format."""
    try:
        Image.open(file, formats=_ALLOWED_FORMATS)
    except UnidentifiedImageError:
        return False
    return True


def _open_frame(file: BinaryIO, frame_index: int) -> ImageFile.ImageFile:
    try:
        image = Image.open(file, formats=_ALLOWED_FORMATS)
    except UnidentifiedImageError:
        raise DecodeError("not an image in a supported format, or its header is corrupt") from None
    except Image.DecompressionBombError:
        raise DecodeError(PIXEL_LIMIT_MESSAGE) from None
    image.seek(resolve_frame_index(frame_index, _count_frames(image)))
    check_pixel_count(*image.size)
    return image


def _count_frames(image: Image.Image) -> int:
    if image.format == "MPO":  # A camera JPEG. Its additional frames are previews.
        return 1
    if image.format != "TIFF":
        return getattr(image, "n_frames", 1)
    # TIFF pages form a linked list, and `n_frames` would traverse it beyond the limit.
    frame_count = 1
    with suppress(EOFError):
        while frame_count <= MAX_FRAME_COUNT:
            image.seek(frame_count)
            frame_count += 1
    return frame_count


def convert_to_grayscale_or_rgb(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation and convert to mode "L" or "RGB". `image` may be returned."""
    tiff_tags = getattr(image, "tag_v2", {})
    image.load()  # Loading a TIFF applies its orientation.
    image = _apply_exif_orientation(image, image)
    if image.mode.startswith(("I", "F")):
        pixels = convert_samples_to_uint8(np.asarray(image))
        # Pillow inverts a WhiteIsZero TIFF only if it has 8 bits per sample.
        is_inverted = tiff_tags.get(PHOTOMETRIC_INTERPRETATION) == _TIFF_WHITE_IS_ZERO
        return Image.fromarray(255 - pixels if is_inverted else pixels)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "black")
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _apply_exif_orientation(image: Image.Image, source: Image.Image) -> Image.Image:
    """Orient `image` by the tag of `source`. Pillow's `exif_transpose` fails on other bad tags."""
    try:
        transposition = _TRANSPOSITION_BY_ORIENTATION.get(source.getexif().get(Base.Orientation))
    except Exception:  # Corrupt EXIF data raises arbitrary exception types. Viewers ignore it.
        return image
    return image if transposition is None else image.transpose(transposition)


def _decode_high_depth_color(image: ImageFile.ImageFile, file: BinaryIO) -> Image.Image | None:
    """Decode a color or alpha image with over 8 bits per sample, or return None for another image.

    Pillow keeps only the high byte of these samples, which makes a 12-bit image almost black.
    """
    if image.mode not in ("RGB", "RGBA", "LA") or _read_bit_depth(image, file) <= 8:
        return None
    file.seek(0)
    content = file.read()
    if isinstance(image, TiffImageFile):
        samples = imagecodecs.tiff_decode(content, index=image.tell())
        if image.tag_v2.get(PLANAR_CONFIGURATION) == _TIFF_SEPARATE_PLANES:
            samples = np.moveaxis(samples, 0, 2)
        samples = samples[..., : len(image.getbands())]
    elif image.format == "PNG":
        samples = imagecodecs.png_decode(strip_metadata(content)[0])
    else:
        samples = imagecodecs.jpeg2k_decode(content)
    decoded_image = Image.fromarray(convert_samples_to_uint8(samples))
    return convert_to_grayscale_or_rgb(_apply_exif_orientation(decoded_image, image))


def _read_bit_depth(image: ImageFile.ImageFile, file: BinaryIO) -> int:
    """Return the bits per sample of a TIFF, still PNG or JPEG 2000 file, and 8 for any other."""
    if isinstance(image, TiffImageFile):
        return max(image.tag_v2.get(BITSPERSAMPLE, [8]))
    if image.format not in ("PNG", "JPEG2000") or getattr(image, "is_animated", False):
        return 8
    file.seek(0)
    header = file.read(_MAX_HEADER_SIZE)
    if image.format == "PNG":
        return header[_PNG_BIT_DEPTH_OFFSET]
    offset = header.find(_JPEG_2000_SIZE_MARKERS)
    return 8 if offset < 0 else (header[offset + _JPEG_2000_BIT_DEPTH_OFFSET] & 0x7F) + 1
