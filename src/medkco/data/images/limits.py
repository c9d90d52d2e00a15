"""Limits that every decoder checks against the file header before it decodes pixels."""

MAX_PIXEL_COUNT = 80_000_000
MAX_FRAME_COUNT = 10_000
MAX_VOXEL_COUNT = 1_000_000_000
PIXEL_LIMIT_MESSAGE = f"more than the limit of {MAX_PIXEL_COUNT:,} pixels"


class DecodeError(Exception):
    """An image cannot be decoded. `open_image_file` adds the path and raises `ImageError`."""


def check_pixel_count(width: int, height: int) -> None:
    """Raise `DecodeError` if `width` times `height` exceeds `MAX_PIXEL_COUNT`."""
    if width * height > MAX_PIXEL_COUNT:
        raise DecodeError(f"{width:,} x {height:,} is {PIXEL_LIMIT_MESSAGE}")


def check_frame_count(frame_count: int) -> None:
    """Raise `DecodeError` if `frame_count` exceeds `MAX_FRAME_COUNT`."""
    if frame_count > MAX_FRAME_COUNT:
        raise DecodeError(f"more than the limit of {MAX_FRAME_COUNT:,} frames")


def resolve_frame_index(frame_index: int, frame_count: int) -> int:
    """Validate a requested frame index.

    Args:
        frame_index: A zero-based index, or `NO_FRAME` (-1) for a single-frame file.
        frame_count: The number of frames in the file.

    Returns:
        The zero-based index of the frame to decode.

    Raises:
        DecodeError: If `frame_count` exceeds `MAX_FRAME_COUNT`, or `frame_index` is out of range
            or is unspecified for a multi-frame file.
    """
    check_frame_count(frame_count)
    if frame_index < 0 and frame_count > 1:
        raise DecodeError(
            f"it has {frame_count:,} frames; set `frame` to an index from 0 to {frame_count - 1}"
        )
    if frame_index >= frame_count:
        raise DecodeError(
            f"no frame {frame_index}: `frame` must be less than the frame count, {frame_count:,}"
        )
    return max(frame_index, 0)
