"""Tests for progress output."""

from types import SimpleNamespace

from medkco import progress


def test_log_file_gets_a_line_every_30_seconds(monkeypatch, capsys):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "is_interactive", lambda: False)
    for _ in progress.track_progress(range(6), "Encoding images"):
        clock.seconds += 20
    assert capsys.readouterr().err.splitlines() == [
        "Encoding images  33%  0:01:20 left",
        "Encoding images  66%  0:00:40 left",
    ]
