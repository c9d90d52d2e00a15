"""Measure the time and peak memory of single operations on large random inputs.

python benchmarks/operations.py planning
python benchmarks/operations.py bootstrap
python benchmarks/operations.py retrieval
python benchmarks/operations.py probe
python benchmarks/operations.py ranking
python benchmarks/operations.py checkpoint
python benchmarks/operations.py search MODEL
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import medkco
from medkco.curriculum.representativeness import description_stages, nearest_labels, typicality
from medkco.evaluation.linear_probe import LabeledEmbeddings, LinearProbe
from medkco.evaluation.metrics.classification import Predictions, score_predictions
from medkco.evaluation.metrics.retrieval import compute_ranks, score_ranks
from medkco.models.embedding_file import write_embeddings
from medkco.objective.similarity import compute_clip_similarity
from medkco.training.checkpoint import save_checkpoint
from medkco.training.pretraining.ranking import cluster_texts
from medkco.training.selection import WeightSelector
from medkco.workflows.search import ImageIndex

rng = np.random.default_rng(0)


def get_peak_memory_mib() -> float:
    """Return the peak resident memory of this process in MiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@contextmanager
def measure_resources(description: str) -> Iterator[None]:
    """Print `description`, the block's elapsed time, and the peak memory before and after it."""
    start_time, initial_memory_mib = time.perf_counter(), get_peak_memory_mib()
    yield
    print(
        f"{description}: {time.perf_counter() - start_time:.2f} s, "
        f"peak {initial_memory_mib:,.0f} to {get_peak_memory_mib():,.0f} MiB"
    )


def benchmark_planning(row_count: int = 1_000_000, chunk_size: int = 10_000) -> None:
    """Measure `medkco.plan` on `row_count` rows, which are generated `chunk_size` at a time.

    Each row has two labels, and every second row has a 200-character caption.
    """
    labels = list(medkco.load_pack("cxr").labels)
    with tempfile.TemporaryDirectory() as temporary_directory:
        manifest = Path(temporary_directory, "manifest.csv")
        for start_index in range(0, row_count, chunk_size):
            row_indices = range(start_index, start_index + chunk_size)
            columns = {
                "image": [f"images/{index}.png" for index in row_indices],
                "labels": map(";".join, rng.choice(labels, (chunk_size, 2))),
                "caption": [f"{index:<200}." * (index % 2) for index in row_indices],
            }
            pd.DataFrame(columns).to_csv(manifest, mode="a", header=not start_index, index=False)
        with measure_resources(f"reading and planning {row_count:,} rows"):
            medkco.plan(manifest, "cxr")


def benchmark_bootstrap(image_count: int = 30_000, class_count: int = 14) -> None:
    """Measure the multi-label metrics for `image_count` images and `class_count` classes."""
    scores = rng.random((image_count, class_count))
    targets = rng.random(scores.shape) < 0.3 * scores
    class_names, thresholds = list(map(str, range(class_count))), np.full(class_count, 0.6)
    predictions = Predictions(
        class_names, scores, scores > 0.5, targets, np.ones_like(targets), thresholds
    )
    with measure_resources(f"1,000 resamples, {image_count:,} images, {class_count} classes"):
        score_predictions(predictions, np.arange(image_count))


def benchmark_retrieval(pair_count: int = 100_000, embedding_dim: int = 16) -> None:
    """Measure the retrieval metrics for `pair_count` embedding pairs of size `embedding_dim`."""
    image_embeddings, text_embeddings = torch.from_numpy(
        rng.standard_normal((2, pair_count, embedding_dim), np.float32)
    )
    pair_indices = np.arange(pair_count)
    with measure_resources(f"{pair_count:,} pairs, {embedding_dim} dimensions"):
        ranks = compute_ranks(
            compute_clip_similarity, image_embeddings, text_embeddings, pair_indices
        )
        score_ranks(ranks, pair_indices, pair_indices)


