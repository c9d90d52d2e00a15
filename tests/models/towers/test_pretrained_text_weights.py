"""Tests of text encoders whose `pytorch_model.bin` is rejected by `torch.load`."""

import shutil
import socket
from fractions import Fraction

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file

from medkco.errors import InputError
from medkco.models.towers.transformers_loading import _SAFETENSORS_REVISIONS, load_text_encoder
from medkco.settings.pretraining import ModelSettings

DEFAULT_ENCODER = ModelSettings().text_encoder
MAIN_REVISION = "0" * 40
EMBEDDING_KEY = "embeddings.word_embeddings.weight"


@pytest.fixture(autouse=True)
def hub_cache_directory(tmp_path, monkeypatch):
    """An empty Hub cache, in offline mode."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: pytest.fail("Unexpected network access.")
    )
    return tmp_path / "hub"


@pytest.fixture
def weights(tiny_text_encoder):
    return load_file(tiny_text_encoder / "model.safetensors")


@pytest.fixture
def write_pickle_encoder(tiny_text_encoder, weights):
    def write_encoder(directory, *, is_loadable=False):
        directory.mkdir(parents=True)
        shutil.copy(tiny_text_encoder / "config.json", directory)
        # Older PyTorch versions load the non-zip format, but no version loads a `Fraction`.
        torch.save(
            weights if is_loadable else weights | {"extra": Fraction(1)},
            directory / "pytorch_model.bin",
            _use_new_zipfile_serialization=is_loadable,
        )

    return write_encoder


@pytest.fixture
def cache_main_revision(hub_cache_directory, write_pickle_encoder):
    def write_repository(repository_id, *, is_loadable=False):
        directory = hub_cache_directory / f"models--{repository_id.replace('/', '--')}"
        write_pickle_encoder(directory / "snapshots" / MAIN_REVISION, is_loadable=is_loadable)
        # An online lookup writes this marker for a file that is missing from the revision.
        (directory / ".no_exist" / MAIN_REVISION).mkdir(parents=True)
        (directory / ".no_exist" / MAIN_REVISION / "model.safetensors").touch()
        (directory / "refs").mkdir()
        (directory / "refs" / "main").write_text(MAIN_REVISION)
        return directory

    return write_repository


def assert_loads_weights(name, expected_weights):
    encoder, _ = load_text_encoder(name, pretrained=True)
    assert torch.equal(encoder.state_dict()[EMBEDDING_KEY], expected_weights[EMBEDDING_KEY])


def test_default_encoder_falls_back_to_its_safetensors_revision(
    cache_main_revision, tiny_text_encoder, weights
):
    snapshots_directory = cache_main_revision(DEFAULT_ENCODER) / "snapshots"
    revision = _SAFETENSORS_REVISIONS[DEFAULT_ENCODER]
    shutil.copytree(tiny_text_encoder, snapshots_directory / revision)
    assert_loads_weights(DEFAULT_ENCODER, weights)


def test_default_encoder_requires_no_other_revision_if_main_loads(cache_main_revision, weights):
    cache_main_revision(DEFAULT_ENCODER, is_loadable=True)
    assert_loads_weights(DEFAULT_ENCODER, weights)


@pytest.mark.parametrize("repository_id", [DEFAULT_ENCODER, "example/legacy-bert"])
def test_falls_back_to_converted_weights_on_the_hub(
    cache_main_revision, tiny_text_encoder, weights, monkeypatch, repository_id
):
    cache_main_revision(repository_id)
    load_model = transformers.AutoModel.from_pretrained

    def load_converted_model(name, **options):
        return load_model(tiny_text_encoder if options.get("use_safetensors") else name, **options)

    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", load_converted_model)
    assert_loads_weights(repository_id, weights)


def test_rejects_a_hub_model_without_safetensors(cache_main_revision):
    cache_main_revision(DEFAULT_ENCODER)
    with pytest.raises(InputError, match=r"Convert it to model\.safetensors"):
        load_text_encoder(DEFAULT_ENCODER, pretrained=True)


def test_rejects_a_directory_without_safetensors(write_pickle_encoder, tmp_path):
    write_pickle_encoder(tmp_path / "bert")
    with pytest.raises(InputError, match=r"Convert it to model\.safetensors"):
        load_text_encoder(str(tmp_path / "bert"), pretrained=True)
