"""Conversion of stored pixel values to 8-bit intensities."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from medkco.knowledge.pack import Window

# Non-integer values below this limit are treated as overshooting [0, 1], not as within [0, 255].
_MAX_UNIT_RANGE_OVERSHOOT = 32
# Bicubic resizing undershoots 0 by less than this fraction of the maximum.
MAX_UNDERSHOOT = 0.15
# Unlike signed data, undershoot is below -2% of the maximum in at most 10% of the pixels.
_NEGLIGIBLE_UNDERSHOOT, _MAX_UNDERSHOOT_PIXEL_FRACTION = 0.02, 0.1

type ToneCurve = Callable[[np.ndarray], np.ndarray]
"""Maps pixel values to intensities: 0 is black and 1 is white. The caller clips the result."""


def apply_tone_curve(values: np.ndarray, tone_curve: ToneCurve) -> np.ndarray:
    """Map pixel values to 8 bits.

    Args:
        values: A numeric array of any shape.
        tone_curve: Called once, with a float64 array that has the minimum and maximum of `values`.

    Returns:
        A uint8 array with the shape of `values`. NaN is mapped to 0.
    """
    if values.dtype.kind not in "iu" or values.itemsize > 2:
        return _quantize_to_uint8(tone_curve(values.astype(np.float64)))
    # A lookup table is faster: an image has millions of pixels but only thousands of levels.
    levels = np.arange(int(values.min()), int(values.max()) + 1)
    lookup_table = np.zeros(2**16, np.uint8)
    lookup_table[levels] = _quantize_to_uint8(tone_curve(levels.astype(np.float64)))
    return lookup_table.take(values)


def convert_samples_to_uint8(values: np.ndarray) -> np.ndarray:
    """Map the samples of an image without display metadata to 8 bits, keeping their shape.

    With 2 or 4 channels, the last one is alpha, which has its own white level. Float values that
    only undershoot 0, as after resizing, are clipped.
    """
    if values.shape[2:] in ((2,), (4,)):
        return np.dstack(list(map(convert_samples_to_uint8, (values[..., :-1], values[..., -1]))))
    if values.dtype.kind == "f" and _has_undershoot(values):
        values = values.clip(0)
    return apply_tone_curve(values, normalize_white_level)


def apply_ct_windows(hounsfield_units: np.ndarray, windows: Sequence[Window]) -> np.ndarray:
    """Render a CT slice of shape (height, width) as uint8.

    Returns:
        A grayscale array for one window, and one with a channel per window for three.
    """
    channels = [
        apply_tone_curve(hounsfield_units, partial(apply_window, **window.model_dump()))
        for window in windows
    ]
    return channels[0] if len(channels) == 1 else np.dstack(channels)


def apply_window(
    values: np.ndarray, center: float, width: float, voi_function: str = "LINEAR"
) -> np.ndarray:
    """Map `values` to intensities with a window function of DICOM PS3.3 section C.11.2.1.

    pydicom's function is not used, because its output range depends on other elements.
    """
    if voi_function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - center) / width)
    if voi_function == "LINEAR_EXACT" or width <= 1:
        return (values - center) / width + 0.5
    return (values - (center - 0.5)) / (width - 1) + 0.5


def normalize_min_max(values: np.ndarray) -> np.ndarray:
    """Scale the float array `values` linearly so that its finite range is [0, 1]."""
    min_value, max_value = _find_finite_range(values)
    return (values - min_value) / (max_value - min_value or 1)


def normalize_white_level(values: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
    """Divide by the white level: the largest value of the bit depth, or a larger value that occurs.

    Args:
        values: A float array. If it has a negative value, `normalize_min_max` is used.
        bit_depth: The declared number of significant bits. If it is None, values up to 1 have the
            white level 1, and other values are taken to have at least 8 bits.

    Returns:
        A float array of the same shape, in [0, 1].
    """
    min_value, max_value = _find_finite_range(values)
    if min_value < 0:
        return normalize_min_max(values)
    if bit_depth is None:
        has_unit_range = max_value <= 1 or (
            max_value < _MAX_UNIT_RANGE_OVERSHOOT and (np.modf(values)[0] > 0).any()
        )
        bit_depth = 1 if has_unit_range else 8
    return values / max(max_value, 2**bit_depth - 1)


def _has_undershoot(values: np.ndarray) -> bool:
    min_value, max_value = _find_finite_range(values)
    if not -MAX_UNDERSHOOT * max_value <= min_value < 0:
        return False
    is_negative = values < -_NEGLIGIBLE_UNDERSHOOT * max_value
    return bool(is_negative.mean() <= _MAX_UNDERSHOOT_PIXEL_FRACTION)


def _find_finite_range(values: np.ndarray) -> tuple[float, float]:
    finite_values = values[np.isfinite(values)]
    return (finite_values.min(), finite_values.max()) if finite_values.size else (0, 0)


def _quantize_to_uint8(intensities: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(intensities).clip(0, 1) * 255).astype(np.uint8)