def benchmark_probe(
    image_count: int = 30_000, class_count: int = 14, embedding_dim: int = 512
) -> None:
    """Measure a multi-label probe of `class_count` classes on `image_count` embeddings."""
    embeddings = rng.standard_normal((image_count, embedding_dim), np.float32)
    embeddings /= np.arange(1, embedding_dim + 1, dtype=np.float32)
    noise = rng.logistic(size=(image_count, class_count))
    targets = noise + 3 < embeddings @ rng.normal(size=(embedding_dim, class_count))
    samples = LabeledEmbeddings(embeddings, targets, np.ones_like(targets))
    row_indices = np.arange(image_count)
    training_set = samples.select_rows(row_indices[row_indices % 5 > 0])
    validation_set = samples.select_rows(row_indices[::5])
    with measure_resources(f"linear probe, {image_count:,} embeddings, {class_count} classes"):
        LinearProbe(training_set, validation_set, single_label=False)


def benchmark_ranking(
    row_count: int = 400_000, label_count: int = 200, embedding_dim: int = 512
) -> None:
    """Measure the typicality ranking of `row_count` pairs, with each clustering method."""
    text_embeddings, image_embeddings = rng.standard_normal(
        (2, row_count, embedding_dim), np.float32
    )
    label_embeddings = text_embeddings[:label_count]
    clustering_methods = {
        f"{label_count} labels": lambda: nearest_labels(text_embeddings, label_embeddings),
        "k-means": lambda: cluster_texts(text_embeddings, 20),
    }
    for name, assign_clusters in clustering_methods.items():
        with measure_resources(f"ranking {row_count:,} embedded descriptions by {name}"):
            description_stages(typicality(image_embeddings, assign_clusters()), 2)


def benchmark_checkpoint(layer_count: int = 135) -> None:
    """Measure saving a model of `layer_count` million parameters, by default the size of `base`."""
    model = torch.nn.Sequential(*(torch.nn.Linear(1000, 1000) for _ in range(layer_count)))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    model(torch.ones(1000)).sum().backward()
    optimizer.step()
    with tempfile.TemporaryDirectory() as temporary_directory:
        checkpoint_path = Path(temporary_directory, "checkpoint")
        with measure_resources(f"saving {layer_count} million parameters"):
            scaler = torch.GradScaler(enabled=False)
            save_checkpoint(checkpoint_path, 1, model, optimizer, scaler, WeightSelector())


def benchmark_search(model_name: str, chunk_count: int = 100, chunk_size: int = 10_000) -> None:
    """Measure writing, loading and searching `chunk_count * chunk_size` embeddings of a model."""
    model = medkco.load(model_name)
    embeddings = rng.standard_normal((chunk_size, model.network.config.embedding_size), np.float32)
    rows = pd.DataFrame({"image": [f"{index}.png" for index in range(chunk_size)], "frame": -1})
    chunks = ((rows, np.roll(embeddings, shift, axis=1)) for shift in range(chunk_count))
    with tempfile.TemporaryDirectory() as temporary_directory:
        embedding_path = Path(temporary_directory, "embeddings.parquet")
        with measure_resources(f"writing {chunk_count * chunk_size:,} embeddings"):
            write_embeddings(embedding_path, model, chunks)
        with measure_resources("loading the embeddings"):
            image_index = ImageIndex(model, embedding_path)
    for query in ("hard exudates", "a wide pale cup", "a normal fundus"):
        with measure_resources("one query"):
            image_index.search(query)


BENCHMARKS = {
    "planning": benchmark_planning,
    "bootstrap": benchmark_bootstrap,
    "retrieval": benchmark_retrieval,
    "probe": benchmark_probe,
    "ranking": benchmark_ranking,
    "checkpoint": benchmark_checkpoint,
    "search": benchmark_search,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in BENCHMARKS:
        sys.exit(__doc__)
    BENCHMARKS[sys.argv[1]](*sys.argv[2:])
