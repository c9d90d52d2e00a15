"""Decoding of one DICOM frame, as a viewer displays it."""

import re
from collections.abc import Sequence
from io import BufferedReader

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from medkco.data.images.dicom_display import render_frame
from medkco.data.images.dicom_elements import (
    get_code,
    get_frame_attributes,
    get_frame_count,
    get_optional_value,
    read_numbers,
)
from medkco.data.images.dicom_pixels import read_header, read_stored_values
from medkco.data.images.limits import resolve_frame_index
from medkco.data.images.orientation import orient_slices
from medkco.data.tables.cells import normalize_key
from medkco.hashing import hash_identifier
from medkco.knowledge.pack import Window

# Other modalities with a patient orientation, such as OCT, have their own display conventions.
_CROSS_SECTIONAL_MODALITIES = ("CT", "MR", "PT", "NM", "OT", "")
_LPS_TO_RAS_SIGNS = (-1, -1, 1)
_FRAME_COUNT_TAG, _STUDY_TAG = Tag("NumberOfFrames"), Tag("StudyInstanceUID")
# The `PatientID` values, after `normalize_key`, that de-identification gives to every patient.
_PLACEHOLDER_ID_PATTERN = re.compile(
    r"(?:anon(?:ymous|ymi[sz]ed|ym)?|deid(?:entified)?|unknown|none|nan?|null|not?|removed|redacted"
    r"|hidden|masked|blank|empty|default|dummy|test|available|specified|patient|pat|id|x){0,16}"
)


def decode_dicom(
    file: BufferedReader, frame_index: int, ct_windows: Sequence[Window] = ()
) -> Image.Image:
    """Decode one frame, and apply its display transforms and its patient orientation.

    Args:
        file: A DICOM file, opened by `open_image_file`, which converts decoder exceptions.
        frame_index: A zero-based index, or `NO_FRAME` for a single-frame file.
        ct_windows: Windows that replace the VOI transform of a CT image, if there are any.

    Returns:
        An image in mode "L" or "RGB", with the `info` that `decode_image` documents.

    Raises:
        DecodeError: If the file has no pixel data, contradicts itself, exceeds a limit or lacks
            the frame.
    """
    header = read_header(file)
    dataset = header.dataset
    frame_index = resolve_frame_index(frame_index, header.options["number_of_frames"])
    stored_values = read_stored_values(file, header, frame_index)
    pixels = render_frame(stored_values, dataset, frame_index, ct_windows)
    image = Image.fromarray(_orient_frame(pixels, dataset, frame_index))
    image.info["encoding"] = f"DICOM {image.size} {dataset.file_meta.TransferSyntaxUID}"
    image.info["patient_hash"] = _hash_patient_id(dataset)
    return image


def read_frame_count_and_study(file: BufferedReader) -> tuple[int, str]:
    """Return NumberOfFrames and StudyInstanceUID, without parsing the elements after them."""
    dataset = read_partial(
        file,
        stop_when=lambda tag, *_: tag > _FRAME_COUNT_TAG,
        force=True,
        specific_tags=[_FRAME_COUNT_TAG, _STUDY_TAG],
    )
    return get_frame_count(dataset), str(get_optional_value(dataset, "StudyInstanceUID") or "")


def is_placeholder_id(patient_id: str) -> bool:
    """Return True if `patient_id` is empty, or is what de-identification gives every patient."""
    return bool(_PLACEHOLDER_ID_PATTERN.fullmatch(normalize_key(patient_id)))


def _hash_patient_id(dataset: Dataset) -> int:
    patient_id = str(get_optional_value(dataset, "PatientID") or "")
    return 0 if is_placeholder_id(patient_id) else hash_identifier(patient_id)


def _orient_frame(pixels: np.ndarray, dataset: Dataset, frame_index: int) -> np.ndarray:
    attributes = get_frame_attributes(dataset, frame_index, "PlaneOrientationSequence")
    cosines = read_numbers(attributes, "ImageOrientationPatient")
    if len(cosines) != 6 or get_code(dataset, "Modality") not in _CROSS_SECTIONAL_MODALITIES:
        return pixels
    rightward, downward = np.reshape(cosines, (2, 3)) * _LPS_TO_RAS_SIGNS
    directions = np.array([np.cross(rightward, downward), downward, rightward])
    return orient_slices(pixels[None], directions)[0]
