"""`medkco convert`: conversion of a FLAIR or MedKCO checkpoint to a model directory."""

from pathlib import Path

from medkco.files import StrPath, check_output_path
from medkco.knowledge.loading import load_pack
from medkco.models.formats.flair import read_flair_checkpoint
from medkco.models.storage import save_model
from medkco.schema import validate_schema
from medkco.settings.pretraining import ModelSettings


def convert(
    checkpoint: StrPath,
    modality: StrPath,
    *,
    out: StrPath,
    text_encoder: StrPath | None = None,
    max_tokens: int = 256,
) -> Path:
    """Convert a FLAIR or MedKCO checkpoint to a model directory.

    Args:
        checkpoint: The weights file.
        modality: The name of a built-in pack, or a pack file.
        out: The output directory, which must be new or empty.
        text_encoder: The Hugging Face id or directory that provides the tokenizer and the BERT
            configuration. By default, Bio_ClinicalBERT.
        max_tokens: The truncation length of texts: 256 for MedKCO, or 77 for FLAIR.

    Returns:
        The absolute path of `out`.

    Raises:
        InputError: If `out` is in use, or the checkpoint is unreadable or has another architecture.
    """
    output_directory = Path(out).expanduser().resolve()
    check_output_path(output_directory)
    fields = {"max_tokens": max_tokens} | (
        {"text_encoder": str(text_encoder)} if text_encoder else {}
    )
    settings = validate_schema(ModelSettings, fields, "these options")
    model = read_flair_checkpoint(
        Path(checkpoint).expanduser(),
        load_pack(modality),
        settings.text_encoder,
        settings.max_tokens,
    )
    save_model(model, output_directory)
    return output_directory
