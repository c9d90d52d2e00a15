import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from huggingface_hub import ModelCard

import medkco
from medkco.knowledge.pack import ImageSettings
from medkco.models.dual_encoder import DualEncoder
from medkco.models.model import Model
from medkco.models.storage import save_model
from medkco.models.towers.factory import build_towers
from medkco.models.towers.timm_image import load_image_encoder
from medkco.workflows.export import export

TEXTS = ["drusen", "a fundus photograph showing hard exudates near the fovea", "no cataract"]


@pytest.fixture(autouse=True)
def block_network(monkeypatch):
    def fail_test(*arguments):
        pytest.fail(f"Unexpected network access: {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", fail_test)
    monkeypatch.setattr(socket.socket, "connect", fail_test)


@pytest.fixture
def image_paths(synthetic_manifest):
    return sorted((synthetic_manifest.parent / "images").iterdir())[:5]


def assert_no_private_data(export_directory, run_directory):
    rows = pd.read_parquet(run_directory / "rows.parquet").head(6)
    local_paths = [
        run_directory.parents[1],
        Path(medkco.__file__).parent,
        Path(torch.__file__).parent,
    ]
    file_names = ["manifest.csv", *(Path(image).name for image in rows["image"])]
    private_strings = [*map(str, local_paths), *file_names, *rows["patient"], *rows["caption"]]
    for path in export_directory.iterdir():
        content = path.read_bytes()
        assert not [
            private_string
            for private_string in private_strings
            if private_string.encode() in content
        ], path


def test_hub_export_loads_offline_with_identical_probabilities(
    cli, each_tiny_run, image_paths, tmp_path
):
    export_directory = tmp_path / "export"
    result = cli("export", each_tiny_run, "--out", export_directory)

    assert result.out.strip() == str(export_directory)
    expected = medkco.load(each_tiny_run).classify(image_paths, TEXTS)
    actual = medkco.load(export_directory).classify(image_paths, TEXTS)
    np.testing.assert_array_equal(actual, expected)
    assert_no_private_data(export_directory, each_tiny_run)


def test_model_card_has_metadata_training_summary_warning_and_credit(tiny_run, tmp_path):
    card = ModelCard.load(export(tiny_run, out=tmp_path) / "README.md")
    assert card.data.pipeline_tag == "zero-shot-image-classification"
    assert "20 steps of 12 pairs on 84 rows" in card.text
    assert "not a medical device" in card.text
    assert medkco.load_pack("cfp").credit.replace("_", r"\_") in card.text


def test_model_card_escapes_markup_in_the_pack_credit(tiny_run, tmp_path):
    model = medkco.load(tiny_run)
    pack = model.pack.model_copy(update={"credit": "<b>Us</b>\n# and ![them](x)"})
    save_model(Model(model.network, model.tokenizer, pack), tmp_path / "model")

    card_text = (export(tmp_path / "model", out=tmp_path / "out") / "README.md").read_text()

    assert r"pack: \<b\>Us\</b\> \# and !\[them\](x)" in card_text
    assert "No training metadata" in card_text


@pytest.mark.parametrize(
    ("architecture", "normalize"), [("test_resnet", False), ("test_vit", True)]
)
def test_timm_export_preserves_weights_and_preprocessing(
    tiny_run, tmp_path, architecture, normalize
):
    model = medkco.load(tiny_run, device="cpu")
    encoder, image_config = load_image_encoder(
        architecture, ImageSettings(size=48, fit="stretch"), pretrained=False, normalize=normalize
    )
    config = model.network.config.model_copy(update={"image": image_config})
    network = DualEncoder(config, *build_towers(config, image_encoder=encoder)).eval()
    save_model(Model(network, model.tokenizer, model.pack), tmp_path / "model")
    export_directory = export(tmp_path / "model", out=tmp_path / "out", format="timm")

    loaded_encoder = timm.create_model(f"local-dir:{export_directory}", pretrained=True).eval()

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(loaded_encoder))
    pixels = torch.rand(2, 3, 48, 48)
    expected = encoder.forward_head(network.image.compute_feature_map(pixels))
    torch.testing.assert_close(loaded_encoder(transform(pixels)), expected)
    classifier = timm.create_model(f"local-dir:{export_directory}", pretrained=True, num_classes=5)
    assert classifier(pixels).shape == (2, 5)
    wrapper = transformers.AutoModel.from_pretrained(export_directory)
    torch.testing.assert_close(wrapper(transform(pixels)).pooler_output, expected)
    assert_no_private_data(export_directory, tiny_run)


def test_loaded_model_is_exported_with_its_history_and_left_unchanged(tiny_run, tmp_path):
    model, random_state = medkco.load(tiny_run), torch.get_rng_state()
    model.network.train()
    card_text = (export(model, out=tmp_path) / "README.md").read_text()
    assert "20 steps of 12 pairs" in card_text
    assert model.network.training
    medkco.load(tmp_path)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_rejects_a_non_empty_output_directory(cli, tiny_run, tmp_path):
    (tmp_path / "README.md").write_text("existing content")
    result = cli("export", tiny_run, "--out", tmp_path)
    assert result.status == 2
    assert "already exists" in result.err
    assert (tmp_path / "README.md").read_text() == "existing content"


def test_rejects_an_unknown_format(cli, tiny_run, tmp_path):
    result = cli("export", tiny_run, "--out", tmp_path / "out", "--format", "keras")
    assert result.status == 2
    assert "one of hub, onnx, timm" in result.err
