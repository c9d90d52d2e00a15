"""Published models give the results of their own library, before and after training."""

import functools
import json
import shutil

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
from published_models import (
    TEXTS,
    make_images,
    run_open_clip_model,
    run_transformers_model,
    write_open_clip_model,
    write_transformers_model,
)
from safetensors.torch import load_file, save_file

import medkco
from medkco.knowledge.pack import Pack
from medkco.models.towers.published import PublishedImageTower

RUNNERS = {"transformers": run_transformers_model, "open_clip": run_open_clip_model}
TRANSFORMERS_MODELS = ["transformers/clip", "transformers/siglip", "transformers/siglip2"]
OPEN_CLIP_MODELS = ["open_clip/vit", "open_clip/resnet", "open_clip/biomed", "open_clip/siglip"]


@pytest.fixture(scope="module")
def get_directory(tmp_path_factory, tiny_text_encoder):
    @functools.cache
    def write_model(name):
        library, kind = name.split("/")
        directory = tmp_path_factory.mktemp(library) / kind
        if library == "transformers":
            return write_transformers_model(directory, kind)
        return write_open_clip_model(directory, kind, tiny_text_encoder)

    return write_model


@pytest.fixture(scope="module")
def small_manifest(synthetic_manifest):
    rows = pd.read_csv(synthetic_manifest).query("split == 'train'").head(8)
    return rows.assign(image=[str(synthetic_manifest.parent / path) for path in rows["image"]])


def compute_outputs(model, images):
    image_embeddings, text_embeddings = model.embed_images(images), model.embed_texts(TEXTS)
    with torch.no_grad():
        logits = model.network.compute_logits(torch.tensor(image_embeddings @ text_embeddings.T))
    return image_embeddings, text_embeddings, logits


def assert_same_outputs(actual, expected):
    for actual_values, expected_values, tolerance in zip(
        actual, expected, (1e-5, 1e-5, 1e-4), strict=True
    ):
        np.testing.assert_allclose(actual_values, expected_values, atol=tolerance, rtol=0)


def train_briefly(manifest, start_directory, run_directory, settings=None):
    settings = {
        "model.start_from": str(start_directory),
        "optimizer.batch_size": 4,
        "optimizer.learning_rate": 0.01,
        "curriculum.labels": False,
        "curriculum.descriptions": False,
        **(settings or {}),
    }
    medkco.train(manifest, out=run_directory, steps=2, settings=settings)
    return medkco.load(run_directory)


@pytest.mark.parametrize("name", TRANSFORMERS_MODELS + OPEN_CLIP_MODELS)
def test_model_matches_its_library_when_loaded_and_after_training_and_export(
    name, get_directory, small_manifest, tmp_path
):
    directory, library, images = get_directory(name), name.split("/")[0], make_images()
    initial_outputs = compute_outputs(medkco.load(directory), images)
    assert_same_outputs(initial_outputs, RUNNERS[library](directory, images, TEXTS))

    model = train_briefly(small_manifest, directory, tmp_path / "run")
    exported = medkco.export(model, out=tmp_path / "exported", format=library)

    outputs = compute_outputs(model, images)
    for initial, trained in zip(initial_outputs, outputs, strict=True):
        assert abs(initial - trained).max() > 0.01
    assert_same_outputs(outputs, RUNNERS[library](exported, images, TEXTS))
    assert str(tmp_path.parent) not in (tmp_path / "run/model/medkco.json").read_text()


@pytest.mark.parametrize(
    ("name", "export_format"),
    [
        ("transformers/clip", "open_clip"),
        ("transformers/siglip", "open_clip"),
        ("open_clip/vit", "transformers"),
    ],
)
def test_export_to_the_other_library(name, export_format, get_directory, tmp_path):
    model = medkco.load(get_directory(name))
    images = [image.resize((32, 32)) for image in make_images()]
    exported = medkco.export(model, out=tmp_path / "exported", format=export_format)
    actual = RUNNERS[export_format](exported, images, TEXTS)
    assert_same_outputs(actual, compute_outputs(model, images))


def test_timm_and_bert_model_exports_to_open_clip(frozen_settings, small_manifest, tmp_path):
    settings = frozen_settings | {"steps": 2, "model.image_pooling": "encoder"}
    medkco.train(small_manifest, out=tmp_path / "run", settings=settings)
    exported = medkco.export(tmp_path / "run", out=tmp_path / "exported", format="open_clip")
    expected = compute_outputs(medkco.load(tmp_path / "run"), make_images())
    assert_same_outputs(run_open_clip_model(exported, make_images(), TEXTS), expected)


def test_unsupported_format_names_those_that_work(get_directory, frozen_run, tmp_path):
    for model, export_format, formats in (
        (frozen_run, "open_clip", "hub, onnx, timm"),
        (get_directory("open_clip/biomed"), "transformers", "hub, onnx, open_clip"),
        (get_directory("transformers/clip"), "timm", "hub, onnx, transformers, open_clip"),
    ):
        with pytest.raises(medkco.InputError, match=f"These formats can: {formats}\\.$"):
            medkco.export(model, out=tmp_path / "exported", format=export_format)
    assert not list(tmp_path.iterdir())


