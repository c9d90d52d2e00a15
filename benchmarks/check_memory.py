"""Peak memory and CPU time of `medkco check --json` on a large generated manifest.

    python benchmarks/check_memory.py --rows 1000000 --images 1000
    python benchmarks/check_memory.py --rows 1000000 --images 1000000

With fewer images than rows, nearly every row is reported as a duplicate, and every training row
also as a leak. Each image is a file of 1 kB. The image cache is disabled. Requires Linux.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

LABELS = ("normal", "drusen", "glaucoma", "cataract;drusen")
SPLITS = ("train",) * 7 + ("val", "test", "test")


def write_dataset(directory, row_count, image_count):
    """Write unique random images, and a manifest with two rows per patient. Return its path."""
    rng = np.random.default_rng(0)
    image_paths = [f"images/{index // 1000:04}/{index:08}.pgm" for index in range(image_count)]
    for image_path in image_paths:
        (directory / image_path).parent.mkdir(parents=True, exist_ok=True)
        # Like real images, these vary mostly in their lowest frequencies.
        image = Image.fromarray(rng.integers(256, size=(3, 3), dtype=np.uint8))
        image.resize((32, 32), Image.Resampling.BILINEAR).save(directory / image_path)
    with (directory / "manifest.csv").open("w") as file:
        file.write("image,labels,patient,split\n")
        for index in range(row_count):
            patient = index // 2
            split = SPLITS[patient * 10 * 2 // row_count]
            file.write(
                f"{image_paths[index % image_count]},{LABELS[index % 4]},P{patient},{split}\n"
            )
    return directory / "manifest.csv"


def main():
    """Generate the data set, run `check` in a new process, and print its resource usage."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--images", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        manifest = write_dataset(Path(directory), options.rows, options.images)
        command = [sys.executable, "-m", "medkco", "check", manifest, "--modality", "cfp", "--json"]
        environment = os.environ | {"MEDKCO_CACHE_GB": "0"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            problem_count = sum(b'"kind"' in line for line in process.stdout)
    if process.returncode != (2 if options.images < options.rows else 0):
        sys.exit(f"check exited with status {process.returncode}.")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{options.rows:,} rows, {options.images:,} images, {problem_count:,} problems: "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, {usage.ru_utime + usage.ru_stime:.0f} CPU seconds"
    )


if __name__ == "__main__":
    main()
