"""The device and the process group of a run."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist
from joblib import cpu_count
from torch import nn

from medkco.errors import InputError
from medkco.models.devices import Precision, resolve_device, select_precision
from medkco.models.global_state import preserve_random_state
from medkco.settings.runtime import RuntimeSettings

# Windows has no fork, and on macOS it is unsafe.
CAN_FORK = sys.platform == "linux"

# A worker that is not forked imports the caller's script, which then needs a `__main__` guard.
_MAX_DEFAULT_WORKER_COUNT = 8 if CAN_FORK else 0
# The other processes wait while one scans all images or writes to a slow disk.
_PROCESS_GROUP_TIMEOUT = timedelta(hours=12)


@dataclass(frozen=True)
class Runtime:
    """Resolved runtime settings, with collective operations that also work for one process.

    Every process must call each collective method, in the same order.

    Attributes:
        settings: The settings as given.
        device: The device of this process.
        precision: The autocast precision.
        worker_count: The number of data loader processes.
        rank: The index of this process.
        world_size: The number of processes.
    """

    settings: RuntimeSettings
    device: torch.device
    precision: Precision
    worker_count: int
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, the only process that writes files."""
        return self.rank == 0

    @property
    def uses_static_shapes(self) -> bool:
        """Whether a task that supports static shapes should use them."""
        is_requested = self.settings.static_shapes
        if is_requested is None:
            is_requested = self.device.type == "cuda"
        return is_requested and not self.settings.recomputes_activations

    @property
    def can_capture_graphs(self) -> bool:
        """Whether a step with static shapes may be replayed as a CUDA graph."""
        return self.settings.cuda_graphs and self.device.type == "cuda"

    def compute_resident_capacity(self) -> int:
        """Return the number of bytes that training inputs may occupy on the GPU, or 0 on a CPU."""
        if self.device.type != "cuda":
            return 0
        torch.cuda.empty_cache()
        return int(self.settings.resident_fraction * torch.cuda.mem_get_info(self.device)[0])

    def check_batch_size(self, batch_size: int) -> None:
        """Raise `InputError` unless the global `batch_size` is divisible by the process count."""
        if batch_size % self.world_size:
            raise InputError(
                f"optimizer.batch_size ({batch_size}) is the total of all processes, so it must "
                f"be divisible by their number ({self.world_size})."
            )

    def all_gather_object[T](self, local_value: T) -> list[T]:
        """Return the picklable `local_value` of every process, in rank order."""
        if self.world_size == 1:
            return [local_value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, local_value)
        return values

    def wait_for_all_processes(self) -> None:
        """Block until every process has called this."""
        self.all_gather_object(None)

    def map_shards[T](self, item_count: int, function: Callable[[slice], T]) -> list[T]:
        """Divide `item_count` items into one contiguous shard per process, and process each.

        Args:
            item_count: The total number of items.
            function: Computes the result for a slice of the items. Not called for an empty shard.

        Returns:
            The results of all non-empty shards, in order, on every process.
        """
        start, stop = (item_count * rank // self.world_size for rank in (self.rank, self.rank + 1))
        local_results = [function(slice(start, stop))] if stop > start else []
        return [result for results in self.all_gather_object(local_results) for result in results]

    def run_on_main_process[T](self, function: Callable[[], T]) -> T:
        """Call `function` on the main process only, and return its result on every process.

        Raises:
            InputError: On every process, if `function` raises it.
        """
        result: T | InputError | None = None
        if self.is_main_process:
            try:
                result = function()
            except InputError as error:
                result = error
        result = self.all_gather_object(result)[0]
        if isinstance(result, InputError):
            raise result
        return cast(T, result)

    def run_local_main_first[T](self, function: Callable[[], T]) -> T:
        """Return `function()`. One process per machine calls it first, to fill the disk caches."""
        is_local_main = os.environ.get("LOCAL_RANK", "0") == "0"
        if not is_local_main:
            self.wait_for_all_processes()
        try:
            return function()
        finally:
            if is_local_main:
                self.wait_for_all_processes()

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Copy the main process's buffers of `module`, which are the saved ones, to all others."""
        if self.world_size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, src=0)


@contextmanager
def start_runtime(settings: RuntimeSettings) -> Iterator[Runtime]:
    """Resolve `settings` and, under torchrun, join the process group for the enclosed block.

    The random generators, the current GPU and cuDNN's settings are restored after the block.

    Raises:
        InputError: If the requested device does not exist.
    """
    world_size = int(os.environ.get("WORLD_SIZE", "1"))
    device = resolve_device(settings.device)
    worker_count = 0  # On a CPU the model needs every core, and cached pixels load quickly.
    if device.type == "cuda":
        if device.index is None:
            device = resolve_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        core_count = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        worker_count = min(_MAX_DEFAULT_WORKER_COUNT, core_count)
    if settings.workers is not None:
        worker_count = settings.workers
    precision = select_precision(device) if settings.precision == "auto" else settings.precision
    with ExitStack() as exit_stack:
        if device.type == "cuda":
            exit_stack.enter_context(_configure_gpu(device))
        exit_stack.enter_context(preserve_random_state())
        if world_size > 1 and not dist.is_initialized():
            backend = "nccl" if device.type == "cuda" else "gloo"
            dist.init_process_group(backend, timeout=_PROCESS_GROUP_TIMEOUT)
            exit_stack.callback(dist.destroy_process_group)
        rank = dist.get_rank() if world_size > 1 else 0
        yield Runtime(settings, device, precision, worker_count, rank, world_size)


@contextmanager
def _configure_gpu(device: torch.device) -> Iterator[None]:
    was_benchmarking = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True  # Nearly all image batches have the same shape.
    try:
        with torch.cuda.device(device):
            yield
    finally:
        torch.backends.cudnn.benchmark = was_benchmarking
