"""Registry of the data set layouts that `medkco import` supports."""

from collections.abc import Callable

import pandas as pd

from medkco.data.importers import chest_labels, chest_reports, fundus, oct
from medkco.data.importers.dataset_directory import DatasetDirectory

# Each importer returns manifest columns, with image paths relative to the data set's directory.
IMPORTERS: dict[str, Callable[[DatasetDirectory], pd.DataFrame]] = {
    "chexpert": chest_labels.import_chexpert,
    "covidx": chest_labels.import_covidx,
    "mimic-cxr": chest_reports.import_mimic_cxr,
    "nih-cxr14": chest_labels.import_nih_cxr14,
    "open-i": chest_reports.import_open_i,
    "rsna-pneumonia": chest_labels.import_rsna_pneumonia,
    "siim-acr": chest_labels.import_siim_acr,
    "fives": fundus.import_fives,
    "odir-5k": fundus.import_odir_5k,
    "refuge": fundus.import_refuge,
    "rfmid": fundus.import_rfmid,
    "kermany": oct.import_kermany,
    "octdl": oct.import_octdl,
    "octid": oct.import_octid,
}
