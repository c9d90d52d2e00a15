"""Matching of reports to imaging studies. A report that could belong to several gets none."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from medkco.data.importers.archive.dates import DATE_ORDERS, parse_date
from medkco.data.importers.archive.redaction import redact_captions
from medkco.data.importers.archive.reports import contains_names
from medkco.data.samples.values import MAX_CAPTION_LENGTH
from medkco.data.tables.cells import map_unique_values, normalize_key
from medkco.errors import InputError
from medkco.hashing import hash_identifier
from medkco.progress import print_notice

NO_TEXT = "no findings or impression"
WITHDRAWN = "canceled or superseded"
NO_KEY = "no accession number, study UID, or patient and valid date"
NO_STUDY = "no such study among the imported images"
OTHER_PATIENT = "the study has another patient id"
SEVERAL_STUDIES = "several studies match"
SEVERAL_REPORTS = "several reports match one study by patient and date"
DUPLICATE = "duplicate of another report"

_KEY_COLUMNS = ("study", "accession", "patient")
_UID_PATTERN = r"\d+(?:\.\d+){2,}"
_CANCELED_PATTERN = r"cancel|delete|void|retract|supersede|entered.in.error"
_PRELIMINARY_PATTERN = r"prelim|draft|unverified|unsigned|provisional|p$"
# With fewer reports, unknown patient ids are more likely mistakes than another numbering.
_MIN_REPORT_COUNT_FOR_OTHER_NUMBERING = 3
# An accession number that this many patients share is a placeholder.
_MIN_PLACEHOLDER_PATIENT_COUNT = 3
_MODALITY_GROUPS = {
    **dict.fromkeys(["cr", "dx", "dr", "rg", "xr", "xray"], "radiograph"),
    **{"ct": "ct", "mr": "mr", "mri": "mr", "us": "us", "mg": "mg"},
}


class ReportMatch(NamedTuple):
    """The result of `match_reports`.

    Attributes:
        images: The images, with `caption` added and a missing `patient` derived from the report.
        unused_reports: The `row` number and the `reason` of each report that no image has.
    """

    images: pd.DataFrame
    unused_reports: pd.DataFrame


def match_reports(
    images: pd.DataFrame, reports: pd.DataFrame, source_name: str, date_order: str | None = None
) -> ReportMatch:
    """Give each image the caption of its study's reports.

    A report is matched by study UID, else by accession number, else by patient and date. Reports
    that name the same study by its id, as an addendum does, are concatenated in row order.

    Args:
        images: The images of `scan_archive`.
        reports: The result of `read_reports`.
        source_name: The name of the report table, for messages.
        date_order: One of `DATE_ORDERS`, or None to infer it.

    Returns:
        The images with their captions, and the unused reports.

    Raises:
        InputError: If the order of day and month is ambiguous and changes the result.
    """
    # One study may have an accession number, and so a report, for each body part.
    exam_indices = images.groupby(["study_index", "accession"], sort=False).ngroup()
    exams = images.assign(exam=exam_indices).drop_duplicates("exam").set_index("exam")
    exam_keys = _compute_keys(exams).assign(study_index=exams["study_index"], date=exams["date"])
    report_keys = _ignore_unrelated_ids(_compute_keys(reports), reports, exam_keys, source_name)
    dates = pd.DataFrame(map(parse_date, reports["date"]), reports.index, list(DATE_ORDERS))

    reasons = pd.Series(NO_STUDY, reports.index)
    reasons[reports["status"].str.match(_CANCELED_PATTERN, case=False)] = WITHDRAWN
    reasons[reports["caption"] == ""] = NO_TEXT
    id_pairs = _match_by_id(report_keys[reasons == NO_STUDY], dates, exam_keys, reasons)

    is_pending = (reasons == NO_STUDY) & ~reports.index.isin(id_pairs["row"])
    possible_dates = dates[[date_order]] if date_order else dates
    report_dates, is_ambiguous = _resolve_dates(possible_dates, report_keys["patient"], exam_keys)
    for row_number, text in reports["date"][is_ambiguous & is_pending].items():
        raise InputError(
            f"{source_name}, row {row_number}: the order of day and month in '{text}' is "
            "ambiguous. Pass --date-order dmy or --date-order mdy."
        )
    has_id = report_keys[["study", "accession"]].any(axis="columns")
    reasons[is_pending & ~has_id & ((report_keys["patient"] == 0) | (report_dates == ""))] = NO_KEY
    date_pairs = _match_by_date(
        report_keys.assign(date=report_dates)[is_pending], exam_keys, id_pairs["exam"], reasons
    )

    pairs = pd.concat([id_pairs.assign(is_by_id=True), date_pairs.assign(is_by_id=False)])
    pairs = pairs.join(reports[["caption", "status", "name", "birth_date", "patient"]], on="row")
    pairs = _select_reports(pairs.sort_values("row", ignore_index=True), reasons)
    names = pairs["name"] + " " + exams["name"].loc[pairs["exam"]].array
    birth_dates = pairs["birth_date"] + " " + exams["birth_date"].loc[pairs["exam"]].array
    pairs["caption"] = pd.array(
        redact_captions(pairs["caption"].tolist(), names.tolist(), birth_dates.tolist()), "str"
    )
    captions = (pairs["caption"] + " ").groupby(pairs["exam"]).sum()
    captions = captions.str[:MAX_CAPTION_LENGTH].str.strip()
    report_patients = exam_indices.map(pairs.groupby("exam")["patient"].first()).fillna("")

    unused_reasons = reasons[~reports.index.isin(pairs["row"])]
    return ReportMatch(
        images.assign(
            caption=exam_indices.map(captions).fillna(""),
            patient=_fill_patient_ids(images["patient"], report_patients),
        ),
        pd.DataFrame({"row": unused_reasons.index, "reason": unused_reasons.array}),
    )


def _fill_patient_ids(file_ids: pd.Series, report_ids: pd.Series) -> pd.Series:
    """Replace each missing file id with a hash of the report's id, which may be a name.

    If other files have the report's id, theirs is used, so that the patient's studies stay linked.
    """
    file_id_by_hash = {hash_identifier(file_id): file_id for file_id in ["", *file_ids.unique()]}

    def pseudonymize_id(report_id: str) -> str:
        id_hash = hash_identifier(report_id)
        return file_id_by_hash.get(id_hash, f"report-{id_hash:016x}")

    return file_ids.where(file_ids != "", map_unique_values(report_ids, pseudonymize_id))


def _compute_keys(table: pd.DataFrame) -> pd.DataFrame:
    """Return the hashes of `_KEY_COLUMNS` and of the modality group, with 0 for a missing value."""
    groups = map_unique_values(
        table["modality"], lambda modality: _MODALITY_GROUPS.get(normalize_key(modality), "")
    )
    texts = table[list(_KEY_COLUMNS)].assign(modality=groups)
    return pd.DataFrame(
        {
            key: map_unique_values(values, hash_identifier, np.uint64)
            for key, values in texts.items()
        }
    )


def _ignore_unrelated_ids(
    keys: pd.DataFrame, reports: pd.DataFrame, exam_keys: pd.DataFrame, source_name: str
) -> pd.DataFrame:
    """Clear the report `keys` that are of another kind than those of the files."""
    # A "Study ID" column may contain UIDs, accession numbers or neither.
    is_uid = reports["study"].str.fullmatch(_UID_PATTERN) | keys["study"].isin(exam_keys["study"])
    is_accession = ~is_uid & (keys["accession"] == 0)
    if keys["study"][is_accession & (keys["study"] != 0)].isin(exam_keys["accession"]).any():
        keys["accession"] = keys["accession"].mask(is_accession, keys["study"])
    keys["study"] = keys["study"].where(is_uid, 0)

    patient_ids = keys["patient"][keys["patient"] != 0]
    has_enough_ids = len(patient_ids) >= _MIN_REPORT_COUNT_FOR_OTHER_NUMBERING
    if (
        (has_enough_ids or contains_names(reports["patient"]))
        and exam_keys["patient"].any()
        and not patient_ids.isin(exam_keys["patient"]).any()
    ):
        print_notice(f"No patient id of {source_name} is in the DICOM files, so they are ignored.")
        keys["patient"] = np.uint64(0)
    return keys


def _join_keys(report_keys: pd.DataFrame, exam_keys: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """Return the pairs of `row` and `exam` that agree in `on`, whose first key is not missing."""
    report_keys = report_keys[report_keys[on[0]] != 0].reset_index(names="row")
    return report_keys.merge(exam_keys.reset_index(), on=on, suffixes=("", "_in_file"))


def _find_conflicts(pairs: pd.DataFrame, column: str) -> pd.Series:
    """Return True where the report and the files have different values in `column`."""
    report_values, file_values = pairs[column], pairs[f"{column}_in_file"]
    return (report_values != 0) & (file_values != 0) & (report_values != file_values)


def _prefer_pairs(pairs: pd.DataFrame, is_preferred: pd.Series) -> pd.DataFrame:
    """Keep the preferred pairs of each report, or all its pairs if none is preferred."""
    return pairs[is_preferred | ~pairs["row"].isin(pairs["row"][is_preferred])]


def _match_by_id(
    report_keys: pd.DataFrame, dates: pd.DataFrame, exam_keys: pd.DataFrame, reasons: pd.Series
) -> pd.DataFrame:
    """Return the pairs that share a study UID or an accession number, and update `reasons`."""
    uid_pairs = _join_keys(report_keys, exam_keys, ["study"])
    uid_pairs = _prefer_pairs(uid_pairs, ~_find_conflicts(uid_pairs, "accession"))
    accession_pairs = _join_keys(report_keys.drop(uid_pairs["row"]), exam_keys, ["accession"])
    columns = ["row", "exam", "patient", "patient_in_file", "date"]
    pairs = pd.concat([uid_pairs[columns], accession_pairs[columns]], ignore_index=True)

    reasons[pairs["row"].unique()] = OTHER_PATIENT
    pairs = pairs[~_find_conflicts(pairs, "patient")]
    # An accession number may be reused, or be shared by the studies of one examination.
    reasons[pairs["row"].unique()] = SEVERAL_STUDIES
    report_dates = dates.loc[pairs["row"]].set_axis(pairs.index)
    is_same_date = report_dates.eq(pairs["date"], axis="index").any(axis="columns")
    pairs = _prefer_pairs(pairs, is_same_date & (pairs["date"] != ""))
    value_counts = pairs.groupby("row")[["patient_in_file", "date"]].transform("nunique")
    return pairs.loc[(value_counts == 1).all(axis="columns"), ["row", "exam"]]


def _match_by_date(
    report_keys: pd.DataFrame, exam_keys: pd.DataFrame, matched_exams: pd.Series, reasons: pd.Series
) -> pd.DataFrame:
    """Return the pairs that share a patient and a date, and update `reasons`."""
    patient_counts = exam_keys.groupby("accession")["patient"].transform("nunique")
    is_specific = patient_counts < _MIN_PLACEHOLDER_PATIENT_COUNT
    exam_keys = exam_keys.assign(accession=exam_keys["accession"] * is_specific)
    pairs = _join_keys(report_keys[report_keys["date"] != ""], exam_keys, ["patient", "date"])
    # Such a report belongs to another examination of that day, which the archive lacks.
    for column in ("study", "accession", "modality"):
        pairs = pairs[~_find_conflicts(pairs, column)]
    reasons[pairs["row"].unique()] = SEVERAL_REPORTS
    pairs = pairs[~pairs["exam"].isin(matched_exams)]
    reasons[pairs["row"].unique()] = SEVERAL_STUDIES
    is_unique = pairs.groupby("row")["study_index"].transform("nunique") == 1
    return pairs.loc[is_unique, ["row", "exam"]]


def _select_reports(pairs: pd.DataFrame, reasons: pd.Series) -> pd.DataFrame:
    """Remove the preliminary, repeated and competing reports of each exam, and update `reasons`."""
    is_preliminary = pairs["status"].str.match(_PRELIMINARY_PATTERN, case=False)
    reasons[pairs["row"].unique()] = WITHDRAWN
    pairs = pairs[~is_preliminary | ~pairs["exam"].isin(pairs["exam"][~is_preliminary])]
    reasons[pairs["row"].unique()] = DUPLICATE
    pairs = pairs.drop_duplicates(["exam", "caption"])
    reasons[pairs["row"].unique()] = SEVERAL_REPORTS
    return pairs[pairs["is_by_id"] | ~pairs["exam"].duplicated(keep=False)]


def _resolve_dates(
    dates: pd.DataFrame, patient_ids: pd.Series, exam_keys: pd.DataFrame
) -> tuple[pd.Series, pd.Series]:
    """Infer the order of day, month and year from the whole column, and then from the archive.

    Returns:
        The ISO date of each report or "", and whether its order is ambiguous and decides a match.
    """
    is_valid = dates != ""
    is_possible = is_valid[is_valid.any(axis="columns")].all()
    if is_possible.any():  # Otherwise the column mixes orders, and all of them remain.
        dates = dates.loc[:, is_possible]
    exam_days = pd.MultiIndex.from_frame(exam_keys[["patient", "date"]])
    has_study = pd.DataFrame(
        {
            order: pd.MultiIndex.from_arrays([patient_ids, days]).isin(exam_days) & (days != "")
            for order, days in dates.items()
        }
    )
    # An order is refuted if another one finds all the studies that it finds, and more.
    is_refuted = [
        (has_study.ge(matches, axis="index").all() & (has_study.sum() > matches.sum())).any()
        for _, matches in has_study.items()
    ]
    dates = dates.loc[:, np.logical_not(is_refuted)]
    dates = dates.mask(dates == "")
    first_dates = dates.bfill(axis="columns").iloc[:, 0]
    is_ambiguous = (dates.notna() & dates.ne(first_dates, axis="index")).any(axis="columns")
    return first_dates.fillna(""), is_ambiguous & has_study.any(axis="columns") & (patient_ids != 0)
