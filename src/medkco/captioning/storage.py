"""Captioner directories, which are self-contained and load offline without pickle."""

from pathlib import Path

from medkco.captioning.captioner import Captioner
from medkco.captioning.network import CaptionerConfig, CaptionNetwork
from medkco.errors import InputError
from medkco.files import StrPath, read_json, write_json
from medkco.knowledge.pack import Pack
from medkco.models.global_state import preserve_random_state
from medkco.models.storage import (
    PACK_FILE,
    read_config,
    read_tokenizer,
    restore_network,
    write_config,
    write_network,
)
from medkco.runs.directory import RunDirectory
from medkco.schema import validate_schema

FORMAT_VERSION = 3
CONFIG_FILE = "captioner.json"


@preserve_random_state()
def load_captioner(captioner: StrPath, device: str = "auto") -> Captioner:
    """Load a captioner for inference.

    Args:
        captioner: A captioner directory, or the run directory that contains one.
        device: "cpu", "cuda", "cuda:N", or "auto" for CUDA if it is available and else the CPU.

    Returns:
        The captioner on `device`, in evaluation mode.

    Raises:
        InputError: The captioner is missing, corrupt or in a newer format, or the device is not
            available.
    """
    directory = _resolve_captioner_directory(Path(captioner).expanduser())
    network = CaptionNetwork(read_config(directory / CONFIG_FILE, CaptionerConfig, FORMAT_VERSION))
    pack_path = directory / PACK_FILE
    return Captioner(
        restore_network(network, directory, device),
        read_tokenizer(directory),
        pack=validate_schema(Pack, read_json(pack_path), str(pack_path))
        if pack_path.exists()
        else None,
        source=directory.absolute(),
    )


def ensure_captioner(captioner: Captioner | StrPath, device: str) -> Captioner:
    """Return `captioner` if it is already loaded, and otherwise load it onto `device`."""
    return captioner if isinstance(captioner, Captioner) else load_captioner(captioner, device)


def save_captioner(captioner: Captioner, output_directory: Path) -> None:
    """Write `captioner` atomically to `output_directory`.

    Raises:
        InputError: `output_directory` exists and is not empty.
    """
    network = captioner.network
    with write_network(network, captioner.tokenizer, output_directory) as temporary_directory:
        write_config(temporary_directory / CONFIG_FILE, network.config, FORMAT_VERSION)
        if captioner.pack:
            write_json(temporary_directory / PACK_FILE, captioner.pack.model_dump(mode="json"))


def _resolve_captioner_directory(path: Path) -> Path:
    run = RunDirectory(path)
    for directory in (path, run.captioner_directory):
        if (directory / CONFIG_FILE).is_file():
            return directory
    if not path.exists():
        raise InputError(f"There is no directory {path}.")
    if run.exists and not run.is_finished:
        raise InputError(f"The run {path} has not finished. Repeat its train command to resume it.")
    raise InputError(f"{path} contains no captioner. Train one with `medkco captioner train`.")
