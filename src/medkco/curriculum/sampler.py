"""A batch sampler whose output is a pure function of the plan, the seed and the step."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from medkco.curriculum.plan import Plan


class CurriculumSampler:
    """Batch sampler that follows a plan, for the `batch_sampler` argument of a DataLoader.

    One iteration covers the whole run and yields one list of dataset indices per step. Each stage
    concatenates shuffled epochs of its samples, so every batch is full.

    Args:
        plan: The stages to sample from.
        batch_size: Global batch size. Each process gets `batch_size // world_size` indices.
        seed: Seed for shuffling. It must be the same in all processes.
        start: First step to yield, for resuming a run.
        rank: Rank of this process.
        world_size: Number of processes.
        weights: Sampling weight of each sample, shape (samples,). A sample's frequency in an epoch
            is proportional to its weight. By default, each sample occurs once per epoch.

    Raises:
        ValueError: If `batch_size` is not a positive multiple of `world_size`, or `rank` is not in
            [0, world_size).
    """

    def __init__(
        self,
        plan: Plan,
        batch_size: int,
        *,
        seed: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = 1,
        weights: ArrayLike | None = None,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
        if not 0 <= rank < world_size:
            raise ValueError(f"rank ({rank}) must be in [0, world_size), with {world_size=}.")
        if batch_size % world_size:
            raise ValueError(
                f"batch_size ({batch_size}) must be divisible by world_size ({world_size})."
            )
        self.plan = plan
        self.batch_size = batch_size
        self.seed = seed
        self.start = start
        self.rank = rank
        self.world_size = world_size
        self.weights = None if weights is None else np.asarray(weights, float)
        # Holds only the most recent epoch, keyed by (stage index, epoch).
        self._epoch_cache: dict[tuple[int, int], NDArray[np.intp]] = {}

    def __len__(self) -> int:
        return self.plan.steps - self.start

    def __iter__(self) -> Iterator[list[int]]:
        for step in range(self.start, self.plan.steps):
            yield self.get_batch_indices(step)[self.get_local_slice(self.batch_size)].tolist()

    def get_local_slice(self, item_count: int) -> slice:
        """Return this process's shard of `item_count` items, a multiple of `world_size`."""
        shard_size = item_count // self.world_size
        return slice(self.rank * shard_size, (self.rank + 1) * shard_size)

    def get_batch_indices(self, step: int) -> NDArray[np.intp]:
        """Return the global batch of a step, before it is sharded across processes.

        Args:
            step: Zero-based training step.

        Returns:
            Dataset indices, intp of shape (batch_size,).

        Raises:
            IndexError: If `step` is outside the plan.
        """
        stage_index, stage_step = self.plan.locate_step(step)
        stage_offsets = np.arange(stage_step * self.batch_size, (stage_step + 1) * self.batch_size)
        epochs, epoch_offsets = np.divmod(stage_offsets, len(self.plan.stages[stage_index].indices))
        return np.concatenate(
            [
                self._get_epoch_indices(stage_index, epoch)[epoch_offsets[epochs == epoch]]
                for epoch in np.unique(epochs).tolist()
            ]
        )

    def _get_epoch_indices(self, stage_index: int, epoch: int) -> NDArray[np.intp]:
        key = (stage_index, epoch)
        if key not in self._epoch_cache:
            rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
            indices = rng.permutation(self.plan.stages[stage_index].indices)
            if self.weights is not None:
                indices = rng.permutation(indices[_resample_indices(self.weights[indices], rng)])
            self._epoch_cache = {key: indices}
        return self._epoch_cache[key]


def _resample_indices(weights: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.intp]:
    """Return `len(weights)` indices by systematic resampling.

    The count of each index differs from its expected count by less than 1.
    """
    boundaries = np.cumsum(weights)
    points = (np.arange(len(weights)) + rng.random()) * boundaries[-1] / len(weights)
    return np.searchsorted(boundaries[:-1], points, side="right")
