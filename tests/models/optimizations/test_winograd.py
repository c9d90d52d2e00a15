import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from medkco.models.optimizations import winograd
from medkco.models.optimizations.winograd import (
    WinogradConv2d,
    convolve_winograd,
    enable_winograd_convolutions,
)


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.fixture
def winograd_calls(monkeypatch):
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return convolve_winograd(*arguments)

    monkeypatch.setattr(winograd, "convolve_winograd", record_call)
    return calls


def test_kernel_of_ones_counts_the_neighbors_inside_the_image():
    output = convolve_winograd(torch.ones(1, 1, 3, 5), torch.ones(1, 1, 3, 3))
    expected = torch.tensor([[4.0, 6, 6, 6, 4], [6, 9, 9, 9, 6], [4, 6, 6, 6, 4]])
    torch.testing.assert_close(output[0, 0], expected)


@given(
    shape=st.tuples(*[st.integers(1, 5)] * 3, *[st.integers(2, 13)] * 2),
    memory_format=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
@example(shape=(5, 3, 2, 45, 48), memory_format=torch.channels_last)  # Three unequal chunks.
def test_output_and_gradients_match_a_direct_convolution_in_float64(shape, memory_format):
    image_count, input_channel_count, output_channel_count, height, width = shape
    torch.manual_seed(0)
    inputs = [
        torch.randn(size).contiguous(memory_format=memory_format).requires_grad_()
        for size in (
            (image_count, input_channel_count, height, width),
            (output_channel_count, input_channel_count, 3, 3),
        )
    ]
    output = convolve_winograd(*inputs)
    expected_output = F.conv2d(*(tensor.double() for tensor in inputs), padding=1)
    output_gradient = torch.randn(output.shape)
    for actual, expected in zip(
        (output, *torch.autograd.grad(output, inputs, output_gradient)),
        (expected_output, *torch.autograd.grad(expected_output, inputs, output_gradient)),
        strict=True,
    ):
        assert compute_relative_error(actual, expected) < 2e-5


def test_operator_declares_the_shapes_and_strides_that_it_returns():
    inputs = [torch.randn(size, requires_grad=True) for size in ((2, 3, 7, 8), (5, 3, 3, 3))]
    torch.library.opcheck(convolve_winograd, inputs, test_utils="test_aot_dispatch_dynamic")
    torch.library.opcheck(
        torch.ops.medkco.compute_winograd_gradients,
        [torch.randn(2, 5, 7, 8), *(tensor.detach() for tensor in inputs)],
        test_utils="test_faketensor",
    )


def test_converted_resnet_has_the_same_weights_and_training_output(winograd_calls):
    torch.manual_seed(0)
    encoder = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
    converted_encoder, images = copy.deepcopy(encoder), torch.rand(8, 3, 64, 64)
    enable_winograd_convolutions(converted_encoder)
    assert list(converted_encoder.state_dict()) == list(encoder.state_dict())
    assert compute_relative_error(converted_encoder(images), encoder(images)) < 1e-4
    # The first two stages have enough pixels, and one of their eight convolutions has a stride.
    assert len(winograd_calls) == 7


def test_bias_is_added(winograd_calls):
    convolution, features = nn.Conv2d(64, 80, 3, padding=1), torch.randn(2, 64, 16, 16)
    expected = convolution(features)
    enable_winograd_convolutions(convolution)
    assert compute_relative_error(convolution(features), expected) < 2e-5
    assert winograd_calls


def test_evaluation_and_autocast_use_the_direct_convolution(winograd_calls):
    convolution, features = WinogradConv2d(64, 64, 3, padding=1), torch.randn(2, 64, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        assert convolution(features).dtype == torch.bfloat16
    convolution.eval()(features)
    assert not winograd_calls


@pytest.mark.parametrize(
    "arguments",
    [
        {"stride": 2},
        {"dilation": 2},
        {"padding": 0},
        {"groups": 2},
        {"kernel_size": 5},
        {"padding_mode": "reflect"},
        {"out_channels": 32},
    ],
)
def test_other_convolutions_are_not_converted(arguments):
    defaults = {"in_channels": 64, "out_channels": 64, "kernel_size": 3, "padding": 1}
    convolution = nn.Conv2d(**defaults | arguments)
    enable_winograd_convolutions(convolution)
    assert type(convolution) is nn.Conv2d
