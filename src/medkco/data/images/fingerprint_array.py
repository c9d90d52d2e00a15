"""An array of fingerprints whose memory use does not depend on their count."""

import copy
import hashlib
import threading
import weakref
from collections.abc import Callable
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from medkco.data.images.fingerprint import FINGERPRINT_DTYPE, is_blank

_MAX_MEMORY_BYTES = 64 * 2**20
_ITEM_SIZE = FINGERPRINT_DTYPE.itemsize
_CHUNK_SIZE = 1024


class _FingerprintFile:
    """Thread-safe storage in memory or, if it is large, in an unnamed temporary file.

    A memory map would be simpler, but its pages count as resident memory once they are read.
    """

    def __init__(self, item_count: int) -> None:
        self._file = SpooledTemporaryFile(_MAX_MEMORY_BYTES, buffering=0)  # noqa: SIM115
        self._file.truncate(item_count * _ITEM_SIZE)
        self._item_count = item_count
        self._content_ids: NDArray[np.intp] | None = None
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write_item(self, index: int, fingerprint: np.ndarray | np.void) -> None:
        with self._lock:
            self._file.seek(index * _ITEM_SIZE)
            self._file.write(fingerprint.tobytes())
            self._content_ids = None

    def read_items(self, indices: np.ndarray) -> np.ndarray:
        unique_indices, inverse_indices = np.unique(indices, return_inverse=True)
        items = np.zeros(len(unique_indices), FINGERPRINT_DTYPE)
        buffer = items.view(np.uint8).data
        # Each run of consecutive indices takes one read.
        run_starts = np.flatnonzero(np.diff(unique_indices, prepend=-2) > 1)
        buffer_ranges = pairwise((np.append(run_starts, len(items)) * _ITEM_SIZE).tolist())
        file_offsets = (unique_indices[run_starts] * _ITEM_SIZE).tolist()
        with self._lock:
            for offset, (start, end) in zip(file_offsets, buffer_ranges, strict=True):
                self._file.seek(offset)
                self._file.readinto(buffer[start:end])
        return items if np.array_equal(unique_indices, indices) else items[inverse_indices]

    def get_content_ids(self) -> NDArray[np.intp]:
        """Return `compute_content_ids` of all items, which the selections share."""
        if self._content_ids is None:
            self._content_ids = _factorize_items(self.read_items, self._item_count)
        return self._content_ids


class FingerprintArray:
    """A one-dimensional array of `FINGERPRINT_DTYPE`, whose selections share their storage.

    Indexing with a slice, indices or a mask loads those items as a NumPy array, and `np.asarray`
    loads all of them.

    Args:
        item_count: The length. All items are initially zero.
    """

    def __init__(self, item_count: int) -> None:
        self._file = _FingerprintFile(item_count)
        self._storage_indices = np.arange(item_count)

    def __len__(self) -> int:
        return len(self._storage_indices)

    def __getitem__(self, selection: slice | np.ndarray) -> np.ndarray:
        return self._file.read_items(self._storage_indices[selection])

    def __setitem__(self, index: int, fingerprint: np.ndarray | np.void) -> None:
        self._file.write_item(int(self._storage_indices[index]), fingerprint)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def select_rows(self, indices: ArrayLike) -> Self:
        """Return a view of the items at `indices`, without loading them."""
        view = copy.copy(self)
        view._storage_indices = self._storage_indices[np.asarray(indices)]
        return view

    def get_content_ids(self) -> NDArray[np.intp]:
        """Return the result of `compute_content_ids`. Each stored item is hashed only once."""
        return self._file.get_content_ids()[self._storage_indices]


type Fingerprints = np.ndarray | FingerprintArray
"""Fingerprints of shape (image count,), to be loaded in chunks by indexing."""


def compute_content_ids(fingerprints: Fingerprints) -> NDArray[np.intp]:
    """Return one id per fingerprint: -1 if it is blank, and otherwise equal for equal content."""
    if isinstance(fingerprints, FingerprintArray):
        return fingerprints.get_content_ids()
    return _factorize_items(fingerprints.__getitem__, len(fingerprints))


def _factorize_items(
    read_items: Callable[[np.ndarray], np.ndarray], item_count: int
) -> NDArray[np.intp]:
    digests, is_blank_item = np.empty(item_count, "S16"), np.empty(item_count, bool)
    for start in range(0, item_count, _CHUNK_SIZE):
        indices = np.arange(start, min(start + _CHUNK_SIZE, item_count))
        chunk = read_items(indices)
        items = np.ascontiguousarray(chunk).view(np.uint8).reshape(len(chunk), -1)
        digests[indices] = [hashlib.blake2b(item, digest_size=16).digest() for item in items]
        is_blank_item[indices] = is_blank(chunk)
    return np.where(is_blank_item, -1, np.unique(digests, return_inverse=True)[1])
