"""Check that volume embeddings are independent of the axis order, and measure slice decoding.

Usage: python benchmarks/volumes.py MODEL DIRECTORY

DIRECTORY contains NIfTI and multi-frame DICOM files.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

import medkco

# Moves every axis, and flips two of them.
REORIENTATION = np.array([[2, -1], [0, 1], [1, -1]])
LARGE_VOLUME_SHAPE = (512, 512, 400)


def compare_axis_orders(model: str, directory: Path, output_directory: Path) -> None:
    """Embed each volume and a reoriented copy of each NIfTI file, and print their differences."""
    for path in directory.glob("*.nii*"):
        image = nibabel.Nifti1Image.from_filename(path)
        image = nibabel.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)
        image.as_reoriented(REORIENTATION).to_filename(output_directory / f"reoriented-{path.name}")
    embedding_path = output_directory / "embeddings.parquet"
    medkco.embed(model, [directory, output_directory], embedding_path, per="study")
    rows = pd.read_parquet(embedding_path)
    embeddings, names = np.stack(rows["vector"]), [Path(path).name for path in rows["image"]]
    differences = np.abs(embeddings[:, None] - embeddings).max(axis=2)
    print("Largest absolute difference between two embeddings:")
    table = pd.DataFrame(differences, names).assign(slices=rows["image_count"].array)
    print(table.to_string(float_format="{:.1e}".format))


def measure_decoding(output_directory: Path) -> None:
    """Print the CPU time and the peak of allocated memory for all slices of a large CT volume."""
    path = output_directory / "large.nii.gz"
    voxels = np.zeros(LARGE_VOLUME_SHAPE, np.int16, order="F")
    voxels += np.random.default_rng(0).integers(-1024, 1500, (len(voxels), 1, 1), np.int16)
    nibabel.Nifti1Image(voxels, np.eye(4)).as_reoriented(REORIENTATION).to_filename(path)
    tracemalloc.start()
    start_time = time.process_time()
    for slice_index in range(LARGE_VOLUME_SHAPE[2]):
        medkco.read_image(path, slice_index)
    print(
        f"{LARGE_VOLUME_SHAPE} int16 ({voxels.nbytes / 1e6:.0f} MB): "
        f"{time.process_time() - start_time:.1f} s of CPU time, "
        f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at the peak"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_axis_orders(sys.argv[1], Path(sys.argv[2]), Path(temporary_directory))
        measure_decoding(Path(temporary_directory))
