import shutil
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import medkco
from medkco.evaluation.results import compute_primary_metric
from medkco.schema import flatten_dict


@pytest.fixture
def rows(synthetic_manifest):
    """The rows of all splits, with absolute image paths."""
    table = pd.read_csv(synthetic_manifest)
    return table.assign(image=[str(synthetic_manifest.parent / name) for name in table["image"]])


@pytest.fixture
def test_rows(rows):
    return rows[rows["split"] == "test"].reset_index(drop=True)


@pytest.fixture
def validation_rows(rows):
    return rows[rows["split"] == "val"].reset_index(drop=True)


@pytest.fixture
def write_manifest(tmp_path):
    def write_manifest(*tables, name="rows.csv"):
        pd.concat(tables).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write_manifest


def count_class_images(evaluation):
    return {name: class_scores.images for name, class_scores in evaluation.classes.items()}


def test_metrics_match_model_probabilities(cli, each_tiny_run, synthetic_manifest, test_rows):
    output = cli("evaluate", each_tiny_run, synthetic_manifest, "--json").json()
    classes = sorted(set(test_rows["labels"]))
    probabilities = medkco.load(each_tiny_run).classify(test_rows["image"], classes)
    predicted_classes = np.array(classes)[probabilities.argmax(axis=1)]
    metrics = output["metrics"]
    assert (output["images"], output["single_label"], output["leaks_checked"]) == (24, True, True)
    assert metrics["balanced_accuracy"]["value"] == pytest.approx(
        balanced_accuracy_score(test_rows["labels"], predicted_classes)
    )
    assert metrics["macro_auc"]["value"] == pytest.approx(
        roc_auc_score(test_rows["labels"], probabilities, multi_class="ovr"), abs=0.01
    )
    for estimate in metrics.values():
        assert 0 <= estimate["low"] <= estimate["value"] <= estimate["high"] <= 1


def test_groups_retrieval_metrics_by_column(cli, each_tiny_run, test_rows, write_manifest):
    manifest = write_manifest(test_rows.assign(Site=["north", "North ", "south", ""] * 6))
    command = ["evaluate", each_tiny_run, manifest, "--task=retrieval", "--by=site", "--json"]
    output = cli(*command).json()
    groups, metric_name = output["groups"]["site"], "image_to_text_recall_at_5"
    image_counts = {site: group["images"] for site, group in groups.items()}
    assert image_counts == {"": 6, "north": 12, "south": 6}
    retrieved_count = sum(
        group["images"] * group["metrics"][metric_name]["value"] for group in groups.values()
    )
    assert retrieved_count / 24 == pytest.approx(output["metrics"][metric_name]["value"])


def test_group_metrics_equal_metrics_of_subset(tiny_run, test_rows):
    test_rows["sex"] = ["F"] * 12 + ["M"] * 12
    group = medkco.evaluate(tiny_run, test_rows, by=["sex"]).groups["sex"]["F"]
    expected_metrics = medkco.evaluate(tiny_run, test_rows[:12]).metrics
    assert group.metrics.keys() == expected_metrics.keys()
    for name, estimate in expected_metrics.items():
        assert vars(group.metrics[name]) == pytest.approx(vars(estimate), abs=1e-5)


def test_excludes_exact_and_near_duplicates(cli, tiny_run, test_rows, write_manifest, tmp_path):
    exact_duplicate = shutil.copy(test_rows["image"][1], tmp_path / "renamed.jpg")
    near_duplicate = tmp_path / "converted.png"
    Image.open(test_rows["image"][2]).save(near_duplicate)
    duplicates = test_rows[:3].assign(
        image=[test_rows["image"][0], exact_duplicate, near_duplicate]
    )
    output = cli("evaluate", tiny_run, write_manifest(test_rows, duplicates), "--json").json()
    assert (output["left_out"]["repeated"], output["left_out"]["same_picture"]) == (2, 1)
    assert output["disagreeing_repeats"] == 0
    expected = cli("evaluate", tiny_run, write_manifest(test_rows), "--json").json()
    # The class order differs, which changes the rounding of the macro averages.
    assert flatten_dict(output["metrics"]) == pytest.approx(
        flatten_dict(expected["metrics"]), abs=1e-12
    )


def test_merges_labels_of_rows_with_same_image(tiny_run, test_rows):
    extra_row = test_rows[:1].assign(labels="glaucoma")
    evaluation = medkco.evaluate(tiny_run, pd.concat([test_rows, extra_row]))
    assert (evaluation.images, evaluation.single_label) == (24, False)
    assert evaluation.classes["glaucoma"].images == 5
    assert evaluation.predictions.truth[0].sum() == 2
    assert evaluation.rows["image"].tolist() == test_rows["image"].tolist()


