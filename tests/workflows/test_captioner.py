import json
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from published_models import write_transformers_model
from safetensors.torch import load_file

from medkco.captioning import batches
from medkco.captioning.storage import load_captioner
from medkco.captioning.task import CaptionTask
from medkco.data.samples.manifest import read_manifest
from medkco.errors import InputError, TrainingStopped
from medkco.knowledge.pack import Pack
from medkco.models.encoding import EncodingModel
from medkco.models.storage import load
from medkco.runs.directory import RunDirectory
from medkco.workflows.captioner_evaluate import evaluate_captioner
from medkco.workflows.captioner_generate import generate_reports
from medkco.workflows.captioner_train import train_captioner

TINY_SETTINGS = {
    "steps": 4,
    "decoder.layers": 1,
    "decoder.width": 32,
    "decoder.heads": 2,
    "decoder.feed_forward": 64,
    "decoder.max_tokens": 40,
    "optimizer.batch_size": 12,
    "optimizer.learning_rate": 1e-2,
    "runtime.device": "cpu",
    "runtime.precision": "fp32",
}
FIRST_CONVOLUTION_KEY = "image.encoder.conv1.0.weight"


def format_set_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def read_weights(run_directory, subdirectory="captioner", prefix=""):
    tensors = load_file(run_directory / subdirectory / "model.safetensors")
    return {key: tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def assert_weights_equal(actual, expected):
    assert actual
    assert all(torch.equal(tensor, expected[key]) for key, tensor in actual.items())


def read_losses(run_directory):
    records = RunDirectory(run_directory).read_metrics()
    return [record["loss"] for record in records if "loss" in record]


@pytest.fixture(scope="module")
def rows(synthetic_manifest):
    return read_manifest(synthetic_manifest)[["image", "labels", "caption", "patient", "split"]]


@pytest.fixture(scope="module")
def captioner_run(tiny_runs, synthetic_manifest, tmp_path_factory):
    directory = tmp_path_factory.mktemp("captioner") / "run"
    train_captioner(
        tiny_runs("clip"), synthetic_manifest, out=directory, steps=30, settings=TINY_SETTINGS
    )
    return directory


@pytest.fixture
def train_tiny_captioner(tiny_run, synthetic_manifest, tmp_path):
    def train_tiny_captioner(name, overrides=None, manifest=synthetic_manifest, **options):
        settings = TINY_SETTINGS | (overrides or {})
        train_captioner(tiny_run, manifest, out=tmp_path / name, settings=settings, **options)
        return tmp_path / name

    return train_tiny_captioner


@pytest.fixture
def color_paths(tmp_path):
    """Three images that even a barely trained encoder tells apart."""
    paths = [str(tmp_path / f"{color}.png") for color in ("red", "lime", "blue")]
    for path in paths:
        Image.new("RGB", (32, 32), Path(path).stem).save(path)
    return paths


def test_overfits_three_captions(train_tiny_captioner, color_paths):
    captions = ["A 2.5 cm cyst.", "T2-bright Ödem", "No mass, no cyst."]
    manifest = pd.DataFrame({"image": color_paths, "caption": captions})
    overrides = {"optimizer.batch_size": 3, "decoder.dropout": 0}
    run_directory = train_tiny_captioner("run", overrides, manifest, steps=60)
    assert load_captioner(run_directory).generate(manifest["image"]) == captions


@pytest.mark.parametrize("image_features", ["patches", "pooled"])
def test_report_depends_on_all_images_of_a_study(train_tiny_captioner, color_paths, image_features):
    shared, first, second = color_paths
    manifest = pd.DataFrame(
        {
            "image": [shared, first, shared, second],
            "study": list("aabb"),
            "caption": ["Edema.", "", "No", "mass."],
        }
    )
    expected = ["Edema.", "No mass."]
    overrides = {"optimizer.batch_size": 2, "decoder.dropout": 0, "image_features": image_features}
    run_directory = train_tiny_captioner("run", overrides, manifest, steps=60, frozen=True)

    table = generate_reports(run_directory, manifest)
    assert table[["study", "report"]].to_numpy().T.tolist() == [["a", "b"], expected]
    captioner = load_captioner(run_directory)
    assert (
        captioner.generate([second, first, shared, shared], studies=[7, 9, 7, 9]) == expected[::-1]
    )
    assert len(generate_reports(captioner, manifest, per="image")) == 4

    evaluation = evaluate_captioner(captioner, manifest[:2], keep_leaks=True, modality="cxr")
    assert (evaluation.studies, evaluation.images) == (1, 2)
    assert evaluation.metrics["clinical_f1"].value == 1
    assert evaluation.baselines["nearest_image"]["rouge_l"].value == 1


def test_accepts_loaded_objects_and_images_in_memory(captioner_run, tiny_run, rows, tmp_path):
    captioner, paths = load_captioner(captioner_run), rows["image"][:2].tolist()
    images = [Image.open(paths[0]), np.asarray(Image.open(paths[1]))]
    assert generate_reports(captioner, iter(images))["report"].tolist() == captioner.generate(paths)
    with pytest.raises(InputError, match="trained on single images"):
        generate_reports(captioner, paths, per="study")

    model, training_rows = load(tiny_run), rows[rows["split"] == "train"]
    train_captioner(model, training_rows[:12], out=tmp_path, steps=1, settings=TINY_SETTINGS)
    assert_weights_equal(model.network.state_dict(), read_weights(tiny_run, "model"))
    with pytest.raises(InputError, match="trained on every"):
        evaluate_captioner(load_captioner(tmp_path), training_rows[-5:], split="all")


def test_frozen_model_gives_its_embeddings_from_the_feature_cache(
    frozen_run, rows, tmp_path, monkeypatch
):
    model, training_rows = load(frozen_run), rows[rows["split"] == "train"]
    paths = training_rows["image"][:3].tolist()
    expected_embeddings = torch.cat(list(model.iterate_image_features(paths)))
    monkeypatch.setattr(EncodingModel, "iterate_image_batches", None)
    train_captioner(frozen_run, training_rows, out=tmp_path, steps=1, settings=TINY_SETTINGS)
    [features] = load_captioner(tmp_path).with_caches().iterate_patch_features(paths)
    torch.testing.assert_close(features[:, 0], expected_embeddings)


def test_frozen_model_is_fine_tuned_on_request_and_in_format_4(frozen_run, rows, tmp_path):
    training_rows = rows[rows["split"] == "train"][:12]
    options = {"out": tmp_path, "steps": 1, "settings": TINY_SETTINGS}
    train_captioner(frozen_run, training_rows, frozen=False, **options)
    initial_weights = read_weights(frozen_run, "model")
    weights = read_weights(tmp_path, prefix="image.encoder")
    assert not all(torch.equal(tensor, initial_weights[key]) for key, tensor in weights.items())

    metadata = json.loads((tmp_path / "run.json").read_text()) | {"format_version": 4}
    for key in ("max_study_images", "image_features", "max_concepts", "min_steps"):
        del metadata["settings"][key]
    (tmp_path / "run.json").write_text(json.dumps(metadata))
    assert train_captioner(frozen_run, training_rows, **options).steps == 1


@pytest.mark.parametrize("has_pack", [True, False])
def test_reports_a_finding_that_a_minority_of_similar_images_have(
    tiny_run, color_paths, tmp_path, has_pack
):
    # A third of the red images have the finding, so the most probable report is always normal.
    normal_report, abnormal_report = "The fundus is normal.", "There is a cataract."
    manifest = pd.DataFrame(
        {
            "image": color_paths[:2] * 36,
            "caption": [abnormal_report, *[normal_report] * 5] * 12,
            "patient": range(72),
        }
    )
    model = load(tiny_run) if has_pack else replace(load(tiny_run), pack=Pack())
    settings = TINY_SETTINGS | {"decoder.dropout": 0}
    train_captioner(model, manifest, out=tmp_path / "run", frozen=True, steps=60, settings=settings)
    reports = load_captioner(tmp_path / "run").generate(color_paths[:2])
    assert reports == [abnormal_report, normal_report]


@pytest.mark.parametrize("frozen", [None, False])
def test_trains_on_a_published_model(rows, tmp_path, frozen):
    write_transformers_model(tmp_path / "siglip", "siglip")
    result = train_captioner(
        tmp_path / "siglip",
        rows[:12],
        out=tmp_path / "run",
        modality="cfp",
        frozen=frozen,
        steps=1,
        settings=TINY_SETTINGS,
    )
    captioner = load_captioner(result.captioner)
    assert captioner.pack.name == "cfp"
    assert len(captioner.generate(rows["image"][:2], beams=1)) == 2


def test_cli_trains_generates_and_evaluates(cli, each_tiny_run, synthetic_manifest, rows, tmp_path):
    run_directory = tmp_path / "run"
    options = ["--out", run_directory, "--frozen", "--json", *format_set_options(TINY_SETTINGS)]
    result = cli("captioner", "train", each_tiny_run, synthetic_manifest, *options).json()
    assert result["steps"] == 4
    assert result["validation"]["loss"] < read_losses(run_directory)[0]
    assert_weights_equal(
        read_weights(run_directory, prefix="image.encoder"), read_weights(each_tiny_run, "model")
    )

    paths = rows["image"][:2].tolist()
    entries = cli("captioner", "generate", run_directory, *paths, "--json").json()["reports"]
    expected = list(zip(paths, load_captioner(run_directory).generate(paths), strict=True))
    assert [tuple(entry.values()) for entry in entries] == expected

    output = cli("captioner", "evaluate", run_directory, synthetic_manifest).out
    for substring in (
        "24 images",
        "best constant report",
        "most common report",
        "nearest image",
        "bleu_4",
        "cider_d",
    ):
        assert substring in output


def test_generate_skips_unreadable_images_and_never_overwrites(cli, captioner_run, rows, tmp_path):
    image_path, corrupt_path = rows["image"][0], tmp_path / "corrupt.png"
    table_path = tmp_path / "reports.csv"
    corrupt_path.write_text("not an image")
    command = ["captioner", "generate", captioner_run, corrupt_path, image_path]
    command += ["--out", table_path]
    assert cli(*command).status == 2
    assert cli(*command, "--drop-unreadable").status == 0
    [report] = load_captioner(captioner_run).generate([image_path])
    assert pd.read_csv(table_path).to_dict("records") == [{"image": image_path, "report": report}]
    assert "already exists" in cli(*command, "--drop-unreadable").err


def test_image_learning_rate_is_half_the_decoder_learning_rate(train_tiny_captioner, tiny_run):
    # Adam's first step changes every weight that has a gradient by the learning rate.
    weights = read_weights(train_tiny_captioner("run", steps=1))
    initial_weights = read_weights(tiny_run, "model")
    encoder_update = weights[FIRST_CONVOLUTION_KEY] - initial_weights[FIRST_CONVOLUTION_KEY]
    decoder_update = weights["decoder.model.decoder.layer_norm.bias"]
    assert encoder_update.abs().max() == pytest.approx(5e-3, rel=1e-2)
    assert decoder_update.abs().max() == pytest.approx(1e-2, rel=1e-2)


def test_image_encoder_option_replaces_weights_and_training_identities(
    train_tiny_captioner, rows, tmp_path
):
    encoder = timm.create_model("test_resnet")
    timm.models._hub.save_for_hf(encoder, tmp_path / "encoder", safe_serialization=True)
    training_rows = rows[rows["split"] == "train"][["image", "caption", "split"]]
    run_directory = train_tiny_captioner(
        "run", manifest=training_rows[:12], frozen=True, image_encoder=str(tmp_path / "encoder")
    )
    assert torch.equal(read_weights(run_directory)[FIRST_CONVOLUTION_KEY], encoder.conv1[0].weight)
    evaluation = evaluate_captioner(run_directory, training_rows, split="train", beams=1)
    assert evaluation.left_out["leaked"] == 12


@pytest.mark.parametrize("frozen", [False, True])
def test_interrupted_run_resumes_exactly(train_tiny_captioner, monkeypatch, tmp_path, frozen):
    reference_run = train_tiny_captioner("reference", frozen=frozen)
    get_schedule = CaptionTask.get_schedule

    def raise_sigterm_at_step_1(self, step):
        if step == 1:
            signal.raise_signal(signal.SIGTERM)
        return get_schedule(self, step)

    monkeypatch.setattr(CaptionTask, "get_schedule", raise_sigterm_at_step_1)
    with pytest.raises(TrainingStopped, match="after step 2"):
        train_tiny_captioner("resumed", frozen=frozen)
    with pytest.raises(InputError, match="has not finished"):
        load_captioner(tmp_path / "resumed")
    resumed_run = train_tiny_captioner("resumed", frozen=frozen)
    assert read_losses(resumed_run) == read_losses(reference_run)
    assert_weights_equal(read_weights(resumed_run), read_weights(reference_run))


def test_two_processes_match_one_process(
    train_tiny_captioner, tiny_run, synthetic_manifest, tmp_path
):
    overrides = {"decoder.dropout": 0, "decoder.embedding_dropout": 0}
    reference_run = train_tiny_captioner("reference", overrides, frozen=True)
    distributed_run = tmp_path / "distributed"
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["-m", "medkco", "captioner", "train", tiny_run, synthetic_manifest]
    command += [
        "--out",
        distributed_run,
        "--frozen",
        *format_set_options(TINY_SETTINGS | overrides),
    ]
    subprocess.run(command, check=True, timeout=300)
    actual = RunDirectory(distributed_run).read_metrics()[-1]["validation"]
    expected = RunDirectory(reference_run).read_metrics()[-1]["validation"]
    assert actual == pytest.approx(expected, rel=1e-4)


def test_recomputed_patch_features_match_precomputed(train_tiny_captioner, monkeypatch):
    overrides = {"image_features": "patches"}
    expected_losses = read_losses(train_tiny_captioner("precomputed", overrides, frozen=True))
    monkeypatch.setattr(batches, "_MAX_PRECOMPUTED_BYTES", 0)
    losses = read_losses(train_tiny_captioner("recomputed", overrides, frozen=True))
    assert losses == pytest.approx(expected_losses, rel=2e-3)


def test_micro_batches_and_activation_checkpointing_preserve_losses(train_tiny_captioner):
    overrides = {"runtime.micro_batch": 12, "runtime.checkpoint_activations": True}
    losses = read_losses(train_tiny_captioner("low-memory", overrides))
    assert losses == pytest.approx(read_losses(train_tiny_captioner("reference")), rel=1e-4)


def test_rejects_resuming_with_another_model(captioner_run, tiny_runs, synthetic_manifest):
    other_model = tiny_runs("filip")
    with pytest.raises(InputError, match="model was"):
        train_captioner(
            other_model, synthetic_manifest, out=captioner_run, steps=30, settings=TINY_SETTINGS
        )


def test_captioner_directory_loads_offline_and_has_no_captions(
    captioner_run, tiny_runs, rows, tmp_path, monkeypatch
):
    monkeypatch.setattr(socket, "socket", None)
    directory = shutil.copytree(captioner_run / "captioner", tmp_path / "copy")
    content_by_name = {path.name: path.read_bytes() for path in directory.iterdir()}
    assert set(content_by_name) == {
        "captioner.json",
        "model.safetensors",
        "tokenizer.json",
        "pack.json",
    }
    assert content_by_name.pop("pack.json") == (tiny_runs("clip") / "model/pack.json").read_bytes()
    for content in content_by_name.values():
        assert not any(caption.encode() in content for caption in rows["caption"])
    paths = rows["image"][:3]
    assert load_captioner(directory).generate(paths) == load_captioner(captioner_run).generate(
        paths
    )

    config = json.loads(content_by_name["captioner.json"]) | {"format_version": 99}
    (directory / "captioner.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="format version 99"):
        load_captioner(directory)


def test_excludes_leaked_duplicate_and_uncaptioned_rows(captioner_run, rows):
    test_rows, leaked_rows = rows[rows["split"] == "test"], rows[rows["split"] == "train"][:2]
    manifest = pd.concat(
        [test_rows, test_rows[:3], leaked_rows, test_rows[:1].assign(caption="...")]
    )
    evaluation = evaluate_captioner(captioner_run, manifest.assign(split="test"))
    exclusion_counts = {reason: count for reason, count in evaluation.left_out.items() if count}
    assert exclusion_counts == {"unlabelled": 1, "repeated": 3, "leaked": 2}
    assert evaluation.leaks_checked
    expected_reports = load_captioner(captioner_run).generate(test_rows["image"])
    assert evaluation.rows["report"].tolist() == expected_reports
    assert evaluation.metrics == evaluate_captioner(captioner_run, test_rows).metrics


def test_excludes_pretraining_images(train_tiny_captioner, rows):
    training_rows = rows[rows["split"] == "train"]
    run_directory = train_tiny_captioner("run", manifest=training_rows[:12])
    with pytest.raises(InputError, match="trained on every"):
        evaluate_captioner(run_directory, training_rows[-5:].assign(patient=""), split="all")


def test_nearest_image_baseline_is_exact_on_training_images(captioner_run, rows):
    training_rows = rows[rows["split"] == "train"][-8:]
    evaluation = evaluate_captioner(captioner_run, training_rows, split="train", keep_leaks=True)
    assert evaluation.baselines["nearest_image"]["rouge_l"].value == 1


def test_baselines_are_computed_from_the_manifest_without_a_run(captioner_run, rows, tmp_path):
    directory = shutil.copytree(captioner_run / "captioner", tmp_path / "copy")
    test_rows = rows[rows["split"] == "test"]
    leaking_manifest = pd.concat([rows, test_rows.assign(split="train")])
    evaluation = evaluate_captioner(directory, leaking_manifest)
    assert evaluation.baselines == evaluate_captioner(captioner_run, test_rows).baselines
    assert not evaluation.leaks_checked
    assert evaluate_captioner(directory, test_rows).baselines == {}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("decoder.heads=7", "heads (7)"),
        ("decoder.layer=2", "Did you mean 'decoder.layers'"),
        ("optimizer.freeze_text=all", "freeze_text"),
        ("image_features=pooled", "needs optimizer.freeze_image=all"),
        ("max_concepts=4", "needs image_features=pooled"),
        ("image_encoder=nonexistent", "Cannot load the image encoder"),
    ],
)
def test_rejects_invalid_settings(cli, tiny_run, synthetic_manifest, tmp_path, setting, message):
    run_directory = tmp_path / "run"
    result = cli(
        "captioner", "train", tiny_run, synthetic_manifest, "--out", run_directory, "--set", setting
    )
    assert (result.status, run_directory.exists()) == (2, False)
    assert message in result.err


def test_errors_name_the_invalid_input(cli, train_tiny_captioner, captioner_run, tiny_run, rows):
    with pytest.raises(InputError, match="no training row has a caption"):
        train_tiny_captioner("run", manifest=rows.drop(columns="caption"))
    image_path = rows["image"][0]
    for arguments, message in [
        ((tiny_run, image_path), "contains no captioner"),
        ((captioner_run, "missing.png"), "missing.png"),
        ((captioner_run, image_path, "--beams", 0), "beams"),
    ]:
        result = cli("captioner", "generate", *arguments)
        assert result.status == 2
        assert message in result.err
