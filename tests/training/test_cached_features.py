"""Frozen layers run once per input, and the cache changes no result."""

import json
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from timm.layers import PatchEmbed

import medkco
from medkco.data.images.disk_cache import open_tensor_cache
from medkco.models.towers.transformers_text import TransformersTextTower
from medkco.runs.directory import RunDirectory
from medkco.training.pretraining.task import PretrainingTask

# Loading an encoder runs it on one blank image, to check the image size.
SIZE_CHECK_COUNT = 1


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKCO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def count_encoded_inputs(monkeypatch):
    """A function that returns the numbers of images and texts encoded since its last call."""
    counts = np.zeros(2, int)
    embed_patches, compute_features = PatchEmbed.forward, TransformersTextTower.compute_features

    def count_images(module, images):
        counts[0] += len(images)
        return embed_patches(module, images)

    def count_texts(tower, tokens):
        counts[1] += len(tokens.ids)
        return compute_features(tower, tokens)

    def pop_counts():
        result = tuple(counts.tolist())
        counts[:] = 0
        return result

    monkeypatch.setattr(PatchEmbed, "forward", count_images)
    monkeypatch.setattr(TransformersTextTower, "compute_features", count_texts)
    return pop_counts


@pytest.fixture
def train_model(synthetic_manifest, frozen_settings, tmp_path):
    def train_model(name, settings=()):
        settings = frozen_settings | {"steps": 8} | dict(settings)
        medkco.train(synthetic_manifest, "cfp", out=tmp_path / name, settings=settings)
        return tmp_path / name

    return train_model


def read_losses(run_directory):
    records = RunDirectory(run_directory).read_metrics()
    return [record["loss"] for record in records if "loss" in record]


@pytest.mark.parametrize(
    "settings",
    [{}, {"optimizer.freeze_image": 5}, {"model.framework": "filip"}],
    ids=["frozen", "first-blocks", "filip"],
)
def test_each_input_is_encoded_once_and_results_match_no_cache(
    settings, train_model, count_encoded_inputs, synthetic_manifest, tmp_path, monkeypatch
):
    settings = settings | {"steps": 3, "curriculum.labels": False}
    run_directory = train_model("first", settings)
    image_count, text_count = count_encoded_inputs()
    assert image_count == 84 + 12 + SIZE_CHECK_COUNT
    assert text_count > 0

    assert read_losses(train_model("second", settings)) == read_losses(run_directory)
    assert count_encoded_inputs() == (SIZE_CHECK_COUNT, 0)
    medkco.evaluate(run_directory, synthetic_manifest)
    assert count_encoded_inputs()[0] == 24
    medkco.embed(run_directory, synthetic_manifest, tmp_path / "embeddings.parquet")
    assert count_encoded_inputs()[0] == 0

    rows = pd.read_parquet(tmp_path / "embeddings.parquet")
    expected = medkco.load(run_directory).embed_images(rows["image"].tolist())
    np.testing.assert_allclose(np.stack(rows["vector"]), expected, atol=1e-4)
    monkeypatch.setenv("MEDKCO_CACHE_GB", "0")
    uncached_losses = read_losses(train_model("uncached", settings))
    assert uncached_losses == pytest.approx(read_losses(run_directory), rel=1e-3)


def test_cache_key_covers_content_weights_and_preprocessing(
    train_model, count_encoded_inputs, synthetic_manifest, tmp_path
):
    model = medkco.load(train_model("run")).with_feature_caches()
    original_path = (
        medkco.read_manifest(synthetic_manifest).query("split == 'train'")["image"].iloc[0]
    )
    path = shutil.copy(original_path, tmp_path / "copy.png")
    count_encoded_inputs()
    embedding = model.embed_images([path])
    assert count_encoded_inputs()[0] == 0

    Image.open(original_path).rotate(90).save(path)
    assert not np.allclose(model.embed_images([path]), embedding, atol=1e-3)
    assert count_encoded_inputs()[0] == 1
    for name, settings in {"weights": {"seed": 1}, "fit": {"model.image_fit": "pad"}}.items():
        train_model(name, settings)
        assert count_encoded_inputs()[0] == 84 + 12 + SIZE_CHECK_COUNT


