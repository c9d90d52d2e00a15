import copy
import json
import shutil
import stat
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from published_models import write_transformers_model

import medkco
from medkco.data.samples.table import SampleTable
from medkco.evaluation.classes import ClassSet
from medkco.evaluation.target_classes import find_negative_class
from medkco.models.classifier_head import compute_head_inputs
from medkco.training.classification import finetuning, regression
from medkco.training.classification.prior import build_prior
from medkco.training.classification.samples import split_samples
from medkco.workflows.compare_scores import BenchmarkScorer

GRADE_LABELS = [f"{word} diabetic retinopathy" for word in ("no", "mild", "severe")]


@pytest.fixture(autouse=True)
def reduce_candidates(monkeypatch):
    monkeypatch.setattr(regression, "_L2_PENALTIES", (1.0, 0.01))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """60 noise images, two per patient, whose brightness grows with the grade."""
    directory, rng = tmp_path_factory.mktemp("grades"), np.random.default_rng(0)
    patients = np.arange(60) // 2
    grades = patients % 3
    paths = [directory / f"{index}.png" for index in range(60)]
    for path, grade in zip(paths, grades, strict=True):
        Image.fromarray(rng.integers(90, size=(16, 16, 3), dtype=np.uint8) + 80 * int(grade)).save(
            path
        )
    return pd.DataFrame(
        {
            "image": map(str, paths),
            "labels": np.take(GRADE_LABELS, grades),
            "patient": [f"person-{patient}" for patient in patients],
            "split": np.repeat(["train", "val", "test"], [30, 18, 12]),
            "Grade": np.take([0, 2, 10], grades),
        }
    )


@pytest.fixture(scope="module")
def model(frozen_run):
    return medkco.load(frozen_run)


