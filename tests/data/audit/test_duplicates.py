"""Tests of duplicate and near-duplicate image detection."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sample_images import make_similar_image, save_dicom

from medkco.data.audit import duplicates
from medkco.data.audit.duplicates import find_duplicates, group_duplicates
from medkco.data.images.fingerprint import FINGERPRINT_DTYPE
from medkco.data.images.scan import scan_images
from medkco.data.samples.manifest import read_manifest


def scan_paths(paths, frames=-1):
    return scan_images(pd.DataFrame({"image": list(map(str, paths)), "frame": frames}))


def save_images(directory, images, suffix="png"):
    paths = [directory / f"{index}.{suffix}" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    return paths


@given(st.integers(0, 1000), st.integers(100, 400), st.integers(60, 95))
def test_groups_resized_duplicate_but_not_similar_image(tmp_path_factory, seed, size, quality):
    directory = tmp_path_factory.mktemp("duplicates")
    paths = save_images(directory, [make_similar_image(seed + 1), make_similar_image(seed)])
    make_similar_image(seed).resize((size, size)).save(directory / "duplicate.jpg", quality=quality)
    assert group_duplicates(
        scan_paths([*paths, directory / "duplicate.jpg", paths[0]])
    ).tolist() == [0, 1, 1, 0]


def test_does_not_group_similar_images_of_different_sizes(tmp_path):
    images = [make_similar_image(seed).resize((100 + seed, 100 + seed)) for seed in range(100)]
    assert group_duplicates(scan_paths(save_images(tmp_path, images, "jpg"))).tolist() == list(
        range(100)
    )


def test_does_not_group_images_that_differ_by_one_lesion(tmp_path):
    lesion_image = make_similar_image(0)
    ImageDraw.Draw(lesion_image).ellipse((20, 76, 28, 84), fill=(240, 200, 90))
    paths = save_images(
        tmp_path, [make_similar_image(0), lesion_image, lesion_image.resize((200, 200))]
    )
    assert group_duplicates(scan_paths(paths)).tolist() == [0, 1, 1]


def test_does_not_group_images_with_independent_noise(tmp_path):
    noise = np.random.default_rng(0).normal(0, 6, (10, 160, 160, 1))
    noisy_images = (np.asarray(make_similar_image(0)) + noise).clip(0, 255).astype(np.uint8)
    paths = save_images(tmp_path, [Image.fromarray(pixels) for pixels in noisy_images])
    assert group_duplicates(scan_paths(paths)).tolist() == list(range(10))


def test_merges_many_duplicates_into_one_group(tmp_path):
    images = [make_similar_image(0).resize((size, size)) for size in range(120, 150)]
    assert group_duplicates(scan_paths(save_images(tmp_path, images))).tolist() == [0] * 30


def test_does_not_match_blank_or_unreadable_images_by_fingerprint(tmp_path):
    paths = save_images(tmp_path, [Image.new("L", (size, size), 7) for size in (20, 30, 20)])
    scan = scan_paths([*paths, tmp_path / "missing-1", tmp_path / "missing-2"])
    assert group_duplicates(scan).tolist() == [0, 1, 0, 3, 4]
    assert find_duplicates(scan.fingerprints, scan.fingerprints[:2]).tolist() == [-1] * 5


def test_does_not_group_different_frames_of_one_file(tmp_path):
    gray_images = [make_similar_image(seed).convert("L") for seed in (0, 0, 1)]
    volume_path = save_dicom(tmp_path / "volume", np.stack(gray_images))
    scan = scan_paths([volume_path] * 4 + save_images(tmp_path, gray_images[2:]), [0, 1, 2, 1, -1])
    assert group_duplicates(scan).tolist() == [0, 1, 2, 1, 2]


def test_groups_empty_scan():
    assert group_duplicates(scan_paths([])).tolist() == []


def test_finds_duplicates_of_real_fundus_photographs(shared_data, tmp_path):
    rows = read_manifest(shared_data / "cfp/odir200x3/manifest.csv")
    original_scan = scan_images(rows)
    resized_images = [Image.open(path).resize((150, 150)) for path in rows["image"][:50]]
    duplicate_scan = scan_paths(save_images(tmp_path, resized_images, "jpg"))
    assert find_duplicates(
        duplicate_scan.fingerprints, original_scan.fingerprints
    ).tolist() == list(range(50))
    assert group_duplicates(original_scan).tolist() == list(range(len(rows)))


def test_pruned_search_of_large_sets_finds_every_near_duplicate(monkeypatch):
    monkeypatch.setattr(duplicates, "_MAX_EXACT_SEARCH_IMAGE_COUNT", 0)
    rng = np.random.default_rng(0)
    references = np.zeros(2000, FINGERPRINT_DTYPE)
    references["thumbnail"] = rng.integers(100, 160, references["thumbnail"].shape)
    queries = references[::20].copy()
    queries["encoding"] = 1
    queries["thumbnail"] = queries["thumbnail"] + rng.integers(-3, 6, queries["thumbnail"].shape)
    assert find_duplicates(queries, references).tolist() == list(range(0, 2000, 20))
