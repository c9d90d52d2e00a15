import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from browser import render_page, requires_chromium
from bs4 import BeautifulSoup
from PIL import Image

import medkco
from medkco.data.samples.table import SampleTable
from medkco.evaluation.classification import ClassificationEvaluator
from medkco.evaluation.zero_shot import compute_decisions
from medkco.reporting.review_page import write_review_page

HTML = '</p><b id="injected">"2 < 3"</b><script>document.title="ran"</script>'
DRIVER = """<iframe src="review.html"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, form = page.getElementById("filters"), results = {};
  const record = (name) => {
    const errors = [...page.querySelectorAll(".error")].filter((error) => error.checkVisibility());
    results[name] = errors.map((error) => error.querySelector(".source").textContent);
  };
  const setFilter = (name, value) => {
    form.elements[name].value = value;
    form.dispatchEvent(new Event("input"));
    record(name);
  };
  record("initial");
  page.querySelector(".error-list button").click();
  record("expanded");
  setFilter("classIndex", "1");
  setFilter("kind", "false positive");
  setFilter("group", "1");
  setFilter("query", "ROW 9.");
  results.texts = [page.title, page.querySelector(".caption").textContent];
  results.injectedCount = page.querySelectorAll("#injected").length;
  document.querySelector("pre").textContent = JSON.stringify(results);
};
</script>"""


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedEvaluator(ClassificationEvaluator):
    """Takes the probabilities in place of a model."""

    task_name = "zero-shot"

    def compute_metrics(self, model, *, thresholds=None):
        return self._score_probabilities(
            model, lambda values: compute_decisions(values, self.single_label), thresholds, 0
        )


def write_page(directory, rows, classes, probabilities, single_label, thresholds=None, **fields):
    samples = SampleTable.from_rows(medkco.read_manifest(rows, image_root=directory))
    evaluator = FixedEvaluator(
        samples=samples,
        classes=classes,
        single_label=single_label,
        group_columns=["site"],
        **fields,
    )
    evaluation = evaluator.compute_metrics(np.array(probabilities), thresholds=thresholds)
    write_review_page(evaluation, [HTML], directory / "review.html")
    return directory / "review.html"


def list_errors(path):
    """Return the file names by class and kind of error."""
    page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
    return {
        (section.h3.text, error_list["data-kind"]): [
            source.text for source in error_list.select(".source[title]")
        ]
        for section in page.select(".class-errors")
        for error_list in section.select(".error-list")
    }


def test_lists_errors_by_confidence_at_each_threshold(tmp_path):
    rows = pd.DataFrame(
        {
            "image": list("uvwxyz"),
            "labels": ["a", "a", "a;b", "b", "b", "b"],
            "uncertain": ["", "", "", "", "", "a"],
            "site": "north",
        }
    )
    probabilities = [[0.15, 0.4], [0.1, 0.6], [0.3, 0.2], [0.25, 0.9], [0.8, 0.7], [0.99, 0.6]]
    path = write_page(tmp_path, rows, ["a", "b"], probabilities, False, np.array([0.2, np.nan]))
    assert list_errors(path) == {
        ("a", "false negative"): ["v", "u"],
        ("a", "false positive"): ["y", "x"],
        ("b", "false negative"): ["w"],
        ("b", "false positive"): ["v"],
    }
    page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
    counts = [[cell.text for cell in row.select("td")[-5:]] for row in page.select(".scores tr")]
    assert counts[1:3] == [["default", "3", "1", "1", "1"], ["0.2", "1", "2", "2", "0"]]


@pytest.mark.parametrize(
    ("negative_class", "labels"), [("a", "abbb"), ("a", "abaa"), (None, "abaa")]
)
def test_binary_task_lists_the_errors_of_the_positive_class(tmp_path, negative_class, labels):
    rows = pd.DataFrame({"image": list("wxyz"), "labels": list(labels), "site": "north"})
    probabilities = [[0.1, 0.9], [0.9, 0.1], *([name == "a", name == "b"] for name in labels[2:])]
    path = write_page(
        tmp_path, rows, ["a", "b"], probabilities, True, negative_class=negative_class
    )
    assert list_errors(path) == {("b", "false negative"): ["x"], ("b", "false positive"): ["w"]}


def test_page_of_20000_rows_with_incompressible_images_is_below_20_mb(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(3):
        Image.fromarray(rng.integers(0, 256, (256, 256, 3), np.uint8)).save(
            tmp_path / f"{index}.png"
        )
    classes = [f"class {index}" for index in range(8)]
    rows = pd.DataFrame({"labels": rng.choice(classes, 20_000), "caption": '"' * 700, "site": "a"})
    rows["image"] = [f"{index % 3}.png" for index in range(len(rows))]
    path = write_page(tmp_path, rows, classes, rng.dirichlet(np.ones(8), len(rows)), True)
    assert 10e6 < path.stat().st_size < 20e6
    list_lengths = [part.count("<img ") for part in path.read_text().split('"error-list"')[1:]]
    assert len(list_lengths) == 16
    assert max(list_lengths) - min(list_lengths) <= 1


@requires_chromium
def test_browser_filters_errors_and_shows_html_as_text(tmp_path):
    classes = ["a", HTML.replace('"', "'"), "c"]
    # Every row is predicted as the class after its own, with a confidence that falls by row.
    true_indices = np.arange(30) % 3
    confidences = np.linspace(0.9, 0.6, 30)[:, None]
    probabilities = np.eye(3)[(true_indices + 1) % 3] * confidences + (1 - confidences) / 3
    rows = pd.DataFrame(
        {
            "image": [f"{index}.png" for index in range(30)],
            "labels": np.take(classes, true_indices),
            "caption": [f"row {index}. {HTML}" for index in range(30)],
            "site": [HTML, "north"] * 15,
        }
    )
    write_page(tmp_path, rows, classes, probabilities, True)
    (tmp_path / "driver.html").write_text(DRIVER)
    results = json.loads(render_page(tmp_path / "driver.html", tmp_path / "profile").pre.text)

    assert [len(results[name]) for name in ("initial", "expanded", "classIndex")] == [36, 40, 20]
    assert results["kind"] == [f"{index}.png" for index in range(0, 30, 3)]
    assert results["group"] == [f"{index}.png" for index in range(3, 30, 6)]
    assert results["query"] == ["9.png"]
    assert results["texts"] == ["medkco error review", f"row 0. {HTML}"]
    assert results["injectedCount"] == 0
