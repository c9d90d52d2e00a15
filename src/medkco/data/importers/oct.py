"""Importers of optical coherence tomography (OCT) data sets."""

import pandas as pd

from medkco.data.importers.dataset_directory import (
    IMAGE_STEM_PATTERN,
    IMAGE_SUFFIX_PATTERN,
    DatasetDirectory,
    map_codes,
    open_metadata_table,
    remove_image_suffixes,
)

OCTDL_LABELS = {
    "AMD": "age-related macular degeneration",
    "DME": "diabetic macular edema",
    "ERM": "epiretinal membrane",
    "NO": "normal",
    "RAO": "retinal artery occlusion",
    "RVO": "retinal vein occlusion",
    "VID": "vitreomacular interface disease",
}
OCTID_LABELS = {
    "AMRD": "age-related macular degeneration",
    "CSR": "central serous retinopathy",
    "DR": "diabetic retinopathy",
    "MH": "macular hole",
    "NORMAL": "normal",
}
KERMANY_LABELS = {
    "CNV": "choroidal neovascularization",
    "DME": "diabetic macular edema",
    "DRUSEN": "drusen",
    "NORMAL": "normal",
}


def import_octdl(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert OCTDL to manifest rows.

    Args:
        dataset: The directory with `OCTDL_labels.csv` and the images.

    Returns:
        The columns `image`, `labels` and `patient`.

    Raises:
        InputError: If the label table is missing or invalid.
    """
    labels_path = dataset.require_file("*OCTDL_labels.csv")
    with open_metadata_table(labels_path, ["file_name", "disease", "patient_id"]) as table:
        stems = remove_image_suffixes(table["file_name"])
        default_paths = "OCTDL/" + table["disease"] + "/" + stems + ".jpg"
        return pd.DataFrame(
            {
                "image": dataset.resolve_image_paths(stems, IMAGE_STEM_PATTERN, default_paths),
                "labels": map_codes(table["disease"], OCTDL_LABELS),
                "patient": table["patient_id"],
            }
        )


def import_octid(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert OCTID to manifest rows.

    Args:
        dataset: The directory with the images.

    Returns:
        The columns `image` and `labels`.

    Raises:
        InputError: If no image has an OCTID file name.
    """
    # The label is parsed from the file name, because the directory names are inconsistent.
    pattern = rf"(?P<code>{'|'.join(OCTID_LABELS)})\d+{IMAGE_SUFFIX_PATTERN}"
    rows = dataset.require_images(pattern, "NORMAL61.jpeg")
    return rows.assign(labels=map_codes(rows.pop("code"), OCTID_LABELS))


def import_kermany(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert the OCT data set of Kermany et al. to manifest rows.

    Args:
        dataset: The directory with the `train`, `val` and `test` subdirectories.

    Returns:
        The columns `image`, `labels`, `patient` and `split`.

    Raises:
        InputError: If no image path has the form `SPLIT/CLASS/CLASS-PATIENT-NUMBER.jpeg`.
    """
    stem_pattern = rf"(?P<stem>(?P<code>{'|'.join(KERMANY_LABELS)})-(?P<patient>\d+)-\d+)"
    pattern = f"(?P<split>train|val|test)/[^/]+/{stem_pattern}{IMAGE_SUFFIX_PATTERN}"
    rows = dataset.require_images(pattern, "train/CNV/CNV-1016042-1.jpeg")
    # One archive also contains chest X-rays with matching file names. Another duplicates each file.
    rows = rows[~rows["image"].str.contains("chest_xray/")].drop_duplicates(["split", "stem"])
    labels = map_codes(rows["code"], KERMANY_LABELS)
    return rows.assign(labels=labels).drop(columns=["stem", "code"])
