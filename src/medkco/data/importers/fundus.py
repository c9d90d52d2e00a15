"""Importers of color fundus photograph data sets."""

import re
from functools import partial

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
from medkco.data.tables.cells import map_unique_values
from medkco.errors import InputError

# The other diagnostic keywords of ODIR-5K are used as labels unchanged.
ODIR_LABELS = {
    "normal fundus": "normal",
    "mild nonproliferative retinopathy": "mild diabetic retinopathy",
    "moderate non proliferative retinopathy": "moderate diabetic retinopathy",
    "severe nonproliferative retinopathy": "severe diabetic retinopathy",
    "pathological myopia": "pathologic myopia",
    "macular epimacular membrane": "epiretinal membrane",
    "microvascular anomalies": "abnormal vessels",
    "oval yellow-white atrophy": "atrophic change",
    "wedge white line change": "a disease",
    "wedge-shaped change": "a disease",
}
_ODIR_IMAGE_QUALITY_KEYWORDS = {
    "anterior segment image",
    "image offset",
    "lens dust",
    "low image quality",
    "no fundus image",
    "optic disk photographically invisible",
}
RFMID_LABELS = {
    "DR": "diabetic retinopathy",
    "ARMD": "age-related macular degeneration",
    "MH": "media haze",
    "DN": "drusen",
    "MYA": "myopia",
    "BRVO": "branch retinal vein occlusion",
    "TSLN": "tessellation",
    "ERM": "epiretinal membrane",
    "LS": "laser scar",
    "MS": "macular scar",
    "CSR": "central serous retinopathy",
    "ODC": "optic disc cupping",
    "CRVO": "central retinal vein occlusion",
    "TV": "tortuous vessels",
    "AH": "asteroid hyalosis",
    "ODP": "optic disc pallor",
    "ODE": "optic disc edema",
    "ST": "shunt",
    "AION": "anterior ischemic optic neuropathy",
    "PT": "parafoveal telangiectasia",
    "RT": "retinal traction",
    "RS": "retinitis",
    "CRS": "chorioretinitis",
    "EDN": "exudates",
    "RPEC": "retinal pigment epithelium changes",
    "MHL": "macular hole",
    "RP": "retinitis pigmentosa",
    "CWS": "cotton wool spots",
    "CB": "coloboma",
    "ODPM": "optic disc pit maculopathy",
    "PRH": "preretinal hemorrhage",
    "MNF": "myelinated nerve fibers",
    "HR": "hemorrhagic retinopathy",
    "CRAO": "central retinal artery occlusion",
    "TD": "tilted disc",
    "CME": "cystoid macular edema",
    "PTCR": "post-traumatic choroidal rupture",
    "CF": "choroidal folds",
    "VH": "vitreous hemorrhage",
    "MCA": "macroaneurysm",
    "VS": "vasculitis",
    "BRAO": "branch retinal artery occlusion",
    "PLQ": "plaque",
    "HPED": "hemorrhagic pigment epithelial detachment",
    "CL": "collaterals",
    "OTHER": "a disease",
}
RFMID_RISK_LABELS = {"0": "normal", "1": "a disease"}
REFUGE_LABELS = {"g": "glaucoma", "n": "no glaucoma", "1": "glaucoma", "0": "no glaucoma"}
_JPEG_STEM_PATTERN = r"(?P<key>[^/]+)\.jpg"
FIVES_LABELS = {
    "A": "age-related macular degeneration",
    "D": "diabetic retinopathy",
    "G": "glaucoma",
    "N": "normal",
}


