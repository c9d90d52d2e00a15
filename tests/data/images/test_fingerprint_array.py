"""Tests of `FingerprintArray` against a NumPy array."""

import numpy as np
import pytest

from medkco.data.images import fingerprint_array
from medkco.data.images.fingerprint import FINGERPRINT_DTYPE


@pytest.mark.parametrize("max_memory_bytes", [10**6, 1], ids=["memory", "file"])
def test_selections_equal_those_of_numpy(monkeypatch, max_memory_bytes):
    monkeypatch.setattr(fingerprint_array, "_MAX_MEMORY_BYTES", max_memory_bytes)
    rng = np.random.default_rng(0)
    expected = np.frombuffer(rng.bytes(9 * FINGERPRINT_DTYPE.itemsize), FINGERPRINT_DTYPE).copy()
    expected[[3, 8]] = np.zeros(1, FINGERPRINT_DTYPE)
    array = fingerprint_array.FingerprintArray(9)
    for index in (7, 0, 5, 1, 2, 6, 4):
        array[index] = expected[index]
    indices = rng.integers(9, size=30)
    assert np.array_equal(array, expected)
    assert np.array_equal(array.select_rows(indices)[indices], expected[indices][indices])
    assert len(array[:0]) == 0


def test_content_ids_follow_selections_and_writes():
    rng = np.random.default_rng(0)
    first, second = np.frombuffer(rng.bytes(2 * FINGERPRINT_DTYPE.itemsize), FINGERPRINT_DTYPE)
    array = fingerprint_array.FingerprintArray(4)
    array[0], array[1], array[2] = first, second, first
    view = array.select_rows([3, 2, 1, 0])
    for fingerprints in (view, view[:]):
        blank_id, first_id, second_id, copy_id = fingerprint_array.compute_content_ids(fingerprints)
        assert blank_id == -1 < first_id == copy_id != second_id
    array[3] = second
    content_ids = fingerprint_array.compute_content_ids(view)
    assert content_ids[0] == content_ids[2] >= 0
