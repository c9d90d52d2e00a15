"""Image decoding and resizing, shared by training, evaluation and prediction."""

import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, Literal, Protocol, runtime_checkable

import numpy as np
from PIL import Image

from medkco.data.images.directories import find_files, is_image_name
from medkco.data.images.inputs import ImageInput, to_image_ref
from medkco.data.images.limits import DecodeError
from medkco.data.images.raster import decode_raster, is_raster
from medkco.errors import InputError
from medkco.files import StrPath
from medkco.knowledge.pack import ImageSettings, Window
from medkco.progress import print_notice
from medkco.schema import validate_schema

# Large JPEGs are downscaled during decoding, but not below this size. The fingerprint and every
# model input up to this size can therefore be computed from one decoded image.
MIN_DECODE_SIZE = 512
# Included in every cache key. Increment the number when a code change alters any pixel value.
READER_VERSION = f"2, Pillow {Image.__version__}"
_NIFTI_1_MAGIC_OFFSET = 344


class ImageError(InputError):
    """An image file cannot be read.

    Args:
        path: The file.
        cause: The description of the error, without the path or a final period.

    Attributes:
        cause: The `cause` argument.
    """

    def __init__(self, path: StrPath, cause: str) -> None:
        super().__init__(f"Cannot read {path}: {cause}.")
        self.cause = cause


@runtime_checkable
class CustomResizer(Protocol):
    """Image settings that resize with the code of a published model's library."""

    def resize_image(self, image: Image.Image) -> np.ndarray:
        """Return `image`, decoded at full resolution, as uint8 RGB of shape (size, size, 3)."""


def read_image(
    path: ImageInput,
    frame: int | None = None,
    *,
    windows: str | Sequence[str | Mapping[str, float]] = (),
) -> np.ndarray:
    """Read an image at full resolution, with its orientation and display transforms applied.

    Args:
        path: A DICOM, NIfTI, JPEG, PNG, TIFF, BMP, PPM, GIF, WebP, AVIF or JPEG 2000 file, or an
            in-memory image.
        frame: The zero-based index of a frame or slice. Required if the file has several.
        windows: The CT windows, as in a pack's `image.windows`, such as "lung".

    Returns:
        A uint8 RGB array of shape (height, width, 3).

    Raises:
        InputError: If the file is missing, corrupt, unsupported or exceeds a size limit, or if
            `frame` does not select one of its frames.
    """
    image = to_image_ref(path)
    if frame is not None:
        image = image._replace(frame=int(frame))
    ct_windows = validate_schema(ImageSettings, {"windows": windows}, "the argument").windows
    return np.array(decode_image(image, ct_windows=ct_windows).convert("RGB"))


def load_pixels(image: ImageInput, settings: ImageSettings) -> np.ndarray:
    """Decode an image and resize it to a model's input size, without using the cache.

    Args:
        image: The image to load.
        settings: The image size, resize mode and CT windows.

    Returns:
        A uint8 RGB array of shape (size, size, 3).

    Raises:
        ImageError: If the image cannot be read.
    """
    decoded_image = decode_image(image, get_decode_size(settings), settings.windows)
    return resize_to_square(decoded_image, settings)


def get_decode_size(settings: ImageSettings) -> int | None:
    """Return the `min_size` of `decode_image` for a model with `settings`."""
    return None if isinstance(settings, CustomResizer) else max(settings.size, MIN_DECODE_SIZE)


def decode_image(
    image: ImageInput, min_size: int | None = None, ct_windows: Sequence[Window] = ()
) -> Image.Image:
    """Decode an image to 8 bits per channel.

    Args:
        image: The image to decode. Its format is detected from the file content.
        min_size: If set, a JPEG may be downscaled while both sides have at least this many pixels.
        ct_windows: The windows for an image in Hounsfield units, if any. Other images ignore them.

    Returns:
        An image in mode "L" or "RGB". Its `info["encoding"]` is a string that is equal for files
        with the same format, dimensions and compression parameters. Its `info["patient_hash"]` is
        the `hash_identifier` of a DICOM `PatientID`, or 0 if that is absent or a placeholder.

    Raises:
        ImageError: If the image cannot be read.
    """
    path, frame_index, data = to_image_ref(image)
    if data:
        return data.image.copy()
    with open_image_file(path) as file:
        file_format = detect_format(file)
        if file_format == "dicom":  # pydicom and nibabel each take 0.2 s to import.
            from medkco.data.images.dicom import decode_dicom

            return decode_dicom(file, frame_index, ct_windows)
        if file_format == "nifti":
            from medkco.data.images.nifti import decode_nifti

            return decode_nifti(file, frame_index, ct_windows)
        return decode_raster(file, frame_index, min_size)


