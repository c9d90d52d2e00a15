"""The `medkco search` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medkco.cli import options
from medkco.cli.output import print_json, print_table


def run_search(
    model: options.ModelName,
    embedding_file: Annotated[
        Path,
        Argument(
            metavar="VECTORS", help="Embedding file that `medkco embed` wrote with the same model."
        ),
    ],
    text: Annotated[
        str | None, Option(help="Query text. Specify either --text or --image.")
    ] = None,
    image: Annotated[
        Path | None, Option(metavar="FILE", help="Query image. Specify either --text or --image.")
    ] = None,
    top: Annotated[int, Option(help="Maximum number of results.")] = 10,
    sheet: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write a contact sheet of the results to this .png or .jpg file."
        ),
    ] = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Search an embedding file for the images most similar to a text or an image."""
    from medkco.workflows.search import ImageIndex

    image_index = ImageIndex(model, embedding_file, device=device)
    results = image_index.search(text, image=image, top=top, sheet=sheet)
    if as_json:
        print_json({"results": results.to_dict("records")})
        return
    image_names = results["image"].mask(
        results["frame"] >= 0, results["image"] + ", frame " + results["frame"].astype(str)
    )
    ranks, similarities = range(1, len(results) + 1), results["similarity"].map("{:.3f}".format)
    print_table(["rank", "similarity", "image"], zip(ranks, similarities, image_names, strict=True))
