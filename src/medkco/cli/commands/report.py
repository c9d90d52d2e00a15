"""The `medkco report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medkco.cli import options


def run_report(
    run: Annotated[
        Path, Argument(metavar="RUN", help="Run directory of a finished or unfinished run.")
    ],
    test_manifests: Annotated[
        list[Path] | None,
        Option(
            "--test",
            metavar="MANIFEST",
            help="Manifest to evaluate instead of the validation rows of the run. Repeatable.",
        ),
    ] = None,
    labels: options.Classes = None,
    include_examples: Annotated[
        bool,
        Option(
            "--include-examples",
            help="Include training images, captions and paths, and restrict the report file to "
            "its owner.",
        ),
    ] = False,
    drop_unreadable: options.DropUnreadable = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
) -> None:
    """Write the run report to RUN/report.html.

    It shows the plan, training curves, image embeddings and metrics. By default it contains no
    image, caption, patient id or path.
    """
    from medkco.workflows.report import report

    report_path = report(
        run,
        test_manifests or (),
        labels=labels or (),
        include_examples=include_examples,
        drop_unreadable=drop_unreadable,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
        device=device,
    )
    print(report_path)
