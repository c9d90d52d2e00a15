"""The saved weights are those of the best validation, also after an early stop or a resume."""

import signal

import pytest
import torch

import medkco
from medkco.runs.directory import RunDirectory
from medkco.training.pretraining import validation
from medkco.training.pretraining.task import PretrainingTask

SELECTION_SETTINGS = {
    "steps": 12,
    "recipe": "baseline",
    "selection.validation_count": 6,
    "selection.early_stopping": 2,
}


@pytest.fixture
def train_with_scores(synthetic_manifest, frozen_settings, tmp_path, monkeypatch):
    """Train with a given score per step. Return the result, and the head's weights by step."""
    monkeypatch.setattr(validation, "_MIN_SELECTION_ROW_COUNT", 10)
    weights_by_step = {}

    def train_with_scores(scores_by_step, interrupted_step=None, settings=()):
        def run_validation(task, step):
            weights_by_step.setdefault(step, task.network.image.projection.linear.weight.clone())
            if step == interrupted_step:
                signal.raise_signal(signal.SIGINT)
            return {"macro_auc": scores_by_step.get(step, 0.0)}

        monkeypatch.setattr(PretrainingTask, "run_validation", run_validation)
        settings = frozen_settings | SELECTION_SETTINGS | dict(settings)
        result = medkco.train(synthetic_manifest, "cfp", out=tmp_path / "run", settings=settings)
        return result, weights_by_step

    return train_with_scores


def read_head_weights(result):
    return medkco.load(result.model).network.image.projection.linear.weight


@pytest.mark.parametrize("interrupted_step", [None, 6, 8])
def test_stops_early_and_saves_best_weights(train_with_scores, interrupted_step, tmp_path):
    scores = {2: 0.6, 4: 0.8, 6: 0.7, 8: 0.75, 10: 0.9}
    if interrupted_step:
        with pytest.raises(medkco.TrainingStopped):
            train_with_scores(scores, interrupted_step)
    result, weights_by_step = train_with_scores(scores)

    assert (result.steps, result.selected_step) == (8, 4)
    assert result.validation == {"macro_auc": 0.8}
    assert torch.equal(read_head_weights(result), weights_by_step[4])
    assert not torch.equal(weights_by_step[4], weights_by_step[8])
    model_card = (medkco.export(result.run, out=tmp_path / "export") / "README.md").read_text()
    assert "\n4 steps of" in model_card
    assert "| 0.800 |" in model_card


def test_tie_selects_later_step_and_other_validations_are_ignored(train_with_scores):
    scores = dict.fromkeys(range(2, 13, 2), 0.5) | {3: 0.9}
    result, weights_by_step = train_with_scores(scores, settings={"runtime.validate_every": 3})
    assert (result.steps, result.selected_step) == (12, 12)
    assert torch.equal(read_head_weights(result), weights_by_step[12])


def test_tolerance_is_relative_to_the_highest_score(train_with_scores):
    result, _ = train_with_scores({2: 0.8, 4: 0.794, 6: 0.788, 8: 0.782})
    assert (result.steps, result.selected_step) == (8, 4)


def test_few_validation_rows_select_the_last_weights(frozen_run):
    records = RunDirectory(frozen_run).read_metrics()
    assert [record["step"] for record in records if "validation" in record][-1] == 20
    assert not any("is_best" in record for record in records)


def test_validation_score_weights_tasks_by_row_count():
    recalls = {"image_to_text_recall_at_10": 0.2, "text_to_image_recall_at_10": 0.4}
    row_counts = {"zero-shot": 300, "retrieval": 100}
    assert validation.compute_validation_score(recalls, row_counts) == pytest.approx(0.3)
    metrics = recalls | {"macro_auc": 0.9, "balanced_accuracy": 0.1}
    assert validation.compute_validation_score(metrics, row_counts) == pytest.approx(0.75)
