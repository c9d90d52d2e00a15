"""Recursive listing of the files in an image directory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from medkco.errors import InputError

RASTER_SUFFIX_PATTERN = r"jpe?g|jpe|jfif|jp2|j2[ck]|png|tiff?|bmp|p[bgnp]m|gif|webp|avif"
NIFTI_SUFFIX_PATTERN = r"nii|nii\.gz"
# DICOM file names often have no extension, or are a UID such as 1.2.840.5.
_IMAGE_NAME_PATTERN = re.compile(
    rf"[^.]+|.+\.({RASTER_SUFFIX_PATTERN}|{NIFTI_SUFFIX_PATTERN}|dcm|dicom|ima|\d+)", re.I
)
_IGNORED_NAME_PATTERN = re.compile(r"\..*|__MACOSX|DICOMDIR|README|LICEN[CS]E", re.I)
# Python represents undecodable bytes in a file name as these surrogate code points.
_SURROGATE_ESCAPE_PATTERN = re.compile("[\\udc80-\\udcff]")


def find_files(directory: Path) -> list[str]:
    """List files recursively, following symbolic links.

    Hidden entries and metadata entries, such as `__MACOSX` and `DICOMDIR`, are skipped.

    Args:
        directory: The root directory.

    Returns:
        Sorted paths relative to `directory`, with forward slashes.

    Raises:
        InputError: If a path is not valid UTF-8.
    """
    paths = sorted(_walk_directory(str(directory), "", ()))
    for path in filter(_SURROGATE_ESCAPE_PATTERN.search, paths):
        raise InputError(f"The path {path!a} in {directory} is not UTF-8. Rename the file.")
    return paths


def is_image_name(path: str) -> bool:
    """Return True if the file name in `path` has an image extension, a numeric one or none."""
    return bool(_IMAGE_NAME_PATTERN.fullmatch(path.rpartition("/")[2]))


def _walk_directory(directory: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    resolved_path = os.path.realpath(directory)
    if resolved_path in ancestors:  # A symbolic link to an ancestor would recurse infinitely.
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            if _IGNORED_NAME_PATTERN.fullmatch(entry.name):
                continue
            if entry.is_dir():
                yield from _walk_directory(
                    entry.path, f"{prefix}{entry.name}/", (*ancestors, resolved_path)
                )
            else:
                yield prefix + entry.name
