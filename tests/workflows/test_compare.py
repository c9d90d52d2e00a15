import json
import shutil

import pandas as pd
import pytest
from matplotlib.figure import Figure
from published_models import write_transformers_model

import medkco
from medkco import InputError
from medkco.evaluation.comparison import RunOutcome, summarize_outcomes
from medkco.knowledge.loading import load_pack
from medkco.runs.directory import RunDirectory
from medkco.settings.studies import STUDIES, parse_arm
from medkco.workflows.compare_directory import ComparisonDirectory


def test_differences_are_paired_by_seed():
    def build_outcomes(*scores):
        return [
            RunOutcome({"a": score, "b": 0.5}, {10: {"auc": score}, 11 + seed: {"auc": 0}})
            for seed, score in enumerate(scores)
        ]

    comparison = summarize_outcomes(
        {"first": build_outcomes(0.5, 0.7, 0.6), "other": build_outcomes(0.51, 0.72, 0.63)}
    )
    score = comparison.scores["a"]["other"]
    assert (score.mean, comparison.scores["a"]["first"].spread) == pytest.approx((0.62, 0.1))
    margin = 4.302653 * 0.01 / 3**0.5  # Student's t with two degrees of freedom.
    assert vars(score.difference) == pytest.approx(
        {"value": 0.02, "low": 0.02 - margin, "high": 0.02 + margin}, abs=1e-7
    )
    assert comparison.scores["mean"]["other"].mean == pytest.approx(0.56)
    assert comparison.curves["auc"]["other"] == [(10, pytest.approx(0.62))]


@pytest.mark.parametrize("study", STUDIES)
def test_study_arms_have_unique_settings_and_equal_step_counts(study, synthetic_manifest):
    plans = [
        medkco.plan(synthetic_manifest, "cfp", preset="cpu", settings=parse_arm(arm))
        for arm in STUDIES[study]
    ]
    assert len({json.dumps(plan.settings) for plan in plans}) == len(plans)
    assert len({plan.steps for plan in plans}) == 1


@pytest.fixture
def run_compare(cli, synthetic_manifest, tiny_settings, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(tiny_settings))
    second_manifest = shutil.copy(synthetic_manifest, tmp_path / "second.csv")
    return lambda *arguments: cli(
        *("compare", synthetic_manifest, "--modality", "cfp", "--config", tmp_path / "config.json"),
        *("--test", synthetic_manifest, second_manifest, "--image-root", synthetic_manifest.parent),
        *("--out", tmp_path / "out", "--steps", 6, "--seeds", 2, *arguments),
    )


def test_scores_match_evaluate_and_runs_are_reused(run_compare, synthetic_manifest, tmp_path):
    arms, output_directory = (
        ("--arm", "baseline", "--arm", "paper,loss.alpha=cosine"),
        tmp_path / "out",
    )
    result = run_compare(*arms, "--json").json()
    assert len(result["scores"]) == 3
    evaluation = medkco.evaluate(
        output_directory / "runs/paper,loss.alpha=cosine/seed-1", synthetic_manifest
    )
    score = result["scores"]["mean"]["paper,loss.alpha=cosine"]["by_seed"][1]
    assert score == evaluation.metrics["balanced_accuracy"].value
    assert json.loads((output_directory / "arms.json").read_text()) == result
    assert (output_directory / "arms.png").read_bytes().startswith(b"\x89PNG")

    repeated_result = run_compare(*arms)
    assert repeated_result.err.count("has already finished") == 4
    assert repeated_result.out == (output_directory / "arms.md").read_text()


def test_rejects_invalid_arm_before_training(run_compare, tmp_path):
    result = run_compare("--arm", "baseline", "--arm", "paper,loss.alfa=cosine")
    assert result.status == 2
    assert "Did you mean 'loss.alpha'" in result.err
    assert not (tmp_path / "out").exists()


def test_rejects_unscorable_test_set_before_training(run_compare, tmp_path):
    assert (
        "no row has any of the requested labels" in run_compare("--label", "a", "--label", "b").err
    )
    assert not (tmp_path / "out").exists()


def test_arm_override_takes_precedence(run_compare, tmp_path):
    assert run_compare("--arm", "baseline,steps=2").status == 0
    records = RunDirectory(tmp_path / "out/runs/baseline,steps=2/seed-0").read_metrics()
    assert records[-1]["step"] == 2


