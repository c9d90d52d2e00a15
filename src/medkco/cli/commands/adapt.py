"""The `medkco adapt` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options
from medkco.cli.output import print_json


def run_adapt(
    model: options.ModelName,
    sources: options.Images,
    labels: Annotated[
        list[str],
        Option(
            "--label",
            metavar="TEXT",
            help="One of the mutually exclusive classes that the images can have. Repeatable.",
        ),
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="Model directory to write.")],
    modality: Annotated[
        str | None,
        Option(help="Knowledge pack for a model that has none: cfp, oct, cxr or a pack file."),
    ] = None,
    split: options.SourceSplit = "all",
    drop_unreadable: options.DropUnreadable = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Adapt a model's decisions to a new site, from 50 or more images without labels."""
    from medkco.workflows.adapt import adapt

    result = adapt(
        model,
        sources,
        labels,
        out=out,
        modality=modality,
        split=split,
        drop_unreadable=drop_unreadable,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
        device=device,
    )
    if as_json:
        print_json(asdict(result))
    else:
        print(f"Adapted the model to {result.images:,} images, and saved it to {result.model}.")
