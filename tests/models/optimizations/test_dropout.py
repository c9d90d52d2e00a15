import pytest
import torch
from torch import nn

from medkco.models.optimizations.dropout import FastDropout, replace_dropout


def test_drops_the_configured_fraction_and_preserves_the_mean():
    model, values = nn.Sequential(nn.Dropout(0.2)), torch.ones(1001, 999)
    replace_dropout(model)
    assert isinstance(model[0], FastDropout)
    torch.manual_seed(0)
    first_output, second_output = model(values), model(values)
    assert first_output.unique().tolist() == [0, 1.25]
    assert (first_output == 0).float().mean() == pytest.approx(0.2, abs=0.002)
    assert (first_output + second_output == 0).float().mean() == pytest.approx(0.04, abs=0.002)
    torch.manual_seed(0)
    assert torch.equal(model(values), first_output)
    assert torch.equal(model.eval()(values), values)
