import json
import shutil
import socket

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import medkco
from medkco import InputError


@pytest.fixture
def model_directory(tiny_run, tmp_path):
    return shutil.copytree(tiny_run / "model", tmp_path / "copy")


@pytest.fixture
def block_network(monkeypatch):
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: pytest.fail("Unexpected network access.")
    )


@pytest.fixture
def image_paths(synthetic_manifest):
    return sorted(synthetic_manifest.parent.glob("images/*"))[:5]


def test_returns_normalized_embeddings_and_probabilities(each_tiny_run, image_paths):
    model = medkco.load(each_tiny_run)
    for embeddings in (model.embed_images(image_paths), model.embed_texts(list("abcde"))):
        np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), np.ones(5), atol=1e-5)
    probabilities = model.classify(image_paths, ["Glaucoma", "a {strange} finding", "normal"])
    np.testing.assert_allclose(probabilities.sum(axis=1), np.ones(5), atol=1e-5)
    reordered_probabilities = model.classify(
        image_paths[:1], ["normal", "glaucoma", "a {strange} finding"]
    )
    np.testing.assert_allclose(reordered_probabilities[0, [1, 2, 0]], probabilities[0], atol=1e-5)
    assert model.embed_images([]).shape == (0, 32)


def test_rejects_a_string_instead_of_a_list(tiny_run):
    with pytest.raises(InputError, match="must be a list"):
        medkco.load(tiny_run).embed_texts("glaucoma")


@pytest.mark.usefixtures("block_network")
def test_loads_a_copied_directory_offline(model_directory, tiny_run, image_paths):
    copied_model, original_model = medkco.load(model_directory), medkco.load(tiny_run)
    assert np.array_equal(
        copied_model.embed_images(image_paths), original_model.embed_images(image_paths)
    )


def test_directory_contains_no_training_data_or_local_paths(model_directory, tmp_path_factory):
    content = b"".join(path.read_bytes() for path in model_directory.iterdir())
    for private_string in ("synthetic-", "The drawing shows", str(tmp_path_factory.getbasetemp())):
        assert private_string.encode() not in content


def test_all_files_have_the_same_permissions(model_directory):
    assert len({path.stat().st_mode for path in model_directory.iterdir()}) == 1


def test_rejects_mismatched_weight_keys(model_directory):
    weights = load_file(model_directory / "model.safetensors")
    weights["module.log_scale"] = weights.pop("log_scale")
    save_file(weights, model_directory / "model.safetensors")
    with pytest.raises(InputError, match=r"(?s)missing: log_scale.*unexpected: module\.log_scale"):
        medkco.load(model_directory)


@pytest.mark.parametrize(
    "file_name", ["medkco.json", "model.safetensors", "pack.json", "tokenizer.json"]
)
def test_error_names_the_truncated_file(model_directory, file_name):
    path = model_directory / file_name
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match=file_name):
        medkco.load(model_directory)


def test_rejects_a_newer_format_version(model_directory):
    path = model_directory / "medkco.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        medkco.load(model_directory)


@pytest.mark.usefixtures("block_network")
def test_does_not_send_a_mistyped_path_to_the_hub(tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no directory"):
        medkco.load("runs/fundsu")
