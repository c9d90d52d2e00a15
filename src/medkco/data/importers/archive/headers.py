"""Reading of the attributes of one DICOM file, without its pixel data."""

import os
import re
import warnings
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd
from pydicom import FileDataset, dcmread, uid
from pydicom.charset import decode_bytes
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.valuerep import TEXT_VR_DELIMS

from medkco.data.images.dicom import is_placeholder_id
from medkco.data.images.dicom_codecs import SUPPORTED_TRANSFER_SYNTAXES
from medkco.data.images.dicom_elements import get_code, get_optional_value, read_numbers
from medkco.data.images.limits import MAX_FRAME_COUNT, MAX_PIXEL_COUNT
from medkco.data.images.reading import detect_format
from medkco.data.importers.archive.content import classify_content

NOT_DICOM = "not DICOM"
UNREADABLE = "cannot be opened"
CORRUPT = "truncated or corrupt"
DIRECTORY_INDEX = "DICOMDIR"
NO_IMAGE = "DICOM object without an image"
UNSUPPORTED = "unsupported compression"
TOO_LARGE = "too many pixels or frames"

_DATE_KEYWORDS = ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate")
_PIXEL_TAGS = [Tag(name) for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")]
_KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"),
    *("AccessionNumber", "PatientID", "PatientName", "PatientBirthDate", *_DATE_KEYWORDS),
    *("Modality", "Manufacturer", "BodyPartExamined", "ViewPosition", "ViewCodeSequence"),
    *("ImageLaterality", "Laterality", "SharedFunctionalGroupsSequence"),
    *("ImageType", "SeriesDescription", "ConversionType", "Rows", "Columns", "NumberOfFrames"),
    *("InstanceNumber", "ImagePositionPatient", "ImageOrientationPatient"),
)
_TAG_BY_KEYWORD = {keyword: Tag(keyword) for keyword in _KEYWORDS}
_READ_TAGS = [*_TAG_BY_KEYWORD.values(), *_PIXEL_TAGS]
_PLACEHOLDER_NUMBER_PATTERN = re.compile(r"[0 .-]+|9{4,}|-1|no[ _-]?acc[a-z _-]*", re.IGNORECASE)
_DEFER_SIZE = 1024
_UNDEFINED_LENGTH = 0xFFFFFFFF
# The code meanings of DICOM context groups 4010 and 4014, without hyphens and spaces.
_VIEW_BY_CODE_MEANING = {
    "POSTEROANTERIOR": "PA",
    "ANTEROPOSTERIOR": "AP",
    "LEFTLATERAL": "LL",
    "RIGHTLATERAL": "RL",
    "CRANIOCAUDAL": "CC",
    "MEDIOLATERAL": "ML",
    "MEDIOLATERALOBLIQUE": "MLO",
}


class FileHeader(NamedTuple):
    """The attributes of a file. A missing text is "", and a missing number is NaN.

    Attributes:
        image: The path, relative to the root of the archive.
        skip_reason: Why the file has no usable image, or "". If set, the rest has its default.
        content_type: The result of `classify_content`.
        date: The study date, in ISO format.
        name: The patient's name, which is needed only to remove it from reports.
        birth_date: The birth date, in ISO format, which is needed for the same purpose.
        position: The coordinate along the slice normal, in millimeters.
        is_capture: Whether the SOP class is a secondary capture.
    """

    image: str
    skip_reason: str = ""
    content_type: str = ""
    patient: str = ""
    study: str = ""
    series: str = ""
    instance: str = ""
    accession: str = ""
    modality: str = ""
    body_part: str = ""
    view: str = ""
    laterality: str = ""
    manufacturer: str = ""
    date: str = ""
    name: str = ""
    birth_date: str = ""
    frame_count: int = 1
    instance_number: float = np.nan
    position: float = np.nan
    is_capture: bool = False


def read_headers(directory: Path, relative_paths: Sequence[str]) -> pd.DataFrame:
    """Return the `FileHeader` of each file under `directory`, as one row. No file raises."""
    # pydicom warns about harmless irregularities without identifying the file.
    with warnings.catch_warnings(action="ignore"):
        return pd.DataFrame([_read_header(directory, path) for path in relative_paths])


def clear_placeholder_accession(accession: str) -> str:
    """Return `accession`, or "" if it is a placeholder such as 0 or UNKNOWN."""
    is_placeholder = is_placeholder_id(accession) or _PLACEHOLDER_NUMBER_PATTERN.fullmatch(
        accession
    )
    return "" if is_placeholder else accession


def _read_header(directory: Path, relative_path: str) -> FileHeader:
    path = directory / relative_path
    try:
        # Opening a named pipe would block.
        if path.exists() and not path.is_file():
            return FileHeader(relative_path, NOT_DICOM)
        file = path.open("rb")
    except OSError:
        return FileHeader(relative_path, UNREADABLE)
    with file:
        try:
            return _parse_file(file, relative_path)
        except Exception:  # pydicom raises arbitrary exception types on corrupt input.
            return FileHeader(relative_path, CORRUPT)


