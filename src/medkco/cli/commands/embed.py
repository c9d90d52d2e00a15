"""The `medkco embed` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options
from medkco.cli.output import print_json


def run_embed(
    model: options.ModelName,
    sources: options.Images,
    out: Annotated[
        Path, Option(metavar="FILE", help="Embedding file to write, with the extension .parquet.")
    ],
    split: options.SourceSplit = "all",
    per: options.Per = "image",
    half: options.HalfPrecision = False,
    drop_unreadable: options.DropUnreadable = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Write an embedding of each image or study to a Parquet file, for search or analysis."""
    from medkco.workflows.embed import embed

    embedding_count = embed(
        model,
        sources,
        out,
        split=split,
        per=per,
        half=half,
        drop_unreadable=drop_unreadable,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
        device=device,
    )
    if as_json:
        print_json({"vectors": embedding_count, "out": str(out)})
    else:
        print(f"Wrote {embedding_count:,} embeddings to {out}.")
