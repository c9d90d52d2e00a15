"""Selection of the diagnostic images in a directory tree, from their DICOM headers."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed

from medkco.data.importers.archive.content import (
    SCREEN_CAPTURE,
    TOMOGRAPHIC_MODALITIES,
    UNSPECIFIC_MODALITIES,
)
from medkco.data.importers.archive.headers import UNREADABLE, FileHeader, read_headers
from medkco.progress import track_progress

DUPLICATE = "duplicate of another file"
HIDDEN = "hidden file"
INVALID_PATH = "path that a manifest cannot store"

_HIDDEN_PATH_PATTERN = re.compile(r"(?:^|/)(?:\.|__MACOSX/)")
# Undecodable bytes, or characters that the manifest reader converts or strips.
_INVALID_PATH_PATTERN = re.compile(r"[\udc80-\udcff\\]|^[\s~]|\s$")
_CHUNK_SIZE = 500
# A process must read this many files to repay its imports, which also take about 150 MB.
_MIN_FILES_PER_PROCESS = 2000
_MAX_PROCESS_COUNT = 3


class ArchiveScan(NamedTuple):
    """The result of `scan_archive`. Every file is in exactly one of the two tables.

    Attributes:
        images: The `FileHeader` fields of the selected files, sorted by patient, date, study,
            series and slice position.
        skipped_files: The `path` and `reason` of the other files, and of unreadable directories.
    """

    images: pd.DataFrame
    skipped_files: pd.DataFrame


def scan_archive(directory: Path, kept_content_types: Collection[str] = ()) -> ArchiveScan:
    """Read the header of every file under `directory`, and select the diagnostic images.

    Args:
        directory: The root of the tree. Symbolic links are followed.
        kept_content_types: The `CONTENT_TYPES` to select too.

    Returns:
        The selected and the skipped files, with paths relative to `directory`.
    """
    entries = sorted(_walk_directory(directory, "", set()))
    paths = [path for path, reason in entries if not reason]
    unread_headers = [
        FileHeader(os.fsencode(path).decode(errors="backslashreplace"), reason)
        for path, reason in entries
        if reason
    ]
    headers = pd.concat(
        [
            # The placeholder row determines the dtypes, even if there are no files.
            pd.DataFrame([FileHeader(""), *unread_headers])[1:],
            *_read_header_chunks(directory, paths),
        ],
        ignore_index=True,
    )
    images = headers[headers["skip_reason"] == ""]
    images = _fill_study_attributes(images)
    content_types = images["content_type"].mask(_find_screen_captures(images), SCREEN_CAPTURE)
    reasons = content_types.mask(content_types.isin(kept_content_types), "")
    reasons = reasons.mask(_find_duplicate_files(images) & (reasons == ""), DUPLICATE)
    headers.loc[images.index, "skip_reason"] = reasons

    skipped_files = headers.loc[headers["skip_reason"] != "", ["image", "skip_reason"]]
    sort_columns = ["patient", "date", "study", "series", "position", "instance_number", "image"]
    return ArchiveScan(
        images[reasons == ""].sort_values(sort_columns, ignore_index=True),
        skipped_files.set_axis(["path", "reason"], axis=1).sort_values("path", ignore_index=True),
    )


def _walk_directory(
    root: Path, prefix: str, visited_directories: set[Path]
) -> Iterator[tuple[str, str]]:
    """Yield the relative path of each file, with the reason not to open it or ""."""
    try:
        directory = (root / prefix).resolve()
        if directory in visited_directories:
            return
        visited_directories.add(directory)
        with os.scandir(directory) as iterator:
            # Links come last, so that a directory is listed under its own name if possible.
            entries = sorted(iterator, key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError:
        if not prefix:
            raise
        yield prefix, UNREADABLE
        return
    for entry in entries:
        path = prefix + entry.name
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            yield from _walk_directory(root, f"{path}/", visited_directories)
        elif _HIDDEN_PATH_PATTERN.search(path):
            yield path, HIDDEN
        else:
            yield path, INVALID_PATH if _INVALID_PATH_PATTERN.search(path) else ""


def _read_header_chunks(directory: Path, paths: list[str]) -> Iterator[pd.DataFrame]:
    """Read the headers in several processes, because pydicom's parser holds the GIL."""
    start_indices = range(0, len(paths), _CHUNK_SIZE)
    process_count = min(cpu_count(), _MAX_PROCESS_COUNT, len(paths) // _MIN_FILES_PER_PROCESS)
    chunks = Parallel(max(process_count, 1), return_as="generator")(
        delayed(read_headers)(directory, paths[start : start + _CHUNK_SIZE])
        for start in start_indices
    )
    return track_progress(chunks, "Reading headers", len(start_indices))


def _fill_study_attributes(images: pd.DataFrame) -> pd.DataFrame:
    """Fill in the attributes that a file lacks from the other files of its study."""
    # A file without a study UID is grouped by its accession number, its series or its path.
    study_keys = images["study"]
    for column in ("accession", "series", "image"):
        study_keys = study_keys.where(study_keys != "", images[column])
    attributes = images[["patient", "accession", "date"]]
    attributes = attributes.mask(attributes == "")
    attributes = attributes.fillna(attributes.groupby(study_keys).transform("first")).fillna("")
    return images.assign(
        study=images["study"].where(images["study"] != "", images["accession"]),
        study_index=pd.factorize(study_keys)[0],
        **attributes,
    )


def _find_screen_captures(images: pd.DataFrame) -> pd.Series:
    """Find the secondary captures that were added to a study of original images."""
    has_originals = np.isin(images["study_index"], images["study_index"][~images["is_capture"]])
    return (
        images["is_capture"]
        & has_originals
        & images["modality"].isin([*TOMOGRAPHIC_MODALITIES, *UNSPECIFIC_MODALITIES])
        & images["position"].isna()
        & (images["content_type"] == "")
    )


def _find_duplicate_files(images: pd.DataFrame) -> pd.Series:
    """Find repeated instances. De-identification may give different images one instance UID."""
    columns = ["instance", "patient", "study", "series", "instance_number", "position", "view"]
    return images.duplicated([*columns, "frame_count"]) & (images["instance"] != "")
