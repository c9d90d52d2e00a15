import torch
import torch.nn.functional as F

from medkco.models.optimizations.convolution import subsample_before_pointwise_convolutions


def test_result_is_unchanged_and_the_channels_last_backward_pass_completes():
    convolution, images = torch.nn.Conv2d(3, 48, 1, stride=2), torch.rand(2, 3, 65, 64)
    expected = F.conv2d(images, convolution.weight, convolution.bias, stride=2)
    subsample_before_pointwise_convolutions(convolution.to(memory_format=torch.channels_last))
    actual = convolution(images.contiguous(memory_format=torch.channels_last))
    torch.testing.assert_close(actual, expected)
    actual.sum().backward()
    expected_gradient = images[..., ::2, ::2].sum(dim=(0, 2, 3))
    torch.testing.assert_close(
        convolution.weight.grad[0].flatten(), expected_gradient, rtol=1e-4, atol=0
    )
