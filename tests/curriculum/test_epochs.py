"""The schedules of the `paper` recipe, which count epochs per stage."""

import pytest

import medkco
from medkco.curriculum.epochs import compute_epoch_progress, count_first_epoch_steps
from medkco.runs.directory import RunDirectory
from medkco.settings.migration import get_original_defaults


def test_progress_advances_once_per_epoch_whatever_the_stage_size():
    plan = medkco.make_plan([1] * 2 + [2] * 6, steps=8, cumulative=False)
    progress = [compute_epoch_progress(plan, step, epoch_count=2) for step in range(8)]
    assert progress == [0.25, 0.5, 0.75, 0.75, 0.75, 1, 1, 1]


@pytest.mark.parametrize(("epoch_count", "expected"), [(5, 2), (20, 1), (0.5, 10), (2.5, 4)])
def test_first_epoch_is_within_the_first_stage(epoch_count, expected):
    plan = medkco.make_plan([1, 2, 2, 2], steps=40, cumulative=False)
    assert count_first_epoch_steps(plan, epoch_count) == expected
    assert compute_epoch_progress(plan, 9, epoch_count) == 0.5


def test_paper_recipe_counts_epochs_for_alpha_and_warmup(
    synthetic_manifest, tiny_settings, tmp_path
):
    rows = medkco.read_manifest(synthetic_manifest).query("split == 'train'")[:16][["image"]]
    rows["labels"] = ["drusen"] * 4 + ["glaucoma"] * 12
    settings = tiny_settings | {"steps": None, "epochs": 2, "optimizer.batch_size": 2}
    medkco.train(rows, "cfp", out=tmp_path, recipe="paper", settings=settings)
    records = RunDirectory(tmp_path).read_metrics()
    assert [record["alpha"] for record in records] == [0.25] * 2 + [0.5] * 2 + [0.75] * 6 + [1] * 6
    assert [record["learning_rate"] for record in records[:3]] == [1e-3, 2e-3, 2e-3]


def test_only_new_runs_get_the_weights_of_the_paper(synthetic_manifest):
    settings = medkco.plan(synthetic_manifest, "cfp", recipe="paper").settings
    assert settings["model"]["image_encoder"] == "timm/resnet50.tv2_in1k"
    assert not settings["model"]["normalize_pixels"]
    settings["model"]["image_encoder"] = "timm/resnet50.a1_in1k"
    defaults = get_original_defaults({"format_version": 4, "settings": settings})
    assert defaults["model.image_encoder"] == "timm/resnet50.a1_in1k"
