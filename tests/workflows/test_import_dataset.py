"""Tests of the importers, on minimal synthetic data sets that include each layout's edge cases."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from medkco.data.importers import chest_labels, fundus, oct
from medkco.data.importers.catalog import IMPORTERS
from medkco.data.importers.dataset_directory import DatasetDirectory
from medkco.data.samples.labels import LABEL_COLUMNS, count_labels
from medkco.errors import InputError
from medkco.knowledge.loading import load_pack
from medkco.workflows.import_dataset import import_dataset

CHEXPERT_HEADERS = ",".join(sorted(chest_labels.CHEXPERT_LABELS))


def format_finding_states(**states):
    names = (name.replace(" ", "_") for name in CHEXPERT_HEADERS.split(","))
    return ",".join(str(float(states[name])) if name in states else "" for name in names)


@pytest.fixture
def import_files(tmp_path):
    """A function that writes a data set into a nested directory and imports it.

    It returns one tuple per manifest row: the relative image path and the values of `columns`.
    """

    def write_and_import_files(layout, columns, tables, image_paths=()):
        root = tmp_path / "dataset" / "extracted"
        for relative_path, content in {**dict.fromkeys(image_paths, ""), **tables}.items():
            (root / relative_path).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict):
                pd.DataFrame(content).to_excel(root / relative_path, index=False)
            else:
                encode_file_content = gzip.compress if relative_path.endswith(".gz") else bytes
                (root / relative_path).write_bytes(encode_file_content(content.encode()))
        rows = import_dataset(layout, root.parent, tmp_path / "out" / "manifest.csv")
        assert set(rows["source"]) == {layout}
        assert all(Path(image_path).is_file() for image_path in rows["image"])
        rows["image"] = rows["image"].str.removeprefix(f"{root}/")
        return list(rows[["image", *columns]].itertuples(index=False, name=None))

    return write_and_import_files


def test_imports_chexpert_without_test_patients_in_train_split(import_files):
    def format_csv(*rows):
        lines = [f"CheXpert-v1.0/{image_paths[index]},{states}" for index, states in rows]
        return "\n".join([f"Path,{CHEXPERT_HEADERS}", *lines])

    image_paths = [
        "train/patient00001/study1/view1_frontal.jpg",
        "train/patient00002/study1/view1_frontal.jpg",
        "train/patient00002/study2/view1_frontal.jpg",
        "valid/patient64541/study1/view1_frontal.jpg",
    ]
    tables = {
        "train.csv": format_csv(
            (0, format_finding_states(Edema=1, Fracture=0, Pneumonia=-1)),
            (1, format_finding_states(Edema=1)),
            (2, format_finding_states(Edema=0)),
        ),
        "valid.csv": format_csv((3, format_finding_states(No_Finding=1))),
        "chexpert_5x200.csv": format_csv((1, format_finding_states(Edema=1))),
    }
    assert import_files("chexpert", [*LABEL_COLUMNS, "patient", "split"], tables, image_paths) == [
        (image_paths[0], "edema", "fracture", "pneumonia", "patient00001", "train"),
        (image_paths[3], "normal", "", "", "patient64541", "val"),
        (image_paths[1], "edema", "", "", "patient00002", "test"),
    ]


def test_imports_mimic_cxr(import_files):
    image_paths = [
        "files/p10/p1001/s51/a.jpg",
        "files/p10/p1001/s51/b.jpg",
        "files/p11/p1102/s52/c.jpg",
    ]
    tables = {
        "mimic-cxr-2.0.0-split.csv.gz": "dicom_id,study_id,subject_id,split\n"
        "a,51,1001,validate\nb,51,1001,validate\nc,52,1102,test\nd,53,1102,test\n",
        "mimic-cxr-2.0.0-chexpert.csv": f"subject_id,study_id,{CHEXPERT_HEADERS}\n"
        f"1102,52,{format_finding_states(No_Finding=1)}\n1001,51,{format_finding_states(Edema=1)}\n",
        "mimic-cxr-2.0.0-metadata.csv": "dicom_id,ViewPosition\nb,LL\na,PA\nc,\n",
        "files/p10/p1001/s51.txt": "FINAL REPORT\n HISTORY: Cough.\n\n FINDINGS: Mild\n edema.\n",
    }
    assert import_files(
        "mimic-cxr", ["labels", "caption", "patient", "split", "view"], tables, image_paths
    ) == [
        (image_paths[0], "edema", "Mild edema.", "1001", "val", "PA"),
        (image_paths[1], "edema", "Mild edema.", "1001", "val", "LL"),
        (image_paths[2], "normal", "", "1102", "test", ""),
    ]


@pytest.mark.parametrize(
    "split_list", [{"test_list.txt": "2_000.png\r\n"}, {"train_val_list.txt": "1_000.png"}]
)
def test_imports_nih_cxr14_with_either_split_list(import_files, split_list):
    image_paths = ["images_001/images/1_000.png", "images_002/images/2_000.png"]
    table = "Image Index,Finding Labels,Patient ID,View Position,OriginalImage[Width,Height]\n"
    table += "1_000.png,Effusion|Pleural_Thickening,1,PA,9,9\n2_000.png,No Finding,2,AP,9,9\n"
    tables = {"Data_Entry_2017.csv": table, **split_list}
    assert import_files("nih-cxr14", ["labels", "patient", "split"], tables, image_paths) == [
        (image_paths[0], "pleural effusion;pleural thickening", "1", "train"),
        (image_paths[1], "normal", "2", "test"),
    ]


def test_imports_open_i_xml_reports(import_files):
    report = """<eCitation><uId id="CXR7"/><Abstract>
        <AbstractText Label="INDICATION">Cough</AbstractText><AbstractText Label="FINDINGS"/>
        <AbstractText Label="IMPRESSION">Normal chest XXXX.</AbstractText></Abstract>
        <parentImage id="CXR7_IM-1"/><parentImage id="CXR7_IM-2"/></eCitation>"""
    image_paths = ["CXR7_IM-1.png", "CXR7_IM-2.png"]
    tables = {"reports/7.xml": report, "reports/8.xml": '<eCitation><uId id="CXR8"/></eCitation>'}
    assert import_files("open-i", ["caption", "patient"], tables, image_paths) == [
        (image_path, "Normal chest.", "7") for image_path in image_paths
    ]


def test_imports_open_i_kaggle_tables(import_files):
    tables = {
        "indiana_reports.csv": "uid,findings,impression\n2,,\n1,Clear lungs.,Normal.\n",
        "indiana_projections.csv": "uid,filename,projection\n1,1.dcm.png,Frontal\n2,2.png,\n",
    }
    image_path = "images/images_normalized/1.dcm.png"
    assert import_files("open-i", ["caption", "view"], tables, [image_path]) == [
        (image_path, "Clear lungs. Normal.", "Frontal")
    ]


def test_imports_rsna_pneumonia(import_files):
    image_paths = [f"stage_2_train_images/{name}.dcm" for name in "abc"]
    tables = {
        "stage_2_train_labels.csv": "patientId,x,Target\na,5,1\na,9,1\nb,,0\nc,,0\n",
        "stage_2_detailed_class_info.csv": "patientId,class\n"
        "c,No Lung Opacity / Not Normal\na,Lung Opacity\na,Lung Opacity\nb,Normal\n",
    }
    assert import_files("rsna-pneumonia", ["labels"], tables, image_paths) == [
        (image_paths[0], "pneumonia;lung opacity"),
        (image_paths[1], "no lung opacity;normal"),
        (image_paths[2], "no lung opacity;abnormal without lung opacity"),
    ]


def test_imports_rsna_png_images_without_class_table(import_files):
    tables = {"stage2_train_metadata.csv": "patientId,Target\na,0\n"}
    image_paths = ["Masks/a.png", "Training/Images/a.png"]
    assert import_files("rsna-pneumonia", ["labels", "patient"], tables, image_paths) == [
        (image_paths[1], "no lung opacity", "")
    ]


def test_rsna_patients_are_those_of_nih(tmp_path):
    (tmp_path / "stage_2_train_labels.csv").write_text("patientId,Target\na,0\nb,1\nc,0\n")
    names = {"a": "00000120_003.png", "b": "00000009_000.png", "c": "00000120_004.png"}
    mapping = [{"subset_img_id": key, "img_id": name} for key, name in names.items()]
    (tmp_path / "pneumonia-challenge-dataset-mappings_2018.json").write_text(json.dumps(mapping))
    rows = chest_labels.import_rsna_pneumonia(DatasetDirectory(tmp_path))
    assert rows["patient"].tolist() == ["120", "9", "120"]
    assert set(rows["source"]) == {"nih-cxr14"}


def test_imports_siim_acr(import_files):
    image_paths = [f"dicom-images-train/1.1/1.2/1.2.{image_id}.dcm" for image_id in (10, 2, 3)]
    table = "ImageId, EncodedPixels\n1.2.10, 5 1\n1.2.10, 9 4\n1.2.2, -1\n1.2.3,-1\n"
    assert import_files("siim-acr", ["labels"], {"train-rle.csv": table}, image_paths) == [
        (image_paths[0], "pneumothorax"),
        (image_paths[1], "no pneumothorax"),
        (image_paths[2], "no pneumothorax"),
    ]


def test_imports_covidx(import_files):
    image_paths = ["train/a.png", "test/b.JPG", "test/c(1).jpeg"]
    tables = {
        "train_split_v3.txt": "p1 a.png normal rnsa\n",
        "test_split_v3.txt": "2 b.JPG pneumonia\n\nCOVID 3 c(1).jpeg COVID-19 sirm\n",
    }
    assert import_files("covidx", ["labels", "patient", "split"], tables, image_paths) == [
        (image_paths[0], "normal", "p1", "train"),
        (image_paths[1], "pneumonia", "2", "test"),
        (image_paths[2], "COVID-19", "COVID 3", "test"),
    ]


ODIR_ANNOTATIONS = {
    "ID": [4, 5],
    "Left-Fundus": ["4_left.jpg", "5_left.jpg"],
    "Right-Fundus": ["4_right.jpg", "5_right.jpg"],
    "Left-Diagnostic Keywords": ["lens dust\N{FULLWIDTH COMMA}normal fundus", "low image quality"],
    "Right-Diagnostic Keywords": ["drusen,suspected glaucoma", "pathological myopia"],
    "G": [1, 0],
}


def test_imports_odir_5k(import_files):
    image_paths = ["train/4_left.jpg", "train/4_right.jpg", "train/5_left.jpg", "train/5_right.jpg"]
    tables = {"ODIR-5K_Training_Annotations(Updated)_V2.xlsx": ODIR_ANNOTATIONS}
    assert import_files("odir-5k", ["labels", "uncertain", "patient"], tables, image_paths) == [
        (image_paths[0], "normal", "", "4"),
        (image_paths[1], "drusen", "glaucoma", "4"),
        (image_paths[3], "pathologic myopia", "", "5"),
    ]


def test_imports_odir_kaggle_table_with_duplicate_rows_and_missing_images(import_files):
    table = (
        pd.DataFrame(ODIR_ANNOTATIONS)
        .iloc[[0, 1, 1]]
        .assign(filename=["4_right.jpg", "5_right.jpg", "5_left.jpg"])
    )
    image_paths = ["preprocessed_images/4_right.jpg", "preprocessed_images/5_right.jpg"]
    assert import_files("odir-5k", ["labels"], {"full_df.csv": table.to_csv()}, image_paths) == [
        (image_paths[0], "drusen"),
        (image_paths[1], "pathologic myopia"),
    ]


def test_imports_rfmid(import_files):
    header = "ID,Disease_Risk,MH,MHL,OTHER\n"
    image_paths = [f"1. Original Images/{name} Set/1.png" for name in ("a. Training", "c. Testing")]
    tables = {
        "2. Groundtruths/a. RFMiD_Training_Labels.csv": header + "1,1,1,1,0\n",
        "2. Groundtruths/c. RFMiD_Testing_Labels.csv": header + "1,0,0,0,0\n",
    }
    assert import_files("rfmid", ["labels", "split"], tables, image_paths) == [
        (image_paths[0], "media haze;macular hole", "train"),
        (image_paths[1], "normal", "test"),
    ]


def test_imports_refuge(import_files):
    image_paths = [
        "Glaucoma/g0001.jpg",
        "Non-Glaucoma/n0001.jpg",
        "val/V0001.jpg",
        "Test400/T0001.jpg",
    ]
    tables = {
        "Disc_Cup_Masks/g0001.bmp": "",
        "Annotation/Disc_Cup_Fovea_Illustration/Glaucoma/g0001.jpg": "outline",
        "GT/illustrations/V0001.jpg": "outline",
        "GT/T0001.jpg": "outline",
        "Fovea_locations.xlsx": {"ImgName": ["V0001.jpg"], "Glaucoma Label": [0]},
        "Glaucoma_label_and_Fovea_location.xlsx": {
            "ImgName": ["T0001.jpg"],
            "Label(Glaucoma=1)": [1],
        },
    }
    assert import_files("refuge", ["labels", "split"], tables, image_paths) == [
        (image_paths[0], "glaucoma", "train"),
        (image_paths[1], "no glaucoma", "train"),
        (image_paths[2], "no glaucoma", "val"),
        (image_paths[3], "glaucoma", "test"),
    ]


def test_imports_fives(import_files):
    image_paths = ["test/Original/1_D.png", "train/Original/1_N.png"]
    ignored_files = ["train/Ground truth/1_N.png", "train/Original/Thumbs.db"]
    assert import_files("fives", ["labels", "split"], {}, image_paths + ignored_files) == [
        (image_paths[0], "diabetic retinopathy", "test"),
        (image_paths[1], "normal", "train"),
    ]


def test_imports_octdl(import_files):
    tables = {"OCTDL_labels.csv": "file_name,disease,patient_id\nno_65_2,NO,65\n"}
    image_path = "OCTDL/NO/no_65_2.jpg"
    assert import_files("octdl", ["labels", "patient"], tables, [image_path]) == [
        (image_path, "normal", "65")
    ]


def test_imports_octid(import_files):
    image_paths = ["Age-related/AMRD1.jpeg", "Macular HOLE/MH12.jpeg"]
    assert import_files("octid", ["labels"], {}, image_paths) == [
        (image_paths[0], "age-related macular degeneration"),
        (image_paths[1], "macular hole"),
    ]


def test_imports_kermany(import_files):
    image_paths = ["OCT2017/train/DME/DME-15-1.jpeg", "OCT2017/val/NORMAL/NORMAL-9-3.jpeg"]
    ignored_files = [
        f"__MACOSX/{image_paths[0]}",
        f"oct2017/{image_paths[0]}",
        "chest_xray/val/N/NORMAL-1-1.jpeg",
    ]
    assert import_files(
        "kermany", ["labels", "patient", "split"], {}, image_paths + ignored_files
    ) == [
        (image_paths[0], "diabetic macular edema", "15", "train"),
        (image_paths[1], "normal", "9", "val"),
    ]


@pytest.mark.parametrize(
    ("modality", "module"), [("cfp", fundus), ("oct", oct), ("cxr", chest_labels)]
)
def test_builtin_packs_contain_all_importer_labels(modality, module):
    label_mappings = [
        value for name, value in vars(module).items() if name.isupper() and type(value) is dict
    ]
    labels = {label for mapping in label_mappings for label in mapping.values()}
    assert "normal" in labels
    assert [label for label in labels if not load_pack(modality).find(label)] == []


@pytest.mark.parametrize(
    ("layout", "modality"), [("odir-5k", "cfp"), ("nih-cxr14", "cxr"), ("octdl", "oct")]
)
def test_imports_real_metadata(shared_data, tmp_path, layout, modality):
    rows = import_dataset(layout, shared_data / "raw-samples", tmp_path / "manifest.csv")
    assert len(rows) == 30
    assert all(map(load_pack(modality).find, count_labels(rows, LABEL_COLUMNS)))


@pytest.mark.parametrize("layout", IMPORTERS)
def test_error_reports_directory_without_dataset(cli, tmp_path, layout):
    result = cli("import", layout, tmp_path, "--out", tmp_path / "manifest.csv")
    assert (result.status, str(tmp_path) in result.err) == (2, True)
    assert layout in cli("import", "--help").out


def test_preserves_rows_of_missing_images(cli, tmp_path):
    (tmp_path / "train-rle.csv").write_text("ImageId,EncodedPixels\n1.2,-1\n")
    result = cli("import", "SIIM", tmp_path, "--out", tmp_path / "manifest.csv")
    assert "1 of the 1 images are not under" in result.err
    assert pd.read_csv(tmp_path / "manifest.csv")["image"].tolist() == [
        "dicom-images-train/1.2.dcm"
    ]


@pytest.mark.parametrize(
    ("layout", "tables", "message"),
    [
        ("oct", {"a": ""}, "not one of the layouts"),
        ("octdl", {"OCTDL_labels.csv": "file_name\na\n"}, "lacks the columns disease, patient_id"),
        ("covidx", {"test.txt": "1 a.png normal\n2 b.png flu\n"}, "test.txt, row 2: 'flu' is not"),
        ("covidx", {"test_COVIDx8A.txt": "", "test_COVIDx9A.txt": ""}, "more than one"),
        ("siim-acr", {"train-rle.csv": "ImageId,EncodedPixels\n,px\n"}, "row 2: the 'ImageId'"),
        ("refuge", {"a/g0001.jpg": "1", "b/g0001.jpg": "2"}, "different files for one image"),
        ("open-i", {"1.xml": "<a>"}, "1.xml is not valid XML"),
        ("open-i", {"1.xml": "<a/>"}, "No image .* has a label or a report"),
    ],
)
def test_rejects_invalid_dataset(import_files, layout, tables, message):
    with pytest.raises(InputError, match=message):
        import_files(layout, [], tables)
