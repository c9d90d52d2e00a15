"""Studies, a second model, loaded models and the output files of `evaluate`."""

import json
import shutil
import stat
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from sklearn.metrics import roc_auc_score

import medkco
from medkco.data.samples.table import SampleTable
from medkco.knowledge.pack import Pack
from medkco.runs.directory import RunDirectory


@pytest.fixture(scope="module")
def model(tiny_runs):
    return medkco.load(tiny_runs("clip"))


@pytest.fixture
def rows(synthetic_manifest):
    return medkco.read_manifest(synthetic_manifest)[["image", "labels", "caption", "split"]]


@pytest.fixture
def test_rows(rows):
    return rows[rows["split"] == "test"].reset_index(drop=True)


@pytest.fixture
def study_rows(rows):
    """Two images of one class per study, which are not adjacent."""
    pair_indices = rows.groupby(["split", "labels"]).cumcount() // 2
    return rows.assign(study=rows["split"] + rows["labels"] + pair_indices.astype(str))


def test_study_probability_is_the_mean_over_its_images(model, study_rows):
    # Only one image of the first test study has a label.
    study_rows.loc[study_rows.index[study_rows["split"] == "test"][0], "labels"] = ""
    evaluation = medkco.evaluate(model, study_rows, per="study")
    rows, classes = study_rows[study_rows["split"] == "test"], evaluation.predictions.classes
    image_probabilities = pd.DataFrame(model.classify(rows["image"], classes), rows["study"])
    probabilities = image_probabilities.groupby("study").mean().loc[evaluation.rows["study"]]
    assert (evaluation.studies, evaluation.images, evaluation.patients) == (12, 24, 12)
    assert evaluation.predictions.probabilities == pytest.approx(probabilities.to_numpy(), abs=1e-5)
    labels = rows.groupby("study")["labels"].max()
    for metrics, table in [
        (evaluation.metrics, probabilities),
        (evaluation.image_metrics, image_probabilities),
    ]:
        targets = labels[table.index].to_numpy()[:, None] == classes
        assert metrics["macro_auc"].value == pytest.approx(roc_auc_score(targets, table), abs=0.01)


def test_retrieval_and_probe_pool_embeddings_per_study(model, study_rows, tmp_path):
    study_rows["caption"] = "drusen " + study_rows["study"]
    options = {"per": "study", "predictions": tmp_path / "ranks.csv"}
    medkco.evaluate(model, study_rows, task="retrieval", **options)
    table = pd.read_csv(tmp_path / "ranks.csv")
    rows = study_rows[study_rows["split"] == "test"]
    embeddings = pd.DataFrame(model.embed_images(rows["image"]), rows["study"])
    embeddings = embeddings.groupby("study").mean().loc[table["study"]].to_numpy()
    embeddings = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    scores = model.embed_texts(table["caption"]) @ embeddings.T
    expected_ranks = (scores >= scores.diagonal()[:, None]).sum(axis=1)
    assert table["text_to_image_rank"].tolist() == expected_ranks.tolist()
    assert "image" not in table

    probe = medkco.evaluate(model, study_rows, task="probe", per="study", shots=2, trials=2)
    assert probe.predictions.probabilities.shape == (12, 6)
    assert probe.metrics["macro_auc"].value > 0.7


def test_rejects_groups_that_divide_a_study(model, study_rows):
    rows = study_rows.assign(view=study_rows.groupby("study").cumcount())
    with pytest.raises(medkco.InputError, match="--by view cannot be combined with --per study"):
        medkco.evaluate(model, rows, per="study", by=["view"])


