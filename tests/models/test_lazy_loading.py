"""The text tower that is built on first use, and the stored label embeddings."""

import copy
import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import medkco
from medkco import InputError
from medkco.models import lazy_dual_encoder
from medkco.models.storage import LABEL_EMBEDDINGS_FILE, load_with_config, save_model

LABELS = ["Glaucoma", "cataract", "no drusen", "normal"]


@pytest.fixture
def model_directory(frozen_run, tmp_path):
    return shutil.copytree(frozen_run / "model", tmp_path / "copy")


@pytest.fixture
def images(synthetic_manifest):
    return sorted(synthetic_manifest.parent.glob("images/*"))[:2]


@pytest.fixture
def forbid_text_tower(monkeypatch):
    return lambda: monkeypatch.setattr(
        lazy_dual_encoder, "build_text_tower", lambda _: pytest.fail("Built the text tower.")
    )


def load_eagerly(directory):
    return load_with_config(directory, medkco.load(directory).network.config, "cpu")


def assert_same_predictions(model, expected_model, images, labels=LABELS, softmax=False):
    actual, expected = (
        medkco.predict(candidate, images, labels, softmax=softmax)
        for candidate in (model, expected_model)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("softmax", [False, True])
def test_pack_labels_need_no_text_tower(model_directory, images, forbid_text_tower, softmax):
    forbid_text_tower()
    model = medkco.load(model_directory)
    assert_same_predictions(model, load_eagerly(model_directory), images, softmax=softmax)


def test_mixes_stored_labels_and_free_text(model_directory, images):
    labels = ["glaucoma", "a blurred photograph", "drusen"]
    assert_same_predictions(model_directory, load_eagerly(model_directory), images, labels)


def test_copy_keeps_the_label_embeddings(model_directory, images, tmp_path, forbid_text_tower):
    save_model(medkco.load(model_directory), tmp_path / "saved")
    forbid_text_tower()
    assert_same_predictions(tmp_path / "saved", model_directory, images)


def test_label_embeddings_are_optional(model_directory, frozen_run, images):
    (model_directory / LABEL_EMBEDDINGS_FILE).unlink()
    assert_same_predictions(model_directory, frozen_run, images)


def test_edited_pack_does_not_use_stale_embeddings(model_directory, images):
    pack = json.loads((model_directory / "pack.json").read_text())
    pack["labels"]["glaucoma"]["descriptions"] = ["a bright spot"]
    (model_directory / "pack.json").write_text(json.dumps(pack))
    assert_same_predictions(model_directory, load_eagerly(model_directory), images)


def test_changed_text_tower_does_not_use_stale_embeddings(model_directory, images, tmp_path):
    model = medkco.load(model_directory)
    model.network.text.projection.weight.data.neg_()
    save_model(replace(model, pack=medkco.load_pack("oct")), tmp_path / "changed")
    assert_same_predictions(tmp_path / "changed", load_eagerly(tmp_path / "changed"), images)
    shutil.copy(tmp_path / "changed" / "model.safetensors", model_directory)
    assert_same_predictions(model_directory, load_eagerly(model_directory), images)


def test_load_rejects_a_missing_text_weight(model_directory):
    path = model_directory / "model.safetensors"
    weights = load_file(path)
    del weights["text.projection.weight"]
    save_file(weights, path, {"text_tower_digest": "0"})
    with pytest.raises(InputError, match=r"missing: text\.projection\.weight"):
        medkco.load(model_directory)


@pytest.mark.parametrize(
    "get_weights",
    [
        lambda network: network.state_dict(),
        lambda network: dict(network.named_parameters()),
        lambda network: copy.deepcopy(network).state_dict(),
        lambda network: pickle.loads(pickle.dumps(network)).state_dict(),
        lambda network: network.double().text.state_dict(prefix="text."),
    ],
)
def test_network_is_never_observed_without_its_text_tower(tiny_run, get_weights):
    actual, expected = (
        get_weights(model.network)
        for model in (medkco.load(tiny_run), load_eagerly(tiny_run / "model"))
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_text_tower_is_independent_of_the_directory_and_the_random_state(model_directory):
    model = medkco.load(model_directory)
    expected = load_eagerly(model_directory).embed_texts(["drusen"])
    (model_directory / "model.safetensors").write_bytes(b"")
    random_state = torch.get_rng_state()
    np.testing.assert_array_equal(model.embed_texts(["drusen"]), expected)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_changed_text_weights_invalidate_the_stored_labels(model_directory):
    model = medkco.load(model_directory)
    (stored,) = model.encode_labels(["glaucoma"])
    model.network.text.projection.weight.data.neg_()
    torch.testing.assert_close(model.encode_labels(["glaucoma"])[0], -stored)


def test_assigned_text_tower_replaces_the_deferred_one(model_directory):
    network, tower = medkco.load(model_directory).network, torch.nn.Identity()
    network.text = tower
    assert network.text is tower


def test_stored_labels_are_returned_as_copies(model_directory):
    model = medkco.load(model_directory)
    model.encode_labels(["glaucoma"])[0].zero_()
    assert model.encode_labels(["glaucoma"])[0].norm().item() == pytest.approx(1)


def test_corrupt_label_embeddings_are_ignored(model_directory, frozen_run, images):
    (model_directory / LABEL_EMBEDDINGS_FILE).write_bytes(b"")
    assert_same_predictions(model_directory, frozen_run, images)
