"""A differentiable all-gather. PyTorch 2.11 has no public one that works on every backend."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def all_gather_with_gradients(local_tensor: Tensor) -> Tensor:
    """Concatenate the tensors of all processes, in rank order.

    The backward pass sums over the processes. If each process computes the same global loss, the
    mean that DistributedDataParallel takes is therefore exactly the single-process gradient.

    Args:
        local_tensor: Shape (rows, ...), the same on every process.

    Returns:
        Shape (world_size * rows, ...). Without a process group, `local_tensor` itself.
    """
    return _AllGather.apply(local_tensor) if dist.is_initialized() else local_tensor


class _AllGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local_tensor: Tensor) -> Tensor:
        local_tensor = local_tensor.contiguous()
        shards = [torch.empty_like(local_tensor) for _ in range(dist.get_world_size())]
        dist.all_gather(shards, local_tensor)
        return torch.cat(shards)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        summed_gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(summed_gradient)
        return summed_gradient.chunk(dist.get_world_size())[dist.get_rank()]
