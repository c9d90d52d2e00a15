"""The `medkco split` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medkco.cli import options
from medkco.cli.split_summary import print_split_summary


def run_split(
    manifest: Annotated[
        Path,
        Argument(
            metavar="MANIFEST", help="Table file, or directory with one subdirectory per class."
        ),
    ],
    out: options.OutputManifest,
    validation_fraction: Annotated[
        float,
        Option("--val", help="Fraction of rows in the val split. 0 keeps the existing val rows."),
    ] = 0.1,
    test_fraction: Annotated[
        float,
        Option(
            "--test", help="Fraction of rows in the test split. 0 keeps the existing test rows."
        ),
    ] = 0.2,
    seed: Annotated[int, Option(help="Random seed for the assignment of patients to splits.")] = 0,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
) -> None:
    """Write a copy of a manifest with a train, val and test split.

    The split is grouped by patient and study, and stratified by label.
    """
    from medkco.workflows.split import split_manifest

    rows = split_manifest(
        manifest,
        out,
        val=validation_fraction,
        test=test_fraction,
        seed=seed,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
    )
    print_split_summary(rows)
