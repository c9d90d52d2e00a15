"""Winograd's F(4 x 4, 3 x 3) algorithm, for training 3 x 3 convolutions on a CPU in float32.

A tile of 4 x 4 outputs depends on a window of 6 x 6 inputs. After a linear transform of the window
and the kernel, the tile takes 36 products per pair of channels instead of 144. cuDNN offers the
algorithm on a GPU, but oneDNN does not on an x86 CPU. See Lavin and Gray, "Fast Algorithms for
Convolutional Neural Networks" (CVPR 2016).
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_TILE_SIZE, _WINDOW_SIZE = 4, 6
# Below these counts, the transforms of the windows and of the kernels outweigh the saved products.
_MIN_CHANNEL_COUNT, _MIN_PIXEL_COUNT = 64, 512
# The transformed windows of a chunk of images stay in the CPU's cache.
_CHUNK_PIXEL_COUNT = 4096
# Polynomials are evaluated at these points and at infinity. They keep the rounding error small.
_INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2)


class WinogradConv2d(nn.Conv2d):
    """A 3 x 3 convolution with stride 1 and padding 1 that trains with `convolve_winograd`.

    It uses the direct convolution on a GPU, under autocast, in evaluation mode, and for a batch
    with fewer than `_MIN_PIXEL_COUNT` pixels.
    """

    def forward(self, features: Tensor) -> Tensor:
        """Return the result of `nn.Conv2d` for `features`, within rounding."""
        if (
            self.training
            and features.is_cpu
            and features.ndim == 4
            and features.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and features.numel() >= _MIN_PIXEL_COUNT * self.in_channels
        ):
            output = convolve_winograd(features, self.weight)
            return output if self.bias is None else output + self.bias[:, None, None]
        return super().forward(features)


def enable_winograd_convolutions(encoder: nn.Module) -> None:
    """Convert the eligible convolutions of `encoder` to `WinogradConv2d`, in place."""
    for module in encoder.modules():
        if (
            type(module) is nn.Conv2d
            and module.kernel_size == (3, 3)
            and module.stride == module.padding == module.dilation == (1, 1)
            and (module.groups, module.padding_mode) == (1, "zeros")
            and min(module.in_channels, module.out_channels) >= _MIN_CHANNEL_COUNT
        ):
            module.__class__ = WinogradConv2d


# As operators, the two passes are opaque to `torch.compile`, which would unroll their loops.
@torch.library.custom_op("medkco::convolve_winograd", mutates_args=())
def convolve_winograd(features: Tensor, weight: Tensor) -> Tensor:
    """Compute `F.conv2d(features, weight, padding=1)`.

    Args:
        features: float32 on a CPU, shape (images, input channels, height, width).
        weight: float32, shape (output channels, input channels, 3, 3).

    Returns:
        Shape (images, output channels, height, width), in the channels-last format.
    """
    output = _allocate_output(features, weight)
    kernels = _apply_transform(_KERNEL_TRANSFORM, weight.permute(0, 2, 3, 1))
    for feature_chunk, output_chunk in _split_images(features, output):
        windows = _apply_transform(_WINDOW_TRANSFORM, _unfold_images(feature_chunk, _WINDOW_SIZE))
        _write_tiles(windows @ kernels.mT, output_chunk)
    return output


@torch.library.custom_op("medkco::compute_winograd_gradients", mutates_args=())
def _compute_gradients(
    output_gradient: Tensor, features: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `features` and `weight`. Both use the windows of the gradient."""
    feature_gradient = _allocate_output(features, weight.transpose(0, 1))
    rotated_transform = _KERNEL_TRANSFORM.flip(1)  # Rotates each kernel by 180 degrees.
    kernels = _apply_transform(rotated_transform, weight.permute(0, 2, 3, 1))
    kernel_gradients = kernels.new_empty(kernels.shape)
    chunks = _split_images(output_gradient, features, feature_gradient)
    for index, (gradient_chunk, feature_chunk, result_chunk) in enumerate(chunks):
        windows = _apply_transform(_WINDOW_TRANSFORM, _unfold_images(gradient_chunk, _WINDOW_SIZE))
        _write_tiles(windows @ kernels, result_chunk)
        tiles = _apply_transform(_TILE_TRANSFORM, _unfold_images(feature_chunk, _TILE_SIZE))
        kernel_gradients.baddbmm_(windows.mT, tiles, beta=int(index > 0))
    weight_gradient = _apply_transposed_transform(rotated_transform, kernel_gradients)
    return feature_gradient, weight_gradient.unflatten(1, (3, 3)).permute(0, 3, 1, 2)


