import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import medkco
from medkco.knowledge.pack import ImageSettings
from medkco.models.config import ImageTowerConfig
from medkco.models.embedding_file import compute_model_digest

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "stored" / "format-3"
STORED_DIGEST = "818d47a5721bc191731535f4fe71fcd7d4fadf1b3cf1a1508f678eb1d363f868"


@pytest.fixture
def model():
    return medkco.load(FIXTURE_DIRECTORY / "finished", device="cpu")


def set_image_config(model, image_config):
    model.network.config = model.network.config.model_copy(update={"image": image_config})


def test_digest_matches_the_stored_embedding_file(model):
    metadata = pq.read_schema(FIXTURE_DIRECTORY / "embeddings.parquet").metadata
    assert json.loads(metadata[b"medkco"])["model"] == STORED_DIGEST
    assert compute_model_digest(model) == STORED_DIGEST


def test_digest_ignores_the_origin_and_new_config_fields(model):
    class ExtendedImageSettings(ImageSettings):
        interpolation: str = "bicubic"

    class ExtendedImageTowerConfig(ImageTowerConfig):
        input: ExtendedImageSettings
        pooling: str = "mean"

    fields = model.network.config.image.model_dump() | {"origin": "renamed"}
    set_image_config(model, ExtendedImageTowerConfig(**fields))
    assert compute_model_digest(model) == STORED_DIGEST


@pytest.mark.parametrize(
    "overrides",
    [
        {"architecture": "resnet18"},
        {"arguments": {}},
        {"input": ImageSettings(size=32)},
        {"input": ImageSettings(size=64, fit="stretch")},
        {"mean": (0, 0, 0)},
        {"std": (1, 1, 1)},
    ],
)
def test_digest_depends_on_architecture_and_preprocessing(model, overrides):
    set_image_config(model, model.network.config.image.model_copy(update=overrides))
    assert compute_model_digest(model) != STORED_DIGEST
