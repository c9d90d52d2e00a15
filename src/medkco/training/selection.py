"""Selection of the best weights by validation score, and early stopping."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

_WEIGHTS_PREFIX = "weights/"


@dataclass(eq=False)
class WeightSelector:
    """Keeps a copy of the weights with the highest score so far.

    Attributes:
        steps: The steps after which the weights are scored, if they are in the last stage. If
            empty, the last weights are kept.
        max_stale_count: Stop after this many consecutive scores that are not the best, or None.
        tolerance: How far below the highest score a later one may be and still count as the best.
    """

    steps: Collection[int] = ()
    max_stale_count: int | None = None
    tolerance: float = 0
    _best_score: float = -math.inf
    _stale_count: int = 0
    _best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def should_stop(self) -> bool:
        """Whether none of the last `max_stale_count` scores was the best."""
        return self.max_stale_count is not None and self._stale_count >= self.max_stale_count

    def record_score(self, model: nn.Module, score: float) -> bool:
        """Copy the weights of `model` and return True, if `score` counts as the best so far.

        A tie selects the later step, because a score can saturate while training still helps.
        """
        if not score >= self._best_score - self.tolerance:  # Also true for NaN.
            self._stale_count += 1
            return False
        self._best_score, self._stale_count = max(score, self._best_score), 0
        frozen_names = {name for name, value in model.named_parameters() if not value.requires_grad}
        self._best_weights = {
            name: tensor.to("cpu", copy=True)
            for name, tensor in model.state_dict().items()
            if name not in frozen_names
        }
        return True

    def restore_best_weights(self, model: nn.Module) -> bool:
        """Load the best weights into `model`. Return False if no score has been recorded."""
        model.load_state_dict(self._best_weights, strict=False)
        return bool(self._best_weights)

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint must store. Empty before the first score."""
        if not self._best_weights:
            return {}
        return {
            "score": torch.tensor(self._best_score, dtype=torch.float64),
            "stale_count": torch.tensor(self._stale_count),
            **{_WEIGHTS_PREFIX + name: tensor for name, tensor in self._best_weights.items()},
        }

    def set_state(self, state: Mapping[str, Tensor]) -> None:
        """Restore `state`, a result of `get_state`."""
        if state:
            self._best_score, self._stale_count = float(state["score"]), int(state["stale_count"])
            self._best_weights = {
                name.removeprefix(_WEIGHTS_PREFIX): tensor.clone()
                for name, tensor in state.items()
                if name.startswith(_WEIGHTS_PREFIX)
            }
