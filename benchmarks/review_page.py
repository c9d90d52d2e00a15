"""Run `evaluate --report` on generated images, and print the size of the page.

python benchmarks/review_page.py MODEL OUT

The images have pixel noise, so that they compress worse than real ones. Their labels are random,
so that every class has more errors than the page can hold. Each caption contains HTML.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import medkco

CLASSES = ["normal", "glaucoma", "cataract", "drusen", "myopia", "diabetic retinopathy"]
CAPTION = '<b>Cup-to-disc ratio < 0.3</b> & "clear" media. <script>alert(1)</script> ' * 10
IMAGE_SIZE = 224


def write_rows(directory, row_count):
    """Write `row_count` distinct images to `directory`, and return their manifest rows."""
    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 56, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    paths = [directory / f"{index}.jpg" for index in range(row_count)]
    for path in paths:
        pattern = Image.fromarray(rng.integers(0, 200, (12, 12, 3), np.uint8))
        pixels = np.asarray(pattern.resize(noise.shape[:2], Image.Resampling.BILINEAR)) + noise
        Image.fromarray(pixels).save(path)
    return pd.DataFrame(
        {
            "image": map(str, paths),
            "labels": rng.choice(CLASSES, row_count),
            "caption": CAPTION,
            "patient": np.arange(row_count) // 2,
            "source": "generated",
            "site": rng.choice(["north", "south", "east"], row_count),
        }
    )


def main():
    """Write the images and the page, and print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument("--rows", dest="row_count", type=int, default=20_000)
    options = parser.parse_args()
    rows = write_rows(options.output_directory / "images", options.row_count)
    page_path = options.output_directory / "review.html"
    start_time = time.process_time()
    evaluation = medkco.evaluate(options.model, rows, by=["site"], report=page_path)
    page = page_path.read_bytes()
    print(
        f"{evaluation.images:,} rows, {page.count(b'<img '):,} thumbnails, "
        f"{len(page) / 1e6:.1f} MB, {time.process_time() - start_time:.0f} s of CPU time"
    )


if __name__ == "__main__":
    main()