def resize_to_square(image: Image.Image, settings: ImageSettings) -> np.ndarray:
    """Resize a decoded image to a model's input size.

    Args:
        image: The decoded image.
        settings: The image size and resize mode. The mode "pad" preserves the aspect ratio and
            pads the right or bottom with black. The mode "stretch" does not preserve it.

    Returns:
        A uint8 RGB array of shape (size, size, 3).
    """
    if isinstance(settings, CustomResizer):
        return settings.resize_image(image)
    size = settings.size
    width, height = size, size
    if settings.fit == "pad":
        width, height = (max(1, round(length * size / max(image.size))) for length in image.size)
    resized_image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    # A crop box that exceeds the image bounds is filled with black.
    return np.array(resized_image.crop((0, 0, size, size)).convert("RGB"))


@contextmanager
def open_image_file(path: StrPath) -> Iterator[BufferedReader]:
    """Open an image file in binary mode, and convert exceptions to `ImageError`.

    Args:
        path: The file.

    Yields:
        The open file.

    Raises:
        ImageError: If `path` is not a readable, non-empty regular file, or if the `with` block
            raises an exception other than `MemoryError`.
    """
    try:
        stat_result = Path(path).stat()
        if not stat.S_ISREG(stat_result.st_mode):
            raise DecodeError("not a file")
        if stat_result.st_size == 0:
            raise DecodeError("the file is empty")
        with Path(path).open("rb") as file:
            yield file
    except DecodeError as error:
        raise ImageError(path, str(error)) from None
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise arbitrary exception types on corrupt input.
        detail = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        cause = getattr(error, "strerror", None) or f"truncated, corrupt or unsupported ({detail})"
        cause = cause.replace("No such file or directory", "no such file")
        raise ImageError(path, cause) from error


def find_images(paths: Iterable[StrPath]) -> list[Path]:
    """Expand directories to the image files that they contain.

    Args:
        paths: Files and directories. Directories are searched recursively.

    Returns:
        `paths`, with each directory replaced by its sorted image paths.

    Raises:
        InputError: If a directory contains no images, or a path that is not valid UTF-8.
    """
    image_paths = []
    for path in map(Path, paths):
        if not path.is_dir():
            image_paths.append(path)
        elif relative_paths := select_image_paths(path, find_files(path)):
            image_paths += [path / relative_path for relative_path in relative_paths]
        else:
            raise InputError(f"There are no images in {path}.")
    return image_paths


def select_image_paths(directory: Path, relative_paths: Iterable[str]) -> list[str]:
    """Return the `relative_paths` that are images in `directory`, and print a count of the rest."""
    image_paths, skipped_counts = [], Counter[str]()
    for path in relative_paths:
        if is_image_name(path) or is_image_file(directory / path):
            image_paths.append(path)
        else:
            skipped_counts[Path(path).suffix.lower()] += 1
    if skipped_counts:
        counts = ", ".join(
            f"{count:,} {suffix}" for suffix, count in skipped_counts.most_common(10)
        )
        print_notice(f"{directory}: skipped files that have no supported image format: {counts}.")
    return image_paths


def is_image_file(path: Path) -> bool:
    """Return True if `path` has the name of an image, or the content of one under any name."""
    if is_image_name(path.name):
        return True
    try:
        with open_image_file(path) as file:
            return file.read(132)[128:] == b"DICM" or is_raster(file)
    except ImageError:
        return False


def detect_format(file: BinaryIO) -> Literal["dicom", "nifti", "raster"]:
    """Select the decoder from the first bytes of `file`, which is left at position 0."""
    header = file.read(_NIFTI_1_MAGIC_OFFSET + 4)
    file.seek(0)
    # A file without a preamble starts with a data element of group 2 or 8.
    if header[128:132] == b"DICM" or header[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
        return "dicom"
    is_nifti = header[_NIFTI_1_MAGIC_OFFSET:] == b"n+1\0" or header[4:8] == b"n+2\0"
    return "nifti" if is_nifti or header.startswith(b"\x1f\x8b") else "raster"
