"""Image-text similarity functions for CLIP and FILIP.

CLIP features are one L2-normalized embedding per sample, shape (samples, dim). FILIP features are
one per patch or token, shape (samples, length, dim), with zero vectors as padding. A similarity
function returns one matrix per direction, each with one row per query: shapes (images, texts) and
(texts, images).
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

type Similarity = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

# Number of patch-token dot products in memory at one time: 64 MiB in float32.
_MAX_PRODUCTS_PER_CHUNK = 2**24
# Number of maxima whose indices are stored for the backward pass: 512 MiB in int64.
_MAX_STORED_INDEX_COUNT = 2**26


def compute_clip_similarity(
    image_embeddings: Tensor, text_embeddings: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute the cosine similarity of every image with every text.

    Args:
        image_embeddings: L2-normalized, shape (images, dim).
        text_embeddings: L2-normalized, shape (texts, dim).

    Returns:
        The similarities, shape (images, texts), and their transpose, in the dtype of the inputs.
    """
    similarities = image_embeddings @ text_embeddings.T
    return similarities, similarities.T


def compute_filip_similarity(
    patch_embeddings: Tensor, token_embeddings: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute FILIP's token-wise similarity, in chunks to bound memory use.

    Image-to-text is the mean over patches of the maximum over tokens. Text-to-image is the mean
    over tokens of the maximum over patches. Padding is excluded from both.

    Args:
        patch_embeddings: L2-normalized, shape (images, patches, dim).
        token_embeddings: L2-normalized and right-padded with zeros, shape (texts, tokens, dim).

    Returns:
        The similarities of shapes (images, texts) and (texts, images), in the dtype of the inputs.
        They are not transposes of each other.
    """
    token_mask = token_embeddings.detach().any(dim=2)
    token_weights = token_mask.to(token_embeddings.dtype) / token_mask.sum(dim=1, keepdim=True)
    # Replace padding with the first token. A duplicate does not change a maximum, so the products
    # need no mask.
    token_embeddings = token_embeddings.where(token_mask[..., None], token_embeddings[:, :1])

    compute_chunk: Callable[..., Tensor] = _compute_chunk_similarity
    indices_per_pair = patch_embeddings.shape[1] + token_embeddings.shape[1]
    if len(patch_embeddings) * len(token_embeddings) * indices_per_pair > _MAX_STORED_INDEX_COUNT:
        # The backward pass recomputes each chunk instead. That is not random, and a CUDA graph
        # cannot contain a read of the generator's state.
        compute_chunk = partial(
            checkpoint, _compute_chunk_similarity, use_reentrant=False, preserve_rng_state=False
        )

    products_per_pair = patch_embeddings.shape[1] * token_embeddings.shape[1]
    pairs_per_chunk = max(1, _MAX_PRODUCTS_PER_CHUNK // products_per_pair)
    texts_per_chunk = min(len(token_embeddings), pairs_per_chunk)
    token_chunks = token_embeddings.split(texts_per_chunk)
    weight_chunks = token_weights.split(texts_per_chunk)
    row_chunks = []
    for patch_chunk in patch_embeddings.split(pairs_per_chunk // texts_per_chunk):
        column_chunks = [
            compute_chunk(patch_chunk, *text_chunk)
            for text_chunk in zip(token_chunks, weight_chunks, strict=True)
        ]
        row_chunks.append(torch.cat(column_chunks, dim=2))
    image_to_text, text_to_image = torch.cat(row_chunks, dim=1)
    return image_to_text, text_to_image.T


def _compute_chunk_similarity(
    patch_embeddings: Tensor, token_embeddings: Tensor, token_weights: Tensor
) -> Tensor:
    """Return both FILIP directions for one chunk, stacked to shape (2, images, texts)."""
    products = patch_embeddings.flatten(0, 1) @ token_embeddings.flatten(0, 1).T
    products = products.view(*patch_embeddings.shape[:2], *token_embeddings.shape[:2])
    image_to_text = _compute_maximum(products, dim=3).mean(dim=1)
    text_to_image = (_compute_maximum(products, dim=1) * token_weights).sum(dim=2)
    return torch.stack([image_to_text, text_to_image])


def _compute_maximum(values: Tensor, dim: int) -> Tensor:
    # For the backward pass, `max` stores only its indices, but the faster `amax` stores `values`.
    return values.max(dim).values if values.requires_grad else values.amax(dim)


SIMILARITIES: dict[str, Similarity] = {
    "clip": compute_clip_similarity,
    "filip": compute_filip_similarity,
}


def pool_features(features: Tensor) -> Tensor:
    """Reduce features to one embedding per sample.

    Args:
        features: CLIP features, which are returned unchanged, or FILIP features.

    Returns:
        L2-normalized embeddings of shape (samples, dim), in the dtype of `features`.
    """
    return features if features.ndim == 2 else F.normalize(features.sum(dim=1), dim=1)


def concatenate_features(chunks: Sequence[Tensor]) -> Tensor:
    """Concatenate features along the sample dimension.

    Args:
        chunks: CLIP features, or FILIP features whose lengths may differ.

    Returns:
        Shape (samples, dim) for CLIP, or (samples, max length, dim) for FILIP, padded with zeros.
    """
    max_length = max(chunk.shape[1] for chunk in chunks)
    return torch.cat([pad_tokens(chunk, max_length) for chunk in chunks])


def pad_tokens(features: Tensor, length: int) -> Tensor:
    """Right-pad FILIP features with zero vectors.

    Args:
        features: FILIP features, or CLIP features, which are returned unchanged.
        length: Sequence length after padding.

    Returns:
        Shape (samples, length, dim) for FILIP, in the dtype of `features`.
    """
    if features.ndim == 2:
        return features
    return F.pad(features, (0, 0, 0, length - features.shape[1]))
