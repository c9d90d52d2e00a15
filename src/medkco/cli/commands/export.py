"""The `medkco export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options


def run_export(
    model: options.ModelName,
    out: Annotated[Path, Option(metavar="DIR", help="Output directory.")],
    format: Annotated[
        str,
        Option(
            help="Output format: hub (a model directory), onnx (both towers), timm (the "
            "image encoder), transformers or open_clip."
        ),
    ] = "hub",
    modality: Annotated[
        str | None,
        Option(help="Knowledge pack to store with a published model: cfp, oct, cxr or a file."),
    ] = None,
) -> None:
    """Export a model and its model card to a local directory.

    Nothing is uploaded.
    """
    from medkco.workflows.export import export

    print(export(model, out=out, format=format, modality=modality))
