import math

import pytest

import medkco


def test_clamped_scale_has_a_nonzero_gradient(tiny_run):
    network = medkco.load(tiny_run).network
    network.log_scale.data.fill_(math.log(500))
    network.compute_scale().backward()
    assert network.compute_scale().item() == pytest.approx(100)
    assert network.log_scale.grad > 0
