"""The commands that take a model work with the architecture of the default presets."""

import json

import numpy as np
import pytest

import medkco


@pytest.fixture(scope="module")
def images(synthetic_manifest):
    return medkco.read_manifest(synthetic_manifest)["image"].tolist()[:3]


def test_hub_export_keeps_the_calibration(frozen_run, images, tmp_path):
    model, labels = medkco.load(frozen_run), ["normal", "cataract"]
    exported_model = medkco.load(medkco.export(frozen_run, out=tmp_path / "hub"))
    assert exported_model.calibration == model.calibration
    np.testing.assert_array_equal(
        exported_model.logits(images, labels), model.logits(images, labels)
    )


def test_onnx_export_matches_pytorch(frozen_run, images, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    directory = medkco.export(frozen_run, out=tmp_path / "onnx", format="onnx")
    model = medkco.load(frozen_run)
    pixels = next(model.iterate_image_batches(images)).contiguous().numpy()
    (vectors,) = onnxruntime.InferenceSession(directory / "image.onnx").run(
        None, {"pixels": pixels}
    )
    np.testing.assert_allclose(vectors, model.embed_images(images), atol=1e-4)


def test_heat_maps_depend_on_the_region(frozen_run, images):
    maps = medkco.heat_maps(frozen_run, images[0], ["normal", "glaucoma"])
    assert np.isfinite(maps).all()
    assert maps.std() > 0


def test_captioner_trains_on_the_image_encoder(frozen_run, synthetic_manifest, images, tmp_path):
    decoder = {"layers": 1, "width": 32, "feed_forward": 32, "max_tokens": 8}
    settings = {"steps": 2, "decoder": decoder, "runtime.device": "cpu"}
    result = medkco.train_captioner(frozen_run, synthetic_manifest, out=tmp_path, settings=settings)
    assert np.isfinite(result.loss)
    assert len(medkco.generate_reports(tmp_path, images)) == len(images)


@pytest.mark.parametrize("preset", ["cpu", "base"])
def test_run_starts_from_the_model(preset, frozen_run, synthetic_manifest, tmp_path):
    settings = {"model.start_from": str(frozen_run), "optimizer.batch_size": 12}
    options = {"out": tmp_path, "preset": preset, "steps": 2, "settings": settings}
    medkco.train(synthetic_manifest, "cfp", **options)
    tower, initial_tower = (medkco.load(path).network.image for path in (tmp_path, frozen_run))
    assert tower.projection.mean.equal(initial_tower.projection.mean)
    assert tower.encoder.pos_embed.equal(initial_tower.encoder.pos_embed) == (preset == "cpu")


def test_earlier_run_that_started_from_a_model_is_unchanged(tiny_run, synthetic_manifest, tmp_path):
    settings = {"model.start_from": str(tiny_run), "optimizer.batch_size": 12}
    options = {"out": tmp_path, "steps": 1, "settings": settings}
    medkco.train(synthetic_manifest, "cfp", preset="base", **options)
    metadata = json.loads((tmp_path / "run.json").read_text())
    for key in (
        "image_fit",
        "image_pooling",
        "text_pooling",
        "standardize_features",
        "feature_dropout",
    ):
        del metadata["settings"]["model"][key]
    for key in ("label_captions", "use_studies", "hold_out_separated_terms"):
        del metadata["settings"]["data"][key]
    (tmp_path / "run.json").write_text(json.dumps(metadata | {"format_version": 3}))
    assert medkco.train(synthetic_manifest, "cfp", **options).preset == "base"
