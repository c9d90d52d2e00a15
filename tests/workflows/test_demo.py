from functools import partial

import pytest

from medkco.workflows import demo


@pytest.fixture
def patch_demo_settings(tiny_settings, monkeypatch):
    monkeypatch.setattr(demo, "_STEP_COUNT", 10)
    monkeypatch.setattr(demo, "train", partial(demo.train, settings=tiny_settings))
    monkeypatch.setattr(
        demo, "write_synthetic_dataset", partial(demo.write_synthetic_dataset, image_count=60)
    )


@pytest.mark.usefixtures("patch_demo_settings")
def test_writes_a_report_and_is_idempotent(cli, tmp_path):
    text_output = cli("demo", "--out", tmp_path).out
    json_output = cli("demo", "--out", tmp_path, "--json").json()

    report_path = tmp_path / "run" / "report.html"
    assert text_output.splitlines()[-1].endswith(report_path.as_uri())
    assert (json_output["report"], json_output["images"]) == (str(report_path), 12)
    formatted_auc = f"{json_output['metrics']['macro_auc']['value']:.3f}"
    assert formatted_auc in text_output
    assert f"<dt>Macro AUC</dt><dd>{formatted_auc}" in report_path.read_text(encoding="utf-8")


def test_rejects_a_non_empty_data_directory(cli, tmp_path):
    (tmp_path / "synthetic-data").mkdir()
    (tmp_path / "synthetic-data" / "user-file.txt").touch()
    result = cli("demo", "--out", tmp_path)
    assert result.status == 2
    assert "already exists" in result.err
