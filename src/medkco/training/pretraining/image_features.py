"""The image features of a pretraining run whose first or all image layers are frozen."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from medkco.data.samples.table import SampleTable
from medkco.models.devices import enable_autocast
from medkco.models.model import Model
from medkco.progress import print_notice
from medkco.training.runtime import Runtime

_MAX_STATISTICS_ROW_COUNT = 1000
_RESERVED_PROMPT_COUNT, _TEXT_ENTRY_SIZE = 10_000, 4096


class TrainingFeatures:
    """Provides the image tower's `compute_features` for the training rows, without augmentation.

    Args:
        model: The model in training.
        samples: The scanned training samples.
    """

    def __init__(self, model: Model, samples: SampleTable) -> None:
        self._model = model
        self._samples = samples
        self._images = samples.images
        self._digests = samples.scan.digests

    def load_features(self, row_indices: list[int]) -> Tensor:
        """Return the features of the rows at `row_indices`, on the model's device."""
        return torch.cat(list(self._iterate_features(row_indices)))

    def fill_cache(self, validation_digests: NDArray[np.uint64], runtime: Runtime) -> None:
        """Encode the training images that are not cached. The processes share the work.

        Args:
            validation_digests: The digests of the validation images, for which capacity is
                reserved too, as it is for the texts.
            runtime: The process group.
        """
        model, cache = self._model, self._model.image_feature_cache
        assert cache is not None
        row_indices = np.sort(np.unique(self._digests, return_index=True)[1])
        image_ids = model.build_image_ids(self._digests[row_indices])
        value_count = self.load_features([0]).numel()
        reserved_ids = image_ids + model.build_image_ids(validation_digests)
        text_count = _RESERVED_PROMPT_COUNT + int((self._samples.rows["caption"] != "").sum())
        spare_size = text_count * _TEXT_ENTRY_SIZE if model.text_feature_cache else 0
        runtime.run_local_main_first(
            lambda: cache.reserve_capacity(reserved_ids, value_count, spare_size)
        )
        missing_rows = row_indices[
            runtime.run_on_main_process(lambda: cache.list_missing_indices(image_ids))
        ].tolist()
        # Features that cannot be stored would be computed only to be discarded.
        storable_count = runtime.run_on_main_process(lambda: cache.count_free_entries(value_count))
        if storable_count < len(missing_rows):
            print_notice(
                f"The cache has no capacity for the features of "
                f"{len(missing_rows) - storable_count:,} images, so they are computed at every "
                "use. Raise MEDKCO_CACHE_GB to train faster."
            )
        if missing_rows := missing_rows[:storable_count]:
            print_notice(f"Encoding {len(missing_rows):,} images once. Later runs reuse them.")

        def encode_shard(shard: slice) -> None:
            deque(self._iterate_features(missing_rows[shard]), maxlen=0)

        runtime.map_shards(len(missing_rows), encode_shard)

    def fit_standardization(self) -> None:
        """Fit the input statistics of the image head to a fixed subset of the rows."""
        model = self._model
        row_indices = np.random.default_rng(0).permutation(len(self._samples))
        row_indices = np.sort(row_indices[:_MAX_STATISTICS_ROW_COUNT])
        with enable_autocast(model.device, model.image_precision):
            model.network.image.fit_standardization(self._iterate_features(row_indices.tolist()))

    def _iterate_features(self, row_indices: list[int]) -> Iterator[Tensor]:
        images = [self._images[index] for index in row_indices]
        return self._model.iterate_encoder_features(images, self._digests[row_indices], evict=False)
