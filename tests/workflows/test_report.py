import base64
import io
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from browser import render_page, requires_chromium
from bs4 import BeautifulSoup
from PIL import Image

import medkco
from medkco.workflows.report import report

HTML_CAPTION = '</figcaption><b id="injected">2 < 3 & "so"</b><script>document.title="ran"</script>'
HTML_LABEL = r'"><i id="injected">$\frac{$ 眼底'


def parse_page(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def get_normalized_text(element):
    return " ".join(element.get_text(" ").split())


def get_table_cells(table):
    return [
        [get_normalized_text(cell) for cell in row.select("th, td")] for row in table.select("tr")
    ]


def update_parquet(path, transform):
    transform(pd.read_parquet(path)).to_parquet(path)


def assert_html_is_escaped(page):
    assert not page.select("script, #injected")
    assert page.title.string == "run: medkco run report"
    assert get_normalized_text(page.select_one(".examples figcaption")) == f"1.00 {HTML_CAPTION}"
    for selector in ("#embeddings .legend", ".confusion", ".curves", "#examples summary"):
        assert HTML_LABEL in get_normalized_text(page.select_one(selector))


@pytest.fixture
def run_directory(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.fixture
def test_rows(synthetic_manifest):
    return medkco.read_manifest(synthetic_manifest).query("split == 'test'")


@pytest.fixture(scope="module")
def injected_report_path(tiny_runs, tmp_path_factory):
    """The report of a run in which all captions and one label contain HTML."""
    directory = shutil.copytree(tiny_runs("clip"), tmp_path_factory.mktemp("injected") / "run")
    for table_name in ("rows", "features/rows", "ranking"):
        update_parquet(
            directory / f"{table_name}.parquet",
            lambda rows: rows.replace("normal", HTML_LABEL).assign(caption=HTML_CAPTION),
        )
    update_parquet(directory / "ranking.parquet", lambda rows: rows.assign(cluster=HTML_LABEL))
    return report(directory, include_examples=True)


def test_escapes_captions_and_labels(injected_report_path):
    assert_html_is_escaped(parse_page(injected_report_path))


@requires_chromium
def test_browser_renders_captions_and_labels_as_text(injected_report_path, tmp_path):
    assert_html_is_escaped(render_page(injected_report_path, tmp_path))


def test_page_has_all_sections_and_is_self_contained(injected_report_path):
    page = parse_page(injected_report_path)
    stages = json.loads(injected_report_path.with_name("plan.json").read_text())["stages"]

    widths = [list_item["style"].split(";")[0] for list_item in page.select(".timeline li")]
    assert widths == [f"flex: {stage['steps']}" for stage in stages]
    assert len(page.select(".projections svg")) == len(stages) == 5
    heading = get_normalized_text(page.select_one("#metrics h2"))
    assert heading == "Zero-shot metrics on the run's validation rows"
    assert all(link["href"].startswith("#") for link in page.select("[href]"))
    media_types = []
    for image in page.select("[src]"):
        media_type, payload = image["src"].split(";base64,")
        parse_file = ElementTree.parse if "svg" in media_type else Image.open
        parse_file(io.BytesIO(base64.b64decode(payload)))
        media_types.append(media_type)
    assert media_types == ["data:image/svg+xml"] * 4 + ["data:image/jpeg"] * 6


def test_excludes_leaks_and_duplicates_from_a_test_manifest(
    cli, each_tiny_run, test_rows, tmp_path
):
    run_directory = shutil.copytree(each_tiny_run, tmp_path / "run")
    training_rows = pd.read_parquet(run_directory / "rows.parquet").head(2)
    table = pd.concat([test_rows, test_rows.head(1), training_rows])[["image", "labels"]]
    table.to_csv(tmp_path / "clinic.csv", index=False)

    result = cli("report", run_directory, "--test", tmp_path / "clinic.csv")

    assert result.out.strip() == str(run_directory / "report.html")
    section = parse_page(run_directory / "report.html").select_one("#metrics")
    assert get_normalized_text(section.h2) == "Zero-shot metrics on test manifest 1"
    assert "Excluded rows: 1 repeated, 2 leaked." in get_normalized_text(section)
    (_, *classes), *matrix_rows = get_table_cells(section.select_one(".confusion"))
    probabilities = medkco.load(run_directory).classify(test_rows["image"], classes)
    predicted_indices = probabilities.argmax(axis=1)
    for label, *cell_counts in matrix_rows:
        expected_counts = np.bincount(predicted_indices[test_rows["labels"] == label], minlength=6)
        assert [int(cell_count or 0) for cell_count in cell_counts] == expected_counts.tolist()
    assert len(matrix_rows) == len(section.select(".curves svg")) == 6


def test_renders_one_section_per_test_manifest(run_directory, test_rows):
    labels = [f"a{index};b{index}" if index else "drusen" for index in range(24)]
    multi_label_rows = test_rows[["image"]].assign(labels=labels)

    page = parse_page(report(run_directory, [multi_label_rows, test_rows[["image", "caption"]]]))

    task_names = [get_normalized_text(heading).split()[0] for heading in page.select("#metrics h2")]
    assert task_names == ["Zero-shot", "Retrieval"]
    assert "47 classes, multi-label" in get_normalized_text(page)
    assert "includes 1 of the 24 images" in get_normalized_text(page)
    assert len(page.select(".curves svg")) == 47


@pytest.mark.parametrize(
    ("columns", "modality", "expected_phrases"),
    [
        (["labels"], "cfp", ["has no validation rows", "has no caption ranking"]),
        (["caption", "split"], None, ["Retrieval metrics", "colored by caption topic"]),
    ],
)
def test_reports_a_run_with_only_labels_or_only_captions(
    synthetic_manifest, tiny_settings, tmp_path, columns, modality, expected_phrases
):
    rows = medkco.read_manifest(synthetic_manifest)[["image", *columns]]
    medkco.train(rows, modality, out=tmp_path, recipe="baseline", steps=1, settings=tiny_settings)
    page = parse_page(report(tmp_path, include_examples=True))
    assert len(page.select(".timeline li")) == len(page.select(".projections svg")) == 1
    assert all(phrase in get_normalized_text(page) for phrase in expected_phrases)


def test_reports_an_unfinished_run(cli, run_directory, synthetic_manifest):
    step_count = json.loads((run_directory / "plan.json").read_text())["stages"][0]["steps"]
    metrics_path = run_directory / "metrics.jsonl"
    lines = metrics_path.read_text().splitlines(keepends=True)
    metrics_path.write_text("".join(lines[: step_count + 1]) + '{"step": ')
    shutil.rmtree(run_directory / "model")
    (run_directory / "ranking.parquet").unlink()
    for path in list(run_directory.glob("features/*.npy")):
        if path.name != f"step-{step_count}.npy":
            path.unlink()

    page = parse_page(report(run_directory))

    assert f"it is at step {step_count} of 20" in get_normalized_text(page)
    assert (len(page.select(".timeline li")), len(page.select(".projections svg"))) == (5, 1)
    assert "has not finished" in cli("report", run_directory, "--test", synthetic_manifest).err


def test_missing_images_affect_only_examples_and_metrics(run_directory, capsys):
    for table_name in ("rows", "ranking"):
        update_parquet(
            run_directory / f"{table_name}.parquet",
            lambda rows: rows.assign(image=rows["image"] + ".moved"),
        )
    page = parse_page(report(run_directory, include_examples=True))
    assert "none of the images can be read" in capsys.readouterr().err
    assert "could not be evaluated" in get_normalized_text(page.select_one("#metrics"))
    assert page.select(".examples .placeholder")
    assert len(page.select(".charts img")) == 4


def test_rejects_a_model_directory_and_a_run_without_steps(cli, run_directory):
    assert "is not a run directory" in cli("report", run_directory / "model").err
    (run_directory / "metrics.jsonl").unlink()
    shutil.rmtree(run_directory / "model")
    result = cli("report", run_directory)
    assert result.status == 2
    assert "has not completed a step yet" in result.err
