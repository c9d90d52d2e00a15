"""The interface between the training loop and a training objective."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.data import Dataset

from medkco.training.selection import WeightSelector


class TrainingStage(NamedTuple):
    """A range of steps that ends with a validation and a checkpoint.

    Attributes:
        name: The name in logs.
        end_step: The number of steps completed, over the whole run, at the end of the stage.
        batches: The batch of each step, indexed by the step of the whole run.
    """

    name: str
    end_step: int
    batches: Dataset[Any]


class Task(nn.Module, ABC):
    """A network with its loss, data and validation.

    Attributes:
        network: The module that contains all weights. Its name is the prefix of checkpoint keys.
        step_count: The total number of training steps.
        has_static_shapes: Whether prepared batches consist of tensors with a few shapes, which
            `forward` never reads on the host. The step can then be replayed as a CUDA graph.
    """

    network: nn.Module
    step_count: int
    has_static_shapes = False

    def prepare_training(self) -> None:
        """Do the work that precedes the first step, before a checkpoint is restored."""

    def prepare_batch(self, batch: Any) -> Any:
        """Do the host's work on `batch`, an item of a stage's `batches` on the device."""
        return batch

    @abstractmethod
    def forward(self, batch: Any, schedule: Mapping[str, Any]) -> dict[str, Tensor | float]:
        """Compute the loss.

        Args:
            batch: The result of `prepare_batch`.
            schedule: The result of `get_schedule` for this step. With static shapes, the values
                are scalar tensors.

        Returns:
            Scalar metrics to log, including the differentiable `loss`.
        """

    def get_schedule(self, step: int) -> dict[str, float]:
        """Return the hyperparameters of the loss at the zero-based `step`."""
        return {}

    def count_first_epoch_steps(self) -> int:
        """Return the step count of the first epoch. By default, the run is a single epoch."""
        return self.step_count

    @abstractmethod
    def get_module_learning_rates(self) -> dict[nn.Module, float]:
        """Return the peak learning rates of the modules that do not use the main one."""

    @abstractmethod
    def iterate_stages(self) -> Iterator[TrainingStage]:
        """Yield all stages in order. A stage is requested after the previous one is trained."""

    @abstractmethod
    def run_validation(self, step: int) -> dict[str, float]:
        """Return the validation metrics after `step` steps. Every process calls this."""

    def build_selector(self) -> WeightSelector:
        """Return the selector of the weights to save. By default, it selects the last weights."""
        return WeightSelector()

    def compute_score(self, validation_metrics: Mapping[str, float]) -> float:
        """Reduce `validation_metrics` to the value that the selector maximizes."""
        return fmean(validation_metrics.values())

    @abstractmethod
    def save_model(self) -> None:
        """Write the trained model into the run directory. Every process calls this."""
