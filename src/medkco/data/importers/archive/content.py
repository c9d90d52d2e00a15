"""Recognition of DICOM images that do not show a patient's anatomy at diagnostic quality."""

import re
from functools import lru_cache

LOCALIZER = "localizer"
DOSE_SCREEN = "dose screen"
SCANNED_FORM = "scanned form"
SCREEN_CAPTURE = "screen capture"
DERIVED_MAP = "segmentation or dose map"
CONTENT_TYPES = (LOCALIZER, DOSE_SCREEN, SCANNED_FORM, SCREEN_CAPTURE, DERIVED_MAP)

TOMOGRAPHIC_MODALITIES = ("CT", "MR", "PT", "NM")
UNSPECIFIC_MODALITIES = ("", "OT", "SC")

_LOCALIZER_PATTERN = re.compile(r"locali[sz]er|scout|topogram|scanogram|surview|\bloc\b")
# A "low dose screening" series is diagnostic.
_DOSE_PATTERN = re.compile(
    r"(?<!low )\bdose ?(?:report|info|record|summary|sheet|screen|page)|^dose$|patient protocol"
    r"|exam summary|ct som\d prot"
)
_FORM_PATTERN = re.compile(
    r"\b(?:scanned|requisition|consent|paperwork|referral|request|order|document|doc|form"
    r"|questionnaire|worksheet|report)s?\b"
)
_SCREEN_PATTERN = re.compile(r"screen ?(?:save|shot|capture)")


@lru_cache(maxsize=4096)
def classify_content(
    modality: str, image_type: str, description: str, conversion_type: str, *, is_capture: bool
) -> str:
    """Classify an image by its header.

    A secondary capture is not excluded as such, because converted radiographs and fundus
    photographs are stored that way.

    Args:
        modality: The Modality attribute, in uppercase.
        image_type: The values of ImageType, joined by backslashes.
        description: The SeriesDescription attribute.
        conversion_type: The ConversionType attribute.
        is_capture: Whether the SOP class is a secondary capture.

    Returns:
        One of `CONTENT_TYPES`, or "" for a diagnostic image.
    """
    image_type, description = map(_normalize_words, (image_type, description))
    if modality in ("SEG", "RTDOSE"):
        return DERIVED_MAP
    if _DOSE_PATTERN.search(image_type) or _DOSE_PATTERN.search(description):
        return DOSE_SCREEN
    if (
        modality == "DOC"
        or conversion_type == "SD"
        or (modality in UNSPECIFIC_MODALITIES and conversion_type == "SI")
        or ((is_capture or modality == "OT") and _FORM_PATTERN.search(description))
    ):
        return SCANNED_FORM
    # In radiography, a scout film and a skeletal survey are diagnostic images.
    if (
        _LOCALIZER_PATTERN.search(image_type)
        or (modality in TOMOGRAPHIC_MODALITIES and _LOCALIZER_PATTERN.search(description))
        or (modality == "MR" and "survey" in description)
    ):
        return LOCALIZER
    return SCREEN_CAPTURE if _SCREEN_PATTERN.search(f"{image_type} {description}") else ""


def _normalize_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))
