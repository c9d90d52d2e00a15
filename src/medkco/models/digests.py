"""Content digests of stored models and encoders, which reveal a replacement at the same path."""

from collections.abc import Mapping
from pathlib import Path

from medkco.files import StrPath, hash_files
from medkco.models.storage import list_model_files, resolve_model_directory

# The weights, configs and vocabularies that timm and transformers read.
_ENCODER_FILE_PATTERNS = (
    *("*.safetensors", "*.bin", "*.pth", "*.index.json", "*config.json"),
    *("tokenizer*", "vocab*", "merges.txt", "*tokens*.json", "*.model", "*.codes"),
)


def hash_model(model: StrPath) -> str:
    """Return a digest of the files of `model`: a run or model directory, or a Hugging Face id.

    Raises:
        InputError: If `model` does not refer to a model.
    """
    return hash_files(list_model_files(resolve_model_directory(model)))


def hash_local_encoders(encoders: Mapping[str, str | None]) -> dict[str, str]:
    """Hash the encoders that are local directories.

    Args:
        encoders: The directory, timm name or Hugging Face id, or None, by setting name.

    Returns:
        The digest by setting name, for the directories only.
    """
    paths = {key: Path(name).expanduser() for key, name in encoders.items() if name}
    return {
        key: hash_files(
            sorted({file for pattern in _ENCODER_FILE_PATTERNS for file in path.glob(pattern)})
        )
        for key, path in paths.items()
        if path.is_dir()
    }
