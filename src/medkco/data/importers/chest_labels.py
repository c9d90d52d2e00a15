"""Importers of chest X-ray data sets that have labels but no reports."""

import json
import re
from pathlib import Path

import pandas as pd

from medkco.data.importers.dataset_directory import (
    IMAGE_STEM_PATTERN,
    IMAGE_SUFFIX_PATTERN,
    DatasetDirectory,
    map_codes,
    open_metadata_table,
    remove_image_suffixes,
)
from medkco.data.samples.findings import read_findings
from medkco.data.tables.cells import add_error_source, check_rows, map_unique_values
from medkco.data.tables.text_files import open_text
from medkco.errors import InputError
from medkco.progress import print_notice

CHEXPERT_LABELS = {
    "No Finding": "normal",
    "Enlarged Cardiomediastinum": "enlarged cardiomediastinum",
    "Cardiomegaly": "cardiomegaly",
    "Lung Opacity": "lung opacity",
    "Lung Lesion": "lung lesion",
    "Edema": "edema",
    "Consolidation": "consolidation",
    "Pneumonia": "pneumonia",
    "Atelectasis": "atelectasis",
    "Pneumothorax": "pneumothorax",
    "Pleural Effusion": "pleural effusion",
    "Pleural Other": "other pleural abnormality",
    "Fracture": "fracture",
    "Support Devices": "support devices",
}
# The other NIH labels are only lowercased, with underscores replaced by spaces.
NIH_LABELS = {"no finding": "normal", "effusion": "pleural effusion"}
RSNA_TARGET_LABELS = {"1": "pneumonia", "0": "no lung opacity"}
RSNA_CLASS_LABELS = {
    "Lung Opacity": "lung opacity",
    "Normal": "normal",
    "No Lung Opacity / Not Normal": "abnormal without lung opacity",
}
_RSNA_MAPPING_NAME = "pneumonia-challenge-dataset-mappings_2018.json"
SIIM_LABELS = {True: "pneumothorax", False: "no pneumothorax"}
COVIDX_LABELS = {
    "normal": "normal",
    "pneumonia": "pneumonia",
    "COVID-19": "COVID-19",
    "positive": "COVID-19",
    "negative": "no COVID-19",
}


