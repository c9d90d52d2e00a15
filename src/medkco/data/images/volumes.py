"""Expansion of volumes, which are NIfTI and multi-frame DICOM files, into their slices."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.images.directories import NIFTI_SUFFIX_PATTERN, RASTER_SUFFIX_PATTERN
from medkco.data.images.inputs import NO_FRAME, ImageRef
from medkco.data.images.limits import MAX_FRAME_COUNT
from medkco.data.images.reading import ImageError, detect_format, open_image_file
from medkco.progress import track_progress


def expand_volume_rows(
    rows: pd.DataFrame, *, inspect_dicom: bool = True, add_studies: bool = False
) -> pd.DataFrame:
    """Replace each row that names a volume but no frame with one row per slice.

    Only headers are read, and none of a file with the extension of a raster format. An unreadable
    file keeps its row, so that decoding reports the cause.

    Args:
        rows: Rows with the columns `image` and `frame`.
        inspect_dicom: Whether to open files that do not have a NIfTI extension.
        add_studies: Add a `study` column with each DICOM file's StudyInstanceUID, if any has one.

    Returns:
        The rows in order. The slices of a volume have its index label and differ only in `frame`.
    """
    paths = rows["image"].str.lower()
    is_candidate = (rows["frame"] == NO_FRAME) & (
        ~paths.str.contains(rf"\.(?:{RASTER_SUFFIX_PATTERN})$")
        if inspect_dicom
        else paths.str.contains(rf"\.(?:{NIFTI_SUFFIX_PATTERN})$")
    )
    if not is_candidate.any():
        return rows
    path_indices, unique_paths = pd.factorize(rows["image"][is_candidate])
    headers = pd.DataFrame(
        map(_read_slice_count_and_study, track_progress(unique_paths.tolist(), "Reading headers")),
        columns=["slice_count", "study"],
    ).take(path_indices)
    if add_studies and headers["study"].ne("").any():
        rows = rows.assign(study="")
        rows.loc[is_candidate, "study"] = headers["study"].array
    slice_counts = np.ones(len(rows), np.intp)
    slice_counts[is_candidate.to_numpy()] = headers["slice_count"]
    if (slice_counts == 1).all():
        return rows
    row_indices = np.repeat(np.arange(len(rows)), slice_counts)
    slice_indices = (
        np.arange(len(row_indices)) - (slice_counts.cumsum() - slice_counts)[row_indices]
    )
    rows = rows.take(row_indices)
    return rows.assign(frame=np.where(slice_counts[row_indices] > 1, slice_indices, rows["frame"]))


def expand_volumes(images: Sequence[ImageRef]) -> tuple[list[ImageRef], NDArray[np.intp]]:
    """Replace each volume in `images` with its slices, as `expand_volume_rows` does.

    Returns:
        The images and slices, and the index in `images` of each, for `pool_studies`.
    """
    paths = pd.Series([image.path for image in images], dtype="str")
    rows = expand_volume_rows(pd.DataFrame({"image": paths, "frame": [i.frame for i in images]}))
    slices = [
        images[index]._replace(frame=frame)
        for index, frame in zip(rows.index, rows["frame"].tolist(), strict=True)
    ]
    return slices, rows.index.to_numpy(np.intp)


def _read_slice_count_and_study(path: str) -> tuple[int, str]:
    slice_count, study = 1, ""
    with suppress(ImageError), open_image_file(path) as file:
        file_format = detect_format(file)
        if file_format == "dicom":
            from medkco.data.images.dicom import read_frame_count_and_study

            slice_count, study = read_frame_count_and_study(file)
        elif file_format == "nifti":
            from medkco.data.images.nifti import count_slices

            slice_count = count_slices(file)
    return slice_count if 0 < slice_count <= MAX_FRAME_COUNT else 1, study
