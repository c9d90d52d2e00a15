"""Download of a model's files from the Hugging Face Hub."""

import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError

from medkco.errors import InputError
from medkco.models.formats import published

_HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/[\w.-]+")


def is_hub_id(name: str) -> bool:
    """Return whether `name` has the form "owner/repository"."""
    return bool(_HUB_ID_PATTERN.fullmatch(name))


def download_model(repository_id: str, model_files: Sequence[str]) -> Path:
    """Download a medkco model or a published model, unless it is in the Hugging Face cache.

    The configs are requested first, to avoid downloading the weights of an unrelated model.

    Args:
        repository_id: The Hub id.
        model_files: The file names of a medkco model, starting with its config.

    Returns:
        The directory in the cache.

    Raises:
        InputError: The repository is unavailable, or has no supported model.
    """
    try:
        if _download_optional_file(repository_id, model_files[0]):
            return _download_files(repository_id, model_files)
        directory = None
        for config_name in published.CONFIG_FILES:
            if config_path := _download_optional_file(repository_id, config_name):
                directory = config_path.parent
                if library := published.detect_library(directory):
                    _download_files(repository_id, published.PREPROCESSING_FILES)
                    for patterns in published.WEIGHT_FILES[library]:
                        _download_files(repository_id, patterns)
                        if published.list_weight_files(directory):
                            break
                    return directory
        cause = (
            published.describe_unsupported_model(directory)
            if directory
            else "no config file of it was found on the Hub or in the Hugging Face cache."
        )
    except (OSError, ValueError, EntryNotFoundError) as error:
        cause = str(error)
    raise InputError(
        f"'{repository_id}' is neither a directory nor a supported model on the Hub: {cause}"
    )


def _download_optional_file(repository_id: str, file_name: str) -> Path | None:
    try:
        return Path(huggingface_hub.hf_hub_download(repository_id, file_name))
    except EntryNotFoundError:
        return None


def _download_files(repository_id: str, patterns: Sequence[str]) -> Path:
    return Path(huggingface_hub.snapshot_download(repository_id, allow_patterns=list(patterns)))
