"""`medkco label`: which rows it changes, and the table that it writes."""

import json

import pandas as pd
import pytest

import medkco
from medkco.cli.app import main
from medkco.knowledge.holdout import HoldOut
from medkco.settings.pretraining import DataSettings
from medkco.workflows.configuration import select_training_samples

LABEL_COLUMNS = ["labels", "negative", "uncertain", "label_origin"]


def test_command_labels_only_rows_without_labels(tmp_path, capsys):
    (tmp_path / "in.csv").write_text(
        "image,Report,Label,site\n"
        "a.png,Cardiomegaly. No effusion. Possible edema.,,north\n"
        "b.png,No pneumonia. Small nodule.,pneumonia,north\n"
        "b.png,Hernia.,,north\n"
        "c.png,,,north\n"
        "d.png,Scoliosis.,,north\n"
        "e.png,Kein Pneumothorax.,,north\n"
        "f.png,Mass.,,south\n"
    )
    output_path = tmp_path / "labeled" / "out.csv"
    arguments = ["--column", "caption=Report", "--where", "site == north", "--evidence", "--json"]

    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "label",
                str(tmp_path / "in.csv"),
                "--modality=cxr",
                f"--out={output_path}",
                *arguments,
            ]
        )

    rows = medkco.read_manifest(output_path)
    assert rows[LABEL_COLUMNS].to_numpy().tolist() == [
        ["cardiomegaly", "pleural effusion", "edema", "rules"],
        ["pneumonia", "", "", ""],
        ["", "", "", ""],
        ["", "", "", ""],
        ["", "", "", "rules"],
        ["", "", "", ""],
    ]
    assert rows["image"][0] == str(tmp_path.resolve() / "a.png")
    assert "pleural effusion (negative): No effusion." in rows["label_evidence"][0]
    output = capsys.readouterr()
    assert json.loads(output.out)["rule_derived"] == 2
    assert "1 captions are not in English" in output.err


def test_finding_columns_are_kept(tmp_path):
    table = pd.DataFrame(
        {"image": ["a", "b"], "caption": "Hernia.", "Edema": ["1", ""], "Fracture": ["0", ""]}
    )

    medkco.label_reports(table, "cxr", tmp_path / "out.csv")

    rows = medkco.read_manifest(tmp_path / "out.csv")
    assert rows[LABEL_COLUMNS].to_numpy().tolist() == [
        ["Edema", "Fracture", "", ""],
        ["hernia", "", "", "rules"],
    ]


def test_disabled_label_column_is_renamed_in_a_table_without_images(tmp_path):
    table = pd.DataFrame({"caption": ["Drusen."], "labels": ["glaucoma"]})

    rows = medkco.label_reports(table, "oct", tmp_path / "out.csv", columns={"labels": ""})

    assert rows["labels"].tolist() == ["drusen"]
    written = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert (written["labels"], written["labels (original)"]) == ("drusen", "glaucoma")


def test_labeling_twice_changes_nothing(tmp_path):
    table = pd.DataFrame({"image": ["a", "b"], "caption": ["Edema.", "Scoliosis."]})
    medkco.label_reports(table, "cxr", tmp_path / "first.csv", evidence=True)

    medkco.label_reports(tmp_path / "first.csv", "cxr", tmp_path / "second.csv", evidence=True)

    assert (tmp_path / "second.csv").read_text() == (tmp_path / "first.csv").read_text()


@pytest.mark.parametrize(("validation_label", "expected_label"), [("", "mass"), ("edema", "")])
def test_training_derives_labels_before_the_hold_out(validation_label, expected_label):
    table = pd.DataFrame(
        [
            ("Small effusion. No edema.", "", "train"),
            ("Heart size is normal.", "", "train"),
            ("No edema or mass.", "", "train"),
            ("Heart size is mildly enlarged.", "", "train"),
            ("Hernia.", "nodule", "train"),
            ("Mass.", "", "val"),
            ("Scoliosis.", validation_label, "val"),
            ("Mass.", "", "test"),
        ],
        columns=["caption", "labels", "split"],
    )
    rows = medkco.read_manifest(table.assign(image=list("abcdefgh")))
    hold_out = HoldOut(medkco.load_pack("cxr"), ["cardiomegaly"])

    samples = select_training_samples(rows, hold_out, DataSettings(label_captions=True))

    expected = ["pleural effusion", "", "", "nodule", expected_label, validation_label, ""]
    assert samples.rows["labels"].tolist() == expected
    assert samples.rows["negative"].tolist() == ["", "", "edema", "", "", "", ""]


@pytest.mark.parametrize(
    ("columns", "modality", "message"),
    [
        ({"report": ["Edema."]}, "cxr", "--column caption=HEADER"),
        ({"caption": ["未见胸腔积液"]}, "cxr", "not in English"),
        ({"caption": ["Edema."]}, None, "has no labels"),
    ],
)
def test_invalid_input_is_rejected(columns, modality, message):
    with pytest.raises(medkco.InputError, match=message):
        medkco.label_reports(pd.DataFrame({"image": ["a"], **columns}), modality)
