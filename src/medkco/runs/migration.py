"""Migration of the inputs of runs that an earlier version started."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.audit.training_samples import exclude_pretrained_validation
from medkco.data.samples.table import SampleTable
from medkco.files import StrPath
from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack
from medkco.knowledge.pack import Pack
from medkco.runs.directory import RunDirectory
from medkco.schema import flatten_dict, read_yaml, validate_schema

# The keys at which the built-in packs differ from those of the runs of format 3.
_CHANGED_PACK_KEY_PATTERN = re.compile(
    r"credit|labels\..*\.(?:kind_of|mentions|absence_terms|unrelated_terms)"
)


def load_run_pack(run: RunDirectory, modality: StrPath | Pack | None) -> Pack:
    """Load the pack that `modality` names, for training in `run`.

    Built-in packs change between releases. So an existing run gets its stored pack if `modality`
    names the same built-in pack, or unchanged files that may extend one.

    Raises:
        InputError: If the pack cannot be loaded.
    """
    pack = load_pack(modality)
    metadata = run.read_metadata() if run.exists else {}
    source = identify_pack_source(modality)
    if source is None or "pack" not in metadata:
        return pack
    stored_pack = validate_schema(Pack, metadata["pack"], f"the pack of {run.path}")
    if metadata["format_version"] >= 4:
        is_same_source = metadata["started_with"].get("pack_source") == source
    elif source in BUILT_IN_PACKS:
        is_same_source = stored_pack.name == source
    else:
        is_same_source = _differs_only_by_inheritance(stored_pack, pack, str(modality))
    return stored_pack if is_same_source else pack


def identify_pack_source(modality: StrPath | Pack | None) -> str | None:
    """Identify a valid `modality` independently of the content of the built-in packs.

    Returns:
        The name of a built-in pack, a digest of the entries of a pack file and of the files that it
        extends, or None if `modality` is neither.
    """
    if modality is None or isinstance(modality, Pack):
        return None
    file_entries, built_in_name = _read_pack_chain(str(modality))
    return (
        hashlib.sha256(repr(file_entries).encode()).hexdigest()[:16]
        if file_entries
        else built_in_name
    )


def filter_validation_samples(
    run: RunDirectory, samples: SampleTable, parent: RunDirectory | None
) -> SampleTable:
    """Exclude from the scanned `samples` of `run` the validation rows that `parent` trained on.

    A run before format 4 keeps them, because it resumes only with the rows that it started with.
    """
    if parent is None or (run.exists and run.read_metadata()["format_version"] < 4):
        return samples
    return exclude_pretrained_validation(samples, parent.read_training_identities().identities)


def group_captioner_patients(run: RunDirectory, samples: SampleTable) -> NDArray[np.intp]:
    """Return the patient indices, of shape (rows,), for training a captioner in `run`.

    The vocabulary and the sampling weights depend on them. Before format 4, exact ids were
    compared within a source or else a manifest, and each row without an id was its own patient.
    """
    if not run.exists or run.read_metadata()["format_version"] >= 4:
        return samples.patient_indices
    rows = samples.rows
    # Patient columns under nonstandard headers were not read, so prefer the stored ids.
    if run.has_rows and len(stored_rows := run.read_training_rows()) == len(rows):
        rows = stored_rows
    scopes = rows["source"].where(rows["source"] != "", rows["manifest"])
    patient_indices = pd.factorize(scopes + "\n" + rows["patient"])[0]
    return np.where(rows["patient"] != "", patient_indices, -1 - np.arange(len(rows)))


def _read_pack_chain(name_or_path: str) -> tuple[list[dict[str, object]], str | None]:
    """Follow `extends`. Return the entries of each file, and the final built-in pack, if any."""
    file_entries, directory = [], Path()
    while name_or_path.lower() not in BUILT_IN_PACKS:
        path = directory / Path(name_or_path).expanduser()
        file_entries.append(read_yaml(path))
        if file_entries[-1].get("extends") is None:
            return file_entries, None
        name_or_path, directory = str(file_entries[-1]["extends"]), path.parent
    return file_entries, name_or_path.lower()


def _differs_only_by_inheritance(stored_pack: Pack, pack: Pack, path: str) -> bool:
    """Return whether only values that `path` inherits from a built-in pack have changed."""
    _, built_in_name = _read_pack_chain(path)
    stored_values, current_values, built_in_values = (
        flatten_dict(compared_pack.model_dump())
        for compared_pack in (stored_pack, pack, load_pack(built_in_name))
    )
    return (
        built_in_name is not None
        and stored_values.keys() == current_values.keys()
        and all(
            _CHANGED_PACK_KEY_PATTERN.fullmatch(key) and value == built_in_values.get(key)
            for key, value in current_values.items()
            if value != stored_values[key]
        )
    )