@pytest.fixture(scope="module")
def grader(model, rows, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("grader")
    return medkco.fit(model, rows, out=output_directory, target="grade", ordinal=True)


def test_ordinal_classifier_predicts_and_is_evaluated(cli, grader, rows, tmp_path):
    test_rows = rows[rows["split"] == "test"]
    test_rows.to_csv(tmp_path / "test.csv", index=False)

    output = cli("predict", grader.classifier, tmp_path / "test.csv", "--json").json()
    cli("predict", grader.classifier, tmp_path / "test.csv", "--out", tmp_path / "out.csv")
    evaluation = medkco.evaluate(grader.classifier, rows)

    assert grader.classes == output["labels"] == ["0", "2", "10"]
    assert list(grader.prompts) == list(output["prompts"]) == GRADE_LABELS
    assert [int(item["label"]) for item in output["predictions"]] == test_rows["Grade"].tolist()
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["prediction"].tolist() == test_rows["Grade"].tolist()
    assert table[grader.classes].sum(axis=1).tolist() == pytest.approx([1] * 12)
    assert evaluation.metrics["quadratic_kappa"].value == 1


def test_saved_classifier_reproduces_the_validation_metrics_and_detects_leaks(grader, rows):
    evaluation = medkco.evaluate(grader.classifier, rows, split="val", keep_leaks=True)
    assert evaluation.leaks_checked
    assert evaluation.leaks_kept == grader.validation_images == 18
    metrics = {name: metric.value for name, metric in evaluation.metrics.items()}
    assert metrics == pytest.approx(grader.validation, abs=1e-4)
    assert medkco.evaluate(grader.classifier, rows, split="all").left_out["leaked"] == 48


def test_export_has_the_card_and_omits_the_private_identities(grader, rows, tmp_path):
    export_directory = medkco.export(grader.classifier, out=tmp_path)

    classifier = medkco.load(export_directory)
    assert isinstance(classifier, medkco.Classifier)
    expected = medkco.predict(grader.classifier, rows[:3])
    assert classifier.classify(rows[:3], ["10"])[:, 0] == pytest.approx(expected["10"].to_numpy())
    assert np.exp(classifier.logits(rows[:3])) == pytest.approx(expected.to_numpy(), abs=1e-6)
    card = ModelCard.load(export_directory / "README.md")
    assert card.data.pipeline_tag == "image-classification"
    assert "fitted on 30 images" in card.text
    assert not (export_directory / "trained-on").exists()
    identities_directory = medkco.load(grader.classifier).source / "trained-on"
    assert stat.S_IMODE(identities_directory.stat().st_mode) == 0o700


def test_heat_maps_of_a_classifier(grader, rows):
    image = Image.open(rows["image"][0])
    image.paste("white", (0, 0, 8, 8))
    (heat_map,) = medkco.heat_maps(grader.classifier, image, ["10"])
    assert heat_map.shape == (16, 16)
    assert heat_map[:8, :8].max() > heat_map[10:, 10:].max()


@pytest.mark.parametrize("run_name", ["frozen", "filip"])
@pytest.mark.parametrize("softmax", [True, False])
def test_fitting_starts_from_the_zero_shot_scores(frozen_run, tiny_runs, rows, run_name, softmax):
    model = medkco.load(frozen_run if run_name == "frozen" else tiny_runs("filip"))
    labels, images = ["normal", "glaucoma", "cataract"], rows["image"][:6].tolist()
    prior = build_prior(model, ClassSet(model.pack, labels, True, softmax), rows)
    with torch.no_grad():
        features = torch.cat([*model.iterate_encoder_features(images)])
        inputs = compute_head_inputs(model.network.image, features, prior.prompt_features)
    scores = torch.cat(inputs[:2], dim=1) @ prior.weights + prior.bias
    prior_log_odds = [model.calibration.prior_log_odds.get(label, 0) for label in labels]
    actual = scores.softmax(dim=1) if softmax else (scores + torch.tensor(prior_log_odds)).sigmoid()
    expected = medkco.predict(model, images, labels, softmax=softmax)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_multi_label_thresholds_reach_the_sensitivity(cli, frozen_run, rows, tmp_path):
    noise_labels = np.random.default_rng(0).choice(["", ";<b>glare</b>"], len(rows))
    rows.assign(labels=rows["labels"] + noise_labels).to_csv(tmp_path / "data.csv", index=False)
    arguments = [tmp_path / "data.csv", "--out", tmp_path / "out", "--sensitivity", 0.8]

    result = cli("fit", frozen_run, *arguments, "--json").json()

    assert result["kind"] == "multi-label"
    probabilities = medkco.predict(tmp_path / "out", tmp_path / "data.csv", split="val")
    has_glare = noise_labels[30:48] != ""
    is_predicted = probabilities["<b>glare</b>"] >= result["thresholds"]["<b>glare</b>"]
    assert is_predicted[has_glare].mean() >= 0.8
    assert not is_predicted.all()
    assert "<b>" not in (tmp_path / "out" / "README.md").read_text()


def test_one_label_without_validation_rows_is_cross_validated(cli, frozen_run, rows, tmp_path):
    pd.concat([rows[:30], rows[:4]]).drop(columns="split").to_csv(
        tmp_path / "data.csv", index=False
    )
    label = GRADE_LABELS[2]

    result = cli(
        "fit", frozen_run, tmp_path / "data.csv", "--label", label, "--out", tmp_path / "out"
    )

    assert "Calibrated on 30 cross-validated training images" in result.out
    assert medkco.load(tmp_path / "out").classes == [label, f"no {label}"]
    assert medkco.evaluate(tmp_path / "out", rows).metrics["macro_auc"].value == 1


def test_one_example_per_class_with_a_published_model(rows, tmp_path, capsys):
    write_transformers_model(tmp_path / "siglip", "siglip")
    examples = rows[:6:2].assign(image=lambda table: table["image"].map(Image.open))

    result = medkco.fit(tmp_path / "siglip", examples, out=tmp_path / "out", modality="cfp")

    assert "not calibrated" in capsys.readouterr().err
    assert result.validation_images == 0
    shutil.rmtree(tmp_path / "siglip")
    assert medkco.evaluate(tmp_path / "out", rows).metrics["macro_auc"].value > 0.9


def test_does_not_calibrate_on_the_pretraining_data(model, synthetic_manifest, tmp_path):
    rows = medkco.read_manifest(synthetic_manifest).query(
        "split == 'train' and labels != 'cataract'"
    )
    with pytest.raises(medkco.InputError, match="--sensitivity needs validation images"):
        medkco.fit(model, rows, out=tmp_path, sensitivity=0.9)


def test_finetuning_trains_a_copy_of_the_tower(tiny_run, rows, tmp_path):
    model = medkco.load(tiny_run)
    weights, random_state = copy.deepcopy(model.network.state_dict()), torch.get_rng_state()
    options = {"finetune": True, "epochs": 2, "learning_rate": 1e-4}

    result = medkco.fit(model, rows.drop(columns="labels"), out=tmp_path, target="grade", **options)

    assert result.finetuned_epochs
    assert not result.prompts
    torch.testing.assert_close(model.network.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    saved_weights = medkco.load(tmp_path).network.state_dict()
    changed_keys = [key for key in weights if not torch.equal(weights[key], saved_weights[key])]
    assert {key.split(".")[1] for key in changed_keys} == {"encoder", "projection"}
    assert all(key.startswith("image.") for key in changed_keys)
    evaluation = medkco.evaluate(tmp_path, rows, split="val", keep_leaks=True)
    expected = result.validation["calibration_error"]
    assert evaluation.metrics["calibration_error"].value == pytest.approx(expected, abs=1e-4)


def test_finetuning_without_validation_rows_holds_out_whole_patients(rows):
    samples = SampleTable.from_rows(medkco.read_manifest(rows[:30])).with_scan()
    classes = ClassSet.from_rows(samples.rows, medkco.load_pack("cfp"))

    data = split_samples(samples, classes, [], finetune=True)

    patients = data.samples.rows["patient"]
    assert (data.training_count, len(patients)) == (24, 30)
    assert set(patients[:24]).isdisjoint(patients[24:])


def test_rejects_or_drops_training_patients_of_the_test_rows(model, rows, tmp_path):
    rows = rows.replace({"patient": {"person-29": "person-0"}})
    with pytest.raises(medkco.InputError, match="2 training rows leak"):
        medkco.fit(model, rows, out=tmp_path)
    assert medkco.fit(model, rows, out=tmp_path, drop_leaks=True).training_images == 28


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"target": "grad"}, "no column 'grad'.*Did you mean 'Grade'"),
        ({"target": "split"}, "two or more values"),
        ({"ordinal": True}, "order of the grades is unknown"),
        ({"labels": [GRADE_LABELS[1], "glaucoma"]}, "no usable training row has the class 'glauc"),
        ({"labels": "normal"}, "must be a list"),
        ({"negative_class": "glaucoma"}, "--negative-class must be one of"),
        ({"target": "grade", "ordinal": True, "negative_class": 0}, "needs a single-label task"),
        ({"sensitivity": 95}, "must be a fraction"),
    ],
)
def test_rejects_invalid_options(model, rows, tmp_path, options, expected_message):
    with pytest.raises(medkco.InputError, match=expected_message):
        medkco.fit(model, rows, out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [({"format_version": 99}, "Upgrade medkco"), ({"kind": "multi-label"}, "does not match")],
)
def test_rejects_a_newer_or_inconsistent_directory(grader, tmp_path, fields, expected_message):
    config_path = shutil.copytree(grader.classifier, tmp_path / "copy") / "classifier.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | fields))
    with pytest.raises(medkco.InputError, match=expected_message):
        medkco.load(config_path.parent)


