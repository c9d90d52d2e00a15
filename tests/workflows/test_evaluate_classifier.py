"""`evaluate` on the directories that `fit` writes."""

import numpy as np
import pytest
from bs4 import BeautifulSoup
from sklearn.metrics import cohen_kappa_score

import medkco

GRADES = {"normal": 0, "cataract": 1, "glaucoma": 2, "hard exudates": 10}


@pytest.fixture(scope="module")
def rows(synthetic_manifest):
    rows = medkco.read_manifest(synthetic_manifest)[["image", "labels", "patient", "split"]]
    grades = rows["labels"].map(lambda label: str(GRADES.get(label, "")))
    return rows.assign(grade=grades, labels=rows["labels"] + np.resize(["", ";drusen"], len(rows)))


@pytest.fixture(scope="module")
def graded_classifier(tiny_runs, rows, tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifiers") / "graded"
    medkco.fit(tiny_runs("clip"), rows, out=directory, target="grade", ordinal=True)
    return directory


@pytest.fixture(scope="module")
def finding_classifier(tiny_runs, rows, tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifiers") / "findings"
    medkco.fit(tiny_runs("clip"), rows, out=directory, sensitivity=0.9)
    return medkco.load(directory)


def test_scores_grades_and_excludes_the_rows_of_the_fit(graded_classifier, rows, tmp_path):
    # Wrong grades for some rows, so that the kappa depends on the distances between grades.
    rows = rows.assign(grade=rows["grade"].mask(rows.index % 5 == 0, "2.0"))
    scored_rows = rows[(rows["grade"] != "") & (rows["split"] == "test")]
    evaluation = medkco.evaluate(graded_classifier, rows, report=tmp_path / "review.html")
    classifier = medkco.load(graded_classifier)
    decisions = classifier.compute_decisions(classifier.classify(scored_rows["image"]))
    true_ranks = np.searchsorted(list(GRADES.values()), scored_rows["grade"].astype(float))
    assert (evaluation.task, evaluation.validation) == ("classifier", None)
    assert evaluation.metrics["quadratic_kappa"].value == pytest.approx(
        cohen_kappa_score(true_ranks, decisions.argmax(axis=1), weights="quadratic")
    )
    page = BeautifulSoup((tmp_path / "review.html").read_text(encoding="utf-8"), "html.parser")
    assert [cell.text for cell in page.select(".confusion [scope=col]")] == ["0", "1", "2", "10"]
    with pytest.raises(medkco.InputError, match="trained on every one"):
        medkco.evaluate(graded_classifier, rows[rows.index % 5 > 0], split="val")


@pytest.mark.parametrize("labels", [["glaucoma"], ["glaucoma", "cataract"]])
def test_subset_of_findings_keeps_the_stored_thresholds(finding_classifier, tiny_run, rows, labels):
    evaluation = medkco.evaluate(tiny_run, rows, labels=labels, versus=finding_classifier)
    result = evaluation.versus
    thresholds = dict(
        zip(finding_classifier.classes, finding_classifier.config.thresholds, strict=True)
    )
    expected_thresholds = {label: thresholds[label] for label in labels}
    probabilities = finding_classifier.classify(result.rows["image"], labels)
    assert (evaluation.task, result.task) == ("zero-shot", "classifier")
    assert result.thresholds == expected_thresholds != evaluation.thresholds
    assert result.predictions.probabilities == pytest.approx(probabilities, abs=1e-5)
    is_positive = probabilities >= list(expected_thresholds.values())
    assert result.predictions.decisions.tolist() == is_positive.tolist()
    assert list(evaluation.difference.classes) == labels


def test_rejects_options_that_do_not_apply(graded_classifier, finding_classifier, rows):
    for options, expected_message in [
        ({"adapt": True}, "--adapt does not apply"),
        ({"validation": rows}, "stored thresholds"),
        ({"labels": ["0", "1"]}, "cannot select among"),
        ({"versus": finding_classifier}, "classifiers of one task"),
    ]:
        with pytest.raises(medkco.InputError, match=expected_message):
            medkco.evaluate(graded_classifier, rows, **options)
