"""Tests of image scanning and its error reports."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sample_images import make_similar_image, save_dicom

from medkco.data.images.cache import ImageCache
from medkco.data.images.scan import check_images_readable, scan_images
from medkco.errors import InputError
from medkco.knowledge.pack import ImageSettings


def make_rows(directory, file_names, frames=-1):
    table = pd.DataFrame({"image": [str(directory / name) for name in file_names], "frame": frames})
    return table.assign(manifest="manifest.csv", row=table.index + 2)


def test_error_lists_all_unreadable_images(tmp_path):
    make_similar_image(0).save(tmp_path / "valid.png")
    table = make_rows(tmp_path, ["valid.png", *(f"{index}.png" for index in range(40))])
    with pytest.raises(InputError) as exception_info:
        check_images_readable(table, scan_images(table), "Fix them.")
    lines = str(exception_info.value).splitlines()
    assert lines[0] == "40 of 41 images cannot be read:"
    assert lines[40:] == [
        f"  - manifest.csv, row 42 ({tmp_path / '39.png'}): no such file",
        "Fix them.",
    ]


def test_select_rows_reindexes_errors(tmp_path):
    make_similar_image(0).save(tmp_path / "valid.png")
    scan = scan_images(make_rows(tmp_path, ["missing.png", "valid.png", "missing.png"]))
    assert list(scan.errors) == [0, 2]
    assert list(scan.select_rows([1, 2]).errors) == [1]
    assert list(scan.select_rows([False, True, False]).errors) == []
    assert len(scan.select_rows([])) == 0


def test_digests_depend_only_on_content_and_frame(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKCO_CACHE_GB", "0.000001")
    make_similar_image(0).resize((1200, 1200)).save(tmp_path / "a.jpg")
    make_similar_image(1).save(tmp_path / "b.jpg")
    shutil.copy(tmp_path / "a.jpg", tmp_path / "renamed")
    save_dicom(tmp_path / "volume", np.zeros((2, 8, 8), np.uint8))
    table = make_rows(
        tmp_path, ["a.jpg", "renamed", "b.jpg", "volume", "volume"], [-1, 0, -1, 0, 1]
    )
    uncached_scan, cached_scan = (
        scan_images(table),
        scan_images(table, ImageCache(ImageSettings(size=800))),
    )
    assert pd.factorize(uncached_scan.digests)[0].tolist() == [0, 0, 1, 2, 3]
    assert np.array_equal(uncached_scan.digests, cached_scan.digests)
    assert np.array_equal(uncached_scan.fingerprints, cached_scan.fingerprints)


def test_scans_empty_table(tmp_path):
    assert len(scan_images(make_rows(tmp_path, []))) == 0
