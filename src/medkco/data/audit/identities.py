"""Hashes and fingerprints that identify samples without their manifest or images."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.images.fingerprint_array import Fingerprints
from medkco.data.samples.patient_columns import list_patient_headers
from medkco.data.samples.patients import (
    REFERENCE_KEY_COUNT,
    compute_identifiers,
    compute_reference_keys,
    get_unscoped_keys,
)
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.files import check_format_version, write_atomically
from medkco.hashing import hash_strings

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Identities:
    """The reference side of a leak check. It is as private as the data that it describes.

    The attribute names are the keys of the stored file. A zero hash matches nothing.

    Attributes:
        patients: Hashes of patient ids, uint64 of shape (rows, keys).
        files: Hashes of the image files, uint64 of shape (rows,).
        fingerprints: The image fingerprints, of shape (rows,).
        format_version: 2 if `patients` is from `compute_reference_keys`, or 1 if it must be matched
            with `compute_format_1_keys`.
    """

    patients: NDArray[np.uint64]
    files: NDArray[np.uint64]
    fingerprints: Fingerprints
    format_version: int = FORMAT_VERSION

    def __len__(self) -> int:
        return len(self.files)

    @classmethod
    def from_samples(cls, samples: SampleTable) -> Self:
        """Return the identities of the included rows of `samples`, which must have a scan."""
        scan = samples.scan
        return cls(compute_reference_keys(samples.identifiers), scan.file_hashes, scan.fingerprints)

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Read the identities that `write_file` stored at `path`.

        Raises:
            InputError: If the file is missing or corrupt, or has a newer format.
        """
        try:
            with np.load(path, allow_pickle=False) as arrays:
                version = int(arrays["format_version"])
                check_format_version(path, version, FORMAT_VERSION)
                keys = arrays["patients"]
                if version > 1:  # A file may predate the keys of the study.
                    keys = np.pad(keys, [(0, 0), (0, REFERENCE_KEY_COUNT - keys.shape[1])])
                return cls(keys, arrays["files"], arrays["fingerprints"], version)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(f"{path} is missing or corrupt: {error}") from None

    def upgrade_format(self, rows: pd.DataFrame) -> Self:
        """Return these identities of format 1 in the current format, given their stored `rows`."""
        # A patient column under a nonstandard header was stored as an additional column.
        for header in list_patient_headers(rows.drop(columns="patient")):
            rows = rows.assign(patient=rows["patient"].where(rows["patient"] != "", rows[header]))
        patient_keys = compute_reference_keys(compute_identifiers(rows))
        return replace(self, patients=patient_keys, format_version=FORMAT_VERSION)

    def add_removed_patients(self, previous: Self) -> Self:
        """Append the rows of `previous` that have a patient id which these identities lack.

        An id that was renamed or removed still matches, whereas a corrected source takes effect.
        """
        previous_keys = get_unscoped_keys(previous.patients)
        is_kept = np.isin(previous_keys, get_unscoped_keys(self.patients)) | (previous_keys == 0)
        is_removed = ~is_kept.all(axis=1)
        return replace(
            self,
            patients=np.concatenate([self.patients, previous.patients[is_removed]]),
            files=np.concatenate([self.files, previous.files[is_removed]]),
            fingerprints=np.concatenate([self.fingerprints[:], previous.fingerprints[is_removed]]),
        )

    def write_file(self, path: Path) -> None:
        """Write the identities to `path` as a NumPy archive."""
        with (
            write_atomically(path, private=True) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.savez(file, **vars(self))


def compute_format_1_keys(rows: pd.DataFrame) -> NDArray[np.uint64]:
    """Compute query keys for identities of format 1.

    That format hashed the exact patient id within its source. Without a source, it hashed the id
    within the manifest's path, within the manifest's content hash, and without a scope.

    Args:
        rows: Manifest rows.

    Returns:
        Keys of shape (rows, 12): in each of those four scopes, for the id as it is written, in
        uppercase and in lowercase. A row without an id has zeros.
    """
    paths, content_hashes = {}, {}
    for manifest in rows["manifest"].unique():
        path = Path(manifest).expanduser()
        paths[manifest] = content_hashes[manifest] = manifest
        if path.is_file():
            with path.open("rb") as file:
                content_hashes[manifest] = hashlib.file_digest(file, "sha256").hexdigest()
            paths[manifest] = str(path.resolve())
    manifests, ids = rows["manifest"], rows["patient"]
    scopes = ["source " + rows["source"], manifests.map(paths), manifests.map(content_hashes)]
    keys = [
        [
            hash_strings(scope, patient_id) if patient_id else 0
            for scope, patient_id in zip(row_scopes, cased_ids.tolist(), strict=True)
        ]
        for row_scopes in [*(scope.tolist() for scope in scopes), [""] * len(rows)]
        for cased_ids in (ids, ids.str.upper(), ids.str.lower())
    ]
    return np.array(keys, np.uint64).T
