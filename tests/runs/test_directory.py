import pytest

import medkco
from medkco import InputError


def test_rejects_unwritable_run_path_before_reading_data(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        medkco.train(tmp_path / "missing.csv", "cfp", out=tmp_path / "file/run")


def test_metrics_log_skips_corrupt_lines(run):
    run.path.mkdir()
    lines = [
        bytes(64),
        b"\xff\xfe",
        b"7",
        b"{}",
        b'{"step": 1}',
        b'{"step": 2, "loss": 0.5}',
        b'{"st',
    ]
    run.metrics_path.write_bytes(b"\n".join(lines))
    assert run.read_metrics() == [{"step": 2, "loss": 0.5}]


def test_finished_run_is_usable_without_metrics_log(train_model, run, tmp_path):
    train_model()
    run.metrics_path.unlink()
    result = train_model()
    assert (result.steps, result.loss, result.validation) == (2, None, {})
    assert (medkco.export(run.path, out=tmp_path / "exported") / "README.md").exists()
    assert medkco.report(run.path).exists()


def test_report_overwrites_only_generated_html(train_model, run):
    train_model()
    run.report_path.write_text("<title>Notes</title>")
    with pytest.raises(InputError, match=r"report\.html already exists"):
        medkco.report(run.path)
    assert run.report_path.read_text() == "<title>Notes</title>"
    run.report_path.unlink()
    assert medkco.report(run.path) == medkco.report(run.path)
