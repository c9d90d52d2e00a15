"""Importers of chest X-ray data sets with reports. Captions are the findings and impression."""

from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from medkco.data.importers.chest_labels import CHEXPERT_LABELS
from medkco.data.importers.dataset_directory import (
    IMAGE_STEM_PATTERN,
    DatasetDirectory,
    map_codes,
    open_metadata_table,
    remove_image_suffixes,
)
from medkco.data.importers.report_sections import extract_report_caption, normalize_report_text
from medkco.data.samples.findings import read_findings
from medkco.data.tables.cells import map_unique_values
from medkco.data.tables.text_files import open_text
from medkco.errors import InputError
from medkco.progress import track_progress

_MIMIC_SPLITS = {"train": "train", "validate": "val", "test": "test"}
_OPEN_I_IMAGE_DIRECTORY = "images/images_normalized/"


def import_mimic_cxr(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert MIMIC-CXR-JPG to manifest rows.

    Args:
        dataset: The directory with the split table and the images. The reports, the label table and
            the metadata table are optional.

    Returns:
        The columns `image`, `patient`, `study`, `split` and `caption`, plus the label columns and
        `view` if their tables exist.

    Raises:
        InputError: If the split table is missing or a table is invalid.
    """
    splits_path = dataset.require_file(*_list_mimic_file_names("split"))
    with open_metadata_table(splits_path, ["dicom_id", "study_id", "subject_id", "split"]) as table:
        image_ids, study_ids = table["dicom_id"], table["study_id"]
        patient_ids = table["subject_id"]
        patient_directories = "files/p" + patient_ids.str.slice(0, 2) + "/p" + patient_ids
        default_paths = patient_directories + "/s" + study_ids + "/" + image_ids + ".jpg"
        rows = pd.DataFrame(
            {
                "image": dataset.resolve_image_paths(image_ids, IMAGE_STEM_PATTERN, default_paths),
                "patient": patient_ids,
                "study": study_ids,
                "split": map_codes(table["split"], _MIMIC_SPLITS),
            }
        )
    if labels_path := dataset.find_file(*_list_mimic_file_names("chexpert", "negbio")):
        with open_metadata_table(labels_path, ["study_id", *CHEXPERT_LABELS]) as table:
            table = table.drop_duplicates("study_id")
            findings = read_findings(table[list(CHEXPERT_LABELS)].rename(columns=CHEXPERT_LABELS))
        for column, labels_by_study in findings.set_index(table["study_id"]).items():
            rows[column] = study_ids.map(labels_by_study)
    if metadata_path := dataset.find_file(*_list_mimic_file_names("metadata")):
        with open_metadata_table(metadata_path, ["dicom_id", "ViewPosition"]) as table:
            view_by_image = table.drop_duplicates("dicom_id").set_index("dicom_id")["ViewPosition"]
        rows["view"] = image_ids.map(view_by_image)
    return rows.assign(caption=study_ids.map(_read_mimic_captions(dataset)))


def _list_mimic_file_names(*table_names: str) -> list[str]:
    return [
        f"mimic-cxr-*-{table_name}{suffix}"
        for table_name in table_names
        for suffix in (".csv", ".csv.gz")
    ]


def _read_mimic_captions(dataset: DatasetDirectory) -> dict[str, str]:
    """Return the caption by imaging study id."""
    report_files = dataset.match_files(r"s(?P<study_id>\d+)\.txt")
    path_by_study = report_files.set_index("study_id")["path"].to_dict()
    caption_by_study = {}
    for study_id, path in track_progress(path_by_study.items(), "Reading reports"):
        with open_text(dataset.path / path) as file:
            caption_by_study[study_id] = extract_report_caption("\n".join(file.read().splitlines()))
    return caption_by_study


def import_open_i(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert the Open-i (Indiana University) chest X-ray collection to manifest rows.

    Args:
        dataset: The directory with the images, and the XML reports or the Kaggle CSV tables.

    Returns:
        The columns `image`, `caption`, `patient` and `study`, plus `view` for the Kaggle tables.

    Raises:
        InputError: If the reports are missing or invalid.
    """
    report_paths = dataset.match_files(r"(?P<report_id>\d+)\.xml")["path"]
    if report_paths.empty or dataset.find_file("indiana_reports.csv"):
        rows = _read_open_i_tables(dataset)
    else:
        rows = pd.DataFrame(
            [row for path in report_paths for row in _read_open_i_xml(dataset.path / path)],
            columns=["image", "caption", "patient"],
            dtype="str",
        )
    stems = remove_image_suffixes(rows["image"].str.removeprefix(_OPEN_I_IMAGE_DIRECTORY))
    return rows.assign(
        image=dataset.resolve_image_paths(stems, IMAGE_STEM_PATTERN, rows["image"]),
        caption=map_unique_values(rows["caption"], normalize_report_text),
        study=rows["patient"],
    )


def _read_open_i_tables(dataset: DatasetDirectory) -> pd.DataFrame:
    reports_path = dataset.require_file("indiana_reports.csv")
    with open_metadata_table(reports_path, ["uid", "findings", "impression"]) as reports:
        captions = reports["findings"] + " " + reports["impression"]
    caption_by_uid = dict(zip(reports["uid"], captions, strict=True))
    projections_path = dataset.require_file("indiana_projections.csv")
    with open_metadata_table(projections_path, ["uid", "filename", "projection"]) as projections:
        return pd.DataFrame(
            {
                "image": _OPEN_I_IMAGE_DIRECTORY + projections["filename"],
                "caption": projections["uid"].map(caption_by_uid).fillna(""),
                "patient": projections["uid"],
                "view": projections["projection"],
            }
        )


def _read_open_i_xml(path: Path) -> list[tuple[str, str, str]]:
    """Return (file name, caption, patient id) for each image of one report."""
    try:
        report = ElementTree.parse(path)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}") from None
    caption = " ".join(
        report.findtext(f".//AbstractText[@Label='{section}']", "")
        for section in ("FINDINGS", "IMPRESSION")
    )
    report_id = next((element.get("id", "") for element in report.iter("uId")), "")
    # Remove the prefix to match the Kaggle tables, in which report CXR17 has the id 17.
    patient_id = report_id.removeprefix("CXR")
    return [(f"{image.get('id')}.png", caption, patient_id) for image in report.iter("parentImage")]
