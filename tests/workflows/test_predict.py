import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import medkco

LABELS = ["cataract", "=something else"]
LABEL_OPTIONS = [f"--label={label}" for label in LABELS]


@pytest.fixture
def image_paths(synthetic_manifest, tmp_path):
    """Two images named eye.jpg, in different directories."""
    paths = [tmp_path / "input" / laterality / "eye.jpg" for laterality in ("left", "right")]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        shutil.copy(synthetic_manifest.parent / f"images/synthetic-000{5 * index}.jpg", path)
    return paths


def test_softmax_option_prints_class_probabilities(cli, each_tiny_run, image_paths, tmp_path):
    output = cli(
        "predict", each_tiny_run, tmp_path / "input", *LABEL_OPTIONS, "--softmax", "--json"
    ).json()
    predictions = pd.DataFrame(output["predictions"])
    expected = medkco.load(each_tiny_run).classify(image_paths, LABELS)
    assert predictions["image"].tolist() == list(map(str, image_paths))
    assert predictions["label"].tolist() == [LABELS[index] for index in expected.argmax(axis=1)]
    assert predictions["probabilities"].str["cataract"].tolist() == pytest.approx(expected[:, 0])


def test_prints_every_finding_above_one_half(cli, tiny_run, image_paths):
    predicted_labels = []
    for labels in (["cataract"], ["no cataract"], ["cataract", "glaucoma", "drusen"]):
        options = [f"--label={label}" for label in labels]
        (prediction,) = cli("predict", tiny_run, image_paths[0], *options, "--json").json()[
            "predictions"
        ]
        probabilities = prediction["probabilities"]
        assert prediction["findings"] == [label for label in labels if probabilities[label] > 0.5]
        predicted_labels.append(prediction["label"])
    assert predicted_labels[:2] in (["cataract", None], [None, "no cataract"])


def test_writes_table_and_one_contact_sheet_per_image(cli, each_tiny_run, image_paths, tmp_path):
    output_directory = tmp_path / "output"
    command = ["predict", each_tiny_run, *image_paths, *LABEL_OPTIONS]
    command += ["--heat-maps", output_directory]
    assert cli(*command, "--out", output_directory / "table.csv").status == 0
    table = pd.read_csv(output_directory / "table.csv", index_col="image")
    assert table.columns.tolist() == ["cataract", "'=something else"]
    expected = medkco.predict(each_tiny_run, image_paths, LABELS)
    assert table.to_numpy() == pytest.approx(expected.to_numpy())
    sheet_names = sorted(path.name for path in output_directory.glob("*.png"))
    assert sheet_names == ["1-eye.png", "2-eye.png"]
    assert Image.open(output_directory / "1-eye.png").width > 3 * 256
    assert "already exists" in cli(*command).err


def test_heat_maps_are_independent_and_do_not_modify_model(tiny_run, image_paths):
    model, image_path = medkco.load(tiny_run), image_paths[0]
    expected_table = medkco.predict(model, image_path, LABELS)
    maps = medkco.heat_maps(model, image_path, LABELS)
    assert maps[1].max() > 0
    single_map = medkco.heat_maps(model, image_path, LABELS[1:])
    assert single_map == pytest.approx(maps[1:], abs=float(maps[1].max()) / 100)
    assert medkco.predict(model, image_path, LABELS).equals(expected_table)


def test_softmax_heat_maps_of_two_classes_do_not_overlap(tiny_run, image_paths):
    maps = medkco.heat_maps(tiny_run, image_paths[0], LABELS, softmax=True)
    assert maps.min(axis=0).max() < 1e-5 < maps.max()


def test_reports_or_excludes_corrupt_image(cli, tiny_run, image_paths):
    corrupt_path, valid_path = image_paths
    corrupt_path.write_bytes(b"not an image")
    command = ["predict", tiny_run, *image_paths, *LABEL_OPTIONS]
    result = cli(*command)
    assert result.status == 2
    assert str(corrupt_path) in result.err
    result = cli(*command, "--drop-unreadable")
    assert str(corrupt_path) in result.err
    assert [line.split()[0] for line in result.out.splitlines()] == ["image", str(valid_path)]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--label=cataract", "--softmax"], "at least two labels"),
        ([], "No label was given"),
        (["--label=haemorrhages", "--label=Hemorrhages"], "are the same label"),
        (["--label=", "--label=normal"], "is empty"),
        ([*LABEL_OPTIONS, "--out=table.doc"], "must end in"),
        ([*LABEL_OPTIONS, "missing.png"], "1 of 3 images do not exist"),
    ],
)
def test_rejects_invalid_input(cli, tiny_run, image_paths, options, expected_message):
    result = cli("predict", tiny_run, *image_paths, *options)
    assert result.status == 2
    assert expected_message in result.err


def test_per_study_averages_the_images_of_each_study(tiny_run, synthetic_manifest):
    model = medkco.load(tiny_run)
    rows = medkco.read_manifest(synthetic_manifest)[["image"]][:4]
    rows = rows.assign(patient=["a", "b", "a", "a"], study=["left", "left", "left", "right"])
    per_image = medkco.predict(model, rows, LABELS).to_numpy()

    table = medkco.predict(model, rows, LABELS, per="study")

    assert table.index.tolist() == [("left", "a"), ("left", "b"), ("right", "a")]
    expected = [(per_image[0] + per_image[2]) / 2, per_image[1], per_image[3]]
    assert table.to_numpy() == pytest.approx(np.array(expected))
    assert table.attrs["prompts"].keys() >= {"cataract", "no cataract", "normal"}


def test_in_memory_images_give_the_results_of_their_files(tiny_run, image_paths, tmp_path):
    model, images = medkco.load(tiny_run), [medkco.read_image(path) for path in image_paths]
    table = medkco.predict(model, iter(images), np.array(LABELS), heat_maps=tmp_path / "maps")
    expected = medkco.predict(model, image_paths, LABELS)
    assert table.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-5)
    assert (tmp_path / "maps" / "2-image.png").exists()
