"""The step of a GPU, run on the CPU, gives the metrics of the step with dynamic shapes."""

import signal

import pytest
import torch
import transformers
from emulated_cuda_graphs import emulate_cuda_graphs
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters

import medkco
from medkco.runs.directory import RunDirectory
from medkco.training.compilation import compile_with_fallback
from medkco.training.pretraining.task import PretrainingTask
from medkco.training.runtime import Runtime

STATIC = {"runtime.static_shapes": True}
FROZEN = {"preset": "gpu", "model.image_encoder": "test_vit", "model.feature_dropout": 0}


@pytest.fixture(scope="module")
def text_encoders(tiny_text_encoder, tmp_path_factory):
    """The directories of one-layer encoders, by name. Only "dropout" has dropout."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_text_encoder)
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 16}
    sizes |= {"num_attention_heads": 2, "num_hidden_layers": 1}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    configs = {
        "packed": transformers.BertConfig(**sizes, intermediate_size=16, **no_dropout),
        "dropout": transformers.BertConfig(**sizes, intermediate_size=16),
        "padded": transformers.RobertaConfig(**sizes, intermediate_size=16, **no_dropout),
    }
    directories = {name: str(tmp_path_factory.mktemp(name)) for name in configs}
    for name, config in configs.items():
        config.save_pretrained(directories[name])
        tokenizer.save_pretrained(directories[name])
    return directories


@pytest.fixture
def train_model(synthetic_manifest, tiny_settings, text_encoders, tmp_path):
    """Train for a few steps, and return each step's reproducible metrics."""
    rows = medkco.read_manifest(synthetic_manifest).query("split == 'train'")[:24]
    base_settings = tiny_settings | {
        "steps": 5,
        "model.image_size": 32,
        "optimizer.batch_size": 8,
        "model.max_tokens": 64,
        "curriculum.labels": False,
        "curriculum.descriptions": False,
        "optimizer.learning_rate": 1e-4,
        "runtime.precision": "fp32",
    }

    def train_model(name, settings, text_encoder):
        settings = base_settings | settings | {"model.text_encoder": text_encoders[text_encoder]}
        table = rows[["image", "labels", "caption"]]
        medkco.train(table, "cfp", out=tmp_path / name, settings=settings)
        records = RunDirectory(tmp_path / name).read_metrics()
        return [record | {"stage": 0, "pairs_per_second": 0} for record in records]

    return train_model


@pytest.mark.parametrize(
    ("settings", "text_encoder"),
    [
        ({"loss.self_paced": "log"}, "packed"),
        ({"model.framework": "filip", "optimizer.lora_text": 2}, "packed"),
        ({"loss.self_paced": "logit"}, "padded"),
        (FROZEN, "packed"),
        (FROZEN | {"model.framework": "filip"}, "packed"),
    ],
    ids=["packed", "filip-lora", "padded", "frozen", "frozen-filip"],
)
def test_replayed_steps_on_resident_images_match_dynamic_steps(
    train_model, monkeypatch, settings, text_encoder
):
    expected = train_model("dynamic", settings, text_encoder)
    graphs = emulate_cuda_graphs(monkeypatch)
    monkeypatch.setattr(Runtime, "compute_resident_capacity", lambda runtime: 2**30)
    actual = train_model("static", settings | STATIC, text_encoder)
    assert sum(graph.replay_count for graph in graphs) >= 1
    assert actual == [pytest.approx(record, rel=1e-3) for record in expected]


def test_static_run_with_dropout_resumes_exactly(train_model, monkeypatch):
    settings = STATIC | {"steps": 3}
    expected = train_model("uninterrupted", settings, "dropout")
    get_schedule = PretrainingTask.get_schedule

    def interrupt_at_step_1(task, step):
        if step == 1:
            signal.raise_signal(signal.SIGTERM)
        return get_schedule(task, step)

    monkeypatch.setattr(PretrainingTask, "get_schedule", interrupt_at_step_1)
    with pytest.raises(medkco.TrainingStopped, match="after step 2"):
        train_model("resumed", settings, "dropout")
    assert train_model("resumed", settings, "dropout") == expected


def test_towers_and_loss_compile_once_without_graph_breaks(train_model):
    graphs, row_counts = [], set()

    def record_graph(graph, inputs):
        graphs.append(graph)

        def run_graph(*arguments):
            row_counts.update(
                len(tensor)
                for tensor in arguments
                if torch.is_tensor(tensor) and tensor.dtype == torch.int64 and tensor.ndim == 2
            )
            return graph(*arguments)

        return run_graph

    torch.compiler.reset()
    counters.clear()
    with torch.compiler.set_stance(force_backend=record_graph):
        train_model("run", STATIC | {"runtime.compile": True}, "dropout")
    assert (len(graphs), dict(counters["graph_break"])) == (3, {})
    assert len(row_counts - {1, 8 + 8}) > 1  # Other than BERT's buffers and the token indices.


@pytest.mark.parametrize("failing_compiler", ["fw_compiler", "bw_compiler"])
def test_compiler_error_falls_back_to_eager_mode_with_one_notice(capsys, failing_compiler):
    def raise_error(graph, inputs):
        raise OSError("No working C compiler")

    compilers = {"fw_compiler": lambda graph, inputs: graph} | {failing_compiler: raise_error}
    compute_square = compile_with_fallback(lambda value: value * value, "the square")
    value = torch.tensor(3.0, requires_grad=True)
    with torch.compiler.set_stance(force_backend=aot_autograd(**compilers)):
        for _ in range(2):
            compute_square(value).backward()
    assert value.grad == 12
    notices = capsys.readouterr().err
    assert notices.count("Cannot compile the square, so it runs in eager mode") == 1
    assert "No working C compiler" in notices