def import_chexpert(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert CheXpert to manifest rows, with CheXpert 5x200 as the test split.

    Args:
        dataset: The directory with the images and at least one of `train.csv`, `valid.csv` and
            `chexpert_5x200.csv`.

    Returns:
        The columns `image`, `labels`, `negative`, `uncertain`, `patient`, `study`, `view` and
        `split`.

    Raises:
        InputError: If there is no label table or a table is invalid.
    """
    table_paths = {
        "train": dataset.find_file("train.csv"),
        "val": dataset.find_file("valid.csv"),
        "test": dataset.find_file("chexpert_5x200.csv"),
    }
    if not any(table_paths.values()):
        dataset.require_file("train.csv")
    split_tables = [
        _read_chexpert_table(path).assign(split=split)
        for split, path in table_paths.items()
        if path
    ]
    rows = pd.concat(split_tables, ignore_index=True).fillna("")
    # CheXpert 5x200 was sampled from the training set, so exclude its patients from other splits.
    is_test = rows["split"] == "test"
    rows = rows[is_test | ~rows["patient"].isin(rows["patient"][is_test])]
    # Match only the end of each path: the root directory differs between the small and full sets.
    pattern = r"(?P<key>patient\d+/study\d+/[^/]+)"
    keys = rows["image"].str.extract(pattern)["key"]
    return rows.assign(image=dataset.resolve_image_paths(keys, pattern, rows["image"]))


def _read_chexpert_table(path: Path) -> pd.DataFrame:
    required_findings = [
        "Atelectasis",
        "Cardiomegaly",
        "Consolidation",
        "Edema",
        "Pleural Effusion",
    ]
    optional_columns = [*CHEXPERT_LABELS, "Frontal/Lateral"]
    with open_metadata_table(path, ["Path", *required_findings], optional_columns) as table:
        ids = table["Path"].str.extract(r"(?P<study>(?P<patient>patient\d+)/study\d+)/")
        check_rows(ids["study"].isna(), "the path is not of the form .../patient00001/study1/...")
        rows = read_findings(table.filter(CHEXPERT_LABELS).rename(columns=CHEXPERT_LABELS))
    return rows.join(ids).assign(image=table["Path"], view=table.get("Frontal/Lateral"))


def import_nih_cxr14(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert NIH ChestX-ray14 to manifest rows.

    Args:
        dataset: The directory with `Data_Entry_2017.csv` and the images.

    Returns:
        The columns `image`, `labels`, `patient` and `view`, and `split` if there is a split list.

    Raises:
        InputError: If the label table is missing or invalid.
    """
    labels_path = dataset.require_file("*Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv")
    required_columns = ["Image Index", "Finding Labels", "Patient ID", "View Position"]
    with open_metadata_table(labels_path, required_columns) as table:
        file_names = table["Image Index"]
        image_paths = dataset.resolve_image_paths(
            remove_image_suffixes(file_names), IMAGE_STEM_PATTERN, "images/" + file_names
        )
        rows = pd.DataFrame(
            {
                "image": image_paths,
                "labels": map_unique_values(table["Finding Labels"], _parse_nih_labels),
                "patient": table["Patient ID"],
                "view": table["View Position"],
            }
        )
    # The two lists are complementary, so either one determines every image's split.
    for list_name, listed_split, unlisted_split in [
        ("test_list.txt", "test", "train"),
        ("train_val_list.txt", "train", "test"),
    ]:
        if list_path := dataset.find_file(list_name):
            is_listed = file_names.isin(_read_nonempty_lines(list_path))
            return rows.assign(split=is_listed.map({True: listed_split, False: unlisted_split}))
    return rows


def _parse_nih_labels(cell: str) -> str:
    labels = cell.lower().replace("_", " ").split("|")
    return ";".join(NIH_LABELS.get(label, label) for label in labels)


def import_rsna_pneumonia(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert the RSNA Pneumonia Detection Challenge data to manifest rows.

    Args:
        dataset: The directory with the stage 2 training labels and images.

    Returns:
        The columns `image` and `labels`, plus `patient` and `source` if there is a mapping to NIH
        ChestX-ray14. The tables' `patientId` identifies an image, not a patient.

    Raises:
        InputError: If the label table is missing, or a table or the mapping is invalid.
    """
    labels_path = dataset.require_file("stage_2_train_labels.csv", "stage2_train_metadata.csv")
    with open_metadata_table(labels_path, ["patientId", "Target"]) as table:
        table = table.drop_duplicates("patientId")  # The table has one row per bounding box.
        image_ids, labels = table["patientId"], map_codes(table["Target"], RSNA_TARGET_LABELS)
    # Only this table distinguishes normal images from images with another abnormality.
    if classes_path := dataset.find_file("stage_2_detailed_class_info.csv"):
        with open_metadata_table(classes_path, ["patientId", "class"]) as class_table:
            class_labels = map_codes(class_table["class"], RSNA_CLASS_LABELS)
        label_by_image = dict(zip(class_table["patientId"], class_labels, strict=True))
        labels = (labels + ";" + image_ids.map(label_by_image)).fillna(labels)
    # Restrict the parent directory: one redistribution has masks with the same names in Masks/.
    pattern = f"(?:[^/]*images[^/]*/|^){IMAGE_STEM_PATTERN}"
    default_paths = "stage_2_train_images/" + image_ids + ".dcm"
    image_paths = dataset.resolve_image_paths(image_ids, pattern, default_paths)
    rows = pd.DataFrame({"image": image_paths, "labels": labels})
    if not (mapping_path := dataset.find_file(_RSNA_MAPPING_NAME)):
        print_notice(
            "The rows have no patient ids, although most patients have several images. To get the "
            f"ids, add RSNA's {_RSNA_MAPPING_NAME} to {dataset.path}."
        )
        return rows
    # These are NIH's patients, so a leak check must compare them with those of that data set.
    return rows.assign(patient=image_ids.map(_read_nih_patients(mapping_path)), source="nih-cxr14")


def _read_nih_patients(path: Path) -> dict[str, str]:
    """Return NIH's patient id, the start of a file name such as 00000007_001.png, by RSNA's id."""
    with open_text(path) as file:
        text = file.read()
    try:
        return {entry["subset_img_id"]: str(int(entry["img_id"][:8])) for entry in json.loads(text)}
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} must be a JSON list of objects with `subset_img_id` and `img_id`."
        ) from None


def import_siim_acr(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert the SIIM-ACR Pneumothorax Segmentation data to manifest rows.

    Args:
        dataset: The directory with `train-rle.csv` and the DICOM files.

    Returns:
        The columns `image` and `labels`.

    Raises:
        InputError: If `train-rle.csv` is missing or invalid.
    """
    masks_path = dataset.require_file("train-rle.csv")
    with open_metadata_table(masks_path, ["ImageId", "EncodedPixels"]) as table:
        check_rows(table["EncodedPixels"] == "", "EncodedPixels must be -1 or a mask, not empty.")
    # The table has one row per mask.
    has_mask = (table["EncodedPixels"] != "-1").groupby(table["ImageId"], sort=False).any()
    image_ids = has_mask.index.to_series()
    default_paths = "dicom-images-train/" + image_ids + ".dcm"
    image_paths = dataset.resolve_image_paths(image_ids, r"(?P<key>[^/]+)\.dcm", default_paths)
    return pd.DataFrame({"image": image_paths, "labels": has_mask.map(SIIM_LABELS)})


def import_covidx(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert COVIDx to manifest rows.

    Args:
        dataset: The directory with the images and one label list per split.

    Returns:
        The columns `image`, `labels`, `patient` and `split`.

    Raises:
        InputError: If there is no label list, a split has several, or a line is invalid.
    """
    list_names = {
        split: (f"{split}_COVIDx*.txt", f"{split}_split*.txt", f"{split}.txt")
        for split in ("train", "val", "test")
    }
    list_paths = {
        split: path for split, names in list_names.items() if (path := dataset.find_file(*names))
    }
    if not list_paths:
        dataset.require_file(*list_names["test"])
    return pd.concat(_read_covidx_list(dataset, path, split) for split, path in list_paths.items())


def _read_covidx_list(dataset: DatasetDirectory, path: Path, split: str) -> pd.DataFrame:
    # Patient ids may contain spaces, and the last field is optional.
    line_pattern = (
        rf"^(?P<patient>.+?)\s+(?P<file_name>\S+{IMAGE_SUFFIX_PATTERN})\s+(?P<code>\S+)(?:\s+\S+)?$"
    )
    fields = _read_nonempty_lines(path).str.extract(line_pattern, re.IGNORECASE)
    file_names = fields["file_name"]
    with add_error_source(path):
        check_rows(file_names.isna(), "expected a patient id, a file name and a label.")
        labels = map_codes(fields["code"], COVIDX_LABELS)
    image_paths = dataset.resolve_image_paths(
        file_names, f"{split}/(?P<key>[^/]+)", f"{split}/" + file_names
    )
    return pd.DataFrame(
        {"image": image_paths, "labels": labels, "patient": fields["patient"], "split": split}
    ).drop_duplicates()


def _read_nonempty_lines(path: Path) -> pd.Series:
    """Return the stripped non-empty lines, indexed by line number."""
    with open_text(path) as file:
        lines = pd.Series(dict(enumerate(file, start=1)), dtype="str").str.strip()
    return lines[lines != ""]
