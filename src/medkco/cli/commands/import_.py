"""The `medkco import` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from medkco.cli import options
from medkco.cli.output import print_json, print_table
from medkco.cli.split_summary import print_split_summary
from medkco.errors import InputError

if TYPE_CHECKING:
    from medkco.workflows.import_dicom import DicomImport


def run_import(
    layout: Annotated[
        str, Argument(metavar="LAYOUT", help="dicom, or the name of a supported dataset layout.")
    ],
    dataset_directory: Annotated[
        Path,
        Argument(metavar="DIR", help="Directory with the DICOM files or the extracted dataset."),
    ],
    out: options.OutputManifest,
    reports: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Table with one report per row, to provide the captions."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="NAME=HEADER",
            help="Read NAME from the column HEADER of the reports. NAME is accession, study, "
            "patient, date, modality, status, report, findings or impression. Repeatable.",
        ),
    ] = None,
    encoding: options.Encoding = None,
    date_order: Annotated[
        str | None,
        Option(
            metavar="dmy|mdy|ymd",
            help="How to read a date such as 01/02/03 in the reports. Inferred by default.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(
            metavar="TYPE",
            help="Also import a type of image that is skipped by default: localizer, dose-screen, "
            "scanned-form, screen-capture or segmentation-or-dose-map. Repeatable.",
        ),
    ] = None,
    skipped: Annotated[
        Path | None,
        Option(metavar="FILE", help="List each skipped file and unused report in this table."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a manifest for a hospital's DICOM archive or for a public dataset.

    \b
    Supported layouts:
    Any tree of DICOM files: dicom
    Chest X-ray: chexpert covidx mimic-cxr nih-cxr14 open-i rsna-pneumonia siim-acr
    Fundus:      fives odir-5k refuge rfmid
    OCT:         kermany octdl octid

    The options other than --out apply only to dicom.
    """
    if layout.lower() != "dicom":
        if any([reports, columns, encoding, date_order, keep, skipped, as_json]):
            raise InputError(f"The layout '{layout}' takes only --out. Other options need dicom.")
        from medkco.workflows.import_dataset import import_dataset

        print_split_summary(import_dataset(layout, dataset_directory, out))
        return

    from medkco.workflows.import_dicom import import_dicom

    result = import_dicom(
        dataset_directory,
        out,
        reports=reports,
        columns=options.parse_assignments(columns, "--column"),
        encoding=encoding,
        date_order=date_order,
        keep=keep or (),
        skipped=skipped,
    )
    summary = _summarize_import(result)
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary)


def _summarize_import(result: "DicomImport") -> dict[str, Any]:
    from medkco.data.samples.patients import count_identified_patients

    return {
        "rows": len(result.rows),
        "studies": result.study_count,
        "patients": count_identified_patients(result.rows),
        "files": result.file_count,
        "skipped_files": result.skipped_files["reason"].value_counts().to_dict(),
        "reports": result.report_count,
        "unused_reports": result.unused_reports["reason"].value_counts().to_dict(),
        "studies_without_report": result.studies_without_report,
    }


def _print_summary(summary: dict[str, Any]) -> None:
    print("Wrote {rows:,} rows: {studies:,} studies of {patients:,} patients.".format(**summary))
    if summary["reports"]:
        print(f"Studies without a report: {summary['studies_without_report']:,}.")
    for noun, counts, used_verb, unused_verb in [
        ("files", summary["skipped_files"], "imported", "skipped"),
        ("reports", summary["unused_reports"], "matched", "unused"),
    ]:
        if summary[noun]:
            rows = [(summary[noun] - sum(counts.values()), used_verb)]
            rows += [(count, f"{unused_verb}: {reason}") for reason, count in counts.items()]
            print()
            print_table([noun, "result"], rows)