def import_odir_5k(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert ODIR-5K to manifest rows, one per eye.

    Args:
        dataset: The directory with the annotation table and the images.

    Returns:
        The columns `image`, `labels`, `uncertain` and `patient`.

    Raises:
        InputError: If the annotation table is missing or invalid.
    """
    annotations_path = dataset.require_file(
        "ODIR-5K_Training_Annotations*.xlsx", "*full_df.csv", "data.xlsx"
    )
    lateralities = ["Left", "Right"]
    # The binary disease columns are per patient, so each eye's labels come from its keywords.
    eye_columns = [
        f"{laterality}-{field}"
        for laterality in lateralities
        for field in ("Fundus", "Diagnostic Keywords")
    ]
    with open_metadata_table(annotations_path, ["ID", *eye_columns], ["filename"]) as table:
        file_names = pd.concat(table[f"{laterality}-Fundus"] for laterality in lateralities)
        keywords = pd.concat(
            table[f"{laterality}-Diagnostic Keywords"] for laterality in lateralities
        )
        stems = remove_image_suffixes(file_names)
        default_paths = "Training Images/" + file_names
        rows = pd.DataFrame(
            {
                "image": dataset.resolve_image_paths(stems, IMAGE_STEM_PATTERN, default_paths),
                "labels": map_unique_values(
                    keywords, partial(_parse_odir_keywords, is_uncertain=False)
                ),
                "uncertain": map_unique_values(
                    keywords, partial(_parse_odir_keywords, is_uncertain=True)
                ),
                "patient": pd.concat([table["ID"]] * 2),
            }
        )
    if "filename" in table:  # The Kaggle table also lists eyes whose images are not distributed.
        rows = rows[file_names.isin(table["filename"]) | dataset.contains_files(rows["image"])]
    return rows.sort_index(kind="stable").drop_duplicates("image")


def _parse_odir_keywords(keywords: str, is_uncertain: bool) -> str:
    """Return the suspected diagnoses if `is_uncertain`, else the definite ones, joined by ";"."""
    labels = []
    for phrase in re.split("[,\N{FULLWIDTH COMMA}]", keywords.lower()):
        keyword, prefix_count = re.subn("^(suspected|suspicious) ", "", " ".join(phrase.split()))
        is_diagnosis = keyword != "" and keyword not in _ODIR_IMAGE_QUALITY_KEYWORDS
        if is_diagnosis and bool(prefix_count) == is_uncertain:
            labels.append(ODIR_LABELS.get(keyword, keyword))
    return ";".join(dict.fromkeys(labels))


def import_rfmid(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert RFMiD to manifest rows.

    Args:
        dataset: The directory with the images and one label table per split.

    Returns:
        The columns `image`, `labels` and `split`.

    Raises:
        InputError: If the training table is missing or a table is invalid.
    """
    dataset.require_file("*RFMiD_Training_Labels.csv")
    split_tables = []
    for split, split_title, directory_name in [
        ("train", "Training", "a. Training Set"),
        ("val", "Validation", "b. Validation Set"),
        ("test", "Testing", "c. Testing Set"),
    ]:
        if not (labels_path := dataset.find_file(f"*RFMiD_{split_title}_Labels.csv")):
            continue
        with open_metadata_table(labels_path, ["ID", "Disease_Risk"], list(RFMID_LABELS)) as table:
            labels = read_findings(table.iloc[:, 2:].rename(columns=RFMID_LABELS))["labels"]
            labels = labels.mask(labels == "", map_codes(table["Disease_Risk"], RFMID_RISK_LABELS))
        # Image ids are unique only within a split.
        pattern = rf"[^/]*{split}[^/]*/(?P<key>\d+){IMAGE_SUFFIX_PATTERN}"
        default_paths = f"1. Original Images/{directory_name}/" + table["ID"] + ".png"
        image_paths = dataset.resolve_image_paths(table["ID"], pattern, default_paths)
        split_tables.append(pd.DataFrame({"image": image_paths, "labels": labels, "split": split}))
    return pd.concat(split_tables)


def import_refuge(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert REFUGE to manifest rows.

    Args:
        dataset: The directory with the images and the validation and test label tables.

    Returns:
        The columns `image`, `labels` and `split`.

    Raises:
        InputError: If a table is invalid, or there are neither training images nor tables.
    """
    # Match only JPEG files: the segmentation masks are BMP files with the same stems.
    train_files = dataset.match_files(r"(?P<key>(?P<code>[gn])\d{4})\.jpg").drop_duplicates("key")
    labels = map_codes(train_files["code"], REFUGE_LABELS)
    directories = labels.map({"glaucoma": "Glaucoma", "no glaucoma": "Non-Glaucoma"}).astype("str")
    default_paths = "Training400/" + directories + "/" + train_files["key"] + ".jpg"
    image_paths = dataset.resolve_image_paths(train_files["key"], _JPEG_STEM_PATTERN, default_paths)
    split_tables = [pd.DataFrame({"image": image_paths, "labels": labels, "split": "train"})]
    for split, table_name, label_column, image_directory in [
        ("val", "Fovea_locations.xlsx", "Glaucoma Label", "Validation400/"),
        ("test", "Glaucoma_label_and_Fovea_location.xlsx", "Label(Glaucoma=1)", "Test400/"),
    ]:
        if not (labels_path := dataset.find_file(table_name)):
            continue
        with open_metadata_table(labels_path, ["ImgName", label_column]) as table:
            file_names = table["ImgName"]
            image_paths = dataset.resolve_image_paths(
                remove_image_suffixes(file_names),
                _JPEG_STEM_PATTERN,
                image_directory + file_names,
            )
            labels = map_codes(table[label_column], REFUGE_LABELS)
        split_tables.append(pd.DataFrame({"image": image_paths, "labels": labels, "split": split}))
    if (rows := pd.concat(split_tables)).empty:
        raise InputError(
            f"{dataset.path} contains no images such as g0001.jpg, and no label table."
        )
    return rows


def import_fives(dataset: DatasetDirectory) -> pd.DataFrame:
    """Convert FIVES to manifest rows.

    Args:
        dataset: The directory with the `train` and `test` subdirectories.

    Returns:
        The columns `image`, `labels` and `split`.

    Raises:
        InputError: If no image path has the form `SPLIT/Original/NUMBER_CODE.png`.
    """
    codes = "".join(FIVES_LABELS)
    pattern = rf"(?P<split>train|test)/Original/\d+_(?P<code>[{codes}]){IMAGE_SUFFIX_PATTERN}"
    rows = dataset.require_images(pattern, "train/Original/1_A.png")
    return rows.assign(labels=map_codes(rows.pop("code"), FIVES_LABELS))
