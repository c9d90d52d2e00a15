"""A workaround for a crash in PyTorch's convolution on a CPU."""

from functools import partial

from torch import Tensor, nn

# The float32 values in an AVX2 register.
_VECTOR_SIZE = 8


def subsample_before_pointwise_convolutions(encoder: nn.Module) -> None:
    """Replace the stride of narrow 1 x 1 convolutions by an equivalent slice, in place.

    With AVX2 and the channels-last format, their backward pass in PyTorch 2.16 terminates the
    process with a segmentation fault. The stems of FastViT, MobileOne and RepVGG have one.
    """
    for module in encoder.modules():
        if (
            type(module) is nn.Conv2d
            and module.in_channels < _VECTOR_SIZE
            and (module.kernel_size, module.padding) == ((1, 1), (0, 0))
            and module.stride != (1, 1)
        ):
            module.register_forward_pre_hook(partial(_subsample_input, module.stride))
            module.stride = (1, 1)


def _subsample_input(stride: tuple[int, ...], module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
