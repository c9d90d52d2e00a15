"""A size-limited key-value cache on disk, shared by the processes of one user.

The cache uses no locks. Each entry is one file, which is written by an atomic rename and
verified by a checksum when it is read. Every file system error is treated as a cache miss.
"""

import hashlib
import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

import platformdirs

from medkco.errors import InputError
from medkco.files import StrPath

_DEFAULT_CAPACITY_GB = 20
_BLOCK_SIZE = 4096
_CHECKSUM_SIZE = 4
# Disk space that the cache does not use, so that checkpoints can still be written.
_MIN_FREE_BYTES = 2 * 10**9


class DiskCache:
    """One namespace of the cache in `MEDKCO_CACHE_DIR`.

    Args:
        namespace: The name of the subdirectory that contains the entries.
        capacity_fraction: The fraction of `MEDKCO_CACHE_GB` that the namespace may use.

    Raises:
        InputError: If `MEDKCO_CACHE_GB` is not a finite, non-negative number.
    """

    def __init__(self, namespace: str, capacity_fraction: float) -> None:
        cache_root = os.environ.get("MEDKCO_CACHE_DIR") or platformdirs.user_cache_dir("medkco")
        self._directory = Path(cache_root).expanduser().absolute() / namespace
        self._max_block_count = int(_read_capacity_bytes() * capacity_fraction) // _BLOCK_SIZE
        # The size of this file is the used block count, so an append is a lock-free increment.
        self._counter_path = self._directory / "tally"

    def read_entry(self, key: str) -> bytes | None:
        """Return the content for `key`, or None on a miss. A corrupt entry is deleted."""
        if not self._max_block_count:
            return None
        try:
            with open(self._get_entry_path(key), "rb", buffering=0) as file:  # noqa: PTH123
                entry = file.readall()
        except OSError:
            return None
        content = entry[_CHECKSUM_SIZE:]
        if entry[:_CHECKSUM_SIZE] == _compute_checksum(content):
            return content
        with suppress(OSError):
            Path(self._get_entry_path(key)).unlink()
        return None

    def write_entry(self, key: str, content: bytes) -> None:
        """Store `content` under `key`, unless the cache is full.

        No entry is evicted: that would thrash on a data set that is larger than the cache.
        """
        if not self.has_capacity(len(content)):
            return
        entry_path = Path(self._get_entry_path(key))
        with suppress(OSError):
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry_path.parent.mkdir(mode=0o700, exist_ok=True)
            with self._counter_path.open("ab") as counter_file:
                counter_file.write(bytes(_count_blocks(len(content))))
            descriptor, temporary_path = tempfile.mkstemp(dir=entry_path.parent)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(_compute_checksum(content) + content)
                Path(temporary_path).replace(entry_path)
            except OSError:
                Path(temporary_path).unlink()

    def has_entry(self, key: str) -> bool:
        """Return True if `key` has a readable entry. The checksum is not verified."""
        return bool(self._max_block_count) and os.access(self._get_entry_path(key), os.R_OK)

    def has_capacity(self, content_size: int) -> bool:
        """Return True if the size limit and the free disk space allow `content_size` more bytes."""
        return self.count_free_entries(content_size) > 0

    def count_free_entries(self, content_size: int) -> int:
        """Return how many more entries of `content_size` bytes the limit and the disk allow."""
        block_count = self._max_block_count - self._read_used_block_count()
        with suppress(OSError):
            free_bytes = shutil.disk_usage(self._directory).free - _MIN_FREE_BYTES
            block_count = min(block_count, free_bytes // _BLOCK_SIZE)
        return max(0, block_count) // _count_blocks(content_size)

    def evict_entries(
        self, required_keys: Collection[str], max_content_size: int, spare_size: int = 0
    ) -> None:
        """Evict the oldest entries of other keys until all required entries fit.

        Args:
            required_keys: The keys that are about to be used, whether cached or not.
            max_content_size: The upper bound on the content size of one entry, in bytes.
            spare_size: The number of further bytes to free, for entries whose keys are unknown.
        """
        if not self._max_block_count:
            return
        miss_count = sum(not self.has_entry(key) for key in required_keys)
        new_block_count = _count_blocks(max_content_size) * miss_count + spare_size // _BLOCK_SIZE
        if self._read_used_block_count() + new_block_count <= self._max_block_count:
            return
        with suppress(OSError):
            entries = sorted(
                (
                    path.name in required_keys,
                    stat_result.st_mtime,
                    _count_blocks(stat_result.st_size - _CHECKSUM_SIZE),
                    path,
                )
                for path in self._directory.glob("[0-9a-f][0-9a-f]/*")
                for stat_result in [path.stat()]
            )
            used_block_count = sum(block_count for _, _, block_count, _ in entries)
            for is_required, _, block_count, path in entries:
                # A required entry is evicted only if the size limit has been lowered.
                reserved_block_count = 0 if is_required else new_block_count
                if used_block_count + reserved_block_count <= self._max_block_count:
                    break
                path.unlink(missing_ok=True)
                used_block_count -= block_count
            self._counter_path.write_bytes(bytes(used_block_count))

    def _get_entry_path(self, key: str) -> str:
        # Constructing a `Path` takes longer than reading a small entry.
        return f"{self._directory}/{key[:2]}/{key}"

    def _read_used_block_count(self) -> int:
        try:
            return self._counter_path.stat().st_size
        except OSError:
            return 0


def open_tensor_cache() -> DiskCache:
    """Return the namespace that resized images and encoder features share."""
    return DiskCache("pixels", capacity_fraction=0.9)


def compute_file_key(path: StrPath, *parameters: object) -> str:
    """Compute the cache key of a result that is derived from a file.

    Args:
        path: The file. The key changes when the file is modified or replaced.
        *parameters: Every other value on which the result depends.

    Returns:
        A digest of 32 hexadecimal digits.
    """
    try:
        stat_result = os.stat(path)  # noqa: PTH116 (constructing a Path is slower than the call)
        # ctime detects replacement by a file with the same size and mtime.
        file_state = (
            stat_result.st_size,
            stat_result.st_mtime_ns,
            stat_result.st_ctime_ns,
            stat_result.st_ino,
        )
    except (OSError, ValueError):
        file_state = None  # The caller's read of the file will fail and report the cause.
    return compute_key(os.fspath(path), file_state, *map(str, parameters))


def compute_open_file_key(file: BufferedReader) -> str:
    """Return the `compute_file_key` of `file`, which must be at position 0, and its first bytes.

    The bytes reveal a rewrite that is too soon for the resolution of the file's timestamps.
    """
    return compute_file_key(file.name, zlib.crc32(file.peek()))


def compute_key(*values: object) -> str:
    """Return a cache key of 32 hexadecimal digits for `values`, whose `repr` must be complete."""
    return hashlib.blake2b(ascii(values).encode(), digest_size=16).hexdigest()


def _read_capacity_bytes() -> float:
    capacity_gb = os.environ.get("MEDKCO_CACHE_GB") or _DEFAULT_CAPACITY_GB
    with suppress(ValueError):
        if 0 <= float(capacity_gb) < math.inf:
            return float(capacity_gb) * 10**9
    raise InputError(
        f"MEDKCO_CACHE_GB must be a non-negative number of gigabytes, got '{capacity_gb}'."
    )


def _count_blocks(content_size: int) -> int:
    return math.ceil((content_size + _CHECKSUM_SIZE) / _BLOCK_SIZE)


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_SIZE)
