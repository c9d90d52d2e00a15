"""Disk cache of the outputs of frozen encoder layers, so that they run once per input."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from medkco.data.images.disk_cache import compute_key, open_tensor_cache
from medkco.models.towers.base import Tower

type FeatureEncoder = Callable[[list[int]], Iterable[Tensor]]
"""Maps input indices to their features, one tensor per input, in order. It may be lazy."""

# Increment when `compute_features` changes its result for the same config and weights.
_FEATURE_VERSION = 1
# An entry starts with the row count and the column count, as int32. A vector has 0 rows.
_HEADER_SIZE = 8


class FeatureCache:
    """Stores the result of `tower.compute_features` for each input, as float32.

    Args:
        get_tower: Returns a tower whose `get_feature_weights` do not change while the cache is in
            use. It is called on first use, because a loaded model builds its text tower on demand.
        *parameters: Every other value on which the features depend, such as the preprocessing.

    Raises:
        InputError: If `MEDKCO_CACHE_GB` is invalid.
    """

    def __init__(self, get_tower: Callable[[], Tower], *parameters: object) -> None:
        self._get_tower = get_tower
        self._parameters = parameters
        self._disk_cache = open_tensor_cache()

    def iterate_features(
        self, input_ids: Sequence[object], encode_inputs: FeatureEncoder, *, evict: bool = False
    ) -> Iterator[Tensor]:
        """Yield the features of each input, computing and storing those that are not cached.

        Args:
            input_ids: One value per input, whose `repr` identifies the input's content.
            encode_inputs: Computes features. All misses are passed in one call, for batching.
            evict: Evict the oldest other entries if the misses do not fit. This scans a full cache.

        Yields:
            float32 CPU tensors, without a batch dimension.
        """
        keys = self._compute_keys(input_ids)
        miss_indices = self._find_misses(keys)
        computed_features = iter(encode_inputs(miss_indices) if miss_indices else ())
        miss_index_set = set(miss_indices)
        for index, key in enumerate(keys):
            if index in miss_index_set:
                features = next(computed_features)
                if evict and index == miss_indices[0]:
                    self.reserve_capacity(input_ids, features.numel())
                yield self._write_features(key, features)
            elif (content := self._disk_cache.read_entry(key)) is not None:
                yield _deserialize_features(content)
            else:  # The entry is corrupt, or another process has evicted it.
                yield self._write_features(key, next(iter(encode_inputs([index]))))

    def list_missing_indices(self, input_ids: Sequence[object]) -> list[int]:
        """Return the indices of the `input_ids` whose features are not cached."""
        return self._find_misses(self._compute_keys(input_ids))

    def reserve_capacity(
        self, input_ids: Sequence[object], value_count: int, spare_size: int = 0
    ) -> None:
        """Evict other entries until `value_count` floats per input and `spare_size` bytes fit."""
        keys = set(self._compute_keys(input_ids))
        self._disk_cache.evict_entries(keys, _compute_entry_size(value_count), spare_size)

    def count_free_entries(self, value_count: int) -> int:
        """Return the number of further entries of `value_count` floats that fit in the cache."""
        return self._disk_cache.count_free_entries(_compute_entry_size(value_count))

    @cached_property
    def _tower_digest(self) -> str:
        digest = hashlib.sha256(ascii((_FEATURE_VERSION, self._parameters)).encode())
        for name, tensor in sorted(self._get_tower().get_feature_weights().items()):
            digest.update(name.encode())
            digest.update(tensor.detach().cpu().flatten().contiguous().numpy().data)
        return digest.hexdigest()

    def _compute_keys(self, input_ids: Sequence[object]) -> list[str]:
        return [compute_key(self._tower_digest, input_id) for input_id in input_ids]

    def _find_misses(self, keys: Sequence[str]) -> list[int]:
        return [index for index, key in enumerate(keys) if not self._disk_cache.has_entry(key)]

    def _write_features(self, key: str, features: Tensor) -> Tensor:
        features = features.detach().float().cpu()
        header = np.array((0, *features.shape)[-2:], np.int32)
        self._disk_cache.write_entry(key, header.tobytes() + features.numpy().tobytes())
        return features


def _compute_entry_size(value_count: int) -> int:
    return _HEADER_SIZE + torch.float32.itemsize * value_count


def _deserialize_features(content: bytes) -> Tensor:
    row_count, column_count = np.frombuffer(content, np.int32, count=2)
    values = np.frombuffer(content, np.float32, offset=_HEADER_SIZE)
    return torch.from_numpy((values.reshape(-1, column_count) if row_count else values).copy())
