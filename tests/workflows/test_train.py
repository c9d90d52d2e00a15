import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import medkco
from medkco import InputError
from medkco.errors import TrainingStopped
from medkco.runs.directory import RunDirectory
from medkco.training.pretraining.task import PretrainingTask


@pytest.fixture
def table(synthetic_manifest):
    rows = pd.read_csv(synthetic_manifest)
    return rows.assign(image=[str(synthetic_manifest.parent / name) for name in rows["image"]])


@pytest.fixture
def run_directory(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train_model(table, tiny_settings, run_directory):
    def train_model(rows=table, modality="cfp", out=run_directory, steps=8, settings=(), **options):
        overrides = tiny_settings | dict(settings)
        return medkco.train(rows, modality, out=out, steps=steps, settings=overrides, **options)

    return train_model


def read_step_metrics(run_directory):
    return pd.DataFrame(
        [record for record in RunDirectory(run_directory).read_metrics() if "loss" in record]
    )


def read_weights(run_directory):
    return load_file(run_directory / "model" / "model.safetensors")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("framework", ["clip", "filip"])
def test_trained_model_exceeds_chance_auc(train_model, table, run_directory, framework):
    train_model(steps=120, framework=framework)
    assert medkco.evaluate(run_directory, table).metrics["macro_auc"].value > 0.7


def test_schedules_span_all_five_stages(tiny_run):
    step_metrics = read_step_metrics(tiny_run)
    planned_stages = json.loads((tiny_run / "plan.json").read_text())["stages"]
    assert len(planned_stages) == 5
    assert step_metrics["stage"].tolist() == [
        stage["name"] for stage in planned_stages for _ in range(stage["steps"])
    ]
    assert step_metrics["alpha"].tolist() == pytest.approx(np.linspace(0, 1, 20))
    assert step_metrics["temperature"][0] == pytest.approx(0.2)
    assert step_metrics["learning_rate"][
        step_metrics["learning_rate"].idxmax() :
    ].is_monotonic_decreasing
    weighted_sum = (
        step_metrics["image_to_text_loss"]
        + step_metrics["alpha"] * step_metrics["text_to_image_loss"]
    )
    assert step_metrics["loss"].tolist() == pytest.approx((weighted_sum / 2).tolist(), rel=1e-5)
    assert sum("validation" in record for record in RunDirectory(tiny_run).read_metrics()) == 5


def test_run_stores_settings_versions_rows_and_ranking(tiny_run):
    metadata = json.loads((tiny_run / "run.json").read_text())
    assert metadata["versions"]["torch"].startswith(torch.__version__.split("+")[0])
    assert metadata["settings"]["optimizer"]["weight_decay"] == 1e-5
    splits = pd.read_parquet(tiny_run / "rows.parquet")["split"]
    assert splits.value_counts().to_dict() == {"train": 84, "val": 12}
    ranking = pd.read_parquet(tiny_run / "ranking.parquet")
    assert len(ranking) == 84
    assert (ranking.groupby("cluster")["typicality"].max() == 1).all()


@pytest.mark.parametrize("recipe", ["paper", "baseline", "cl-log", "cl-logit"])
@pytest.mark.parametrize("framework", ["clip", "filip"])
def test_all_recipes_train_for_the_requested_step_count(
    train_model, run_directory, recipe, framework
):
    assert train_model(recipe=recipe, framework=framework).steps == 8
    assert (read_step_metrics(run_directory)["alpha"] == 1).all() == (recipe != "paper")


def test_paper_recipe_splits_description_stages_at_half_the_typicality_range(
    train_model, run_directory
):
    train_model(recipe="paper")
    distant_row_count = (
        pd.read_parquet(run_directory / "ranking.parquet")["typicality"] > 0.5
    ).sum()
    stages = json.loads((run_directory / "plan.json").read_text())["stages"]
    assert [stage["rows"] for stage in stages[3:]] == [distant_row_count, 84 - distant_row_count]


def test_ranker_model_determines_typicality(train_model, run_directory, tiny_run):
    train_model(settings={"curriculum.ranker": str(tiny_run), "runtime.precision": "fp32"})
    ranking = pd.read_parquet(run_directory / "ranking.parquet")
    for _, cluster_rows in ranking.groupby("cluster"):
        embeddings = medkco.load(tiny_run).embed_images(cluster_rows["image"])
        distances = np.linalg.norm(embeddings - embeddings.mean(axis=0), axis=1)
        expected = distances / distances.max() if len(cluster_rows) > 1 else [1]
        np.testing.assert_allclose(cluster_rows["typicality"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("select_rows", "modality", "stage_count"),
    [
        (lambda rows: rows.drop(columns="caption"), "cfp", 3),
        (lambda rows: rows.drop(columns="labels"), "cfp", 4),  # With rule-derived labels.
        (lambda rows: rows.drop(columns="split"), None, 2),
        (lambda rows: rows[rows["labels"].isin(["normal", "glaucoma"])], "cfp", 4),
        (lambda rows: rows[:1], "cfp", 2),
    ],
    ids=["labels only", "captions only", "no pack", "an empty stage", "one row"],
)
def test_trains_on_incomplete_data(
    train_model, table, run_directory, select_rows, modality, stage_count
):
    train_model(select_rows(table), modality, steps=12)
    assert read_step_metrics(run_directory)["stage"].nunique() == stage_count


def test_trains_for_a_single_step(train_model):
    assert train_model(steps=1).steps == 1


def test_finished_run_is_unmodified_and_reports_changed_inputs(train_model, table, run_directory):
    train_model()
    original_files = read_files(run_directory)
    assert train_model(settings={"runtime.workers": 1}).pairs_per_second is None
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        train_model(seed=1)
    with pytest.raises(InputError, match="had 96 rows and now has 95"):
        train_model(table[1:])
    with pytest.raises(InputError, match="labels: changed in 1 of the rows"):
        train_model(table.assign(labels=["drusen", *table["labels"][1:]]))
    with pytest.raises(InputError, match="image: changed in 2 of the rows"):
        train_model(table.assign(image=table["image"].take([1, 0, *range(2, 120)]).tolist()))
    assert read_files(run_directory) == original_files


def test_rejects_locked_or_unrelated_directory(train_model, run_directory):
    run_directory.mkdir()
    with FileLock(run_directory / ".lock"), pytest.raises(InputError, match="Another process"):
        train_model()
    (run_directory / "notes.txt").write_text("unrelated")
    with pytest.raises(InputError, match="not a run"):
        train_model()


def test_non_finite_loss_preserves_last_valid_checkpoint(
    train_model, run_directory, monkeypatch, tmp_path
):
    original_forward = PretrainingTask.forward

    def compute_nan_loss_at_step_7(task, batch, schedule):
        metrics = original_forward(task, batch, schedule)
        return metrics | {
            "loss": metrics["loss"] * (torch.nan if schedule["progress"] == 6 / 7 else 1)
        }

    with monkeypatch.context() as patch:
        patch.setattr(PretrainingTask, "forward", compute_nan_loss_at_step_7)
        with pytest.raises(TrainingStopped, match="not finite at step 7"):
            train_model(settings={"runtime.checkpoint_minutes": 0})
    checkpoint = load_file(run_directory / "checkpoint.safetensors")
    assert checkpoint["step"] == 6
    assert all(tensor.isfinite().all() for tensor in checkpoint.values())
    with pytest.raises(InputError, match="has not finished"):
        medkco.load(run_directory)


def test_unreadable_images_raise_unless_dropped(train_model, table, run_directory, tmp_path):
    table.loc[[0, 1], "image"] = [str(tmp_path / "missing.png"), __file__]
    with pytest.raises(InputError, match=r"(?s)missing\.png.*test_train\.py.*--drop-unreadable"):
        train_model(table)
    assert not run_directory.exists()
    train_model(table, settings={"data.drop_unreadable": True})
    assert (
        pd.read_parquet(run_directory / "left-out.parquet")["image"].tolist()
        == table["image"][:2].tolist()
    )


def test_leaks_raise_unless_dropped(train_model, table, run_directory, tmp_path):
    test_row = table[table["split"] == "test"].iloc[0]
    table.loc[0, "patient"] = test_row["patient"]
    table.loc[1, "image"] = str(shutil.copy(test_row["image"], tmp_path / "renamed.jpg"))
    with pytest.raises(InputError, match=r"(?s)2 training rows leak.*same patient.*same file"):
        train_model(table)
    train_model(table, settings={"data.drop_leaks": True})
    assert (pd.read_parquet(run_directory / "rows.parquet")["split"] == "train").sum() == 82


def test_start_from_inherits_weights_and_training_identities(table, run_directory, tiny_run):
    unseen_rows = table[table["split"] == "val"].drop(columns="split")
    settings = {"model.start_from": str(tiny_run), "optimizer.learning_rate": 0}
    medkco.train(unseen_rows, "cfp", out=run_directory, steps=2, settings=settings)
    weight_name = "image.projection.weight"
    assert torch.equal(
        read_weights(run_directory)[weight_name], read_weights(tiny_run)[weight_name]
    )
    assert medkco.evaluate(run_directory, table, split="all").left_out["leaked"] == 96
    with pytest.raises(InputError, match=r"model\.framework is 'clip'"):
        medkco.plan(unseen_rows, "cfp", framework="filip", settings=settings)


@pytest.mark.parametrize(
    ("settings", "frozen_pattern", "trained_pattern"),
    [
        ({"freeze_image": "all"}, "image.encoder", "image.projection"),
        ({"freeze_image": 2}, r"image.encoder.(conv1|bn1|layer1)", "image.encoder.layer2"),
        (
            {"freeze_text": 2},
            r"text.encoder.(embed|encoder.layer.0)",
            "text.encoder.encoder.layer.1",
        ),
        ({"text_learning_rate": 0}, "text.encoder", "image"),
    ],
)
def test_frozen_layers_preserve_weights_and_batch_statistics(
    train_model, run_directory, tiny_run, settings, frozen_pattern, trained_pattern
):
    train_model(
        settings={
            "model.start_from": str(tiny_run),
            "model.pretrained": True,
            "optimizer": settings,
        }
    )
    initial_weights, final_weights = read_weights(tiny_run), read_weights(run_directory)
    is_unchanged = pd.Series(
        {name: torch.equal(initial_weights[name], final_weights[name]) for name in initial_weights}
    )
    assert set(is_unchanged.filter(regex=f"^{frozen_pattern}")) == {True}
    assert set(is_unchanged.filter(regex=f"^{trained_pattern}")) == {False}


@pytest.mark.parametrize(
    "runtime", [{"workers": 1}, {"checkpoint_activations": True}, {"validate_every": 3}]
)
def test_runtime_settings_do_not_change_weights(train_model, run_directory, tmp_path, runtime):
    train_model(settings={"runtime.precision": "fp32"})
    train_model(out=tmp_path / "other", settings={"runtime.precision": "fp32", "runtime": runtime})
    torch.testing.assert_close(
        read_weights(tmp_path / "other"), read_weights(run_directory), rtol=0, atol=0
    )


def test_micro_batches_update_batch_statistics_once(train_model, run_directory):
    train_model(settings={"runtime.micro_batch": 4})
    assert read_weights(run_directory)["image.encoder.bn1.num_batches_tracked"] == 8 * 3


def test_fp16_run_logs_losses_to_tensorboard(train_model, run_directory):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_model(steps=3, settings={"runtime.precision": "fp16", "runtime.tensorboard": True})
    events = EventAccumulator(str(run_directory / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx(
        read_step_metrics(run_directory)["loss"].tolist()
    )


@pytest.mark.parametrize(("test_source", "expected_count"), [("A", 12), ("", 12), ("B", 24)])
def test_patient_ids_match_across_data_frames_unless_sources_differ(
    train_model, table, run_directory, test_source, expected_count
):
    training_rows, test_rows = (
        table[table["split"] == split].drop(columns="split") for split in ("val", "test")
    )
    train_model(training_rows.assign(patient=range(12), source="A"))
    test_rows = test_rows.assign(patient=range(24), source=test_source)
    assert medkco.evaluate(run_directory, test_rows).images == expected_count


def test_patient_of_unreadable_test_image_counts_as_leak(train_model, table):
    table.loc[table["split"].eq("test").idxmax(), ["image", "patient"]] = (
        "missing.png",
        table["patient"][0],
    )
    with pytest.raises(InputError, match="1 training rows leak"):
        train_model(table, settings={"data.drop_unreadable": True})


def test_rejects_unsupported_image_size_before_creating_run(train_model, run_directory):
    with pytest.raises(InputError, match=r"model\.image_size of 64"):
        train_model(settings={"model.image_encoder": "inception_v3"})  # Requires image_size >= 75.
    assert not run_directory.exists()


@pytest.mark.parametrize("named_in", ["first call", "repeated call", "parent run"])
def test_evaluation_reuses_the_patient_column_of_training(
    synthetic_manifest, tiny_settings, tmp_path, named_in
):
    rows = medkco.read_manifest(synthetic_manifest)[["image", "labels"]]
    training_rows = rows[:12].assign(bed=range(12))
    test_rows = rows[12:24].assign(bed=range(8, 20))
    run, options = tmp_path / "run", {"steps": 1, "settings": tiny_settings}
    if named_in == "repeated call":
        medkco.train(training_rows, "cfp", out=run, **options)
        assert medkco.evaluate(run, test_rows).left_out["leaked"] == 0
    medkco.train(training_rows, "cfp", out=run, columns={"patient": "bed"}, **options)
    if named_in == "parent run":
        settings, run = {"model.start_from": str(run)}, tmp_path / "child"
        medkco.train(rows[24:36], "cfp", out=run, steps=1, settings=settings)
    assert medkco.evaluate(run, test_rows).left_out["leaked"] == 4
    assert medkco.evaluate(run, test_rows.drop(columns="bed")).images == 12