@pytest.fixture(scope="module")
def screening_rows(rows):
    """Rows with a binary column that the images predict only in part."""
    is_referable = (rows["Grade"] == 10) ^ (rows.index % 7 == 0)
    return rows.assign(referral=np.where(is_referable, "referable", "non-referable"))


def test_evaluate_reports_the_sensitivity_of_the_decisions(model, screening_rows, tmp_path):
    result = medkco.fit(model, screening_rows, out=tmp_path, target="referral", sensitivity=0.95)

    classifier = medkco.load(tmp_path)
    positive_rows = screening_rows.query("split == 'val' and referral == 'referable'")
    evaluation = medkco.evaluate(classifier, screening_rows, split="val", keep_leaks=True)
    assert result.negative_class == evaluation.predictions.negative_class == "non-referable"
    assert classifier.compute_decisions(classifier.classify(positive_rows))[:, 1].all()
    metrics = evaluation.classes["referable"].metrics
    assert {name: metrics[name].value for name in metrics if "sens" in name} == {"sensitivity": 1}


def test_binary_sensitivity_requires_a_negative_class(cli, frozen_run, model, rows, tmp_path):
    rows = rows.assign(action=np.where(rows["Grade"] == 0, "Wait", "Treat"))
    with pytest.raises(medkco.InputError, match="as --negative-class: Treat; Wait"):
        medkco.fit(model, rows, out=tmp_path / "out", target="action", sensitivity=0.9)
    rows.to_csv(tmp_path / "data.csv", index=False)
    options = ["--target", "action", "--sensitivity", 0.9, "--negative-class", "wait"]

    result = cli("fit", frozen_run, tmp_path / "data.csv", "--out", tmp_path / "out", *options)

    assert "The negative class is 'Wait'" in result.out


