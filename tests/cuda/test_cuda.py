"""Training and inference on a GPU, compared with the CPU. Skipped without a CUDA device."""

import signal

import numpy as np
import pytest
import torch

import medkco
from medkco.runs.directory import RunDirectory
from medkco.training.cuda_graphs import GraphedFunction
from medkco.training.pretraining.task import PretrainingTask

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

LABELS = ["normal", "glaucoma", "cataract"]


@pytest.fixture
def train_model(synthetic_manifest, tiny_settings, tmp_path):
    def train_model(name, settings=(), **options):
        settings = tiny_settings | {"runtime.device": "cuda"} | dict(settings)
        medkco.train(synthetic_manifest, "cfp", out=tmp_path / name, settings=settings, **options)
        return tmp_path / name

    return train_model


@pytest.fixture
def image_paths(synthetic_manifest):
    return medkco.read_manifest(synthetic_manifest)["image"].tolist()


def read_losses(run_directory):
    return [
        record["loss"] for record in RunDirectory(run_directory).read_metrics() if "loss" in record
    ]


@pytest.mark.parametrize("framework", ["clip", "filip"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_trained_model_exceeds_chance_auc(train_model, synthetic_manifest, framework, precision):
    run_directory = train_model(
        "run", {"runtime.precision": precision}, framework=framework, steps=200
    )
    evaluation = medkco.evaluate(run_directory, synthetic_manifest, device="cuda", half=True)
    assert evaluation.metrics["macro_auc"].value > 0.7


@pytest.mark.parametrize(
    "runtime",
    [
        {},
        {"workers": 0},
        {"checkpoint_activations": True},
        {"static_shapes": False},
        {"resident_fraction": 0},
    ],
    ids=str,
)
def test_losses_match_cpu_without_dropout(train_model, runtime):
    # Dropout masks differ between devices, and a frozen encoder applies none.
    settings = {"optimizer.freeze_text": "all", "runtime.precision": "fp32"}
    options = {"recipe": "baseline", "steps": 3}
    expected = read_losses(train_model("cpu", settings | {"runtime.device": "cpu"}, **options))
    actual = read_losses(train_model("cuda", settings | {"runtime": runtime}, **options))
    assert actual == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    "settings",
    [{}, {"optimizer.freeze_image": 5}, {"model.framework": "filip"}],
    ids=["frozen", "first-blocks", "filip"],
)
def test_cached_features_give_the_losses_of_the_cpu(train_model, image_paths, settings):
    settings = settings | {"model.image_encoder": "test_vit", "model.feature_dropout": 0}
    settings |= {"curriculum.descriptions": False}
    options = {"preset": "gpu", "steps": 4, "hold_out": ["cataract"]}
    cpu_settings = settings | {"runtime.device": "cpu", "runtime.precision": "fp32"}
    expected = read_losses(train_model("cpu", cpu_settings, **options))
    run_directory = train_model("cuda", settings, **options)
    assert read_losses(run_directory) == pytest.approx(expected, rel=0.1)

    probabilities = [
        medkco.load(run_directory, device).with_feature_caches().classify(image_paths, LABELS)
        for device in ("cuda", "cpu")
    ]
    np.testing.assert_allclose(*probabilities, atol=0.01)


@pytest.mark.parametrize("micro_batch_size", [None, 6])
def test_resumed_run_matches_uninterrupted_run(train_model, monkeypatch, micro_batch_size):
    settings = {"runtime.precision": "fp32", "runtime.micro_batch": micro_batch_size}
    options = {"recipe": "baseline", "steps": 14}
    expected = read_losses(train_model("uninterrupted", settings, **options))
    get_schedule = PretrainingTask.get_schedule

    def interrupt_at_step_3(task, step):
        if step == 3:
            signal.raise_signal(signal.SIGTERM)
        return get_schedule(task, step)

    monkeypatch.setattr(PretrainingTask, "get_schedule", interrupt_at_step_3)
    with pytest.raises(medkco.TrainingStopped, match="after step 4"):
        train_model("resumed", settings, **options)
    # GPU kernels are not bitwise deterministic.
    assert read_losses(train_model("resumed", settings, **options)) == pytest.approx(expected, 0.05)


@pytest.fixture
def replayed_graphs(monkeypatch):
    """A list to which each replay appends the id of its graph."""
    graph_ids, replay = [], torch.cuda.CUDAGraph.replay

    def record_replay(graph):
        graph_ids.append(id(graph))
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", record_replay)
    return graph_ids


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"runtime.precision": "fp16"},
        {"runtime.precision": "bf16", "runtime.compile": True},
        {"model.framework": "filip", "optimizer.lora_text": 2, "loss.self_paced": "log"},
        {"preset": "gpu", "model.image_encoder": "test_vit"},
    ],
    ids=["fp32", "fp16", "compiled", "filip-lora", "frozen"],
)
def test_replayed_steps_match_direct_steps_with_dropout(
    train_model, replayed_graphs, capsys, settings
):
    settings = {"runtime.precision": "fp32", "optimizer.learning_rate": 1e-4} | settings
    settings |= {"curriculum.descriptions": False, "runtime.validate_every": 15, "steps": 30}
    expected = read_losses(train_model("direct", settings | {"runtime.cuda_graphs": False}))
    assert replayed_graphs == []
    actual = read_losses(train_model("replayed", settings))
    notices = capsys.readouterr().err
    assert "without CUDA graphs" not in notices
    assert "Cannot compile" not in notices
    assert len(replayed_graphs) >= 10
    assert actual == pytest.approx(expected, rel=0.02)