@convolve_winograd.register_fake
def _allocate_output(features: Tensor, weight: Tensor) -> Tensor:
    image_count, _, height, width = features.shape
    shape = (image_count, weight.shape[0], height, width)
    return torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)


@_compute_gradients.register_fake
def _allocate_gradients(
    output_gradient: Tensor, features: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    weight_gradient = torch.empty_like(weight, memory_format=torch.channels_last)
    return _allocate_output(features, weight.transpose(0, 1)), weight_gradient


convolve_winograd.register_autograd(
    lambda ctx, gradient: _compute_gradients(gradient, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def _split_images(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Split `tensors` into corresponding views of shape (images, height, width, channels)."""
    image_count = math.ceil(_CHUNK_PIXEL_COUNT / math.prod(tensors[0].shape[2:]))
    return zip(*(tensor.permute(0, 2, 3, 1).split(image_count) for tensor in tensors), strict=True)


def _unfold_images(images: Tensor, size: int) -> Tensor:
    """Return the block around each tile, shape (images, rows, columns, size, size, channels)."""
    margin = (size - _TILE_SIZE) // 2
    bottom_padding, right_padding = (margin + -length % _TILE_SIZE for length in images.shape[1:3])
    if bottom_padding or right_padding:
        images = F.pad(images, (0, 0, margin, right_padding, margin, bottom_padding))
    return images.unfold(1, size, _TILE_SIZE).unfold(2, size, _TILE_SIZE).movedim(3, -1)


def _apply_transform(transform: Tensor, blocks: Tensor) -> Tensor:
    """Map `blocks` of shape (..., size, size, channels) to shape (36, blocks, channels)."""
    blocks = blocks.reshape(-1, transform.shape[1], blocks.shape[-1])
    # MKL runs one product with only 36 rows on a single thread, but distributes a batch.
    return torch.bmm(transform.expand(len(blocks), -1, -1), blocks).transpose(0, 1)


def _apply_transposed_transform(transform: Tensor, values: Tensor) -> Tensor:
    """Map `values` of shape (36, blocks, channels) to shape (blocks, size * size, channels)."""
    return torch.bmm(transform.T.expand(values.shape[1], -1, -1), values.transpose(0, 1))


def _write_tiles(products: Tensor, output: Tensor) -> None:
    """Transform `products` of shape (36, tiles, channels) back, into the images `output`."""
    image_count, height, width, channel_count = output.shape
    shape = (image_count, math.ceil(height / _TILE_SIZE), -1, _TILE_SIZE, _TILE_SIZE, channel_count)
    tiles = _apply_transposed_transform(_TILE_TRANSFORM, products).view(shape).transpose(2, 3)
    if height % _TILE_SIZE or width % _TILE_SIZE:
        output.copy_(tiles.flatten(3, 4).flatten(1, 2)[:, :height, :width])
    else:
        output.view(tiles.shape).copy_(tiles)


def _build_transforms() -> list[Tensor]:
    """Return the 2-D transforms of a window (36, 36), a kernel (36, 9) and a tile (36, 16)."""
    window_matrix, kernel_matrix, tile_matrix = (
        np.vstack([np.vander(_INTERPOLATION_POINTS, size, increasing=True), np.eye(size)[-1]])
        for size in (_WINDOW_SIZE, 3, _TILE_SIZE)
    )
    matrices = (np.linalg.inv(window_matrix).T, kernel_matrix, tile_matrix)
    return [torch.from_numpy(np.kron(matrix, matrix)).float() for matrix in matrices]


_WINDOW_TRANSFORM, _KERNEL_TRANSFORM, _TILE_TRANSFORM = _build_transforms()
