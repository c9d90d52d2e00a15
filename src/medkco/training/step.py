"""The device work of one training step: forward pass, backward pass and optimizer update."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from medkco.models.devices import enable_autocast
from medkco.training.cuda_graphs import GraphedFunction
from medkco.training.runtime import Runtime
from medkco.training.task import Task


class TrainingStep:
    """Updates the weights of a task. With static shapes on one GPU, it replays CUDA graphs.

    Args:
        task: The network and its loss.
        optimizer: The result of `build_optimizer`.
        scaler: The gradient scaler, which may be disabled.
        runtime: The device and the process group.
        clip_norm: The maximum global gradient norm.
    """

    def __init__(
        self,
        task: Task,
        optimizer: torch.optim.Optimizer,
        scaler: torch.GradScaler,
        runtime: Runtime,
        clip_norm: float,
    ) -> None:
        self._task = task
        self._optimizer = optimizer
        self._scaler = scaler
        self._runtime = runtime
        self._clip_norm = clip_norm
        self._wrapped_task: nn.Module = task
        self._graphs: GraphedFunction | None = None
        if runtime.world_size > 1:
            # FILIP does not use an encoder's pooling head.
            self._wrapped_task = DistributedDataParallel(task, find_unused_parameters=True)
        elif task.has_static_shapes and runtime.can_capture_graphs:
            self._graphs = GraphedFunction(self.update_weights)

    def __call__(
        self, batch: Any, schedule: Mapping[str, float], learning_rate_factor: float
    ) -> dict[str, Any]:
        """Train on one batch.

        Args:
            batch: An item of a stage's `batches`, on the device.
            schedule: The result of `Task.get_schedule`.
            learning_rate_factor: The fraction of the peak learning rates to use.

        Returns:
            The metrics of the step, as numbers or scalar tensors without a gradient.
        """
        batch = self._task.prepare_batch(batch)
        if not self._task.has_static_shapes:
            return self.update_weights(batch, schedule, learning_rate_factor)

        # A Python number would be a constant of the compiled code and of the CUDA graph.
        def convert_to_tensor(value: float) -> Tensor:
            return torch.full((), value, dtype=torch.float32, device=self._runtime.device)

        return (self._graphs or self.update_weights)(
            batch,
            {name: convert_to_tensor(value) for name, value in schedule.items()},
            convert_to_tensor(learning_rate_factor),
        )

    def update_weights(
        self, batch: Any, schedule: Mapping[str, Any], learning_rate_factor: Tensor | float
    ) -> dict[str, Any]:
        """Run the part of the step that a CUDA graph contains, on a prepared batch."""
        optimizer, scaler, device = self._optimizer, self._scaler, self._runtime.device
        # Fused AdamW only checks this flag: it raises without it in a capture, and else warns.
        is_capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * learning_rate_factor
            group["capturable"] = is_capturing
        try:
            with enable_autocast(device, self._runtime.precision):
                metrics = self._wrapped_task(batch, schedule)
            with self._preserve_buffers():
                scaler.scale(metrics["loss"]).backward()
            scaler.unscale_(optimizer)
            gradient_norm = nn.utils.clip_grad_norm_(self._task.parameters(), self._clip_norm)
            scaler.step(optimizer)
            scaler.update()
        except Exception:
            if scaler.is_enabled():  # The step is repeated after a failed capture.
                scaler._per_optimizer_states.clear()
            raise
        finally:  # The gradients of a failed capture are uninitialized.
            optimizer.zero_grad()
        metrics["loss"] = metrics["loss"].detach()
        # With loss scaling, gradients overflow occasionally by design, and the step is skipped.
        if not scaler.is_enabled():
            metrics["gradient_norm"] = gradient_norm
        return metrics

    def release_graphs_if_memory_is_low(self) -> None:
        """Call this before other work on the GPU. See the method of `GraphedFunction`."""
        if self._graphs:
            self._graphs.release_graphs_if_memory_is_low()

    def close(self) -> None:
        """Free any CUDA graphs, and their reference cycle that would keep the task on the GPU."""
        if self._graphs:
            self._graphs.release_graphs()
        self._graphs = None

    @contextmanager
    def _preserve_buffers(self) -> Iterator[None]:
        """Undo the second update of batch statistics that recomputing activations causes."""
        is_recomputed = self._runtime.settings.recomputes_activations
        buffers = list(self._task.buffers()) if is_recomputed else []
        saved_values = [buffer.clone() for buffer in buffers]
        yield
        for buffer, value in zip(buffers, saved_values, strict=True):
            buffer.copy_(value)
