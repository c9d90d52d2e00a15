"""Compare the cpu preset's first pass over the images with a plain timm loop, on the CPU.

python benchmarks/feature_extraction.py MANIFEST [--images N] [--rounds N] [--onnx]

Every variant decodes the files and computes the same pooled statistics. medkco also hashes the
files and writes the features to an empty cache. `--onnx` adds two variants that medkco does not
use: ONNX Runtime in fp32, and with dynamic int8 quantization.
"""

import argparse
import os
import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from operator_profile import print_profiles, summarize_profile
from PIL import Image
from throughput import measure_peak_flop_rate
from torchvision import transforms

import medkco
from medkco.models.devices import enable_autocast, move_to_device, select_precision
from medkco.settings.recipes import resolve_settings
from medkco.training.pretraining.initialization import build_initial_model

CPU = torch.device("cpu")
INTERMEDIATE_BLOCK_INDICES = [5, 8]
PLAIN_BATCH_SIZE, SMALL_BATCH_SIZE = 32, 4
BASELINE_NAME, MEDKCO_NAME = f"timm, batch {PLAIN_BATCH_SIZE}, fp32", "medkco, fp32"


class PlainExtractor(torch.nn.Module):
    """An unmodified timm encoder, with the pooled statistics of the cpu preset."""

    def __init__(self, encoder_name, image_size):
        super().__init__()
        self.encoder = timm.create_model(
            f"hf-hub:{encoder_name}", pretrained=True, num_classes=0, img_size=image_size
        )
        config = self.encoder.pretrained_cfg
        self.preprocess = transforms.Compose(
            [
                transforms.Resize((image_size, image_size), transforms.InterpolationMode.BICUBIC),
                transforms.ToTensor(),
                transforms.Normalize(config["mean"], config["std"]),
            ]
        )

    def forward(self, pixels):
        """Return the class token and the patch mean, maximum and minimum at three depths."""
        last_tokens, block_outputs = self.encoder.forward_intermediates(
            pixels, INTERMEDIATE_BLOCK_INDICES, return_prefix_tokens=True, output_fmt="NLC"
        )
        token_sets = [
            F.layer_norm(torch.cat([prefix, patches], dim=1), patches.shape[2:], eps=1e-6)
            for patches, prefix in block_outputs
        ]
        statistics = []
        for tokens in (*token_sets, last_tokens):
            patches = tokens[:, 1:]
            statistics += [tokens[:, 0], patches.mean(1), patches.amax(1), patches.amin(1)]
        return torch.cat(statistics, dim=1)


@torch.no_grad()
def extract_in_loop(encode_batch, preprocess, batch_size, precision, image_paths):
    """Return the features of `image_paths` from a sequential loop over batches."""
    features = []
    for paths in batched(image_paths, batch_size):
        pixels = torch.stack([preprocess(Image.open(path).convert("RGB")) for path in paths])
        with enable_autocast(CPU, precision):
            features.append(encode_batch(pixels).float())
    return torch.cat(features)


def extract_with_medkco(model, precision, image_paths):
    """Return the features of `image_paths`, computed through an empty feature cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["MEDKCO_CACHE_DIR"] = cache_directory
        model = replace(model, image_precision=precision).with_feature_caches()
        return torch.cat(list(model.iterate_encoder_features(image_paths)))


def build_onnx_variants(extractor, image_size):
    """Return ONNX Runtime's extraction functions, in fp32 and in int8, by name."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    def run_session(session, pixels):
        return torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])

    options, variants = onnxruntime.SessionOptions(), {}
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as directory:
        paths = {name: Path(directory, f"{name}.onnx") for name in ("fp32", "int8")}
        example = torch.zeros(SMALL_BATCH_SIZE, 3, image_size, image_size)
        torch.onnx.export(extractor, (example,), paths["fp32"], verbose=False)
        quantize_dynamic(
            paths["fp32"],
            paths["int8"],
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            # Without VNNI, products of 8-bit weights saturate.
            reduce_range=not torch.cpu.get_capabilities().get("avx512_vnni"),
        )
        for name, path in paths.items():
            encode_batch = partial(run_session, onnxruntime.InferenceSession(path, options))
            variants[f"ONNX Runtime, {name}"] = partial(
                extract_in_loop, encode_batch, extractor.preprocess, SMALL_BATCH_SIZE, "fp32"
            )
    return variants


