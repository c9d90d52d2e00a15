"""Measure the recall, false positives and run time of near-duplicate detection.

python benchmarks/copy_search.py DATA_DIRECTORY        # every manifest.csv under the directory
python benchmarks/copy_search.py DATA_DIRECTORY --scale 50000 500000
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from medkco.cli.output import print_table
from medkco.data.audit.duplicates import find_duplicates, group_duplicates
from medkco.data.images.scan import ImageScan, scan_images
from medkco.data.samples.manifest import read_manifest

# The ranges of the scale factor and the JPEG quality, by distortion level.
DISTORTION_RANGES = {"moderate": ((0.6, 1.5), (60, 95)), "severe": ((0.4, 0.6), (30, 60))}
RESAMPLING_FILTERS = [
    Image.Resampling[name] for name in ("NEAREST", "BOX", "BILINEAR", "BICUBIC", "LANCZOS")
]


def write_near_duplicates(
    source_paths: list[str], distortion_level: str, output_directory: str, rng: np.random.Generator
) -> ImageScan:
    """Resize and recompress each image with random parameters.

    Args:
        source_paths: The original images.
        distortion_level: A key of `DISTORTION_RANGES`.
        output_directory: The directory for the JPEG files.
        rng: The random number generator.

    Returns:
        The scan of the written files, in the order of `source_paths`.
    """
    scale_range, quality_range = DISTORTION_RANGES[distortion_level]
    output_paths = [f"{output_directory}/{index}.jpg" for index in range(len(source_paths))]
    for source_path, output_path in zip(source_paths, output_paths, strict=True):
        with Image.open(source_path) as image:
            output_size = np.rint(np.array(image.size) * rng.uniform(*scale_range)).astype(int)
            resampling_filter = RESAMPLING_FILTERS[rng.integers(len(RESAMPLING_FILTERS))]
            resized_image = image.resize(tuple(output_size), resampling_filter)
        resized_image.save(output_path, quality=int(rng.integers(*quality_range)))
    return scan_images(pd.DataFrame({"image": output_paths, "frame": -1}))


def measure_detection(manifest: Path, sample_count: int, rng: np.random.Generator) -> list[object]:
    """Count the duplicates in a dataset, and match generated near-duplicates against it.

    Args:
        manifest: The dataset's manifest.
        sample_count: The maximum number of near-duplicates to generate per distortion level.
        rng: The random number generator.

    Returns:
        One row of the table that `main` prints.
    """
    rows = read_manifest(manifest)
    scan = scan_images(rows)
    first_indices = group_duplicates(scan)
    is_duplicate = first_indices != np.arange(len(rows))
    is_near_duplicate = scan.file_hashes != scan.file_hashes[first_indices]
    is_exact_duplicate = is_duplicate & ~is_near_duplicate
    is_cross_split = rows["split"].to_numpy() != rows["split"].to_numpy()[first_indices]
    table_row: list[object] = [f"{manifest.parent.parent.name}/{manifest.parent.name}", len(rows)]
    table_row += [
        int(mask.sum()) for mask in (is_exact_duplicate, is_near_duplicate, is_cross_split)
    ]
    false_match_count = 0
    for distortion_level in DISTORTION_RANGES:
        source_indices = rng.choice(len(rows), min(sample_count, len(rows)), replace=False)
        source_paths = list(rows["image"].iloc[source_indices])
        with tempfile.TemporaryDirectory() as output_directory:
            query_scan = write_near_duplicates(
                source_paths, distortion_level, output_directory, rng
            )
        match_indices = find_duplicates(query_scan.fingerprints, scan.fingerprints)
        has_match = match_indices >= 0
        is_correct = has_match & (first_indices[match_indices] == first_indices[source_indices])
        false_match_count += int((has_match & ~is_correct).sum())
        table_row.append(f"{is_correct.sum()}/{len(source_indices)}")
    return [*table_row, false_match_count]


def time_detection(
    manifest: Path, image_counts: list[int], sample_count: int, rng: np.random.Generator
) -> None:
    """Print the CPU time, peak memory and recall of `group_duplicates` for each image count.

    The images are those of `manifest`, generated near-duplicates of them, and interpolations of two
    thumbnails. These are closer to each other than real images, so the cost is overestimated.
    """
    rows = read_manifest(manifest)
    fingerprint_arrays, source_index_arrays = [scan_images(rows).fingerprints[:]], []
    for distortion_level in DISTORTION_RANGES:
        source_index_arrays.append(rng.choice(len(rows), min(sample_count, len(rows)), False))
        source_paths = list(rows["image"].iloc[source_index_arrays[-1]])
        with tempfile.TemporaryDirectory() as output_directory:
            scan = write_near_duplicates(source_paths, distortion_level, output_directory, rng)
        fingerprint_arrays.append(scan.fingerprints[:])
    real_fingerprints = np.concatenate(fingerprint_arrays)
    source_indices = np.concatenate(source_index_arrays)

    for image_count in sorted(max(count, len(real_fingerprints)) for count in image_counts):
        fingerprints = np.zeros(image_count, real_fingerprints.dtype)
        for chunk in np.array_split(fingerprints, image_count // 1000 + 1):
            pair_indices = rng.integers(len(rows), size=(2, len(chunk)))
            first_thumbnails, second_thumbnails = real_fingerprints["thumbnail"][pair_indices]
            weights = rng.uniform(0.3, 0.7, (len(chunk), 1, 1))
            chunk["thumbnail"] = weights * first_thumbnails + (1 - weights) * second_thumbnails
        fingerprints[: len(real_fingerprints)] = real_fingerprints
        file_hashes = np.arange(1, image_count + 1, dtype=np.uint64)
        scan = ImageScan(
            file_hashes, np.full(image_count, -1), fingerprints, np.zeros_like(file_hashes), {}
        )
        start_time = time.process_time()
        first_indices = group_duplicates(scan)
        cpu_seconds = time.process_time() - start_time
        is_found = (
            first_indices[len(rows) : len(real_fingerprints)] == first_indices[source_indices]
        )
        peak_memory_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{manifest}: {image_count:,} images, {cpu_seconds:.1f} CPU s, peak "
            f"{peak_memory_gb:.2f} GB, {is_found.sum()}/{len(is_found)} near-duplicates found"
        )


def main() -> None:
    """Print the detection results, or with `--scale` the run time, for each manifest."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument(
        "--copies",
        dest="sample_count",
        type=int,
        default=500,
        help="number of near-duplicates to generate per dataset and distortion level",
    )
    parser.add_argument(
        "--scale",
        dest="image_counts",
        type=int,
        nargs="+",
        help="image counts to time",
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["MEDKCO_CACHE_GB"] = "0"
    rng = np.random.default_rng(options.seed)
    manifests = sorted(options.data_directory.rglob("manifest.csv"))
    if options.image_counts:
        for manifest in manifests:
            time_detection(manifest, options.image_counts, options.sample_count, rng)
    else:
        header = ["dataset", "images", "exact duplicates", "near-duplicates", "across splits"]
        print_table(
            [*header, *DISTORTION_RANGES, "false matches"],
            [measure_detection(manifest, options.sample_count, rng) for manifest in manifests],
        )


if __name__ == "__main__":
    main()
