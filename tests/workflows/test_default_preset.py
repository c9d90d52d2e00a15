import pytest
import torch

import medkco


@pytest.mark.parametrize(
    ("has_gpu", "settings", "expected"),
    [
        (False, {}, "cpu"),
        (True, {}, "gpu"),
        (True, {"runtime.device": "cpu"}, "cpu"),
        (True, {"recipe": "paper"}, "base"),
        (False, {"recipe": "paper", "preset": "cpu"}, "cpu"),
    ],
)
def test_selects_preset_by_device(
    has_gpu, settings, expected, synthetic_manifest, monkeypatch, capsys
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    assert medkco.plan(synthetic_manifest, "cfp", settings=settings).settings["preset"] == expected
    assert (f"preset '{expected}'" in capsys.readouterr().err) == ("preset" not in settings)


def test_run_keeps_its_preset_on_another_device(tiny_run, synthetic_manifest, tiny_settings):
    settings = {key: value for key, value in tiny_settings.items() if key != "preset"}
    assert medkco.train(synthetic_manifest, "cfp", out=tiny_run, settings=settings).preset == "base"


def test_default_step_count_grows_from_a_minimum(synthetic_manifest):
    assert medkco.plan(synthetic_manifest, "cfp").steps == 300
    # 3 epochs of 84 label pairs and 84 caption pairs.
    settings = {"optimizer.batch_size": 2, "min_steps": 100}
    assert medkco.plan(synthetic_manifest, "cfp", settings=settings).steps == 252
