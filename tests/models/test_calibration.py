from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import medkco
from medkco.models.calibration import Calibration


@pytest.fixture(scope="module")
def images(synthetic_manifest):
    return medkco.read_manifest(synthetic_manifest)["image"].tolist()[:6]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["normal", "glaucoma"], None),
        (["no glaucoma", "glaucoma"], None),
        (["healthy", "cataract"], [3, 1]),
        (["normal", "glaucoma", "any free text"], [2, 2]),
    ],
)
def test_reference_embedding_represents_unseen_class_by_abnormal_mean(labels, expected):
    calibration = Calibration(
        mean_embeddings={"normal": (6, 0), "glaucoma": (0, 4), "drusen": (0, 0)}
    )
    reference = calibration.compute_reference_embedding(medkco.load_pack("cfp"), labels)
    assert (None if reference is None else reference.tolist()) == expected


def test_logits_are_centered_only_with_an_unseen_class(frozen_run, images):
    model = medkco.load(frozen_run)
    plain_model, means = (
        replace(model, calibration=Calibration()),
        model.calibration.mean_embeddings,
    )
    assert "cataract" not in means
    seen_labels, labels = ["normal", "glaucoma"], ["normal", "cataract"]
    np.testing.assert_array_equal(
        model.logits(images, seen_labels), plain_model.logits(images, seen_labels)
    )

    abnormal_mean = np.mean([mean for name, mean in means.items() if name != "normal"], axis=0)
    label_embeddings = np.concatenate(model.encode_labels(labels))
    centered_embeddings = model.embed_images(images) - (abnormal_mean + means["normal"]) / 2
    expected = centered_embeddings @ label_embeddings.T * model.network.compute_scale().item()
    np.testing.assert_allclose(model.logits(images, labels), expected, atol=1e-4)


def test_finding_probability_adds_training_log_odds(frozen_run, images):
    model = medkco.load(frozen_run)
    # 14 of the 70 training rows have each label.
    expected = expit(model.logits(images, ["glaucoma"])[:, 0] + np.log(14.5 / 56.5))
    probabilities = medkco.predict(model, images, ["glaucoma", "no glaucoma", "cataract"])
    np.testing.assert_allclose(probabilities["glaucoma"], expected, atol=1e-5)
    np.testing.assert_allclose(probabilities["no glaucoma"], 1 - expected, atol=1e-5)
