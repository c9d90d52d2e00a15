"""Training inputs that stay in memory, so that a step on a GPU does not wait for the disk."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from medkco.data.batching.batches import stack_pixels
from medkco.data.batching.static_tokens import HostTokens
from medkco.data.batching.tokens import Tokens
from medkco.data.images.cache import ImageCache
from medkco.models.model import Model
from medkco.objective.similarity import pad_tokens
from medkco.progress import track_progress
from medkco.training.loading import copy_to_device, load_batches
from medkco.training.pretraining.image_features import TrainingFeatures
from medkco.training.runtime import Runtime

_CHUNK_ROW_COUNT = 64
_MAX_TEXT_FEATURE_BYTES = 2**30


def load_resident_images(
    source: TrainingFeatures | ImageCache, rows: pd.DataFrame, runtime: Runtime
) -> Tensor | None:
    """Load the image input of every training row into the memory of the GPU, if it fits.

    Args:
        source: Provides cached features or pixels.
        rows: The training rows, with the columns `image` and `frame`.
        runtime: The device, and the memory that the inputs may take.

    Returns:
        float32 features or uint8 pixels of shape (rows, ...), or None if they do not fit.

    Raises:
        InputError: If an image cannot be read.
    """
    max_size = runtime.compute_resident_capacity()
    if not max_size:
        return None
    if isinstance(source, ImageCache):
        first_row = stack_pixels(source, rows[:1])
    else:
        first_row = source.load_features([0])
    if len(rows) * first_row.nbytes > max_size:
        return None
    images = first_row.new_empty((len(rows), *first_row.shape[1:]), device=runtime.device)
    destinations = images.split(_CHUNK_ROW_COUNT)
    with closing(_iterate_chunks(source, rows, runtime)) as chunks:
        for index, chunk in enumerate(track_progress(chunks, "Loading images", len(destinations))):
            destinations[index].copy_(chunk)
    return images


class ResidentTextFeatures:
    """Keeps the features of a frozen text encoder in host memory, up to 1 GiB.

    Args:
        model: The model in training, with a `text_feature_cache`.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._features: dict[bytes, Tensor] = {}
        self._size = 0

    def load_features(self, tokens: HostTokens) -> Tensor:
        """Return the tower's `compute_features` for `tokens`, on the model's device.

        Returns:
            float32 of shape (texts, dim) for CLIP, or (texts, length, dim) for FILIP.
        """
        keys = [ids[:length].tobytes() for ids, length in zip(*tokens, strict=True)]
        missing_indices = {
            key: index for index, key in enumerate(keys) if key not in self._features
        }
        new_features = {}
        if missing_indices:
            all_tokens = Tokens(torch.from_numpy(tokens.ids), tuple(tokens.lengths.tolist()))
            missing_tokens = all_tokens.select_rows(list(missing_indices.values()))
            loaded_features = self._model.iterate_cached_text_features(missing_tokens)
            new_features = dict(zip(missing_indices, loaded_features, strict=True))
        rows = [new_features[key] if key in new_features else self._features[key] for key in keys]
        if self._size < _MAX_TEXT_FEATURE_BYTES:
            self._features |= new_features
            self._size += sum(features.nbytes for features in new_features.values())
        batch = copy_to_device(pad_sequence(rows, batch_first=True), self._model.device)
        return pad_tokens(batch, tokens.ids.shape[1])


@dataclass(frozen=True, eq=False)
class _PixelChunks(torch.utils.data.Dataset[Tensor]):
    image_cache: ImageCache
    rows: pd.DataFrame

    def __getitem__(self, chunk_index: int) -> Tensor:
        start = chunk_index * _CHUNK_ROW_COUNT
        return stack_pixels(self.image_cache, self.rows[start : start + _CHUNK_ROW_COUNT])


def _iterate_chunks(
    source: TrainingFeatures | ImageCache, rows: pd.DataFrame, runtime: Runtime
) -> Generator[Tensor, None, None]:
    chunk_starts = range(0, len(rows), _CHUNK_ROW_COUNT)
    if isinstance(source, ImageCache):
        return load_batches(_PixelChunks(source, rows), range(len(chunk_starts)), runtime)
    row_indices = list(range(len(rows)))
    return (
        source.load_features(row_indices[start : start + _CHUNK_ROW_COUNT])
        for start in chunk_starts
    )