def test_compiled_step_matches_eager_step_with_dynamic_shapes(train_model, capsys):
    settings = {"optimizer.freeze_text": "all", "runtime.precision": "fp32"}
    settings |= {"optimizer.learning_rate": 1e-4, "recipe": "baseline", "steps": 8}
    expected = read_losses(train_model("eager", settings | {"runtime.static_shapes": False}))
    actual = read_losses(train_model("compiled", settings | {"runtime.compile": True}))
    assert "Cannot compile" not in capsys.readouterr().err
    assert actual == pytest.approx(expected, rel=0.02)


def test_replay_follows_the_seed():
    add_noise = GraphedFunction(lambda values: values + torch.rand_like(values))
    zeros, outputs = torch.zeros(8, device="cuda"), []
    for seed in (0, 1, 0, 1):  # The last two calls are replays.
        torch.cuda.manual_seed(seed)
        outputs.append(add_noise(zeros).tolist())
    assert outputs[0] == outputs[2] != outputs[3] == outputs[1]


def test_synchronizing_function_is_not_captured(replayed_graphs, capsys):
    scale_values = GraphedFunction(lambda values: values * values.item())
    outputs = [scale_values(torch.full((), value, device="cuda")).item() for value in (1, 2, 3, 4)]
    assert (outputs, replayed_graphs) == ([1, 4, 9, 16], [])
    assert "synchronizes with the host" in capsys.readouterr().err


def test_inference_matches_cpu(each_tiny_run, image_paths):
    cpu_model, gpu_model = (medkco.load(each_tiny_run, device) for device in ("cpu", "cuda"))
    for compute_output in (
        lambda model: model.embed_images(image_paths),
        lambda model: model.embed_texts(["drusen", "a wide pale cup, as in glaucoma"]),
        lambda model: model.classify(image_paths, LABELS),
        lambda model: medkco.predict(model, image_paths, LABELS).to_numpy(),
        lambda model: medkco.heat_maps(model, image_paths[0], LABELS) / 10,
    ):
        np.testing.assert_allclose(compute_output(gpu_model), compute_output(cpu_model), atol=0.01)


@pytest.mark.parametrize(
    ("task", "metric"), [("retrieval", "image_to_text_recall_at_5"), ("probe", "macro_auc")]
)
def test_evaluation_matches_cpu(each_tiny_run, synthetic_manifest, task, metric):
    expected, actual = (
        medkco.evaluate(each_tiny_run, synthetic_manifest, task=task, device=device).metrics[metric]
        for device in ("cpu", "cuda")
    )
    assert actual.value == pytest.approx(expected.value, abs=0.05)


def test_embedding_file_is_searchable_on_cpu(tiny_run, image_paths, tmp_path):
    medkco.embed(tiny_run, image_paths, tmp_path / "embeddings.parquet", device="cuda")
    index = medkco.ImageIndex(tiny_run, tmp_path / "embeddings.parquet", device="cpu")
    hits = index.search(image=image_paths[5], top=len(image_paths)).set_index("image")
    assert hits["similarity"][image_paths[5]] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("frozen", [False, True])
def test_captioner_training_reduces_loss_and_reaches_min_bleu(
    tiny_run, synthetic_manifest, tmp_path, frozen
):
    decoder = {"layers": 1, "width": 32, "heads": 2, "feed_forward": 32, "max_tokens": 32}
    settings = {"decoder": decoder, "optimizer.learning_rate": 0.01, "runtime.device": "cuda"}
    run_directory = tmp_path / "captioner"
    medkco.train_captioner(
        tiny_run, synthetic_manifest, out=run_directory, frozen=frozen, steps=60, settings=settings
    )
    losses = read_losses(run_directory)
    assert losses[-1] < losses[0] / 2
    evaluation = medkco.evaluate_captioner(run_directory, synthetic_manifest, device="cuda")
    assert evaluation.metrics["bleu_1"].value > 0.1
