"""Ranking of captioned rows by typicality, for the description-level curriculum."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from medkco.curriculum.representativeness import nearest_labels, typicality
from medkco.data.batching.pairs import Pairs
from medkco.data.samples.table import SampleTable
from medkco.knowledge.holdout import HoldOut
from medkco.models.model import Model
from medkco.models.storage import load
from medkco.objective.similarity import pool_features
from medkco.progress import print_notice
from medkco.settings.pretraining import Settings
from medkco.training.runtime import Runtime

# Typicality is relative to the other members of a cluster, so a cluster needs several.
_MIN_TEXTS_PER_CLUSTER = 10


def rank_descriptions(
    model: Model, samples: SampleTable, pairs: Pairs, settings: Settings, runtime: Runtime
) -> pd.DataFrame:
    """Cluster the captions, and compute the typicality of each image within its cluster.

    Args:
        model: The model in training. `curriculum.ranker`, if set, is used in its place.
        samples: The training samples.
        pairs: The pairs of `samples`.
        settings: The run's settings.
        runtime: The process group, over which the encoding is sharded.

    Returns:
        The captioned rows, with the additional columns `cluster` and `typicality`.
    """
    samples = samples.select_rows(pairs.captioned_row_indices)
    print_notice(f"Ranking {len(samples):,} descriptions.")
    if settings.curriculum.ranker:
        ranker = load(settings.curriculum.ranker, str(runtime.device)).with_caches()
        model = replace(ranker, pack=model.pack, image_precision=model.image_precision)
    model.network.eval()

    caption_indices, captions = pd.factorize(samples.rows["caption"])
    text_embeddings = np.concatenate(
        runtime.map_shards(len(captions), lambda shard: model.embed_texts(captions[shard]))
    )
    if cluster_names := _list_cluster_labels(model, pairs, settings):
        prompt_features = model.encode_labels(cluster_names)
        centers = [pool_features(pool_features(features)[None]) for features in prompt_features]
        caption_clusters = nearest_labels(text_embeddings, torch.cat(centers).cpu().numpy())
    else:
        cluster_count = settings.curriculum.clusters
        caption_clusters = cluster_texts(text_embeddings, cluster_count)
        cluster_names = [f"cluster {index + 1}" for index in range(cluster_count)]
    del text_embeddings  # Lowers the peak memory.

    images, cluster_indices = samples.images, caption_clusters[caption_indices]
    image_embeddings = np.concatenate(
        runtime.map_shards(len(images), lambda shard: model.embed_images(images[shard]))
    )
    return samples.rows[["manifest", "row", "image", "frame", "caption"]].assign(
        cluster=np.array(cluster_names)[cluster_indices],
        typicality=typicality(image_embeddings, cluster_indices),
    )


def cluster_texts(embeddings: NDArray[np.float32], max_cluster_count: int) -> NDArray[np.intp]:
    """Cluster text embeddings with k-means.

    Args:
        embeddings: Shape (texts, dimension).
        max_cluster_count: The number of clusters, unless there are too few texts for it.

    Returns:
        Cluster indices of shape (texts,).
    """
    from sklearn.cluster import MiniBatchKMeans

    cluster_count = max(1, min(max_cluster_count, len(embeddings) // _MIN_TEXTS_PER_CLUSTER))
    return MiniBatchKMeans(cluster_count, n_init=3, random_state=0).fit_predict(embeddings)


def _list_cluster_labels(model: Model, pairs: Pairs, settings: Settings) -> list[str]:
    """Return the labels of the training rows or, if there are fewer than two, the pack's."""
    labels = sorted({label for findings in pairs.findings for label in findings.positive})
    if len(labels) > 1:
        return labels
    return HoldOut(model.pack, settings.data.hold_out).remaining_labels
