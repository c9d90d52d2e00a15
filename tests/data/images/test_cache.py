"""Tests of the disk cache of resized images and scan results."""

import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sample_images import make_similar_image

from medkco.data.images import disk_cache, reading
from medkco.data.images.cache import ImageCache
from medkco.data.images.reading import load_pixels
from medkco.data.images.scan import scan_images
from medkco.errors import InputError
from medkco.knowledge.pack import ImageSettings

SETTINGS = ImageSettings(size=64)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKCO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "_MIN_FREE_BYTES", 0)
    return tmp_path / "cache"


@pytest.fixture
def image_paths(tmp_path):
    image_paths = [str(tmp_path / f"{seed}.bmp") for seed in range(20)]
    for seed, path in enumerate(image_paths):
        make_similar_image(seed, 48).save(path)
    return image_paths


@pytest.fixture
def decoded_paths(monkeypatch):
    """A list to which each call of `decode_raster` appends its file path."""
    recorded_paths, decode_raster = [], reading.decode_raster

    def record_and_decode(file, *arguments):
        recorded_paths.append(file.name)
        return decode_raster(file, *arguments)

    monkeypatch.setattr(reading, "decode_raster", record_and_decode)
    return recorded_paths


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def make_rows(image_paths):
    return pd.DataFrame({"image": image_paths, "frame": -1})


def matches_uncached_pixels(cache, path):
    return np.array_equal(cache.load_pixels(path), load_pixels(path, cache.settings))


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_decodes_image_once(image_paths, decoded_paths, mode):
    make_similar_image(0).convert(mode).save(image_paths[0])
    expected = load_pixels(image_paths[0], SETTINGS)
    for _ in range(3):
        pixels = pickle.loads(pickle.dumps(ImageCache(SETTINGS))).load_pixels(image_paths[0])
        assert np.array_equal(pixels, expected)
        assert pixels.flags.writeable
    assert len(decoded_paths) == 2


@pytest.mark.parametrize("size", [64, 700])
def test_scan_caches_same_pixels_as_load_pixels(tmp_path, decoded_paths, size):
    path = str(tmp_path / "large.jpg")
    make_similar_image(0).resize((1300, 1100)).save(path)
    cache = ImageCache(ImageSettings(size=size))
    scan_images(make_rows([path]), cache)
    decoded_paths.clear()
    assert matches_uncached_pixels(cache, path)
    assert len(decoded_paths) == 1


def test_second_scan_uses_cached_results(image_paths, decoded_paths):
    first_scan, second_scan = (
        scan_images(make_rows(image_paths * 2), ImageCache(SETTINGS)) for _ in range(2)
    )
    assert sorted(decoded_paths) == sorted(image_paths)
    assert np.array_equal(first_scan.fingerprints, second_scan.fingerprints)


def test_cache_key_includes_image_settings(image_paths):
    Image.new("L", (40, 20), 99).save(image_paths[0])
    for settings in (SETTINGS, ImageSettings(size=64, fit="stretch"), ImageSettings(size=32)):
        assert matches_uncached_pixels(ImageCache(settings), image_paths[0])


def test_detects_replaced_file_with_same_size_and_mtime(image_paths):
    cache, original_stat = ImageCache(SETTINGS), Path(image_paths[0]).stat()
    cache.load_pixels(image_paths[0])
    Path(image_paths[1]).replace(image_paths[0])
    os.utime(image_paths[0], ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert matches_uncached_pixels(cache, image_paths[0])


@pytest.mark.parametrize(
    "corrupt_entry",
    [lambda content: content[:-9], lambda content: b"", lambda content: content[:-1] + b"?"],
)
def test_replaces_corrupt_entry(image_paths, cache_directory, decoded_paths, corrupt_entry):
    cache = ImageCache(SETTINGS)
    expected = cache.load_pixels(image_paths[0])
    for entry_path in list_files(cache_directory):
        entry_path.write_bytes(corrupt_entry(entry_path.read_bytes()))
    assert all(np.array_equal(cache.load_pixels(image_paths[0]), expected) for _ in range(2))
    assert len(decoded_paths) == 2


def test_full_cache_evicts_entries_only_for_another_dataset(
    image_paths, cache_directory, decoded_paths, monkeypatch
):
    monkeypatch.setenv("MEDKCO_CACHE_GB", "0.0001")  # Five entries of four blocks.
    cache = ImageCache(SETTINGS)
    for _ in range(3):
        cache.evict_entries(image_paths[:15])
        decoded_paths.clear()
        for path in image_paths[:15]:
            cache.load_pixels(path)
    assert decoded_paths == image_paths[5:15]

    scan_images(make_rows(image_paths[15:]), cache)
    decoded_paths.clear()
    for path in image_paths[15:]:
        cache.load_pixels(path)
    assert decoded_paths == []
    assert sum(path.stat().st_size for path in list_files(cache_directory)) <= 100_000


def test_zero_capacity_disables_cache(image_paths, cache_directory, monkeypatch):
    monkeypatch.setenv("MEDKCO_CACHE_GB", "0")
    scan_images(make_rows(image_paths), ImageCache(SETTINGS))
    assert matches_uncached_pixels(ImageCache(SETTINGS), image_paths[0])
    assert not cache_directory.exists()


def test_disabled_cache_reports_earlier_entries_as_missing(monkeypatch):
    key = disk_cache.compute_key("input")
    disk_cache.open_tensor_cache().write_entry(key, b"content")
    assert disk_cache.open_tensor_cache().has_entry(key)
    monkeypatch.setenv("MEDKCO_CACHE_GB", "0")
    assert not disk_cache.open_tensor_cache().has_entry(key)


def test_rejects_invalid_capacity(monkeypatch):
    monkeypatch.setenv("MEDKCO_CACHE_GB", "20GB")
    with pytest.raises(InputError, match="MEDKCO_CACHE_GB"):
        ImageCache(SETTINGS)


def test_cache_directories_have_owner_only_permissions(image_paths, cache_directory):
    scan_images(make_rows(image_paths), ImageCache(SETTINGS))
    assert {path.stat().st_mode & 0o777 for path in cache_directory.iterdir()} == {0o700}


def test_failed_write_removes_temporary_file(image_paths, cache_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", raise_disk_full)
    assert matches_uncached_pixels(ImageCache(SETTINGS), image_paths[0])
    assert [path.name for path in list_files(cache_directory)] == ["tally"]


def test_skips_write_when_free_disk_space_is_low(image_paths, cache_directory, monkeypatch):
    cache = ImageCache(SETTINGS)
    cache.load_pixels(image_paths[0])
    initial_files = list_files(cache_directory)
    monkeypatch.setattr(disk_cache, "_MIN_FREE_BYTES", 10**18)
    assert matches_uncached_pixels(cache, image_paths[1])
    assert list_files(cache_directory) == initial_files


def test_invalid_cache_directory_disables_cache(image_paths, cache_directory):
    cache_directory.touch()
    assert not scan_images(make_rows(image_paths), ImageCache(SETTINGS)).errors
    assert matches_uncached_pixels(ImageCache(SETTINGS), image_paths[0])


def test_tolerates_concurrent_reads_writes_and_deletion(image_paths, cache_directory):
    def read_and_delete_cache(task_index):
        if task_index % 3 == 2:
            shutil.rmtree(cache_directory, ignore_errors=True)
        return all(matches_uncached_pixels(ImageCache(SETTINGS), path) for path in image_paths)

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(read_and_delete_cache, range(12)))
