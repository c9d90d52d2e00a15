"""Reading of a table of reports, as a radiology information system exports it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from medkco.data.importers.archive.dates import parse_date
from medkco.data.importers.archive.headers import clear_placeholder_accession
from medkco.data.importers.report_sections import extract_findings_and_impression
from medkco.data.samples.manifest import ManifestSource
from medkco.data.samples.patient_columns import list_patient_headers
from medkco.data.samples.values import parse_captions, parse_ids
from medkco.data.tables.cells import add_error_source, map_unique_values, normalize_key
from medkco.data.tables.reading import normalize_table, read_table, reset_row_index
from medkco.errors import InputError, format_suggestion

_ID_SUFFIXES = ("number", "no", "num", "nr", "nbr", "id", "")
_EXAMINATION_WORDS = ("study", "exam", "examination", "procedure", "scan", "acquisition", "service")
_DATE_WORDS = ("date", "date time", "date and time", "dt")
# The default headers of each column, in order of priority.
_DEFAULT_HEADERS = {
    "accession": [f"{word} {suffix}" for word in ("accession", "acc") for suffix in _ID_SUFFIXES],
    "study": ["study instance uid", "study uid", "study iuid", "suid", "uid", "study id", "study"],
    # `list_patient_headers` recognizes further headers, such as MRN.
    "patient": ["patient id"],
    "date": [
        *(f"{word} {date_word}" for word in _EXAMINATION_WORDS for date_word in _DATE_WORDS),
        *(f"date of {word}" for word in _EXAMINATION_WORDS),
        *("performed date", "date performed", "performed", "dos", *_DATE_WORDS, "report date"),
    ],
    "birth_date": [
        f"{prefix} {header}".strip()
        for prefix in ("", "patient", "patient's", "pt")
        for header in ("dob", "birth date", "date of birth", "birth dt", "birthday", "born")
    ],
    "modality": ["modality"],
    "status": ["report status", "result status", "status"],
    "report": [
        *("report text", "report body", "report content", "full report", "final report"),
        *("radiology report", "report", "reports", "result text", "narrative", "note text"),
        *("text", "caption", "result"),
    ],
    "findings": ["findings", "finding", "findings text"],
    "impression": ["impression", "impressions", "impression text", "conclusion", "conclusions"],
}
_TEXT_COLUMNS = ("report", "findings", "impression")
_NAME_HEADER_PATTERN = re.compile(r"(?:patients?|pt)?(?:first|last|given|family|sur|full)?name")
# Two words, as in "Lee, Ann" and "A. Lee", or letters outside ASCII without a digit.
_NAME_VALUE_PATTERN = re.compile(r"[^\W\d_][ ,.^]+[^\W\d_]|^(?=.*[^\W\x00-\x7f])\D+$")
_INSPECTED_VALUE_COUNT = 100


def read_reports(
    source: ManifestSource, source_name: str, columns: Mapping[str, str], encoding: str | None
) -> pd.DataFrame:
    """Read a table with one report per row.

    Args:
        source: A table file or a DataFrame.
        source_name: The name of the table, for error messages.
        columns: The header by column, where it is not a default. An empty header ignores a column.
        encoding: The encoding of a text table, or None for UTF-8.

    Returns:
        The string columns `accession`, `study`, `patient`, `date` (unparsed), `modality`, `status`,
        `name`, `birth_date` (its possible ISO dates, separated by spaces) and `caption`, indexed by
        row number. An absent column is empty.

    Raises:
        InputError: If the table is unreadable, or lacks the text or any means to identify a study.
    """
    overrides = {normalize_key(column): header for column, header in columns.items()}
    for column in overrides.keys() - _DEFAULT_HEADERS.keys():
        raise InputError(
            f"'{column}' is not a column of a report table: {', '.join(_DEFAULT_HEADERS)}."
            f"{format_suggestion(column, _DEFAULT_HEADERS)}"
        )
    expected_headers = [
        header
        for column, default_headers in _DEFAULT_HEADERS.items()
        for header in ([overrides[column]] if column in overrides else default_headers)
        if header
    ]
    if isinstance(source, pd.DataFrame):
        table = normalize_table(reset_row_index(source), source_name, expected_headers)
    else:
        table = read_table(Path(source).expanduser(), expected_headers, encoding)
    headers = _match_headers(table, overrides, source_name)
    _check_required_columns(headers, table.columns, source_name)

    empty_column = pd.Series("", table.index, dtype="str")
    cells = {
        column: table[headers[column]] if column in headers else empty_column
        for column in _DEFAULT_HEADERS
    }
    with add_error_source(source_name):
        patient_ids = parse_ids(cells["patient"])
        # A patient id without a digit may be a surname.
        is_name = contains_names(patient_ids) | ~patient_ids.str.contains(r"\d")
        names = patient_ids.where(is_name, "")
        for header in _list_name_headers(table):
            names = names + " " + table[header]
        texts = [parse_captions(cells[column]) for column in _TEXT_COLUMNS]
        return pd.DataFrame(
            {
                **{
                    key: map_unique_values(parse_ids(cells[key]), clear_placeholder_accession)
                    for key in ("accession", "study")
                },
                "patient": patient_ids,
                **{key: cells[key] for key in ("date", "modality", "status")},
                "name": names,
                "birth_date": map_unique_values(
                    cells["birth_date"], lambda text: " ".join(parse_date(text))
                ),
                "caption": list(map(_combine_sections, *texts)),
            }
        )


def contains_names(column: pd.Series) -> bool:
    """Return True if most of the first unique values of a patient `column` resemble names."""
    values = column[column != ""].unique()[:_INSPECTED_VALUE_COUNT]
    return sum(bool(_NAME_VALUE_PATTERN.search(value[:100])) for value in values) > len(values) / 2


def _is_name_header(header: str) -> bool:
    return bool(_NAME_HEADER_PATTERN.fullmatch(normalize_key(header)))


def _list_name_headers(table: pd.DataFrame) -> list[str]:
    """Return the headers that denote a name, and those of patient columns that contain names."""
    return [
        header
        for header in table
        if _is_name_header(header)
        or (list_patient_headers(table[[header]]) and contains_names(table[header]))
    ]


def _match_headers(
    table: pd.DataFrame, overrides: Mapping[str, str], source_name: str
) -> dict[str, str]:
    """Return the header by column, for the columns that `table` has."""
    header_by_key = {normalize_key(header): header for header in table}
    headers = {}
    for column, header in overrides.items():
        if header and normalize_key(header) not in header_by_key:
            suggestion = format_suggestion(header, table.columns)
            raise InputError(f"There is no column '{header}' in {source_name}.{suggestion}")
        if header:
            headers[column] = header_by_key[normalize_key(header)]
    name_headers = _list_name_headers(table)
    id_headers = list_patient_headers(table.drop(columns=name_headers))
    # Without a column of ids, a "Patient" column of names still groups the studies of a patient.
    id_headers += [header for header in name_headers if not _is_name_header(header)]
    for column, default_headers in _DEFAULT_HEADERS.items():
        candidates = [*default_headers, *(id_headers if column == "patient" else [])]
        for key in map(normalize_key, candidates if column not in overrides else []):
            if key in header_by_key and header_by_key[key] not in headers.values():
                headers[column] = header_by_key[key]
                break
    return headers


def _check_required_columns(
    headers: Mapping[str, str], table_headers: Iterable[str], source_name: str
) -> None:
    available_headers = ", ".join(table_headers)[:500]
    if headers.keys().isdisjoint(_TEXT_COLUMNS):
        raise InputError(
            f"{source_name} has no column of report texts, only {available_headers}. Select it "
            "with --column report=HEADER."
        )
    if headers.keys().isdisjoint(["accession", "study"]) and {"patient", "date"} - headers.keys():
        raise InputError(
            f"{source_name} needs a column of accession numbers or of study UIDs, or columns of "
            f"patient ids and dates, but has only {available_headers}. Select them with --column "
            "NAME=HEADER, where NAME is accession, study, patient or date."
        )


def _combine_sections(report: str, findings: str, impression: str) -> str:
    """Return the caption of a report whose sections are in one cell or in separate ones."""
    report, findings, impression = (
        text and extract_findings_and_impression(text) for text in (report, findings, impression)
    )
    if report and findings in report and impression in report:
        return report
    return f"{max(findings, report, key=len)} {impression}".strip()
