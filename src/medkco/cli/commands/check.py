"""The `medkco check` command."""

import json
from itertools import batched, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Exit, Option

from medkco.cli import options
from medkco.cli.output import print_table

if TYPE_CHECKING:
    from medkco.workflows.check import CheckReport
    from medkco.workflows.check_problems import Problems

_PROBLEM_HEADINGS = {
    "unknown_label": "Unknown labels. Run `medkco draft-pack` to add them to a knowledge pack",
    "conflicting_label": "Rows that contradict themselves",
    "no_text": "Rows without text, which are excluded from training",
    "unreadable": "Unreadable images. Fix them, or use --drop-unreadable",
    "duplicate": "Duplicates within a split",
    "leak": "Leaks",
    "confounded_label": "Labels that one source nearly owns. A model may learn the source in place "
    "of the finding, so test them on another source",
}
_MAX_PRINTED_PROBLEM_COUNT = 20
_JSON_CHUNK_SIZE = 1000


def run_check(
    manifests: options.Manifests,
    modality: options.Modality = None,
    against: Annotated[
        list[Path] | None,
        Option(
            metavar="MANIFEST...",
            help="Other manifests, which must have no patient or image in common with the "
            "checked ones.",
        ),
    ] = None,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
) -> None:
    """Validate manifests and count their labels.

    Reports unknown and conflicting labels, rows without text, unreadable images, duplicates, leaks
    and labels that one source nearly owns. Exits with status 2 if any problem is blocking.
    """
    from medkco.workflows.check import check

    report = check(
        manifests,
        modality,
        against=against or None,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
    )
    if as_json:
        _print_json_report(report)
    else:
        _print_report(report)
    if not report.passed:
        raise Exit(2)


def _print_json_report(report: "CheckReport") -> None:
    """Print the JSON in chunks, with one problem per line, because there may be millions."""
    head, _, tail = json.dumps(vars(report) | {"problems": []}, indent=2).rpartition("[]")
    print(head, end="[")
    for index, problems in enumerate(batched(report.problems, _JSON_CHUNK_SIZE)):
        lines = ",\n    ".join(json.dumps(vars(problem)) for problem in problems)
        print("," if index else "", lines, sep="\n    ", end="")
    print("\n  ]" + tail)


def _print_report(report: "CheckReport") -> None:
    split_summary = ", ".join(
        f"{split} {row_count:,}" for split, row_count in report.splits.items()
    )
    print(f"Rows: {report.rows:,} (by split: {split_summary})\n")
    if report.labels:
        label_rows = [
            (str(report.stages.get(label, "none")), label, row_count)
            for label, row_count in report.labels.items()
        ]
        print_table(["stage", "label", "rows"], sorted(label_rows, key=lambda row: row[0]))
        print()
    all_problems = cast("Problems", report.problems)
    for kind, heading in _PROBLEM_HEADINGS.items():
        if problems := all_problems.select_kind(kind):
            print(f"{heading} ({len(problems):,}):")
            limit = len(problems) if kind == "unreadable" else _MAX_PRINTED_PROBLEM_COUNT
            for problem in islice(problems, limit):
                print(f"  - {problem.message}")
            print(f"  ... and {len(problems) - limit:,} more\n" if len(problems) > limit else "")
    if report.problems:
        blocking_count = all_problems.count_blocking()
        print(
            f"Problems: {len(report.problems):,}, of which {blocking_count:,} must be fixed. "
            "Use --json to list all of them."
        )
    else:
        print("No problems found.")
