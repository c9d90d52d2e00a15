"""The description-level curriculum: captioned samples are trained in order of typicality.

With a pretrained model's image embeddings v, caption embeddings t and label embeddings L:

1. `nearest_labels` assigns sample i to the cluster c_i = argmax(t_i @ L.T).
2. `typicality` computes d_i = ||v_i - u_c|| / d_max, where u_c is the mean image embedding of the
   cluster and d_max is the largest distance in the cluster.
3. `description_stages` splits the samples into stages, highest d_i first.

A large distance means a typical sample. The paper argues that such images show a disease most
clearly, while those near the centroid are confounded by individual variation and other diseases.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Cut = Literal["count", "width"]
type Embeddings = NDArray[np.floating]

_TEXT_CHUNK_SIZE = 8192
# Distances up to this value are rounding error: the cluster's images are identical.
_DISTANCE_TOLERANCE = 1e-5


def nearest_labels(texts: Embeddings, labels: Embeddings) -> NDArray[np.intp]:
    """Assign each text to the label with the most similar embedding.

    Args:
        texts: Caption embeddings, shape (samples, dim).
        labels: L2-normalized label embeddings, shape (labels, dim).

    Returns:
        The index of the label with the largest dot product, intp of shape (samples,).
    """
    chunk_starts = range(0, len(texts), _TEXT_CHUNK_SIZE)
    chunks = (texts[start : start + _TEXT_CHUNK_SIZE] for start in chunk_starts)
    return np.concatenate([(chunk @ labels.T).argmax(axis=1) for chunk in chunks])


def typicality(images: Embeddings, clusters: NDArray[np.integer]) -> NDArray[np.float64]:
    """Compute each image's distance from its cluster's centroid, relative to the cluster's maximum.

    Args:
        images: Image embeddings, shape (samples, dim).
        clusters: Cluster id of each image, shape (samples,).

    Returns:
        Scores in [0, 1], float64 of shape (samples,), where 1 is the most typical. A cluster of
        one image, or of identical images, scores 1.
    """
    scores = np.ones(len(images))
    for cluster_id in np.unique(clusters):
        member_indices = np.flatnonzero(clusters == cluster_id)
        offsets = images[member_indices]
        offsets -= offsets.mean(axis=0, dtype=np.float64).astype(offsets.dtype)
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        if distances.max() > _DISTANCE_TOLERANCE:
            scores[member_indices] = distances / distances.max()
    return scores


def description_stages(
    typicality: NDArray[np.floating], stages: int, cut: Cut = "count"
) -> NDArray[np.intp]:
    """Split samples into stages by descending typicality.

    Args:
        typicality: Scores in [0, 1], shape (samples,).
        stages: Number of stages.
        cut: "count" gives each stage an equal number of samples. "width" gives each an equal
            interval of typicality, as in the authors' code.

    Returns:
        Stage numbers from 1 (most typical) to `stages`, intp of shape (samples,).
    """
    if cut == "width":
        return np.minimum(((1 - typicality) * stages).astype(np.intp), stages - 1) + 1
    ranks = np.argsort(np.argsort(-typicality, kind="stable"))
    return ranks * stages // len(typicality) + 1
