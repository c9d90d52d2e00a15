"""Tuning of memory allocation, in the `medkco` process only.

By default glibc returns each large tensor to the operating system, so every step incurs page
faults. The previous parameters cannot be read back, so library calls never change them.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_RETAIN_PARAMETERS = {_M_TRIM_THRESHOLD: -1, _M_MMAP_MAX: 0}
# Setting a threshold disables its dynamic adjustment. These are the maxima that it would reach.
_RELEASE_PARAMETERS = {
    _M_TRIM_THRESHOLD: 64 * 2**20,
    _M_MMAP_THRESHOLD: 32 * 2**20,
    _M_MMAP_MAX: 65_536,
}


def enable_huge_pages() -> None:
    """Make PyTorch request 2 MiB pages for large tensors, if Linux offers them.

    One page fault then replaces 512. PyTorch reads the variable at its first allocation.
    """
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process until the block ends. Without glibc, do nothing."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    glibc = ctypes.CDLL(None)
    for parameter, value in _RETAIN_PARAMETERS.items():
        glibc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in _RELEASE_PARAMETERS.items():
            glibc.mallopt(parameter, value)
        glibc.malloc_trim(0)
