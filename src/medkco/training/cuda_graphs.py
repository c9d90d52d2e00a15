"""Replay of a whole training step as a CUDA graph, so that its kernels take one launch."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from medkco.progress import print_notice
from medkco.training.compilation import summarize_error

type _Bucket = tuple[object, ...]

# The first call compiles, selects kernels and allocates the optimizer state. The second one shows
# whether the steady state can be captured.
_WARMUP_CALL_COUNT = 2
_SYNCHRONIZATION_WARNING = "called a synchronizing CUDA operation"


class _CapturedCall(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class GraphedFunction:
    """Captures one CUDA graph per bucket of input shapes, and replays it in later calls.

    Each call has the effect of exactly one call of `function`, so warm-up calls are training steps.
    A replay reads the current state of the GPU's generator. If `function` cannot be captured, a
    notice is printed and it is called directly from then on.

    Args:
        function: Takes and returns tensors on the current GPU, which may be nested in tuples and
            dicts. Any other tensor that it uses must keep its address, and any other value must be
            constant. It must not modify its inputs or return a tensor that requires a gradient.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._is_enabled = True
        self._call_counts: Counter[_Bucket] = Counter()
        self._captured_calls: dict[_Bucket, _CapturedCall] = {}
        # Capture requires a side stream. The warm-up allocates that stream's cuBLAS workspace.
        self._stream = torch.cuda.Stream()

    def __call__(self, *inputs: Any) -> Any:
        """Return the result of `function` for `inputs`, in tensors that no later call modifies."""
        if not self._is_enabled:
            return self._function(*inputs)
        bucket = compute_bucket(inputs)
        self._call_counts[bucket] += 1
        if (call_count := self._call_counts[bucket]) <= _WARMUP_CALL_COUNT:
            return self._run_warmup(inputs, should_check=call_count == _WARMUP_CALL_COUNT)
        if bucket not in self._captured_calls:
            self._capture_call(bucket, inputs)
            if not self._is_enabled:  # A capture runs no kernel, so the step has had no effect.
                return self._function(*inputs)
        call = self._captured_calls[bucket]
        for graph_input, tensor in zip(call.inputs, _list_tensors(inputs), strict=True):
            graph_input.copy_(tensor)
        call.graph.replay()
        return _clone_tensors(call.outputs)

    def release_graphs(self) -> None:
        """Free the memory of the graphs, which are captured again when they are next needed."""
        if self._captured_calls:
            torch.cuda.synchronize()
            self._captured_calls.clear()
            torch.cuda.empty_cache()

    def release_graphs_if_memory_is_low(self) -> None:
        """Release the graphs if less memory is free than reserved. Only they can use their pool."""
        if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved():
            self.release_graphs()

    def _run_warmup(self, inputs: tuple[Any, ...], *, should_check: bool) -> Any:
        self.release_graphs_if_memory_is_low()
        with self._use_side_stream():
            if not should_check:
                return self._function(*inputs)
            # A synchronization would invalidate a capture, and CPU randomness would be frozen.
            cpu_random_state = torch.get_rng_state()
            with _record_synchronizations() as messages:
                outputs = self._function(*inputs)
        if any(_SYNCHRONIZATION_WARNING in str(message.message) for message in messages):
            self._disable_graphs("the step synchronizes with the host")
        elif not torch.equal(cpu_random_state, torch.get_rng_state()):
            self._disable_graphs("the step uses the CPU's random generator")
        return outputs

    def _capture_call(self, bucket: _Bucket, inputs: tuple[Any, ...]) -> None:
        graph, graph_inputs = torch.cuda.CUDAGraph(), _clone_tensors(inputs)
        # The graphs can share a pool in any order, because each replay's outputs are copied.
        pools = (call.graph.pool() for call in self._captured_calls.values())
        pool = next(pools, None) or torch.cuda.graph_pool_handle()
        try:
            # The loader's thread pins memory meanwhile, which the default error mode forbids.
            with (
                self._use_side_stream(),
                torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
            ):
                outputs = self._function(*graph_inputs)
        except Exception as error:  # The direct call raises an error that is not the capture's.
            _leave_capture_mode(pool)
            self._disable_graphs(summarize_error(error))
        else:
            self._captured_calls[bucket] = _CapturedCall(
                graph, _list_tensors(graph_inputs), outputs
            )

    def _disable_graphs(self, reason: str) -> None:
        print_notice(f"Training continues without CUDA graphs ({reason}).")
        self._is_enabled = False
        self.release_graphs()

    @contextmanager
    def _use_side_stream(self) -> Iterator[None]:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream().wait_stream(self._stream)


def compute_bucket(inputs: Any) -> _Bucket:
    """Return the shapes of the tensors that are nested in `inputs`, and its other values."""
    return tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(inputs))


def _leave_capture_mode(pool: Any) -> None:
    """Reset the generator and the allocator, which an invalidated capture leaves capturing."""
    device_index = torch.cuda.current_device()
    generator = torch.cuda.default_generators[device_index]
    generator.graphsafe_set_state(generator.clone_state())
    with suppress(RuntimeError):  # PyTorch has already ended the allocation to the pool.
        torch.cuda.memory._cuda_endAllocateToPool(device_index, pool)
        torch.cuda.memory._cuda_releasePool(device_index, pool)


def _list_tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _clone_tensors(values: Any) -> Any:
    return tree_map_only(Tensor, torch.clone, values)


@contextmanager
def _record_synchronizations() -> Iterator[list[warnings.WarningMessage]]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as messages:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield messages
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
