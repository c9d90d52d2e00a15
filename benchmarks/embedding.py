"""Compare the throughput of `medkco.embed` and an open_clip loop with the same image tower.

python benchmarks/embedding.py MANIFEST
"""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import open_clip
import torch
from feature_extraction import profile_inference
from operator_profile import print_profiles
from PIL import Image
from trainers import build_medkco_overrides, write_open_clip_model
from workloads import WORKLOADS, write_large_files

import medkco
from medkco.models.devices import enable_autocast, move_to_device, resolve_device, select_precision
from medkco.settings.recipes import resolve_settings
from medkco.training.pretraining.initialization import build_initial_model

IMAGE_COUNT_BY_WORKLOAD = {"small": 640, "base": 96, "small-jpeg": 96}
BATCH_SIZE = 32
ROUND_COUNT = 3


@torch.no_grad()
def embed_with_open_clip(model, preprocess, image_paths, half_precision):
    """Encode `image_paths` in batches with an open_clip `model`, and discard the embeddings."""
    device = resolve_device()
    for start_index in range(0, len(image_paths), BATCH_SIZE):
        batch_paths = image_paths[start_index : start_index + BATCH_SIZE]
        pixels = torch.stack([preprocess(Image.open(path)) for path in batch_paths])
        with enable_autocast(device, select_precision(device) if half_precision else "fp32"):
            model.encode_image(pixels.to(device), normalize=True).cpu()


def embed_with_medkco(model, image_paths, half_precision):
    """Write the embeddings of `image_paths` to a temporary file with `medkco.embed`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_path = Path(temporary_directory, "embeddings.parquet")
        medkco.embed(model, image_paths, output_path, half=half_precision)


def benchmark_workload(workload_name, image_paths, working_directory):
    """Print the table row of a workload, and return each library's fp32 profile by row label."""
    workload, pack = WORKLOADS[workload_name], medkco.load_pack("cfp")
    if workload.source_image_size:
        rng = np.random.default_rng(0)
        image_paths, _ = write_large_files(image_paths, workload, working_directory, rng)
    # The text tower is never run, so use the smallest one.
    text_encoder = WORKLOADS["small"].text_encoder
    settings = resolve_settings(build_medkco_overrides(workload, text_encoder), pack)
    medkco_model = build_initial_model(settings, pack)
    move_to_device(medkco_model.network, resolve_device()).eval()
    write_open_clip_model(workload, working_directory, text_encoder)
    open_clip_model, _, preprocess = open_clip.create_model_and_transforms(
        f"local-dir:{working_directory}", device=resolve_device()
    )
    embedding_functions = {
        "open_clip": partial(embed_with_open_clip, open_clip_model.eval(), preprocess, image_paths),
        "embed": partial(embed_with_medkco, medkco_model, image_paths),
    }
    round_seconds = [
        [
            timeit.timeit(partial(embed_images, half_precision), number=1)
            for half_precision in (False, True)
            for embed_images in embedding_functions.values()
        ]
        for _ in range(ROUND_COUNT)
    ]
    median_seconds, image_count = np.median(round_seconds, axis=0), len(image_paths)
    columns = [
        f"{image_count / seconds:.0f} ({median_seconds[0] / seconds:.2f})"
        for seconds in median_seconds
    ]
    print(f"| {workload_name} | {' | '.join(columns)} |", flush=True)
    return {
        f"{workload_name}, {name}": profile_inference(
            partial(embed_images, half_precision=False), image_count
        )
        for name, embed_images in embedding_functions.items()
    }


def main():
    """Print images per second and the speedup over open_clip in fp32, then the profiles."""
    image_paths = medkco.read_manifest(sys.argv[1])["image"].tolist()
    print("| Workload | open_clip | `embed` | open_clip, 16 bits | `embed --half` |")
    print("|---" * 5 + "|")
    profiles = {}
    for name, image_count in IMAGE_COUNT_BY_WORKLOAD.items():
        with tempfile.TemporaryDirectory() as working_directory:
            profiles |= benchmark_workload(name, image_paths[:image_count], Path(working_directory))
    print_profiles(profiles)


if __name__ == "__main__":
    main()
