"""Validation, hashing and fingerprinting of a manifest's images in one parallel pass."""

import hashlib
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from medkco.data.images.cache import ImageCache
from medkco.data.images.disk_cache import DiskCache, compute_file_key
from medkco.data.images.fingerprint import FINGERPRINT_DTYPE, compute_fingerprint
from medkco.data.images.fingerprint_array import FingerprintArray
from medkco.data.images.inputs import ImageRef, get_image_refs
from medkco.data.images.reading import (
    MIN_DECODE_SIZE,
    READER_VERSION,
    ImageError,
    decode_image,
    open_image_file,
)
from medkco.errors import InputError, format_bullet_list
from medkco.progress import track_progress

_RESULT_DTYPE = np.dtype([("file", "<u8"), ("patient", "<u8"), ("fingerprint", FINGERPRINT_DTYPE)])
_CACHE_KEY_PARAMETERS = str(_RESULT_DTYPE), READER_VERSION
_CHUNK_SIZE = 32


@dataclass(frozen=True)
class ImageScan:
    """The scan results of a sequence of rows. Unreadable images have zero hashes and fingerprints.

    Attributes:
        file_hashes: The hash of each row's file content: uint64, shape (row count,).
        frames: Each row's frame index, or `NO_FRAME`: int64, shape (row count,).
        fingerprints: Each row's fingerprint: `FINGERPRINT_DTYPE`, shape (row count,).
        patient_hashes: The hash of each row's DICOM `PatientID`, or 0: uint64, shape (row count,).
        errors: The error description by row index, for the unreadable images.
    """

    file_hashes: np.ndarray
    frames: np.ndarray
    fingerprints: FingerprintArray
    patient_hashes: np.ndarray
    errors: dict[int, str]

    def __len__(self) -> int:
        return len(self.file_hashes)

    @property
    def digests(self) -> np.ndarray:
        """The hash of each row's file content and frame index: uint64, shape (row count,)."""
        return self.file_hashes + self.frames.clip(0).astype(np.uint64)

    def select_rows(self, selection: ArrayLike) -> "ImageScan":
        """Select a subset of the rows.

        Args:
            selection: Non-negative row indices, or a bool mask of shape (row count,).

        Returns:
            A new scan, whose `errors` are keyed by the new row indices.
        """
        selector = np.asarray(selection)
        indices = np.flatnonzero(selector) if selector.dtype == bool else selector.astype(np.intp)
        error_indices = np.flatnonzero(np.isin(indices, list(self.errors)))
        errors = {int(index): self.errors[indices[index]] for index in error_indices}
        return ImageScan(
            self.file_hashes[indices],
            self.frames[indices],
            self.fingerprints.select_rows(indices),
            self.patient_hashes[indices],
            errors,
        )


def scan_images(rows: pd.DataFrame, cache: ImageCache | None = None) -> ImageScan:
    """Decode, hash and fingerprint each unique image, using all cores. Results are cached on disk.

    Args:
        rows: Rows with the columns `image` and `frame`.
        cache: If set, the resized images are also added to this cache.

    Returns:
        One result per row. Unreadable images are reported in `errors` and raise no exception.
    """
    image_indices = rows.groupby(["image", "frame"], sort=False).ngroup().to_numpy()
    images = get_image_refs(rows.take(np.unique(image_indices, return_index=True)[1]))
    return _ImageScanner(images, cache).scan_all_images().select_rows(image_indices)


def compute_image_digests(images: Sequence[ImageRef]) -> np.ndarray:
    """Return the `ImageScan.digests` of `images`. Those of unreadable images are meaningless."""
    return _ImageScanner(list(images), None).scan_all_images().digests


def check_images_readable(rows: pd.DataFrame, scan: ImageScan, hint: str) -> None:
    """Check that the images of all rows are readable.

    Args:
        rows: Rows from `read_manifest`.
        scan: The scan of `rows`.
        hint: The last line of the error message, which explains how to fix the error.

    Raises:
        InputError: If any image is unreadable. The message lists all unreadable images.
    """
    if scan.errors:
        descriptions = describe_unreadable_images(rows, scan)
        raise InputError(
            f"{len(descriptions):,} of {len(rows):,} images cannot be read:\n"
            f"{format_bullet_list(descriptions, limit=None)}\n{hint}"
        )


