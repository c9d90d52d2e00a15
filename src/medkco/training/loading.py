"""Prefetching of batches, and their transfer to the device."""

import ctypes
import signal
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from medkco.errors import InputError
from medkco.training.runtime import CAN_FORK, Runtime
from medkco.training.signals import STOP_SIGNALS

# Python's default, forkserver, would import the caller's script and PyTorch again in each worker.
_START_METHOD = "fork" if CAN_FORK else None
_PR_SET_PDEATHSIG = 1


def load_batches[BatchType](
    batches: Dataset[BatchType], steps: range, runtime: Runtime
) -> Generator[BatchType, None, None]:
    """Yield the batch of each step, on the device. Closing the generator stops the workers.

    Args:
        batches: Batches indexed by step. A batch is a NamedTuple of tensors and of such tuples.
        steps: The steps to load.
        runtime: The device and the number of worker processes.

    Raises:
        InputError: If an image cannot be read.
    """
    is_cuda = runtime.device.type == "cuda"
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        collate_fn=_collate_identity,
        num_workers=runtime.worker_count,
        pin_memory=is_cuda,
        multiprocessing_context=_START_METHOD if runtime.worker_count else None,
        worker_init_fn=_initialize_worker,
        # Without its own generator, a loader would advance the global one when it starts.
        generator=torch.Generator(),
    )
    copy_stream = torch.cuda.Stream() if is_cuda else None
    # A worker inherits the signal mask, which protects it until `_initialize_worker` has run.
    with _block_stop_signals():
        iterator = iter(loader)
    try:
        for batch in iterator:
            yield _copy_to_gpu(batch, copy_stream) if copy_stream else batch
    except InputError as error:  # The message of a worker's error includes a traceback.
        raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None
    finally:
        if runtime.worker_count:
            _stop_workers(iterator)


def copy_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a CPU `tensor` to `device` without waiting for the work that is queued there."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _copy_to_gpu(value: Any, copy_stream: torch.cuda.Stream) -> Any:
    """Copy on a separate stream, to overlap the transfer with the previous step."""
    if isinstance(value, torch.Tensor):
        with torch.cuda.stream(copy_stream):
            gpu_tensor = value.to(copy_stream.device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(copy_stream)
        gpu_tensor.record_stream(torch.cuda.current_stream())
        return gpu_tensor
    if hasattr(value, "_fields"):
        return type(value)(*(_copy_to_gpu(field, copy_stream) for field in value))
    return value


def _collate_identity(batch: Any) -> Any:
    return batch


@contextmanager
def _block_stop_signals() -> Iterator[None]:
    if not CAN_FORK:
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(worker_id: int) -> None:
    """Leave signals to the trainer, which must write a checkpoint before the workers exit."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)  # Replaces PyTorch's SIGTERM handler.
    if sys.platform == "linux":
        # Exit with the trainer, even after SIGKILL: a forked worker also contains the run's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _stop_workers(iterator: Any) -> None:
    # PyTorch otherwise stops them on garbage collection, which a traceback can delay until exit.
    # Its last resort is SIGTERM, which the workers ignore.
    try:
        iterator._shutdown_workers()
    finally:
        for worker in iterator._workers:
            worker.kill()
            worker.join()
