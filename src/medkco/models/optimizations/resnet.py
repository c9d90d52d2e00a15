"""Memory and speed optimizations for timm's ResNets. They leave other encoders unchanged."""

import copy
from itertools import pairwise
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from medkco.models.optimizations.winograd import WinogradConv2d

_STEM_POOL_ARGUMENTS: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}


def reorder_stem_pooling(encoder: Any) -> None:
    """Move the stem's max pooling before its ReLU, in place, if `encoder` is a ResNet.

    The two commute, and this order stores one copy fewer of the network's largest activation.
    """
    if (
        type(encoder) is timm.models.ResNet
        and type(encoder.act1) is nn.ReLU
        and repr(encoder.maxpool) == repr(nn.MaxPool2d(**_STEM_POOL_ARGUMENTS))
    ):
        encoder.act1, encoder.maxpool = _StemMaxPool(), encoder.act1


def fuse_batch_norms(encoder: nn.Module) -> nn.Module:
    """Fuse each batch norm into the preceding convolution, for inference.

    Args:
        encoder: Any timm model. It is not modified.

    Returns:
        A fused copy if `encoder` is a ResNet in evaluation mode, else `encoder` itself.
    """
    if type(encoder) is not timm.models.ResNet or encoder.training:
        return encoder
    # The copy shares the parameters that it does not replace.
    shared_parameters = {id(parameter): parameter for parameter in encoder.parameters()}
    fused_encoder = copy.deepcopy(encoder, shared_parameters)
    for block in list(fused_encoder.modules()):
        # A ResNet's blocks register their layers in execution order.
        for (conv_name, conv), (norm_name, norm) in pairwise(list(block.named_children())):
            if type(norm) is not nn.BatchNorm2d:
                continue
            if type(conv) is nn.Conv2d or type(conv) is WinogradConv2d:
                block.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
                block.set_submodule(norm_name, nn.Identity())
    return fused_encoder


class _StemMaxPool(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        if self.training and features.requires_grad:
            return _LowMemoryMaxPool.apply(features)
        return F.max_pool2d(features, **_STEM_POOL_ARGUMENTS)


class _LowMemoryMaxPool(torch.autograd.Function):
    """Max pooling that saves only its indices for the backward pass.

    PyTorch's version also saves its input, although the backward pass reads only the shape.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        pooled, indices = F.max_pool2d(features, **_STEM_POOL_ARGUMENTS, return_indices=True)
        ctx.save_for_backward(indices)
        ctx.input_shape, ctx.input_strides = features.shape, features.stride()
        return pooled

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> Tensor:
        placeholder_input = output_gradient.new_empty_strided(ctx.input_shape, ctx.input_strides)
        return torch.ops.aten.max_pool2d_with_indices_backward(
            output_gradient,
            placeholder_input,
            **_STEM_POOL_ARGUMENTS,
            dilation=1,
            ceil_mode=False,
            indices=ctx.saved_tensors[0],
        )
