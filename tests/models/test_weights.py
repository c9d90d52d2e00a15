import pytest
import torch
from torch import nn

from medkco import InputError
from medkco.models.weights import load_weights, read_tensors, write_tensors


def build_tied_model():
    layer = nn.Linear(2, 2)
    model = nn.Sequential(layer, layer)
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    return model


def test_tied_parameters_are_saved_and_loaded(tmp_path):
    model, restored_model, path = build_tied_model(), build_tied_model(), tmp_path / "weights"
    write_tensors(path, model.state_dict())
    load_weights(restored_model, read_tensors(path), path)
    torch.testing.assert_close(restored_model.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_rejects_a_non_finite_parameter(value, tmp_path):
    weights = build_tied_model().state_dict()
    weights["0.bias"][1] = value
    with pytest.raises(InputError, match=r"non-finite values .* in 0\.bias"):
        load_weights(build_tied_model(), weights, tmp_path)
