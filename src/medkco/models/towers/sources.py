"""The source of an encoder: a directory, or a name for its library to look up."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from medkco.errors import InputError


def resolve_encoder_source(name: str, setting_name: str) -> str:
    """Return `name`, with `~` expanded if it is a directory.

    Args:
        name: A directory, a Hugging Face Hub id or an architecture name.
        setting_name: The setting that has the value `name`, for the error message.

    Raises:
        InputError: `name` is a file, or can only be a path and does not exist.
    """
    path = Path(name).expanduser()
    if name and path.is_dir():
        return str(path)
    if path.is_file():
        raise InputError(
            f"{setting_name} must be a directory with a config.json, got a file: {name}"
        )
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise InputError(
            f"{setting_name}: the directory '{name}' does not exist, and this is not a valid "
            "Hugging Face id."
        ) from None
    return name


@contextmanager
def convert_encoder_error(message: str) -> Iterator[None]:
    """Raise any exception of the block as an `InputError` that starts with `message`.

    The libraries have hundreds of architectures, which reject an input with any exception type.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{message}: {str(error) or type(error).__name__}") from error
