"""Model directories, which are self-contained and load offline without pickle.

A directory has a JSON config, the weights and a tokenizer. Captioner directories use the same
functions, with their own config file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer
from torch import nn

from medkco.errors import InputError
from medkco.files import StrPath, check_output_path, read_json, write_atomically, write_json
from medkco.knowledge.pack import Pack
from medkco.models.calibration import Calibration
from medkco.models.config import ModelConfig
from medkco.models.devices import move_to_device, resolve_device
from medkco.models.dual_encoder import DualEncoder
from medkco.models.fitted_classifier import CLASSIFIER_FILE, HEAD_FILE, attach_head, write_head
from medkco.models.formats import published
from medkco.models.global_state import preserve_random_state
from medkco.models.hub import download_model, is_hub_id
from medkco.models.label_embeddings import LabelEmbeddings, list_stored_labels
from medkco.models.lazy_dual_encoder import LazyDualEncoder, hash_text_tower
from medkco.models.lora import merge_lora_adapters
from medkco.models.model import Model
from medkco.models.towers.factory import build_towers
from medkco.models.weights import (
    load_weights,
    read_metadata,
    read_tensors,
    skip_parameter_initialization,
    write_tensors,
)
from medkco.runs.directory import RunDirectory
from medkco.schema import Schema, validate_schema

FORMAT_VERSION = 3
CONFIG_FILE = "medkco.json"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILE = "tokenizer.json"
PACK_FILE = "pack.json"
CALIBRATION_FILE = "calibration.json"
MODEL_FILES = (
    *(CONFIG_FILE, WEIGHTS_FILE, TOKENIZER_FILE, PACK_FILE, CALIBRATION_FILE),
    *(CLASSIFIER_FILE, HEAD_FILE),
)
# Optional, and derived from `MODEL_FILES`.
LABEL_EMBEDDINGS_FILE = "label_embeddings.safetensors"

# The header field of a safetensors file that has the result of `hash_text_tower`.
_TEXT_DIGEST_KEY = "text_tower_digest"
_TEXT_PREFIX = "text."


def load(model: StrPath, device: str = "auto", *, modality: StrPath | Pack | None = None) -> Model:
    """Load an image-text model for inference.

    Args:
        model: A run directory, a model directory or a Hugging Face Hub id. The model may also be a
            CLIP, SigLIP or SigLIP 2 model of transformers, or an open_clip model.
        device: "cpu", "cuda", "cuda:N", or "auto" for CUDA if it is available and else the CPU.
        modality: "cfp", "oct", "cxr", or a knowledge pack or its path. It supplies the prompts of
            a model that has no pack, such as a published one.

    Returns:
        The model on `device`, in evaluation mode. A directory from `fit` gives a `Classifier`.

    Raises:
        InputError: The model is missing, corrupt or in a newer format, or the device is not
            available.
    """
    directory = resolve_model_directory(model)
    loaded_model = load_with_config(directory, read_model_config(directory), device, lazy=True)
    loaded_model = replace(loaded_model, source=directory.absolute())
    return attach_head(loaded_model, directory).with_modality(modality)


@preserve_random_state()
def load_with_config(
    directory: Path, config: ModelConfig, device: str, *, lazy: bool = False
) -> Model:
    """Load the model in `directory` as `load` does, with `config` in place of the stored one.

    With `lazy`, a text tower that is unchanged since `save_model` is built on first use, and the
    model has the stored label embeddings.
    """
    tokenizer = read_tokenizer(directory)
    if is_published_model(directory):
        target_device = resolve_device(device)
        network = move_to_device(published.load_network(directory, config), target_device)
        return Model(network.eval(), tokenizer, Pack())
    pack = validate_schema(Pack, read_json(directory / PACK_FILE), str(directory / PACK_FILE))
    calibration = _read_calibration(directory)
    if lazy and (result := _load_lazy_network(directory, config, device)):
        lazy_network, text_digest = result
        label_embeddings = _read_label_embeddings(directory, text_digest)
        return Model(lazy_network, tokenizer, pack, calibration, label_embeddings=label_embeddings)
    with skip_parameter_initialization():
        network = DualEncoder(config, *build_towers(config))
    return Model(restore_network(network, directory, device), tokenizer, pack, calibration)


def save_model(model: Model, output_directory: Path, *, keep_identities: bool = False) -> None:
    """Write `model` atomically to a directory.

    Args:
        model: The model. Any LoRA adapters are merged into the written weights.
        output_directory: A new or empty directory.
        keep_identities: Also copy the private training identities of `model.source`, so that leak
            checks cover the new directory.

    Raises:
        InputError: `output_directory` exists and is not empty, or a weight is not finite.
    """
    network = merge_lora_adapters(model.network)
    metadata = None
    if not network.config.text.library:
        metadata = {_TEXT_DIGEST_KEY: hash_text_tower(network.config, network.text.state_dict())}
    with write_network(network, model.tokenizer, output_directory, metadata) as temporary_directory:
        if metadata:
            _write_label_embeddings(model, metadata[_TEXT_DIGEST_KEY], temporary_directory)
        write_config(temporary_directory / CONFIG_FILE, network.config, FORMAT_VERSION)
        write_json(temporary_directory / PACK_FILE, model.pack.model_dump(mode="json"))
        write_json(
            temporary_directory / CALIBRATION_FILE, model.calibration.model_dump(mode="json")
        )
        write_head(model, temporary_directory)
        if keep_identities and model.source:
            source_run = RunDirectory.from_model(model.source)
            RunDirectory(temporary_directory).write_training_identities(None, source_run)


def resolve_model_directory(model: StrPath) -> Path:
    """Find the local directory of a model, downloading the model if necessary.

    Args:
        model: A run directory, a model directory or a Hugging Face Hub id.

    Returns:
        The directory that contains the model's config.

    Raises:
        InputError: `model` does not refer to a model.
    """
    path = Path(model).expanduser()
    run = RunDirectory(path)
    for directory in (path, run.model_directory):
        if (directory / CONFIG_FILE).is_file():
            return directory
    if run.exists:
        raise InputError(
            f"The run {path} contains no image-text model. If it has not finished, repeat its "
            "train command to resume it."
        )
    # open_clip's prefixes are not accepted for a run, since leak checks would not find it.
    name = str(model).removeprefix("local-dir:").removeprefix("hf-hub:")
    if is_published_model(published_directory := Path(name).expanduser()):
        return published_directory
    if path.exists():
        raise InputError(
            f"{path} is not a run or model directory: it has no {CONFIG_FILE}, and "
            f"{published.describe_unsupported_model(path)}"
        )
    # A mistyped local path must not be sent to the Hub.
    if not is_hub_id(name) or path.parent.is_dir():
        raise InputError(f"There is no directory {path}.")
    return download_model(name, (*MODEL_FILES, LABEL_EMBEDDINGS_FILE))


def is_published_model(directory: Path) -> bool:
    """Return whether `directory` has a model in the format of transformers or open_clip."""
    return not (directory / CONFIG_FILE).is_file() and bool(published.detect_library(directory))


def list_model_files(directory: Path) -> list[Path]:
    """Return the files that define the model in `directory`. Some may not exist."""
    if is_published_model(directory):
        return published.list_model_files(directory)
    return [directory / name for name in MODEL_FILES]


def read_model_config(directory: Path) -> ModelConfig:
    """Return the config in the model `directory`, or raise `InputError` if it is invalid."""
    if is_published_model(directory):
        return published.read_model_config(directory)
    return read_config(directory / CONFIG_FILE, ModelConfig, FORMAT_VERSION)


def read_tokenizer(directory: Path) -> Tokenizer:
    """Return the tokenizer in `directory`, or raise `InputError` if it is missing or corrupt."""
    if is_published_model(directory):
        return published.read_tokenizer(directory)
    path = directory / TOKENIZER_FILE
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The tokenizers library raises plain `Exception`.
        raise InputError(f"Cannot read {path}: {error}") from None


def read_config[S: Schema](path: Path, schema: type[S], format_version: int) -> S:
    """Read a file from `write_config`.

    Args:
        path: The JSON file.
        schema: The config's class.
        format_version: The newest supported format version.

    Returns:
        The validated config.

    Raises:
        InputError: The file is unreadable, is invalid, or has a newer format.
    """
    fields = read_json(path, format_version)
    del fields["format_version"]
    return validate_schema(schema, fields, str(path))


def write_config(path: Path, config: Schema, format_version: int) -> None:
    """Write `format_version` and the fields of `config` to the JSON file `path`."""
    write_json(path, {"format_version": format_version, **config.model_dump(mode="json")})


def restore_network[M: nn.Module](network: M, directory: Path, device: str) -> M:
    """Load saved weights into a network and prepare it for inference.

    Args:
        network: A network built from the directory's config.
        directory: A directory from `write_network`.
        device: A device name for `resolve_device`.

    Returns:
        `network` on the device, in evaluation mode.

    Raises:
        InputError: The weights are unreadable or do not match, or the device is not available.
    """
    path = directory / WEIGHTS_FILE
    load_weights(network, read_tensors(path), path)
    return move_to_device(network, resolve_device(device)).eval()


@contextmanager
def write_network(
    network: nn.Module,
    tokenizer: Tokenizer,
    output_directory: Path,
    metadata: dict[str, str] | None = None,
) -> Iterator[Path]:
    """Write the weights of `network` and `tokenizer` atomically to `output_directory`.

    The header of the weight file gets `metadata`.

    Yields:
        A temporary directory, to which the caller adds the config. It becomes `output_directory`
        when the block exits without an exception.

    Raises:
        InputError: `output_directory` exists and is not empty, or a weight is not finite.
    """
    check_output_path(output_directory)
    check_finite_weights(network)
    with write_atomically(output_directory) as temporary_directory:
        write_tensors(temporary_directory / WEIGHTS_FILE, network.state_dict(), metadata=metadata)
        tokenizer.save(str(temporary_directory / TOKENIZER_FILE))
        yield temporary_directory


def check_finite_weights(network: nn.Module) -> None:
    """Raise `InputError` if a parameter of `network` has a NaN or an infinity."""
    for name, parameter in network.named_parameters():
        if not parameter.isfinite().all():
            raise InputError(f"The model's weight {name} has non-finite values (NaN or infinity).")


def _load_lazy_network(
    directory: Path, config: ModelConfig, device: str
) -> tuple[LazyDualEncoder, str] | None:
    """Return the network and its text digest, or None if the weight file lacks that digest.

    The digest proves that the weights came from a valid tower, so that building it cannot fail.
    """
    path = directory / WEIGHTS_FILE
    weights = read_tensors(path)
    stored_digest = read_metadata(path).get(_TEXT_DIGEST_KEY)
    text_keys = [key for key in weights if key.startswith(_TEXT_PREFIX)]
    text_weights = {key.removeprefix(_TEXT_PREFIX): weights.pop(key) for key in text_keys}
    if not stored_digest or stored_digest != hash_text_tower(config, text_weights):
        return None
    with skip_parameter_initialization():
        network = LazyDualEncoder(config)
    load_weights(network, weights, path)
    move_to_device(network, resolve_device(device)).eval().defer_text_tower(text_weights)
    return network, stored_digest


def _read_label_embeddings(directory: Path, text_digest: str) -> LabelEmbeddings:
    path = directory / LABEL_EMBEDDINGS_FILE
    try:
        tensors = {key: tensor.clone() for key, tensor in read_tensors(path).items()}
    except InputError:  # The file is optional, so a missing or corrupt one costs only time.
        return LabelEmbeddings()
    is_current = read_metadata(path).get(_TEXT_DIGEST_KEY) == text_digest
    return LabelEmbeddings(text_digest, tensors) if is_current else LabelEmbeddings()


def _write_label_embeddings(model: Model, text_digest: str, output_directory: Path) -> None:
    labels = list_stored_labels(model.network.config, model.pack, model.calibration.adaptation)
    if not labels:
        return
    model.network.text.eval()
    write_tensors(
        output_directory / LABEL_EMBEDDINGS_FILE,
        dict(model.encode_label_prompts(labels)),
        metadata={_TEXT_DIGEST_KEY: text_digest},
    )


def _read_calibration(directory: Path) -> Calibration:
    if read_json(directory / CONFIG_FILE)["format_version"] == 1:
        return Calibration()
    path = directory / CALIBRATION_FILE
    return validate_schema(Calibration, read_json(path), str(path))