def test_versus_scores_the_rows_that_neither_model_trained_on(
    cli, tiny_run, frozen_run, test_rows, tmp_path
):
    other_model = shutil.copytree(frozen_run / "model", tmp_path / "other")
    trained_samples = SampleTable.from_rows(medkco.read_manifest(test_rows[:3])).with_scan()
    RunDirectory(other_model).write_training_identities(trained_samples, None)
    test_rows.assign(predicted="by a reader").to_csv(tmp_path / "test.csv", index=False)
    table_path, page_path = tmp_path / "predictions.csv", tmp_path / "review.html"
    command = ["evaluate", tiny_run, tmp_path / "test.csv", "--versus", other_model]
    output = cli(*command, "--predictions", table_path, "--report", page_path, "--json").json()

    table = pd.read_csv(table_path)
    assert (output["left_out"]["leaked"], output["leaks_checked"]) == (3, True)
    assert table["image"].tolist() == test_rows["image"][3:].tolist()
    assert set(table["predicted_manifest"]) == {"by a reader"}
    assert table["correct"].equals(table["predicted"] == table["labels"])
    targets = table.filter(regex="^target_")
    auc, other_auc = (
        roc_auc_score(targets, table.filter(regex=f"^{prefix}probability_"))
        for prefix in ("", "versus_")
    )
    difference = output["difference"]["metrics"]["macro_auc"]
    assert output["versus"]["metrics"]["macro_auc"]["value"] == pytest.approx(other_auc)
    assert difference["low"] < difference["value"] < difference["high"]
    assert difference["value"] == pytest.approx(auc - other_auc)

    page = BeautifulSoup(page_path.read_text(encoding="utf-8"), "html.parser")
    assert "patient images" in page.select_one(".notice").text
    assert len(page.select(".error img")) == 2 * (~table["correct"]).sum() > 0
    assert f"{auc - other_auc:+.3f}" in page.select_one("#versus").text
    assert all(element["src"].startswith("data:") for element in page.select("[src]"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in (page_path, table_path)} == {0o600}
    assert "already exists" in cli(*command, "--report", page_path).err


def test_versus_rejects_models_with_different_patient_headers(tiny_run, test_rows, tmp_path):
    other_model = shutil.copytree(tiny_run / "model", tmp_path / "other")
    RunDirectory(other_model).write_training_identities(None, None, {"patient": "person"})
    rows = test_rows.assign(patient=range(24), person=range(100, 124))
    with pytest.raises(medkco.InputError, match="--column patient=HEADER"):
        medkco.evaluate(tiny_run, rows, versus=other_model)


def test_loaded_and_adapted_models_keep_their_leak_checks(model, rows, test_rows, tmp_path):
    labels = test_rows["labels"].unique()
    adapted = medkco.adapt(model, rows[:50], labels, out=tmp_path / "adapted").model
    leaky_rows = pd.concat([test_rows, rows[:5].assign(split="test")])
    for argument in (model, adapted):
        evaluation = medkco.evaluate(argument, leaky_rows, labels=np.array(labels))
        assert (evaluation.left_out["leaked"], evaluation.leaks_checked) == (5, True)
    assert not medkco.evaluate(replace(model, source=None), test_rows).leaks_checked


def test_records_the_prompts_that_modality_supplies(model, test_rows, tmp_path):
    pack_path = tmp_path / "pack.yaml"
    pack_path.write_text("extends: cfp\ntemplates: ['a retina with {}']\n")
    evaluation = medkco.evaluate(replace(model, pack=Pack()), test_rows, modality=pack_path)
    assert evaluation.prompts.keys() == set(test_rows["labels"])
    assert evaluation.prompts["glaucoma"][0] == "a retina with glaucoma"


def test_states_that_targets_are_rule_derived(cli, tiny_run, test_rows, tmp_path):
    test_rows.assign(label_origin=["rules", "", ""] * 8).to_csv(tmp_path / "a.csv", index=False)
    output = cli("evaluate", tiny_run, tmp_path / "a.csv").out
    assert "The targets of 8 of 24 images are rule-derived" in output


def test_writes_outputs_for_in_memory_images(model, test_rows, tmp_path):
    rows = test_rows.assign(image=[Image.open(path) for path in test_rows["image"]])
    rows["labels"] = np.roll(rows["labels"], 1)
    medkco.evaluate(model, rows, report=tmp_path / "a.html", predictions=tmp_path / "a.jsonl")
    assert "data:image/jpeg" in (tmp_path / "a.html").read_text(encoding="utf-8")
    records = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    assert [record["labels"] for record in records] == rows["labels"].tolist()
