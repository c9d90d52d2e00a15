import pandas as pd
import pytest

import medkco
from medkco import InputError
from medkco.data.audit.training_samples import select_pretraining_samples
from medkco.data.batching.pairs import Pairs
from medkco.knowledge.holdout import HoldOut
from medkco.settings.recipes import resolve_settings
from medkco.training.pretraining.planning import build_plan, compute_sampling_weights

ROWS = [
    *[("Hard Exudates", "", "", "yellow deposits")] * 10,
    *[("normal", "glaucoma", "", "")] * 50,
    *[("drusen", "", "glaucoma", "a suspicious disc")] * 20,
    *[("", "", "", "a myopic fundus")] * 10,
]


@pytest.fixture
def table():
    rows = pd.DataFrame(ROWS, columns=["labels", "negative", "uncertain", "caption"])
    return rows.assign(image=[f"{index}.png" for index in rows.index])


@pytest.fixture
def manifest(table, tmp_path):
    table.to_csv(tmp_path / "manifest.csv", index=False)
    return tmp_path / "manifest.csv"


def summarize_stages(table, modality="cfp", **options):
    """Return the first letter of `level`, the row count and the step count of each stage."""
    stages = medkco.plan(table, modality, steps=120, **options).stages
    return [(stage.level[0], stage.rows, stage.steps) for stage in stages]


def test_paper_recipe_has_disjoint_stages_with_proportional_steps(cli, manifest):
    arguments = ["plan", manifest, "--modality", "cfp", "--recipe", "paper", "--steps", 240]
    stages = cli(*arguments, "--json").json()["stages"]
    assert [(stage["level"], stage["rows"], stage["steps"]) for stage in stages] == [
        ("label", 10, 20),
        ("label", 50, 100),
        ("label", 20, 40),
        ("description", 20, 40),
        ("description", 20, 40),
    ]
    assert "labels 3: diagnoses to confirm" in cli(*arguments).out


def test_default_recipe_has_cumulative_stages(table):
    summary = medkco.plan(table, "cfp", steps=120)
    # The labeler gives the 10 rows that have only a caption a label of the second stage.
    assert [stage.pairs for stage in summary.stages] == [10, 70, 90, 110, 130]
    assert (summary.stages[-1].rows, summary.steps) == (90, 120)


@pytest.mark.parametrize("recipe", ["baseline", "cl-log", "cl-logit"])
def test_recipe_without_curriculum_has_one_stage(table, recipe):
    assert summarize_stages(table, recipe=recipe) == [("d", 90, 120)]


def test_curricula_can_be_disabled_independently(table):
    stages_without_label_curriculum = summarize_stages(
        table, recipe="paper", settings={"curriculum.labels": False}
    )
    assert stages_without_label_curriculum == [("l", 80, 80), ("d", 20, 20), ("d", 20, 20)]
    stages_without_description_curriculum = summarize_stages(
        table, recipe="paper", settings={"curriculum": {"descriptions": False}}
    )
    assert stages_without_description_curriculum == [
        ("l", 10, 10),
        ("l", 50, 50),
        ("l", 20, 20),
        ("d", 40, 40),
    ]


def test_base_preset_trains_five_epochs(table):
    assert medkco.plan(table, "cfp", preset="base").steps == 14  # 5 x 130 pairs / 48.


def test_uses_only_captions_without_modality(table):
    assert summarize_stages(table, None, recipe="paper") == [("d", 20, 60), ("d", 20, 60)]
    with pytest.raises(InputError, match="--modality"):
        medkco.plan(table.drop(columns="caption"))


def test_rejects_unknown_label_with_count_and_suggestion(table):
    table.loc[:2, "labels"] = "glaucomma"
    with pytest.raises(InputError, match=r"'glaucomma' \(3 rows; nearest known label: 'glaucoma'"):
        medkco.plan(table, "cfp")