def count_flops_per_image(encoder):
    """Return the FLOPs of the matrix products of a timm vision transformer."""
    token_count, dim = encoder.patch_embed.num_patches + 1, encoder.embed_dim
    block_flops = 24 * token_count * dim**2 + 4 * token_count**2 * dim
    stem_flops = 2 * (token_count - 1) * encoder.patch_embed.proj.weight.numel()
    return len(encoder.blocks) * block_flops + stem_flops


def time_variants(variants, image_paths, round_count):
    """Return each variant's features, and its (wall, CPU) seconds per image in each round."""
    features, seconds = {}, {name: [] for name in variants}
    for extract_features in variants.values():
        extract_features(image_paths[:SMALL_BATCH_SIZE])
    for _ in range(round_count):
        for name, extract_features in variants.items():
            start_times = np.array([time.perf_counter(), time.process_time()])
            features[name] = extract_features(image_paths)
            seconds[name].append([time.perf_counter(), time.process_time()] - start_times)
    return features, {name: np.array(rounds) / len(image_paths) for name, rounds in seconds.items()}


def profile_inference(encode_images, image_count):
    """Call `encode_images` on one thread, and return the seconds per image by operator category."""
    # The profiler does not record the threads on which medkco otherwise encodes its batches.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.profiler.profile() as profiler:
        elapsed_seconds = timeit.timeit(encode_images, number=1)
    torch.set_num_threads(thread_count)
    return summarize_profile(profiler, elapsed_seconds, image_count)


def print_results(features, seconds, tower):
    """Print one row per variant. Cosines are to the baseline, after the head's standardization."""
    flop_rate, flop_count = measure_peak_flop_rate("fp32"), count_flops_per_image(tower.encoder)
    print(f"{torch.get_num_threads()} threads, fp32 matrix rate {flop_rate / 1e9:.0f} GFLOP/s\n")
    print(
        "| Variant | Images/s | Ratio (range) | CPU ms per image | Utilization "
        "| Cosine: mean, minimum |\n" + "|---" * 6 + "|"
    )
    tower.fit_standardization([features[BASELINE_NAME]])
    head = tower.projection
    standardized = {name: (values - head.mean) / head.std for name, values in features.items()}
    for name, rounds in seconds.items():
        wall_seconds, cpu_seconds = np.median(rounds, axis=0)
        ratios = seconds[BASELINE_NAME][:, 0] / rounds[:, 0]
        cosines = F.cosine_similarity(standardized[name], standardized[BASELINE_NAME])
        print(
            f"| {name} | {1 / wall_seconds:.1f} "
            f"| {np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f}) "
            f"| {1000 * cpu_seconds:.0f} | {flop_count / wall_seconds / flop_rate:.0%} "
            f"| {cosines.mean():.4f}, {cosines.min():.4f} |"
        )


def parse_options():
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--images", type=int, default=64, help="a multiple of 4")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--onnx", action="store_true")
    return parser.parse_args()


def main():
    """Print the table of variants, then the profiles of the baseline and of medkco."""
    options, pack = parse_options(), medkco.load_pack("cfp")
    image_paths = medkco.read_manifest(options.manifest)["image"].tolist()[: options.images]
    settings = resolve_settings({"preset": "cpu"}, pack)
    model = build_initial_model(settings, pack)
    move_to_device(model.network, CPU).eval()
    image_size = model.network.config.image.input.size
    extractor = PlainExtractor(settings.model.image_encoder, image_size).eval()
    extract_with_timm = partial(extract_in_loop, extractor, extractor.preprocess)
    variants = {}
    for precision in dict.fromkeys(["fp32", select_precision(CPU)]):
        for batch_size in (PLAIN_BATCH_SIZE, SMALL_BATCH_SIZE):
            name = f"timm, batch {batch_size}, {precision}"
            variants[name] = partial(extract_with_timm, batch_size, precision)
        variants[f"medkco, {precision}"] = partial(extract_with_medkco, model, precision)
    if options.onnx:
        variants |= build_onnx_variants(extractor, image_size)
    print_results(*time_variants(variants, image_paths, options.rounds), model.network.image)
    paths = image_paths[:PLAIN_BATCH_SIZE]
    print_profiles(
        {
            name: profile_inference(partial(variants[name], paths), len(paths))
            for name in (BASELINE_NAME, MEDKCO_NAME)
        }
    )


if __name__ == "__main__":
    main()
