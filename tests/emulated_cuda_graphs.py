"""CUDA graphs on a CPU: a capture has no effect, and a replay runs none of the captured Python."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from medkco.training.runtime import Runtime


def list_tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class EmulatedGraph(TorchDispatchMode):
    """Records operators with their arguments, and repeats them on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.original_contents, self.replay_count = [], {}, 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        for tensor in list_tensors((arguments, options)):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self.original_contents:
                self.original_contents[storage.data_ptr()] = storage, storage.clone()
        outputs = operator(*arguments, **options or {})
        if not operator.is_view and operator.namespace == "aten":
            self.calls.append((operator, arguments, options or {}, list_tensors(outputs)))
        return outputs

    @contextmanager
    def capture_calls(self):
        try:
            with self:
                yield
        finally:
            for storage, content in self.original_contents.values():
                storage.copy_(content)

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        for operator, arguments, options, outputs in self.calls:
            results = list_tensors(operator(*arguments, **options))
            for output, result in zip(outputs, results, strict=True):
                output.copy_(result)

    def pool(self):
        return None


def emulate_cuda_graphs(monkeypatch):
    """Enable graphs on the CPU, and return a list to which each new graph is appended."""
    graphs = []

    def create_graph():
        graphs.append(EmulatedGraph())
        return graphs[-1]

    replacements = {
        "CUDAGraph": create_graph,
        "graph": lambda graph, *arguments, **options: graph.capture_calls(),
        "stream": nullcontext,
        "mem_get_info": lambda: (1, 1),
        "memory_reserved": lambda: 0,
        "current_device": lambda: 0,
        "default_generators": [Mock()],
    }
    for name in ("Stream", "current_stream", "synchronize", "graph_pool_handle"):
        replacements[name] = Mock()
    for name in ("get_sync_debug_mode", "set_sync_debug_mode"):
        replacements[name] = Mock()
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    for name in ("_cuda_endAllocateToPool", "_cuda_releasePool"):
        monkeypatch.setattr(torch.cuda.memory, name, Mock())
    monkeypatch.setattr(Runtime, "can_capture_graphs", True)
    return graphs
