"""`medkco import dicom`: create a manifest from a tree of DICOM files and a table of reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from medkco.data.importers.archive.content import CONTENT_TYPES
from medkco.data.importers.archive.dates import DATE_ORDERS
from medkco.data.importers.archive.matching import match_reports
from medkco.data.importers.archive.reports import read_reports
from medkco.data.importers.archive.scanning import scan_archive
from medkco.data.samples.manifest import ManifestSource, get_source_name, read_manifest
from medkco.data.samples.paths import rebase_paths
from medkco.data.tables.cells import normalize_key
from medkco.data.tables.writing import check_table_path, write_table
from medkco.errors import InputError, check_is_list, format_bullet_list
from medkco.files import StrPath

# No other attribute is written, so the manifest has no name, birth date or accession number.
_OUTPUT_COLUMNS = (
    *("image", "frame", "patient", "study", "series", "modality", "body_part", "view"),
    *("laterality", "manufacturer", "date", "caption"),
)


@dataclass(frozen=True, eq=False)
class DicomImport:
    """The result of `import_dicom`.

    Attributes:
        rows: The rows of the new manifest, as `read_manifest` returns them.
        file_count: The number of files in the directory, including the skipped ones.
        study_count: The number of imported studies.
        report_count: The number of rows in the report table, including the unused ones.
        studies_without_report: The number of imported studies in which no row has a caption.
        skipped_files: The `path` and `reason` of each file that has no row.
        unused_reports: The `row` number and `reason` of each report that is in no caption.
    """

    rows: pd.DataFrame
    file_count: int
    study_count: int
    report_count: int
    studies_without_report: int
    skipped_files: pd.DataFrame
    unused_reports: pd.DataFrame


def import_dicom(
    directory: StrPath,
    out: StrPath,
    *,
    reports: ManifestSource | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    date_order: str | None = None,
    keep: Sequence[str] = (),
    skipped: StrPath | None = None,
) -> DicomImport:
    """Write a manifest with one row per DICOM image or frame. No pixel data is decoded.

    Args:
        directory: The root of a tree of DICOM files, which may contain other files too.
        out: The manifest file to create.
        reports: A table file or DataFrame with one report per row. The findings and impression
            become the `caption` of the report's study.
        columns: The header in `reports` by column: "accession", "study", "patient", "date",
            "modality", "status", "report", "findings" or "impression".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        date_order: How to read a date such as 01/02/03 in `reports`: "dmy", "mdy" or "ymd". By
            default, it is inferred.
        keep: The types of image to import although they are skipped by default, such as
            "localizer".
        skipped: A table file to create, with each skipped file and unused report and its reason.

    Returns:
        The rows, and an account of every file and report.

    Raises:
        InputError: If an argument or the report table is invalid, an output file exists, or
            `directory` contains no image.
    """
    root, output_path = Path(directory).expanduser(), Path(out).expanduser()
    skipped_path = None if skipped is None else Path(skipped).expanduser()
    _check_paths(root, output_path, skipped_path)
    kept_content_types = _parse_content_types(keep)
    date_order = date_order and date_order.lower()
    if date_order not in (None, *DATE_ORDERS):
        raise InputError(f"date_order must be one of {', '.join(DATE_ORDERS)}, got '{date_order}'.")
    if reports is None and (columns or encoding or date_order):
        raise InputError("--column, --encoding and --date-order require --reports.")

    # The table is read first, because an error in it should not wait for the scan.
    source_name = "" if reports is None else get_source_name(reports)
    table = None if reports is None else read_reports(reports, source_name, columns or {}, encoding)
    images, skipped_files = scan_archive(root, kept_content_types)
    if images.empty:
        counts = skipped_files["reason"].value_counts().items()
        details = format_bullet_list([f"{reason}: {count:,}" for reason, count in counts])
        raise InputError(f"{root} contains no DICOM image to import.\n{details}".strip())
    unused_reports = pd.DataFrame({"row": [], "reason": []}).astype({"row": int, "reason": str})
    if table is not None:
        images, unused_reports = match_reports(images, table, source_name, date_order)

    images["image"] = rebase_paths(images["image"], root.resolve(), output_path.parent.resolve())
    write_table(_expand_frames(images.filter([*_OUTPUT_COLUMNS, "frame_count"])), output_path)
    if skipped_path:
        listing = pd.concat([skipped_files, unused_reports.assign(path=source_name)])
        write_table(listing[["path", "row", "reason"]].astype({"row": "Int64"}), skipped_path)
    study_count = images["study_index"].nunique()
    captioned_images = images[:0] if table is None else images[images["caption"] != ""]
    return DicomImport(
        rows=read_manifest(output_path),
        file_count=len(images) + len(skipped_files),
        study_count=study_count,
        report_count=0 if table is None else len(table),
        studies_without_report=study_count - captioned_images["study_index"].nunique(),
        skipped_files=skipped_files,
        unused_reports=unused_reports,
    )


def _check_paths(root: Path, output_path: Path, skipped_path: Path | None) -> None:
    if not root.is_dir():
        raise InputError(f"{root} is not a directory.")
    check_table_path(output_path)
    if skipped_path:
        check_table_path(skipped_path)
        if skipped_path.resolve() == output_path.resolve():
            raise InputError(f"--out and --skipped must differ, but both are {output_path}.")


def _parse_content_types(names: Sequence[str]) -> list[str]:
    check_is_list(names, "keep")
    type_by_key = {normalize_key(content_type): content_type for content_type in CONTENT_TYPES}
    for name in names:
        if normalize_key(name) not in type_by_key:
            raise InputError(f"keep must be among: {', '.join(CONTENT_TYPES)}. Got '{name}'.")
    return [type_by_key[normalize_key(name)] for name in names]


def _expand_frames(images: pd.DataFrame) -> pd.DataFrame:
    """Repeat each row `frame_count` times. `frame` is empty for a single-frame file."""
    rows = images.loc[images.index.repeat(images["frame_count"])]
    frame_indices = rows.groupby(level=0).cumcount().astype("Int64")
    rows = rows.assign(frame=frame_indices.where(rows["frame_count"].to_numpy() > 1).array)
    return rows.filter(_OUTPUT_COLUMNS).reset_index(drop=True)