def test_score_is_cached_until_test_rows_change(run_compare, tmp_path, monkeypatch):
    expected = run_compare("--arm", "baseline,steps=2", "--json").json()
    scored_manifests = []

    def record_and_evaluate(run, manifest, **options):
        scored_manifests.append(manifest.name)
        return medkco.evaluate(run, manifest, **options)

    monkeypatch.setattr("medkco.workflows.compare_scores.evaluate", record_and_evaluate)
    assert run_compare("--arm", "baseline,steps=2", "--json").json() == expected
    assert scored_manifests == []
    second_manifest = tmp_path / "second.csv"
    second_manifest.write_text(second_manifest.read_text().replace(",test,", ",val,", 1))
    run_compare("--arm", "baseline,steps=2")
    assert scored_manifests == ["second.csv"] * 2


def test_reports_excluded_training_rows(run_compare):
    stderr = run_compare("--arm", "baseline", "--split", "all").err
    assert "scored 36 images, and excluded these rows: 84 leaked." in stderr


@pytest.fixture
def compare_arms(synthetic_manifest, tiny_settings, tmp_path):
    def compare_arms(*arms, test_manifests=synthetic_manifest):
        return medkco.compare(
            synthetic_manifest,
            "cfp",
            tests=test_manifests,
            out=tmp_path / "out",
            arms=arms or ["baseline"],
            seeds=2,
            steps=1,
            settings=tiny_settings,
            image_root=synthetic_manifest.parent,
        )

    return compare_arms


def build_comparison(arm):
    return summarize_outcomes({arm: [RunOutcome({"test": score}, {}) for score in (0.5, 0.7)]})


@pytest.mark.parametrize("name", ["arms.json", "arms.md", "arms.png", "runs/baseline/seed-1/a.txt"])
def test_rejects_unrelated_file_before_training(compare_arms, tmp_path, name):
    (tmp_path / "out/runs/baseline/seed-1").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("{}")
    with pytest.raises(InputError, match="exists"):
        compare_arms()
    assert (tmp_path / "out" / name).read_text() == "{}"
    assert not (tmp_path / "out/runs/baseline/seed-0").exists()


@pytest.mark.parametrize("name", ["arms.md", "arms.png"])
def test_rejects_modified_result_file(tmp_path, name):
    (tmp_path / "runs").mkdir()
    ComparisonDirectory(tmp_path, "arms").write_results(build_comparison("baseline"))
    if name == "arms.png":
        Figure().savefig(tmp_path / name)
    else:
        (tmp_path / name).write_text((tmp_path / name).read_text() + "A conclusion.\n")
    with pytest.raises(InputError, match=f"{name} already exists"):
        ComparisonDirectory(tmp_path, "arms")


def test_different_results_are_renamed_and_identical_results_are_not(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "arms-1.md").write_text("unrelated")
    for arm in ("baseline", "baseline", "paper"):
        ComparisonDirectory(tmp_path, "arms").write_results(build_comparison(arm))
    assert (tmp_path / "arms-1.md").read_text() == "unrelated"
    assert "`baseline`" in (tmp_path / "arms-2.md").read_text()
    assert "`paper`" in (tmp_path / "arms.md").read_text()
    assert len(list(tmp_path.glob("arms*"))) == 7


def test_recognizes_results_of_version_0_3(tmp_path):
    def build_score(value, difference):
        interval = {"value": difference, "low": difference, "high": difference}
        return {"by_seed": [value, value], "mean": value, "spread": 0.0, "difference": interval}

    scores = {"test": {"baseline": build_score(0.5, 0.0), "paper": build_score(0.75, 0.25)}}
    table = (
        "| Test | Arm | Mean | Spread | Difference from the first arm (95% interval) |\n"
        "|---|---|---|---|---|\n"
        "| `test` | `baseline` | 0.500 | 0.000 |  |\n"
        "| `test` | `paper` | 0.750 | 0.000 | 0.250 (0.250 to 0.250) |\n"
    )
    (tmp_path / "runs").mkdir()
    (tmp_path / "arms.json").write_text(json.dumps({"seeds": 2, "scores": scores, "curves": {}}))
    (tmp_path / "arms.md").write_text(table)
    Figure((9, 2.6)).savefig(tmp_path / "arms.png", dpi=130)
    ComparisonDirectory(tmp_path, "arms").write_results(build_comparison("default"))
    assert (tmp_path / "arms-1.md").read_text() == table