def describe_unreadable_images(rows: pd.DataFrame, scan: ImageScan) -> list[str]:
    """Return the row reference, path and error of each image in `rows` that failed in `scan`."""
    descriptions = describe_images(rows, list(scan.errors))
    return [
        f"{description}: {cause}"
        for description, cause in zip(descriptions, scan.errors.values(), strict=True)
    ]


def describe_images(rows: pd.DataFrame, row_indices: ArrayLike) -> list[str]:
    """Return the manifest name, row number, path and frame of the `rows` at `row_indices`."""
    selected_rows = rows[["manifest", "row", "image", "frame"]].take(row_indices)
    columns = (cells.tolist() for _, cells in selected_rows.items())
    return [
        f"{manifest}, row {row_number} ({path}{f', frame {frame}' if frame >= 0 else ''})"
        for manifest, row_number, path, frame in zip(*columns, strict=True)
    ]


class _ImageScanner:
    """Scans unique images in a thread pool. Decoding, resizing and hashing release the GIL."""

    def __init__(self, images: list[ImageRef], image_cache: ImageCache | None) -> None:
        self._images = images
        self._hashes = np.zeros((2, len(images)), np.uint64)  # Of the file and of the patient id.
        self._fingerprints = FingerprintArray(len(images))
        self._errors: dict[int, str] = {}
        self._image_cache = image_cache
        self._result_cache = DiskCache("scans", capacity_fraction=0.1)
        self._cache_keys = [
            compute_file_key(image.path, image.frame, *_CACHE_KEY_PARAMETERS) for image in images
        ]
        self._file_hashes: dict[str, int] = {}

    def scan_all_images(self) -> ImageScan:
        """Return one scan result per image."""
        from joblib import cpu_count  # Slow to import, and `predict` imports this module.

        self._result_cache.evict_entries(set(self._cache_keys), _RESULT_DTYPE.itemsize)
        if self._image_cache:
            self._image_cache.evict_entries(self._images)
        start_indices = range(0, len(self._images), _CHUNK_SIZE)
        # Decoders warn about harmless header irregularities without identifying the file.
        with warnings.catch_warnings(action="ignore"):
            executor = ThreadPoolExecutor(cpu_count())
            try:
                completions = executor.map(self._scan_chunk, start_indices)
                for _ in track_progress(completions, "Reading images", len(start_indices)):
                    pass
            finally:
                executor.shutdown(cancel_futures=True)
        frames = np.array([image.frame for image in self._images], np.int64)
        file_hashes, patient_hashes = self._hashes
        return ImageScan(file_hashes, frames, self._fingerprints, patient_hashes, self._errors)

    def _scan_chunk(self, start_index: int) -> None:
        for index in range(start_index, min(start_index + _CHUNK_SIZE, len(self._images))):
            try:
                result = self._scan_image(self._images[index], self._cache_keys[index])
            except ImageError as error:
                self._errors[index] = error.cause
            else:
                self._hashes[:, index] = result["file"], result["patient"]
                self._fingerprints[index] = result["fingerprint"]

    def _scan_image(self, image: ImageRef, cache_key: str) -> np.void:
        if image.data:
            result = image.data.digest, 0, compute_fingerprint(image.data.image)
            return np.array([result], _RESULT_DTYPE)[0]
        decoded_image = None
        result_bytes = self._result_cache.read_entry(cache_key)
        if result_bytes is None:
            decoded_image = decode_image(image, MIN_DECODE_SIZE)
            patient_hash = decoded_image.info["patient_hash"]
            result = self._hash_file(image.path), patient_hash, compute_fingerprint(decoded_image)
            result_bytes = np.array(result, _RESULT_DTYPE).tobytes()
            self._result_cache.write_entry(cache_key, result_bytes)
        if self._image_cache:
            self._image_cache.cache_image(image, decoded_image)
        return np.frombuffer(result_bytes, _RESULT_DTYPE)[0]

    def _hash_file(self, path: str) -> int:
        if path not in self._file_hashes:  # Memoized, because a volume's frames are in one file.
            with open_image_file(path) as file:
                digest = hashlib.file_digest(file, "sha256").digest()
            self._file_hashes[path] = int.from_bytes(digest[:8])
        return self._file_hashes[path]