def test_reports_excluded_and_kept_leaks(cli, tiny_run, rows, test_rows, write_manifest):
    manifest = write_manifest(test_rows, rows[:5].assign(split="test"))
    default_output = cli("evaluate", tiny_run, manifest).out
    keep_leaks_output = cli("evaluate", tiny_run, manifest, "--keep-leaks").out
    assert "24 images" in default_output
    assert "Excluded 5 rows: the image or patient is in the training data" in default_output
    assert "29 images" in keep_leaks_output
    assert "Kept 5 rows whose image or patient is in the training data" in keep_leaks_output
    assert "Could not check" not in default_output + keep_leaks_output


def test_reports_incomplete_leak_check(cli, tiny_run, synthetic_manifest, tmp_path):
    model_directory = shutil.copytree(tiny_run / "model", tmp_path / "copied-model")
    assert "Could not check" in cli("evaluate", model_directory, synthetic_manifest).out


def test_requested_labels_match_any_alias(tiny_run, test_rows):
    test_rows["labels"] += ";drusen"
    assert not medkco.evaluate(tiny_run, test_rows).single_label
    evaluation = medkco.evaluate(tiny_run, test_rows, labels=["Hemorrhages", "NORMAL"])
    assert (evaluation.single_label, evaluation.images) == (True, 8)
    assert evaluation.left_out["unlabelled"] == 16
    assert count_class_images(evaluation) == {"Hemorrhages": 4, "NORMAL": 4}


def test_suggests_correction_for_misspelled_label(cli, tiny_run, synthetic_manifest):
    result = cli("evaluate", tiny_run, synthetic_manifest, "--label=normal", "--label=glaucona")
    assert "No row has 'glaucona'. Did you mean 'glaucoma'?" in result.err


def test_scores_rows_with_only_negative_labels(tiny_run, test_rows):
    table = test_rows[["image"]].join(pd.get_dummies(test_rows["labels"], dtype=int))
    multi_label = medkco.evaluate(tiny_run, table[["image", "glaucoma", "cataract"]])
    assert (multi_label.images, multi_label.single_label) == (24, False)
    table = table[["image", "glaucoma"]]
    binary = medkco.evaluate(tiny_run, table)
    assert count_class_images(binary) == {"glaucoma": 4, "no glaucoma": 20}
    requested = medkco.evaluate(tiny_run, table, labels=["glaucoma", "no glaucoma"])
    assert count_class_images(requested) == count_class_images(binary)


def test_class_metrics_do_not_depend_on_other_requested_labels(each_tiny_run, rows):
    rows.loc[rows["labels"] == "cataract", "labels"] = "cataract;glaucoma"
    expected = medkco.evaluate(each_tiny_run, rows)
    for labels in (["glaucoma"], ["cataract", "glaucoma"]):
        evaluation = medkco.evaluate(each_tiny_run, rows, labels=labels)
        assert evaluation.images == 24
        assert flatten_dict(asdict(evaluation.classes["glaucoma"])) == pytest.approx(
            flatten_dict(asdict(expected.classes["glaucoma"]))
        )


@pytest.mark.parametrize(
    ("extra_label", "labels", "expected_softmax"),
    [("", [], True), (";drusen", [], False), ("", ["glaucoma"], False)],
)
def test_probabilities_equal_those_of_predict(
    each_tiny_run, test_rows, extra_label, labels, expected_softmax
):
    test_rows.loc[0, "labels"] += extra_label
    evaluation = medkco.evaluate(each_tiny_run, test_rows, labels=labels)
    predictions = evaluation.predictions
    assert evaluation.softmax is expected_softmax
    table = medkco.predict(
        each_tiny_run, test_rows["image"].tolist(), predictions.classes, softmax=expected_softmax
    )
    expected = table.loc[evaluation.rows["image"]].to_numpy()
    assert predictions.probabilities == pytest.approx(expected, abs=1e-5)


def test_groups_omit_metrics_that_are_perfect_for_any_model(tiny_run, test_rows):
    for group in medkco.evaluate(tiny_run, test_rows, by=["labels"]).groups["labels"].values():
        assert group.metrics.keys() == {"accuracy", "calibration_error"}
        assert all(estimate.high - estimate.low > 0.4 for estimate in group.metrics.values())


