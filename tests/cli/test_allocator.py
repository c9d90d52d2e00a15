import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from medkco.cli import allocator

MEASUREMENT_SCRIPT = """
import runpy, sys
allocator = runpy.run_path(sys.argv[1])
def count_resident_pages(): return int(open("/proc/self/statm").read().split()[1])
initial_page_count = count_resident_pages()
with allocator["retain_freed_memory"]():
    bytearray(b"x") * 2**27
    print(count_resident_pages() - initial_page_count)
bytearray(b"x") * 2**27
print(count_resident_pages() - initial_page_count)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is configured")
def test_freed_memory_is_retained_and_then_released():
    import resource

    page_counts = subprocess.check_output(
        [sys.executable, "-c", MEASUREMENT_SCRIPT, allocator.__file__]
    ).split()
    retained_fraction, remaining_fraction = (
        int(page_count) * resource.getpagesize() / 2**27 for page_count in page_counts
    )
    assert (retained_fraction, remaining_fraction) == pytest.approx((1, 0), abs=0.1)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="requires huge pages"
)
@pytest.mark.parametrize(
    ("environment", "expected"), [({}, "1"), ({"THP_MEM_ALLOC_ENABLE": "0"}, "0")]
)
def test_huge_pages_are_requested_unless_the_user_disables_them(environment, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment)
        allocator.enable_huge_pages()
    assert environment == {"THP_MEM_ALLOC_ENABLE": expected}
