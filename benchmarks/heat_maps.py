"""Measure how often a label's heat map peaks on the lesion in the demo's synthetic images.

python benchmarks/heat_maps.py medkco-demo/run medkco-demo/synthetic-data/manifest.csv
"""

import argparse

import numpy as np
import pandas as pd

import medkco
from medkco.cli.output import print_table
from medkco.data.samples.rows import select_split

# The maximum distance from a peak to the lesion center for a hit, as a fraction of the image size.
HIT_RADIUS = 0.1


def find_peak_coordinates(heat_map: np.ndarray) -> np.ndarray:
    """Return the (x, y) of the maximum of a (height, width) `heat_map`, normalized to [0, 1]."""
    peak_indices = np.array(np.unravel_index(heat_map.argmax(), heat_map.shape))
    return ((peak_indices + 0.5) / heat_map.shape)[::-1]


def main() -> None:
    """Print the hit rate of each label, with two baselines."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("manifest")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    model = medkco.load(options.model)
    rows = select_split(medkco.read_manifest(options.manifest), options.split)
    class_names = rows["labels"].unique().tolist()
    rows = rows[rows["lesion_x"] != ""]
    row_labels = rows["labels"].to_numpy()

    lesion_coordinates = rows[["lesion_x", "lesion_y"]].astype(float).to_numpy()
    heat_maps = (
        medkco.heat_maps(model, image_path, class_names)[class_names.index(label)]
        for image_path, label in zip(rows["image"], row_labels, strict=True)
    )
    peak_coordinates = np.array([find_peak_coordinates(heat_map) for heat_map in heat_maps])
    is_hit = np.linalg.norm(peak_coordinates[:, None] - lesion_coordinates, axis=2) <= HIT_RADIUS
    # Lesions are not uniformly distributed, so a uniformly random point is a weak baseline. The
    # shuffled baseline pairs each peak with the lesions of the other images of the same label.
    is_shuffled_pair = (row_labels[:, None] == row_labels) & ~np.eye(len(rows), dtype=bool)
    hit_rates = pd.DataFrame(
        {
            "matched": is_hit.diagonal(),
            "shuffled": (is_hit & is_shuffled_pair).sum(axis=1) / is_shuffled_pair.sum(axis=1),
            "uniform": np.pi * HIT_RADIUS**2,
        }
    )
    print_table(
        ["label", "images", "hit rate", "shuffled baseline", "uniform baseline"],
        [
            (
                label,
                len(label_hit_rates),
                *(f"{hit_rate:.2f}" for hit_rate in label_hit_rates.mean()),
            )
            for label, label_hit_rates in [*hit_rates.groupby(row_labels), ("all", hit_rates)]
        ],
    )


if __name__ == "__main__":
    main()