def test_reports_findings_that_miss_the_sensitivity(model, rows, tmp_path, capsys):
    rows = rows.assign(group=np.resize(list("aabbccdd"), len(rows)))
    medkco.fit(model, rows, out=tmp_path, target="group", sensitivity=0.99)
    assert "validation sensitivity below 0.99" in capsys.readouterr().err


def test_zero_shot_model_gets_the_prompts_of_the_target_values(grader, model, rows):
    evaluation = medkco.evaluate(grader.classifier, rows, versus=model)

    expected = model.classify(evaluation.rows["image"], GRADE_LABELS)
    assert evaluation.versus.predictions.probabilities == pytest.approx(expected, abs=1e-4)
    classifier = medkco.load(grader.classifier)
    config = classifier.config.model_copy(update={"prompt_labels": ()})
    with pytest.raises(medkco.InputError, match="no label describes its values"):
        medkco.evaluate(model, rows, versus=replace(classifier, config=config))


def test_volume_gets_the_mean_probabilities_of_its_slices(grader, tmp_path):
    nibabel = pytest.importorskip("nibabel")
    voxels = np.random.default_rng(0).integers(60, size=(16, 16, 3)) + np.array([0, 80, 160])
    path = tmp_path / "volume.nii"
    nibabel.save(nibabel.Nifti1Image(voxels.astype(np.int16), np.eye(4)), path)
    classifier = medkco.load(grader.classifier)

    expected = classifier.classify([path] * 3, frames=[0, 1, 2]).mean(axis=0, keepdims=True)
    assert classifier.classify([path]) == pytest.approx(expected, abs=1e-5)
    assert np.exp(classifier.logits([path])) == pytest.approx(expected, abs=1e-5)


def test_naflex_classifier_gets_no_augmentation_and_no_modality(rows, tmp_path, monkeypatch):
    monkeypatch.delattr(finetuning, "sample_augmentation")
    model_directory = write_transformers_model(tmp_path / "naflex", "siglip2")

    medkco.fit(model_directory, rows, out=tmp_path / "out", finetune=True, epochs=1)

    classifier = medkco.load(tmp_path / "out", modality="cfp")
    assert not classifier.pack.labels
    assert classifier.with_modality("cfp") is classifier


def test_reference_classifier_must_have_the_task_of_the_benchmark(grader, model, rows):
    classifier = medkco.load(grader.classifier)
    read_options = {"columns": None, "image_root": None}
    scorer = BenchmarkScorer([medkco.Benchmark(rows)], model.pack, "clip", read_options, False)
    matching_fields = {"kind": "single-label", "target": None, "classes": tuple(GRADE_LABELS)}

    def check_reference(**fields):
        config = classifier.config.model_copy(update=matching_fields | fields)
        scorer.check_reference(replace(classifier, config=config), "grader")

    check_reference()
    for fields in ({"target": "Grade"}, {"kind": "multi-label"}, {"classes": tuple("abc")}):
        with pytest.raises(medkco.InputError, match="reference grader is a classifier for"):
            check_reference(**fields)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["referable", "Non-referable"], "Non-referable"),
        (["not urgent", "urgent", "ungradable"], "not urgent"),
        (["nonsmoker", "smoker"], "nonsmoker"),
        (["no normal", "normal"], "normal"),
        (["non-ischemic", "ischemic", "0"], "0"),
        (["non-small cell carcinoma", "lymphoma"], None),
        (["no drusen", "no edema"], None),
    ],
)
def test_finds_the_negative_class_by_name(model, names, expected):
    assert find_negative_class(model.pack, names) == expected
