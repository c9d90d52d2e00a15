import torch
from torch import nn

from medkco.models.devices import move_to_device


def test_only_four_dimensional_weights_become_channels_last():
    layers = move_to_device(
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv3d(2, 2, 3)), torch.device("cpu")
    )
    assert layers[0].weight.is_contiguous(memory_format=torch.channels_last)
    assert layers[1].weight.is_contiguous()