def test_hold_out_is_optional_and_matches_labels_and_captions(table):
    table.loc[0, "labels"] = "Pathological_Myopia"
    table.loc[1, "image"] = table.loc[0, "image"]
    assert medkco.plan(table, "cfp").left_out == {}
    assert medkco.plan(table, "cfp", hold_out=["myopia"]).left_out == {"a held-out label": 12}
    assert medkco.plan(table, "cfp", hold_out=["glaucoma"]).rows == 70


def test_precedence_is_option_then_set_then_config_file(cli, manifest, tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 1\nsteps: 7\noptimizer:\n  learning_rate: 1e-3\n")
    settings = cli(
        *(
            "plan",
            manifest,
            "--modality",
            "cfp",
            "--preset",
            "small",
            "--config",
            tmp_path / "config.yaml",
        ),
        *("--set", "seed=2", "--set", "steps=8", "--steps", 9, "--json"),
    ).json()["settings"]
    assert (settings["seed"], settings["steps"]) == (2, 9)
    assert settings["optimizer"]["learning_rate"] == 1e-3
    assert settings["model"]["image_size"] == 128


def test_base_preset_matches_paper(table):
    settings = medkco.plan(
        table[["image", "caption"]], "cxr", preset="base", framework="filip"
    ).settings
    assert (settings["model"]["image_size"], settings["model"]["embedding_size"]) == (224, 256)
    assert (settings["optimizer"]["batch_size"], settings["optimizer"]["learning_rate"]) == (
        128,
        5e-5,
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--set", "optimizer.learning_rte=1"], "Did you mean 'optimizer.learning_rate'"),
        (["--set", "batch_size=8"], "Did you mean 'optimizer.batch_size'"),
        (["--set", "loss.alpha=linaer"], "loss.alpha"),
        (["--set", "steps"], "KEY=VALUE"),
        (["--set", "model=resnet"], "model"),
        (["--steps", "0"], "steps"),
        (["--recipe", "papre"], "Choose from: default, paper"),
        (["--hold-out", "catarct"], "Did you mean 'cataract'"),
        (["--config", "missing.yaml"], "missing.yaml"),
    ],
)
def test_rejects_invalid_options(cli, manifest, options, expected_message):
    result = cli("plan", manifest, "--modality", "cfp", *options)
    assert result.status == 2
    assert expected_message in result.err


def test_curriculum_order_reverses_or_randomizes_stages(table):
    def build_label_stages(order):
        pairs = Pairs.from_rows(
            select_pretraining_samples(medkco.read_manifest(table), HoldOut(pack, ())).rows
        )
        settings = resolve_settings({"recipe": "paper", "curriculum.order": order}, pack)
        return [set(stage.indices) for stage in build_plan(pairs, pack, settings).stages[:3]]

    pack = medkco.load_pack("cfp")
    forward_stages, random_stages = build_label_stages("forward"), build_label_stages("random")
    assert build_label_stages("reversed") == forward_stages[::-1]
    assert [len(stage) for stage in random_stages] == [10, 50, 20]
    assert all(stage - forward_stages[1] and stage & forward_stages[1] for stage in random_stages)


def test_sampling_weight_depends_on_rarest_label_at_both_levels():
    labels = ["normal"] * 8 + ["normal;drusen", ""]
    table = pd.DataFrame({"image": list("abcdefghij"), "labels": labels, "caption": "text"})
    weights = compute_sampling_weights(Pairs.from_rows(medkco.read_manifest(table)), balance=0.5)
    label_weights = [9 / 11] * 8 + [27 / 11]  # 9 ** -0.5 and 1 ** -0.5, with a mean of 1.
    assert weights.tolist() == pytest.approx([*label_weights, *label_weights, 1])


@pytest.mark.parametrize(("modality", "expected_factor"), [("cfp", 0.2), (None, 1)])
def test_text_learning_rate_is_reduced_only_with_pack_labels(
    synthetic_manifest, modality, expected_factor
):
    optimizer = medkco.plan(synthetic_manifest, modality).settings["optimizer"]
    assert optimizer["text_rate_factor"] == expected_factor
