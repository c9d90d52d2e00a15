"""The `medkco convert` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def run_convert(
    checkpoint: Annotated[
        Path,
        Argument(metavar="CHECKPOINT", help="Checkpoint file in PyTorch or safetensors format."),
    ],
    modality: Annotated[
        str, Option(help="Knowledge pack: cfp, oct, cxr or the path of a pack file.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Model directory to write.")],
    text_encoder: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Text encoder that provides the tokenizer and the BERT configuration. "
            "Defaults to Bio_ClinicalBERT.",
        ),
    ] = None,
    max_tokens: Annotated[
        int, Option(help="Truncation length of texts: 256 for MedKCO, or 77 for FLAIR.")
    ] = 256,
) -> None:
    """Convert a FLAIR or MedKCO checkpoint to a model directory."""
    from medkco.workflows.convert import convert

    print(convert(checkpoint, modality, out=out, text_encoder=text_encoder, max_tokens=max_tokens))
