"""The `medkco label` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medkco.cli import options
from medkco.cli.output import print_json, print_table


def run_label(
    manifest: Annotated[
        Path, Argument(metavar="MANIFEST", help="Table with English reports in a caption column.")
    ],
    modality: Annotated[
        str, Option(help="Knowledge pack: cfp, oct, cxr or the path of a pack file.")
    ],
    out: options.OutputManifest,
    evidence: Annotated[
        bool, Option("--evidence", help="Add a column with the sentence that states each label.")
    ] = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a copy of a manifest with labels that rules derive from its captions.

    Rows that already have labels are unchanged.
    """
    from medkco.data.samples.labels import LABEL_COLUMNS, count_labels
    from medkco.data.samples.rule_labels import is_rule_derived
    from medkco.workflows.label import label_reports

    rows = label_reports(
        manifest,
        modality,
        out,
        evidence=evidence,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
    )
    derived_rows = rows[is_rule_derived(rows)]
    counts = {column: count_labels(derived_rows, [column]) for column in LABEL_COLUMNS}
    unmatched_count = int(derived_rows[list(LABEL_COLUMNS)].eq("").all(axis="columns").sum())
    if as_json:
        summary = {"rows": len(rows), "rule_derived": len(derived_rows)}
        print_json(summary | {"without_labels": unmatched_count} | counts)
        return
    names = dict.fromkeys(name for column in LABEL_COLUMNS for name in counts[column])
    if names:
        print_table(
            ["label", "positive", "negative", "uncertain"],
            ([name, *(counts[column].get(name, 0) for column in LABEL_COLUMNS)] for name in names),
        )
    print(
        f"Wrote {len(rows):,} rows to {out}. {len(derived_rows):,} are labeled by rules, and "
        f"{unmatched_count:,} of those state none of the pack's labels."
    )