@pytest.mark.parametrize(
    ("task", "column_values", "expected_metric"),
    [
        ("retrieval", {"caption": list("abcdefghijkl") * 2}, "recall_at_10"),
        ("retrieval", {"caption": list("abcdef") * 4}, "recall_at_5"),
        ("retrieval", {"caption": list("ab") * 12}, "recall_at_1"),
        ("zero-shot", {"labels": ["drusen", "drusen;glaucoma"] * 12}, "macro_auc"),
        ("zero-shot", {"labels": "drusen;glaucoma"}, "accuracy"),
    ],
)
def test_headline_score_is_always_defined(
    tiny_run, test_rows, task, column_values, expected_metric
):
    evaluation = medkco.evaluate(tiny_run, test_rows.assign(**column_values), task=task)
    metric, score = compute_primary_metric(evaluation)
    assert metric == expected_metric
    assert 0 <= score <= 1


def test_validation_option_accepts_several_manifests(
    cli, tiny_run, test_rows, validation_rows, write_manifest
):
    table = validation_rows.drop(columns="split")
    manifests = write_manifest(table[:6], name="a.csv"), write_manifest(table[6:], name="b.csv")
    command = ["evaluate", tiny_run, write_manifest(test_rows), "--validation", *manifests]
    output = cli(*command, "--json").json()
    assert (output["images"], output["validation"]["images"]) == (24, 12)


def test_thresholds_depend_only_on_validation_rows(
    tiny_run, rows, test_rows, validation_rows, write_manifest
):
    expected = medkco.evaluate(tiny_run, write_manifest(rows))
    assert (expected.validation.images, len(expected.thresholds)) == (12, 6)
    assert "val rows of" in expected.validation.origin

    mixed_rows = pd.concat([validation_rows, test_rows, rows[:3]]).drop(columns="split")
    evaluation = medkco.evaluate(
        tiny_run,
        test_rows.assign(labels=np.roll(test_rows["labels"], 1)),
        validation=write_manifest(mixed_rows, name="mixed.csv"),
    )
    assert evaluation.validation.images == 12
    assert evaluation.validation.origin.endswith("mixed.csv")
    assert evaluation.thresholds == pytest.approx(expected.thresholds)


@pytest.mark.parametrize("split", ["val", "all"])
def test_does_not_select_thresholds_on_scored_rows(cli, tiny_run, synthetic_manifest, split):
    output = cli("evaluate", tiny_run, synthetic_manifest, "--split", split).out
    assert "No thresholds were selected" in output
    assert "at_threshold" not in output


def test_probe_learns_labels_without_prompts(each_tiny_run, rows):
    rows["labels"] = np.where(rows["labels"] == "cataract", "group 1", "group 2")
    evaluation = medkco.evaluate(each_tiny_run, rows, task="probe")
    assert evaluation.metrics["macro_auc"].value > 0.9
    assert (evaluation.probe.training.images, evaluation.validation.images) == (84, 12)


def test_probe_splits_are_disjoint_by_patient(tiny_run, rows, test_rows):
    rows.loc[:3, "patient"] = test_rows["patient"][0]
    rows["labels"] += np.where(rows.index % 4, "", ";drusen")
    evaluation = medkco.evaluate(tiny_run, rows[rows["split"] != "val"], task="probe")
    assert (evaluation.probe.training.images, evaluation.validation.images) == (64, 16)
    assert not evaluation.single_label


@pytest.mark.parametrize(("source", "expected_count"), [("clinic", 10), ("another clinic", 12)])
def test_equal_patient_ids_match_unless_sources_differ(
    tiny_run, test_rows, validation_rows, write_manifest, source, expected_count
):
    validation_rows.loc[:1, "patient"] = test_rows["patient"][0]
    evaluation = medkco.evaluate(
        tiny_run,
        write_manifest(test_rows.assign(source="clinic")),
        validation=write_manifest(validation_rows.assign(source=source), name="val.csv"),
    )
    assert evaluation.validation.images == expected_count


def test_drop_unreadable_allows_missing_validation_images(tiny_run, rows):
    rows.loc[rows["split"] == "val", "image"] += ".missing"
    assert medkco.evaluate(tiny_run, rows, drop_unreadable=True).validation is None
    with pytest.raises(medkco.InputError, match="none of the images can be read"):
        medkco.evaluate(tiny_run, rows, split="val", drop_unreadable=True)


