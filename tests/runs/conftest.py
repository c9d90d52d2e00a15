import pytest

import medkco
from medkco.runs.directory import RunDirectory


@pytest.fixture
def run(tmp_path):
    return RunDirectory(tmp_path / "run")


@pytest.fixture
def train_model(synthetic_manifest, tiny_settings, run):
    def train_model(modality="cfp", settings=None):
        return medkco.train(
            synthetic_manifest,
            modality,
            out=run.path,
            recipe="baseline",
            steps=2,
            settings=tiny_settings | (settings or {}),
        )

    return train_model