def test_similar_arms_and_tests_get_unique_names_and_results_are_shareable(
    compare_arms, synthetic_manifest, tiny_run, tmp_path
):
    ranker_directories = [
        shutil.copytree(tiny_run / "model", tmp_path / name / "model") for name in ("a/b", "a_b")
    ]
    arms = [
        f"baseline,curriculum.ranker={ranker_directory}" for ranker_directory in ranker_directories
    ]
    table = pd.read_csv(synthetic_manifest)
    test_manifests = [synthetic_manifest, table, table[:60]]
    comparison = compare_arms(*arms, test_manifests=test_manifests)
    assert list(comparison.scores) == [
        "manifest.csv: test zero-shot balanced_accuracy",
        "the data frame: test zero-shot balanced_accuracy",
        "the data frame: test zero-shot balanced_accuracy (2)",
        "mean",
    ]
    assert list(comparison.scores["mean"]) == [
        "baseline,curriculum.ranker=b/model",
        "baseline,curriculum.ranker=a_b/model",
    ]
    assert len(list(tmp_path.glob("out/runs/*/seed-*"))) == 4
    for path in tmp_path.glob("out/arms.*"):
        assert b"synthetic" not in path.read_bytes()
        assert bytes(tmp_path.parent) not in path.read_bytes()


def test_score_is_recomputed_for_other_weights_and_after_cache_corruption(
    compare_arms, tiny_run, tmp_path, monkeypatch
):
    compare_arms()
    runs = [RunDirectory(tmp_path / f"out/runs/baseline/seed-{seed}") for seed in (0, 1)]
    shutil.copy(tiny_run / "model/model.safetensors", runs[0].model_directory)
    runs[1].score_cache_path.write_bytes(bytes(16))
    runs[1].metrics_path.unlink()
    (runs[1].path / "scores.json").write_text("unrelated")
    scored_runs = []

    def record_and_evaluate(run, **options):
        scored_runs.append(run.name)
        return medkco.evaluate(run, **options)

    monkeypatch.setattr("medkco.workflows.compare_scores.evaluate", record_and_evaluate)
    compare_arms()
    assert scored_runs == ["seed-0", "seed-1"]
    assert (runs[1].path / "scores.json").read_text() == "unrelated"


def test_rejects_manifest_that_changes_during_comparison(
    compare_arms, synthetic_manifest, tmp_path, monkeypatch
):
    manifest = shutil.copy(synthetic_manifest, tmp_path / "test.csv")

    def modify_and_train(*arguments, **options):
        manifest.write_text(manifest.read_text().replace(",test,", ",val,", 1))
        return medkco.train(*arguments, **options)

    monkeypatch.setattr("medkco.workflows.compare.train", modify_and_train)
    with pytest.raises(InputError, match=r"test\.csv was modified"):
        compare_arms(test_manifests=manifest)
    assert not RunDirectory(tmp_path / "out/runs/baseline/seed-0").score_cache_path.exists()


def test_new_arm_uses_stored_pack_after_built_in_pack_changes(compare_arms, tmp_path, monkeypatch):
    compare_arms()
    pack = load_pack("cfp")
    changed_pack = pack.model_copy(update={"credit": "changed"})
    monkeypatch.setattr("medkco.knowledge.loading._load_built_in_pack", lambda name: changed_pack)
    compare_arms("baseline", "cl-log")
    metadata = RunDirectory(tmp_path / "out/runs/cl-log/seed-0").read_metadata()
    assert metadata["pack"]["credit"] == pack.credit


def test_reference_is_scored_untrained_on_the_rows_of_the_arms(
    synthetic_manifest, tiny_settings, tiny_run, tmp_path
):
    reference = write_transformers_model(tmp_path / "clip", "clip")
    options = {"arms": ["baseline"], "seeds": 2, "settings": tiny_settings | {"steps": 2}}
    options |= {"tests": medkco.Benchmark(synthetic_manifest, split="all"), "out": tmp_path / "out"}
    with pytest.raises(InputError, match="was trained on images or patients"):
        medkco.compare(synthetic_manifest, "cfp", references=[tiny_run], **options)
    assert not (tmp_path / "out").exists()

    comparison = medkco.compare(synthetic_manifest, "cfp", references=[reference], **options)

    [scores] = comparison.scores.values()
    unseen_rows = medkco.evaluate(
        reference, synthetic_manifest, split="all", where="split != train", modality="cfp"
    )
    expected = unseen_rows.metrics["balanced_accuracy"].value
    assert scores["reference clip"].by_seed == pytest.approx([expected] * 2)
    difference = scores["reference clip"].difference.value
    assert difference == pytest.approx(expected - scores["baseline"].mean)