def test_untrained_and_trained_model_share_cached_features(
    get_directory, small_manifest, tmp_path, monkeypatch
):
    directory = get_directory("transformers/siglip")
    medkco.load(directory).with_caches().embed_images(small_manifest)
    monkeypatch.setattr(PublishedImageTower, "compute_features", None)
    model = train_briefly(small_manifest, directory, tmp_path / "run")
    assert model.with_caches().embed_images(small_manifest).shape == (8, 32)


@pytest.mark.parametrize("name", ["transformers/siglip", "open_clip/biomed"])
def test_lora_changes_the_encoders_by_its_rank(name, get_directory, small_manifest, tmp_path):
    settings = {
        "optimizer.lora_image": 1,
        "optimizer.lora_text": 1,
        "runtime.checkpoint_activations": True,
    }
    start = medkco.load(get_directory(name)).network
    trained = train_briefly(small_manifest, get_directory(name), tmp_path / "run", settings).network
    for tower, start_tower in ((trained.image, start.image), (trained.text, start.text)):
        start_weights = start_tower.encoder.state_dict()
        ranks = {
            int(
                torch.linalg.matrix_rank(
                    torch.atleast_2d(weight - start_weights[key]).flatten(1), atol=1e-6
                )
            )
            for key, weight in tower.encoder.state_dict().items()
        }
        assert ranks == {0, 1}


def test_open_clip_text_cleaning_is_reproduced(get_directory):
    import open_clip

    directory, text = (
        get_directory("open_clip/siglip"),
        "Patient\u2019s  left_eye: \ufb01brosis &gt; 2",
    )
    expected_ids = open_clip.get_tokenizer(f"local-dir:{directory}").encode(text, True)
    assert medkco.load(directory).tokenizer.encode(text).ids == expected_ids


def test_modality_supplies_the_prompts(get_directory, tiny_run):
    directory, pack = get_directory("transformers/clip"), medkco.load_pack("oct")
    assert not medkco.load(directory).pack.labels
    assert medkco.load(directory, modality="oct").pack == pack
    assert medkco.load(tiny_run, modality="oct").pack.name == "cfp"


def test_modality_supplies_ct_windows_without_changing_the_loaded_model(get_directory):
    model = medkco.load(f"local-dir:{get_directory('transformers/clip')}")
    pack = Pack.model_validate({"image": {"windows": [{"center": 40, "width": 400}]}})
    assert model.with_modality(pack).network.config.image.input.windows == pack.image.windows
    assert not model.network.config.image.input.windows


def test_hub_id_downloads_no_code_and_one_set_of_weights(get_directory, tmp_path, monkeypatch):
    repository = shutil.copytree(get_directory("transformers/clip"), tmp_path / "repository")
    for file_name in ("modeling.py", "pytorch_model.bin"):
        (repository / file_name).write_text("raise SystemExit")
    config = json.loads((repository / "config.json").read_text())
    config["auto_map"] = {"AutoModel": "modeling.Model", "AutoConfig": "modeling.Config"}
    (repository / "config.json").write_text(json.dumps(config))
    snapshot = tmp_path / "models--owner--clip" / "snapshots" / "0123"
    snapshot.mkdir(parents=True)

    def download_file(repository_id, file_name):
        if not (repository / file_name).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file_name)
        return shutil.copy(repository / file_name, snapshot)

    def download_snapshot(repository_id, allow_patterns):
        for pattern in allow_patterns:
            for path in repository.glob(pattern):
                shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)

    assert medkco.load("owner/clip").network.config.image.origin == "owner/clip"
    skipped_files = {
        path.name for path in repository.iterdir() if not (snapshot / path.name).exists()
    }
    assert skipped_files == {"modeling.py", "pytorch_model.bin"}
    assert medkco.load(repository).embed_texts(["normal"]).shape == (1, 24)


def test_incomplete_or_unsupported_model_is_rejected(get_directory, tiny_text_encoder, tmp_path):
    with pytest.raises(medkco.InputError, match="model type is 'bert'"):
        medkco.load(tiny_text_encoder)
    directory = shutil.copytree(get_directory("transformers/clip"), tmp_path / "model")
    weights = load_file(get_directory("transformers/clip") / "model.safetensors")
    del weights["text_projection.weight"]
    save_file(weights, directory / "model.safetensors")
    with pytest.raises(medkco.InputError, match="missing 1 of its weights"):
        medkco.load(directory)
    (directory / "model.safetensors").unlink()
    with pytest.raises(medkco.InputError, match="no weights"):
        medkco.load(directory)


def test_non_finite_outputs_are_neither_returned_nor_cached(get_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKCO_CACHE_DIR", str(tmp_path))
    model = medkco.load(get_directory("transformers/clip")).with_feature_caches()
    for tower in (model.network.image, model.network.text):
        tower.encoder.get_submodule(tower.encoder.output_layer_name).weight.data[0, 0] = torch.inf
    with pytest.raises(medkco.InputError, match="image tower returned non-finite"):
        model.embed_images(make_images())
    with pytest.raises(medkco.InputError, match="text tower returned non-finite"):
        model.embed_texts(TEXTS)
    assert model.text_feature_cache.list_missing_indices(
        [model.tokenizer.encode(TEXTS[0]).ids]
    ) == [0]
    with pytest.raises(medkco.InputError, match="non-finite"):
        medkco.export(model, out=tmp_path / "exported", format="transformers")
