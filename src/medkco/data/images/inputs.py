"""The argument types that identify one image."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from medkco.data.images.memory import ImageData, MemoryImage, copy_memory_image, is_image_data
from medkco.errors import InputError, check_is_list
from medkco.files import StrPath

NO_FRAME = -1
# The column with the `MemoryImage` of each row, or "" for a file. Most tables do not have it.
DATA_COLUMN = "<image data>"


class ImageRef(NamedTuple):
    """One image in a file or in memory.

    Attributes:
        path: The file, or the name of `data`.
        frame: The zero-based frame index. `NO_FRAME` requires a single-frame file.
        data: The pixels of an in-memory image, or None for a file.
    """

    path: str
    frame: int = NO_FRAME
    data: MemoryImage | None = None


type ImageInput = StrPath | ImageRef | ImageData


def to_image_ref(image: ImageInput) -> ImageRef:
    """Return `image` as an `ImageRef`. An in-memory image is copied, and a "~" is expanded.

    Raises:
        InputError: If `image` is neither a path nor a valid in-memory image.
    """
    if isinstance(image, ImageRef):
        return image
    if isinstance(image, str | os.PathLike):
        path = os.fspath(image)
        return ImageRef(str(Path(path).expanduser()) if path.startswith("~") else str(path))
    if not is_image_data(image):
        raise InputError(
            "An image must be a path, a PIL image, or a numeric array or tensor with 2 or 3 axes, "
            f"got {type(image).__name__}."
        )
    data = copy_memory_image(image)
    return ImageRef(data.name, data=data)


def to_image_refs(
    paths: Iterable[ImageInput], frames: Iterable[int] | None = None
) -> list[ImageRef]:
    """Convert individual images. `resolve_images` also accepts manifests, directories and batches.

    Args:
        paths: The images.
        frames: One frame index per image, or None.

    Returns:
        One `ImageRef` per image.

    Raises:
        InputError: If `paths` is a single path, or `frames` has another length.
    """
    check_is_list(paths, "paths")
    images = [to_image_ref(path) for path in paths]
    if frames is None:
        return images
    frames = list(frames)
    if len(frames) != len(images):
        raise InputError(f"len(frames) ({len(frames)}) must equal len(paths) ({len(images)}).")
    return [image._replace(frame=int(frame)) for image, frame in zip(images, frames, strict=True)]


def get_image_refs(rows: pd.DataFrame) -> list[ImageRef]:
    """Return one `ImageRef` per row, from the columns `image`, `frame` and `DATA_COLUMN`."""
    columns = [rows["image"].tolist(), rows["frame"].tolist()]
    if DATA_COLUMN in rows:
        columns.append([data or None for data in rows[DATA_COLUMN]])
    return list(map(ImageRef, *columns))