def test_corrupt_entries_are_recomputed(train_model, cache_directory):
    expected = read_losses(train_model("first"))
    for path in sorted(cache_directory.glob("pixels/*/*"))[::5]:
        path.write_bytes(path.read_bytes()[:-4])
    assert read_losses(train_model("second")) == pytest.approx(expected, rel=1e-3)


def test_full_cache_stays_within_its_limit(train_model, cache_directory, monkeypatch, capsys):
    monkeypatch.setenv("MEDKCO_CACHE_GB", "0.0002")
    train_model("run")
    assert "Raise MEDKCO_CACHE_GB" in capsys.readouterr().err
    assert 0 < len(list(cache_directory.glob("pixels/*/*"))) <= 200_000 // 4096


def test_full_cache_evicts_other_entries_for_training_and_evaluation(
    train_model, count_encoded_inputs, synthetic_manifest, monkeypatch
):
    monkeypatch.setenv("MEDKCO_CACHE_GB", "0.07")

    def fill_cache(key):
        cache = open_tensor_cache()
        cache.write_entry(key, bytes(4096 * cache.count_free_entries(1) - 4))
        assert not cache.has_capacity(1)

    fill_cache("00-other")
    run_directory = train_model("first")
    # One image is encoded before the eviction, to determine the entry size.
    assert count_encoded_inputs()[0] == 84 + 12 + SIZE_CHECK_COUNT + 1
    train_model("second")
    assert count_encoded_inputs() == (SIZE_CHECK_COUNT, 0)
    fill_cache("01-other")
    for expected_count in (24, 0):
        medkco.embed(run_directory, synthetic_manifest, run_directory / f"{expected_count}.parquet")
        assert count_encoded_inputs()[0] == expected_count


def test_standardization_uses_the_training_rows(frozen_run):
    model = medkco.load(frozen_run)
    images = RunDirectory(frozen_run).read_training_rows()["image"].tolist()
    features, head = (
        torch.cat(list(model.iterate_encoder_features(images))),
        model.network.image.projection,
    )
    torch.testing.assert_close(head.mean, features.mean(dim=0), atol=1e-5, rtol=0)
    torch.testing.assert_close(head.std.max(), features.std(dim=0, correction=0).max())


def test_resumed_run_has_identical_weights(train_model, monkeypatch):
    expected = load_file(train_model("reference") / "model/model.safetensors")
    get_schedule = PretrainingTask.get_schedule

    def interrupt_at_step_5(task, step):
        if step == 5:
            signal.raise_signal(signal.SIGINT)
        return get_schedule(task, step)

    with monkeypatch.context() as patch:
        patch.setattr(PretrainingTask, "get_schedule", interrupt_at_step_5)
        with pytest.raises(medkco.TrainingStopped):
            train_model("run")
    actual = load_file(train_model("run") / "model/model.safetensors")
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_two_processes_fill_one_cache(
    train_model,
    run_two_processes,
    count_encoded_inputs,
    synthetic_manifest,
    frozen_settings,
    tmp_path,
):
    config_path = tmp_path / "settings.json"
    config_path.write_text(json.dumps(frozen_settings | {"steps": 8}))
    options = ["--modality", "cfp", "--config", config_path, "--out", tmp_path / "distributed"]
    run_two_processes("medkco", "train", synthetic_manifest, *options)

    single_model = medkco.load(train_model("single"))
    assert count_encoded_inputs()[0] == SIZE_CHECK_COUNT
    distributed_model = medkco.load(tmp_path / "distributed")
    head, expected_head = (
        model.network.image.projection for model in (distributed_model, single_model)
    )
    torch.testing.assert_close(head.mean, expected_head.mean)
    assert distributed_model.calibration.prior_log_odds == single_model.calibration.prior_log_odds
