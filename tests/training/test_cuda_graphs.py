"""The bookkeeping of `GraphedFunction`, with emulated graphs. tests/cuda uses real ones."""

import warnings

import pytest
import torch
from emulated_cuda_graphs import emulate_cuda_graphs

from medkco.training.cuda_graphs import GraphedFunction


@pytest.fixture
def graphs(monkeypatch):
    return emulate_cuda_graphs(monkeypatch)


def accumulate_sums(sizes, run_side_effect=lambda: None):
    """Add `size` values equal to the one-based call number in each call, and return the totals."""
    total = torch.zeros(())

    def add_values(values):
        total.add_(values.sum())
        run_side_effect()
        return {"total": total + 0}

    function = GraphedFunction(add_values)
    outputs = [function(torch.full((size,), index + 1.0)) for index, size in enumerate(sizes)]
    return [output["total"].item() for output in outputs]


def test_each_call_takes_effect_once_and_each_bucket_has_one_graph(graphs):
    assert accumulate_sums([1, 1, 2, 1, 2, 2, 1, 1]) == [1, 3, 9, 13, 23, 35, 42, 50]
    assert [graph.replay_count for graph in graphs] == [3, 1]


def test_low_memory_releases_graphs_before_the_warmup_of_another_bucket(graphs, monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 2)
    assert accumulate_sums([1, 1, 1, 2, 1, 1]) == [1, 3, 6, 14, 19, 25]
    assert [graph.replay_count for graph in graphs] == [1, 2]


@pytest.mark.parametrize(
    ("run_side_effect", "reason"),
    [
        (lambda: torch.rand(()), "random generator"),
        (lambda: warnings.warn("called a synchronizing CUDA operation", stacklevel=1), "the host"),
    ],
)
@pytest.mark.filterwarnings("ignore:called a synchronizing")
def test_function_that_depends_on_the_host_is_not_captured(graphs, capsys, run_side_effect, reason):
    assert accumulate_sums([1] * 4, run_side_effect) == [1, 3, 6, 10]
    assert graphs == []
    assert reason in capsys.readouterr().err


def test_failed_capture_repeats_the_call_directly(graphs, capsys):
    call_errors = iter([None, None, RuntimeError("operation not permitted"), None, None])

    def raise_in_capture():
        if error := next(call_errors):
            raise error

    assert accumulate_sums([1] * 4, raise_in_capture) == [1, 3, 6, 10]
    assert "without CUDA graphs (RuntimeError: operation not permitted)" in capsys.readouterr().err
