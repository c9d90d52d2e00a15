"""Removal of the metadata of JPEG and PNG files, which Pillow rejects if it is corrupt or large."""

import struct
from typing import BinaryIO

_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
_PNG_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT", b"IEND"}
_APP0, _APP15, _COMMENT, _START_OF_SCAN = 0xE0, 0xEF, 0xFE, 0xDA
# These segments declare the color space. The values are their minimum lengths.
_JPEG_COLOR_SEGMENTS = {b"JFIF\0": 14, b"Adobe": 12}
_EXIF_PREFIX = b"Exif\0\0"


def has_strippable_metadata(file: BinaryIO) -> bool:
    """Return True if `file` is a JPEG or PNG file. It is left at position 0."""
    file.seek(0)
    signature = file.read(len(_PNG_SIGNATURE))
    file.seek(0)
    return signature.startswith((_PNG_SIGNATURE, _JPEG_SIGNATURE))


def strip_metadata(content: bytes) -> tuple[bytes, bytes]:
    """Remove the parts of a file that do not affect its pixel values.

    Args:
        content: A JPEG or PNG file.

    Returns:
        The remaining content, and the removed EXIF data, which may be empty.
    """
    is_png = content.startswith(_PNG_SIGNATURE)
    return _strip_png_chunks(content) if is_png else _strip_jpeg_segments(content)


def _strip_png_chunks(content: bytes) -> tuple[bytes, bytes]:
    chunks, exif, offset = [_PNG_SIGNATURE], b"", len(_PNG_SIGNATURE)
    while offset + 8 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        chunk = content[offset : offset + length + 12]
        if chunk_type in _PNG_PIXEL_CHUNKS:
            chunks.append(chunk)
        elif chunk_type == b"eXIf":
            exif = _EXIF_PREFIX + chunk[8:-4]
        offset += len(chunk)
    return b"".join(chunks), exif


def _strip_jpeg_segments(content: bytes) -> tuple[bytes, bytes]:
    segments, exif, offset = [_JPEG_SIGNATURE], b"", len(_JPEG_SIGNATURE)
    while offset + 4 <= len(content):
        prefix, marker, length = struct.unpack_from(">BBH", content, offset)
        if prefix != 0xFF or marker in (0xFF, _START_OF_SCAN):
            break
        segment = content[offset : offset + length + 2]
        payload = segment[4:]
        is_metadata = _APP0 <= marker <= _APP15 or marker == _COMMENT
        if not is_metadata or len(payload) >= _JPEG_COLOR_SEGMENTS.get(payload[:5], 2**16):
            segments.append(segment)
        elif payload.startswith(_EXIF_PREFIX):
            exif = exif or payload
        offset += len(segment)
    return b"".join([*segments, content[offset:]]), exif
