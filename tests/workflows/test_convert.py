import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import medkco
from medkco.workflows.convert import convert

IMAGE_SIZE = 64


class ReferenceModel(nn.Module):
    """The published checkpoints' architecture, built from torchvision and transformers only."""

    def __init__(self, bert_config):
        super().__init__()
        self.vision_model, self.text_model = nn.Module(), nn.Module()
        self.vision_model.model = torchvision.models.resnet50()
        self.vision_model.model.fc = nn.Identity()
        self.vision_model.projection_head_vision = nn.Module()
        self.vision_model.projection_head_vision.projection = nn.Linear(2048, 512, bias=False)
        self.text_model.model = transformers.BertModel(bert_config)
        self.text_model.projection_head_text = nn.Module()
        self.text_model.projection_head_text.projection = nn.Linear(
            bert_config.hidden_size, 512, bias=False
        )
        self.logit_scale = nn.Parameter(torch.tensor(math.log(23.0)))

    def embed_images(self, pixels):
        features = self.vision_model.model(pixels)
        return F.normalize(self.vision_model.projection_head_vision.projection(features))

    def embed_texts(self, tokens):
        hidden_states = self.text_model.model(**tokens, output_hidden_states=True).hidden_states
        features = torch.stack([hidden_states[1], hidden_states[2], hidden_states[-1]]).mean(
            dim=(0, 2)
        )
        return F.normalize(self.text_model.projection_head_text.projection(features))


@pytest.fixture(scope="module")
def bert_directory(tiny_text_encoder, tmp_path_factory):
    """A tokenizer and config. With four layers, states 1, 2 and last are not the last three."""
    directory = tmp_path_factory.mktemp("bert")
    transformers.AutoTokenizer.from_pretrained(tiny_text_encoder).save_pretrained(directory)
    config = transformers.BertConfig.from_pretrained(tiny_text_encoder, num_hidden_layers=4)
    config.initializer_range = 0.3
    config.save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def pack_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("pack") / "small.yaml"
    path.write_text(f"extends: cfp\nimage: {{size: {IMAGE_SIZE}, fit: stretch}}")
    return path


@pytest.fixture(scope="module")
def reference_model(bert_directory):
    torch.manual_seed(0)
    model = ReferenceModel(transformers.BertConfig.from_pretrained(bert_directory))
    model.requires_grad_(False)
    # A forward pass in training mode gives the batch norms non-default running statistics.
    model.embed_images(torch.rand(4, 3, IMAGE_SIZE, IMAGE_SIZE))
    return model.eval()


@pytest.fixture(scope="module")
def converted_directory(reference_model, bert_directory, pack_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("converted")
    legacy_buffers = {"text_model.model.embeddings.position_ids": torch.arange(512)[None]}
    torch.save(reference_model.state_dict() | legacy_buffers, directory / "flair.pth")
    return convert(
        directory / "flair.pth", pack_path, out=directory / "model", text_encoder=bert_directory
    )


@pytest.fixture
def run_convert(cli, bert_directory, pack_path, tmp_path):
    options = ["--modality", pack_path, "--text-encoder", bert_directory, "--out", tmp_path / "out"]
    return lambda checkpoint_path: cli("convert", checkpoint_path, *options)


def test_embeddings_and_scale_match_the_reference(
    converted_directory, reference_model, bert_directory, tmp_path
):
    pixels = np.random.default_rng(0).integers(256, size=(40, IMAGE_SIZE, 3), dtype=np.uint8)
    image_path = tmp_path / "wide.png"
    Image.fromarray(pixels).save(image_path)
    padded_pixels = F.pad(
        torch.from_numpy(pixels).permute(2, 0, 1) / 255, (0, 0, 0, IMAGE_SIZE - 40)
    )
    image_embeddings = reference_model.embed_images(padded_pixels[None])
    texts = ["drusen", "a fundus photograph showing hard exudates near the fovea"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert_directory)
    text_embeddings = torch.cat(
        [reference_model.embed_texts(tokenizer(text, return_tensors="pt")) for text in texts]
    )

    model = medkco.load(converted_directory, device="cpu")

    np.testing.assert_allclose(model.embed_images([image_path]), image_embeddings, atol=1e-5)
    np.testing.assert_allclose(model.embed_texts(texts), text_embeddings, atol=1e-5)
    assert model.network.compute_scale().item() == pytest.approx(23)


def test_safetensors_input_produces_identical_weights(
    run_convert, converted_directory, reference_model, tmp_path
):
    save_file(reference_model.state_dict(), tmp_path / "flair.safetensors")
    result = run_convert(tmp_path / "flair.safetensors")
    weights_path = Path(result.out.strip()) / "model.safetensors"
    assert weights_path.read_bytes() == (converted_directory / "model.safetensors").read_bytes()


def test_converted_model_is_usable_as_initial_model_and_ranker(
    converted_directory, synthetic_manifest, tmp_path
):
    rows = pd.read_csv(synthetic_manifest).head(12)
    settings = {
        "model.start_from": str(converted_directory),
        "curriculum.ranker": str(converted_directory),
        "optimizer.batch_size": 2,
        "optimizer.learning_rate": 0,
        "optimizer.freeze_image": "all",
    }
    image_root, run_directory = synthetic_manifest.parent, tmp_path / "run"
    medkco.train(rows, "cfp", out=run_directory, steps=1, settings=settings, image_root=image_root)

    assert len(pd.read_parquet(run_directory / "ranking.parquet")) == 12
    expected = medkco.load(converted_directory).embed_texts(["drusen"])
    actual = medkco.load(run_directory).embed_texts(["drusen"])
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_error_lists_mismatched_keys_by_checkpoint_name(run_convert, reference_model, tmp_path):
    weights = reference_model.state_dict()
    weights["vision_model.model.fc.bias"] = weights.pop("vision_model.model.bn1.bias")
    torch.save(weights, tmp_path / "other.pth")

    result = run_convert(tmp_path / "other.pth")

    assert result.status == 2
    assert "missing: vision_model.model.bn1.bias" in result.err
    assert "unexpected: vision_model.model.fc.bias" in result.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("write_checkpoint", "expected_message"),
    [
        (lambda path: None, "There is no file"),
        (lambda path: path.write_text("<html>Sign in</html>"), "is not a PyTorch checkpoint"),
        (lambda path: torch.save(nn.Linear(1, 1), path), "objects other than weights"),
        (lambda path: torch.save({"epoch": 3, "state_dict": {}}, path), "and nothing else"),
    ],
)
def test_rejects_a_file_that_is_not_a_state_dict(
    run_convert, tmp_path, write_checkpoint, expected_message
):
    write_checkpoint(tmp_path / "file.pth")
    result = run_convert(tmp_path / "file.pth")
    assert result.status == 2
    assert expected_message in result.err