def _parse_file(file: BinaryIO, relative_path: str) -> FileHeader:
    if detect_format(file) != "dicom":
        return FileHeader(relative_path, NOT_DICOM)
    # A DICOMDIR has a record for every file, so it is slow to parse.
    if relative_path.rpartition("/")[2].upper() == "DICOMDIR":
        return FileHeader(relative_path, DIRECTORY_INDEX)
    dataset = dcmread(file, defer_size=_DEFER_SIZE, force=True, specific_tags=_READ_TAGS)
    sop_class = _get_text(dataset, "SOPClassUID") or dataset.file_meta.get(
        "MediaStorageSOPClassUID", ""
    )
    frame_count = int(next(iter(read_numbers(dataset, "NumberOfFrames")), 0)) or 1
    file_size = os.fstat(file.fileno()).st_size
    if reason := _find_pixel_data_problem(dataset, uid.UID(sop_class), frame_count, file_size):
        return FileHeader(relative_path, reason)

    modality = _get_text(dataset, "Modality").upper()
    description = _get_text(dataset, "SeriesDescription")
    is_capture = f"{sop_class}.".startswith(f"{uid.SecondaryCaptureImageStorage}.")
    image_type, conversion_type = (
        _get_text(dataset, keyword) for keyword in ("ImageType", "ConversionType")
    )
    patient_id = _get_text(dataset, "PatientID")
    dates = (_get_date(dataset, keyword) for keyword in _DATE_KEYWORDS)
    return FileHeader(
        relative_path,
        content_type=classify_content(
            modality, image_type, description, conversion_type, is_capture=is_capture
        ),
        patient="" if is_placeholder_id(patient_id) else patient_id,
        study=_get_text(dataset, "StudyInstanceUID"),
        series=_get_text(dataset, "SeriesInstanceUID"),
        instance=_get_text(dataset, "SOPInstanceUID"),
        accession=clear_placeholder_accession(_get_text(dataset, "AccessionNumber")),
        modality=modality,
        body_part=_get_text(dataset, "BodyPartExamined").upper(),
        view=_get_view(dataset, description if modality in ("CR", "DX") else ""),
        laterality=_get_laterality(dataset),
        manufacturer=_get_text(dataset, "Manufacturer"),
        date=next(filter(None, dates), ""),
        name=_get_text(dataset, "PatientName"),
        birth_date=_get_date(dataset, "PatientBirthDate"),
        frame_count=frame_count,
        instance_number=next(iter(read_numbers(dataset, "InstanceNumber")), np.nan),
        position=_compute_slice_position(dataset),
        is_capture=is_capture,
    )


def _find_pixel_data_problem(
    dataset: FileDataset, sop_class: uid.UID, frame_count: int, file_size: int
) -> str:
    """Return why the file has no image that `decode_dicom` can read, or ""."""
    tag = next((tag for tag in _PIXEL_TAGS if tag in dataset), None)
    if tag is None:
        return CORRUPT if not sop_class or "Image Storage" in sop_class.name else NO_IMAGE
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax and syntax not in SUPPORTED_TRANSFER_SYNTAXES:
        return UNSUPPORTED
    if dataset.Rows * dataset.Columns > MAX_PIXEL_COUNT or frame_count > MAX_FRAME_COUNT:
        return TOO_LARGE
    # pydicom omits a truncated element of undefined length, so only a defined one is checked.
    element = dataset.get_item(tag, keep_deferred=True)
    is_truncated = not isinstance(element, RawDataElement) or (
        element.length != _UNDEFINED_LENGTH
        and syntax != uid.DeflatedExplicitVRLittleEndian
        and not 0 < element.length <= file_size - element.value_tell
    )
    return CORRUPT if is_truncated or frame_count < 0 else ""


def _get_text(dataset: FileDataset, keyword: str) -> str:
    """Return the stripped value of a text attribute, or "". Backslashes separate several values.

    The raw bytes are decoded, because pydicom's conversion and validation would double the time.
    """
    element = dataset.get_item(_TAG_BY_KEYWORD[keyword], keep_deferred=True)
    if element is None or not isinstance(element.value, bytes):
        return ""
    encodings = dataset.original_character_set
    encodings = [encodings] if isinstance(encodings, str) else encodings
    return decode_bytes(element.value, encodings, TEXT_VR_DELIMS).strip(" \0")


def _get_date(dataset: FileDataset, keyword: str) -> str:
    try:
        # Files from before DICOM 3.0 have the format YYYY.MM.DD.
        return date.fromisoformat(_get_text(dataset, keyword).replace(".", "-")).isoformat()
    except ValueError:
        return ""


def _get_view(dataset: FileDataset, description: str) -> str:
    """Return ViewPosition, else the coded view, else the only view that `description` names."""
    if view := _get_text(dataset, "ViewPosition").upper():
        return view
    for code in get_optional_value(dataset, "ViewCodeSequence") or []:
        if meaning := get_code(code, "CodeMeaning"):
            return _VIEW_BY_CODE_MEANING.get(re.sub("[ -]", "", meaning), meaning)
    words = re.findall("[A-Z]+", description.upper())
    views = {"LATERAL" if word == "LAT" else word for word in words} & {"PA", "AP", "LATERAL"}
    return views.pop() if len(views) == 1 else ""


def _get_laterality(dataset: FileDataset) -> str:
    if laterality := _get_text(dataset, "ImageLaterality") or _get_text(dataset, "Laterality"):
        return laterality.upper()
    for group in get_optional_value(dataset, "SharedFunctionalGroupsSequence") or []:
        for anatomy in group.get("FrameAnatomySequence") or []:
            return get_code(anatomy, "FrameLaterality")
    return ""


def _compute_slice_position(dataset: FileDataset) -> float:
    position = read_numbers(dataset, "ImagePositionPatient")
    orientation = read_numbers(dataset, "ImageOrientationPatient")
    if len(position) != 3 or len(orientation) != 6:
        return np.nan
    # The scalar triple product: the position projected onto the normal of the image plane.
    return float(np.linalg.det([orientation[:3], orientation[3:], position]))
