"""Image fingerprints for near-duplicate detection.

Common perceptual hashes encode low-frequency structure, which is the same in all fundus
photographs. These fingerprints contain a grayscale thumbnail instead, and are compared by its
low-contrast detail, such as vessels, ribs and lesions.
"""

import zlib

import numpy as np
import scipy
from PIL import Image

THUMBNAIL_SIZE = 32
# Run directories store fingerprints. Changing them would break leak checks against earlier runs.
FINGERPRINT_DTYPE = np.dtype(
    [("encoding", "<u4"), ("thumbnail", "u1", (THUMBNAIL_SIZE, THUMBNAIL_SIZE))]
)

_SPATIAL_AXES = (1, 2)
_MIN_DETAIL_SIMILARITY = 0.86
# The following thresholds are in gray levels.
_MAX_BLANK_RANGE = 8
_NOISE_FLOOR = 1.4
_MAX_COMPRESSION_ERROR = 10
_MAX_ROUNDING_ERROR = 3
_MAX_ROUNDING_RMSE = 0.5


def compute_fingerprint(image: Image.Image) -> np.ndarray:
    """Compute the fingerprint of an image.

    Args:
        image: The result of `decode_image`.

    Returns:
        A zero-dimensional array of dtype `FINGERPRINT_DTYPE`.
    """
    thumbnail = image.convert("L").resize(
        (THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR, reducing_gap=4
    )
    encoding_hash = zlib.crc32(image.info["encoding"].encode())
    return np.array((encoding_hash, np.asarray(thumbnail)), FINGERPRINT_DTYPE)


def is_blank(fingerprints: np.ndarray) -> np.ndarray:
    """Test which images have too little contrast to be identified.

    Args:
        fingerprints: An array of shape (image count,) and dtype `FINGERPRINT_DTYPE`.

    Returns:
        A bool array of shape (image count,).
    """
    return np.ptp(fingerprints["thumbnail"], axis=_SPATIAL_AXES) <= _MAX_BLANK_RANGE


def match_fingerprints(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Test which pairs of images differ only by resizing and compression.

    Args:
        queries: An array of shape (pair count,) and dtype `FINGERPRINT_DTYPE`.
        references: The second fingerprint of each pair, with the same shape and dtype.

    Returns:
        A bool array of shape (pair count,).
    """
    query_pixels = queries["thumbnail"].astype(np.float32)
    reference_pixels = references["thumbnail"].astype(np.float32)
    errors = np.abs(query_pixels - reference_pixels)
    is_match = errors.max(_SPATIAL_AXES) <= _MAX_ROUNDING_ERROR
    is_match &= (errors**2).mean(_SPATIAL_AXES) <= _MAX_ROUNDING_RMSE**2

    # Duplicates with the same size and compression have the same artifacts, so only the rounding
    # tolerance applies to them. This separates very similar images, such as adjacent slices.
    is_candidate = ~is_match & (queries["encoding"] != references["encoding"])
    query_pixels, reference_pixels = query_pixels[is_candidate], reference_pixels[is_candidate]
    # Resampling error occurs at edges that both images contain, so the tolerance is higher there.
    # A structure in only one image may be a lesion, and does not raise the tolerance.
    edge_contrast = np.minimum(
        _compute_local_range(query_pixels), _compute_local_range(reference_pixels)
    )
    tolerance = _MAX_COMPRESSION_ERROR + edge_contrast / 2
    is_within_tolerance = (errors[is_candidate] <= tolerance).all(_SPATIAL_AXES)
    similarities = _compute_detail_similarity(query_pixels, reference_pixels)
    is_match[is_candidate] = (similarities >= _MIN_DETAIL_SIMILARITY) & is_within_tolerance
    return is_match


def _compute_detail_similarity(
    query_pixels: np.ndarray, reference_pixels: np.ndarray
) -> np.ndarray:
    """Return one score per pair: 1 for identical detail, 0 for uncorrelated detail."""
    query_detail = _extract_detail(query_pixels)
    reference_detail = _extract_detail(reference_pixels)
    inner_product = (query_detail * reference_detail).sum(_SPATIAL_AXES)
    total_energy = (query_detail**2 + reference_detail**2).sum(_SPATIAL_AXES)
    return 2 * inner_product / total_energy


def _extract_detail(pixels: np.ndarray) -> np.ndarray:
    """Apply a high-pass filter and local contrast normalization.

    The normalization gives a vessel the same weight as the edge of the field of view.
    """
    detail = pixels - scipy.ndimage.uniform_filter(pixels, 5, axes=_SPATIAL_AXES)
    return detail / np.sqrt(
        scipy.ndimage.uniform_filter(detail**2, 3, axes=_SPATIAL_AXES) + _NOISE_FLOOR**2
    )


def _compute_local_range(pixels: np.ndarray) -> np.ndarray:
    local_max = scipy.ndimage.maximum_filter(pixels, 3, axes=_SPATIAL_AXES)
    return local_max - scipy.ndimage.minimum_filter(pixels, 3, axes=_SPATIAL_AXES)
