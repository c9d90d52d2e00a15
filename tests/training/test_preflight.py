"""Inputs that cannot be trained are refused before the first step."""

from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import medkco
from medkco.training.encoding import encode_micro_batches

UNKNOWN_TEXT = "катаракта"


@pytest.fixture
def rows(synthetic_manifest):
    rows = pd.read_csv(synthetic_manifest).groupby("split").head(4).reset_index(drop=True)
    return rows.assign(image=[str(synthetic_manifest.parent / name) for name in rows["image"]])


@pytest.fixture
def assert_refused(rows, tiny_settings, tmp_path):
    def assert_refused(cause, modality=None, settings=()):
        with pytest.raises(medkco.InputError, match=cause):
            medkco.train(
                rows, modality, out=tmp_path / "run", settings=tiny_settings | dict(settings)
            )
        assert not (tmp_path / "run").exists()

    return assert_refused


@pytest.mark.parametrize("split", ["train", "val"])
def test_caption_outside_the_vocabulary(assert_refused, rows, split):
    rows.loc[rows.index[rows["split"] == split][1], "caption"] = UNKNOWN_TEXT
    assert_refused(rf"vocabulary.*\n.*row \d+: '{UNKNOWN_TEXT}'\n[^-]")


def test_prompt_outside_the_vocabulary(assert_refused, tmp_path):
    path = tmp_path / "pack.yaml"
    path.write_text(f"extends: cfp\ntemplates: ['{UNKNOWN_TEXT * 3} {{}}']\n", encoding="utf-8")
    assert_refused("a prompt of the pack", path)


def test_inference_refuses_texts_outside_the_vocabulary(tiny_run, rows):
    model = medkco.load(tiny_run)
    with pytest.raises(medkco.InputError, match="vocabulary"):
        model.classify(rows["image"][:1].tolist(), ["normal", UNKNOWN_TEXT])
    with pytest.raises(medkco.InputError, match="vocabulary"):
        model.embed_texts([UNKNOWN_TEXT])


def test_ranker_with_corrupt_weights(assert_refused, tiny_run, tmp_path):
    ranker = (tiny_run / "model").copy(tmp_path / "ranker")
    (ranker / "model.safetensors").write_bytes(b"")
    assert_refused(r"curriculum\.ranker: Cannot read", settings={"curriculum.ranker": str(ranker)})


def test_batch_normalization_of_one_value(assert_refused):
    settings = {"model.image_size": 32, "runtime.micro_batch": 1}
    assert_refused("one image at a time", settings=settings)


def test_full_disk_is_reported_before_the_first_step(rows, tiny_settings, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(total=10**9, free=10**5))
    with pytest.raises(medkco.InputError, match="MB free, but the model needs"):
        medkco.train(rows, out=tmp_path, settings=tiny_settings)
    assert not (tmp_path / "metrics.jsonl").exists()


@pytest.mark.parametrize(
    ("image_count", "micro_batch_size", "expected"),
    [(9, 4, [4, 5]), (10, 4, [4, 4, 2]), (8, 4, [4, 4]), (1, 4, [1]), (3, 1, [1, 1, 1])],
)
def test_remainder_of_one_image_joins_the_last_micro_batch(image_count, micro_batch_size, expected):
    images, chunks = torch.rand(image_count, 2), []
    features = encode_micro_batches(
        lambda chunk: chunks.append(chunk) or chunk, images, micro_batch_size
    )
    assert list(map(len, chunks)) == expected
    assert torch.equal(features, images)