def test_few_shot_probe_writes_reliability_plot(
    cli, tiny_run, rows, test_rows, write_manifest, tmp_path
):
    plot_path = tmp_path / "plot.png"
    command = ["evaluate", tiny_run, write_manifest(test_rows), "--task=probe"]
    command += ["--training", write_manifest(rows, name="train.csv")]
    command += ["--reliability-plot", plot_path]
    output = cli(*command, "--shots=2", "--trials=3", "--by=labels").out
    assert "3 trials, each on 2 images per class sampled from 67 images" in output
    assert np.asarray(Image.open(plot_path)).std() > 0
    assert "already exists" in cli(*command).err


def test_reports_or_excludes_unreadable_image(cli, tiny_run, test_rows, write_manifest):
    manifest = write_manifest(test_rows, test_rows[:1].assign(image="missing.jpg"))
    result = cli("evaluate", tiny_run, manifest)
    assert result.status == 2
    assert "row 26" in result.err
    output = cli("evaluate", tiny_run, manifest, "--drop-unreadable", "--json").json()
    assert (output["images"], output["left_out"]["unreadable"]) == (24, 1)


@pytest.mark.parametrize(
    ("column_values", "options", "expected_message"),
    [
        ({}, ["--task=guess"], "Unknown task 'guess'"),
        ({}, ["--split=val"], "has no 'val' rows"),
        ({"labels": "normal"}, [], "only class"),
        ({}, ["--label=x", "--label=y"], "no row has any of the requested labels"),
        ({}, ["--label= ", "--label=normal"], "must not be empty"),
        ({"device": "a"}, ["--by=devise"], "Did you mean 'device'?"),
        ({}, ["--shots=4"], "need --task probe"),
        ({}, ["--task=probe", "--shots=0"], "1 or more"),
        ({}, ["--task=probe"], "no train rows"),
        ({}, ["--task=retrieval", "--label=normal"], "takes no --label"),
        ({}, ["--reliability-plot=plot.doc"], "must end in .png"),
        ({}, ["--report=page.pdf"], "must end in .html"),
        ({}, ["--report=page.html", "--task=retrieval"], "takes no --reliability-plot or --report"),
        ({}, ["--predictions=table.doc"], "must end in one of"),
        ({}, ["--per=patient"], "must be 'image' or 'study'"),
        ({"labels": ""}, [], "use --task retrieval"),
        ({"caption": ""}, ["--task=retrieval"], "no row has a caption"),
        ({"caption": "One."}, ["--task=retrieval"], "at least two captions"),
    ],
)
def test_rejects_invalid_input(
    cli, tiny_run, test_rows, write_manifest, column_values, options, expected_message
):
    result = cli("evaluate", tiny_run, write_manifest(test_rows.assign(**column_values)), *options)
    assert (result.status, result.out) == (2, "")
    assert expected_message in result.err


def test_rejects_scoring_of_fitted_rows(tiny_run, rows, test_rows):
    rows_without_split = test_rows.drop(columns="split")
    with pytest.raises(medkco.InputError, match="trained on every one"):
        medkco.evaluate(tiny_run, rows, split="train")
    with pytest.raises(medkco.InputError, match="no val rows"):
        medkco.evaluate(tiny_run, rows_without_split, validation=rows_without_split)
    with pytest.raises(medkco.InputError, match="no train rows"):
        medkco.evaluate(tiny_run, rows_without_split, task="probe")


def test_rejects_too_many_groups(tiny_run, rows):
    with pytest.raises(medkco.InputError, match="at most 50"):
        medkco.evaluate(tiny_run, rows, split="all", by=["patient"])


def test_excludes_an_image_whose_duplicates_have_different_labels(
    tiny_run, synthetic_manifest, tmp_path
):
    rows = medkco.read_manifest(synthetic_manifest).query("split == 'test'")[
        ["image", "labels", "caption"]
    ]
    duplicate_path = shutil.copy(rows["image"].iloc[0], tmp_path / "duplicate.jpg")
    rows = pd.concat([rows, rows[:1].assign(image=str(duplicate_path), labels="cataract")])
    evaluation = medkco.evaluate(tiny_run, rows)
    assert (evaluation.images, evaluation.left_out["conflicting_labels"]) == (23, 1)
    assert evaluation.disagreeing_repeats == 1
    assert medkco.evaluate(tiny_run, rows, task="retrieval").images == 24


def test_omits_balanced_accuracy_when_only_one_class_has_rows(tiny_run, synthetic_manifest):
    rows = medkco.read_manifest(synthetic_manifest).query("labels == 'normal'")
    metrics = medkco.evaluate(
        tiny_run, rows[["image", "labels", "split"]], labels=["normal", "glaucoma"]
    ).metrics
    assert "accuracy" in metrics
    assert "balanced_accuracy" not in metrics
