"""Selection of the most confident errors of each class, with their thumbnails."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import compress, product
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from medkco.data.images.inputs import ImageRef
from medkco.evaluation.metrics.classification import Predictions
from medkco.evaluation.units import Units
from medkco.progress import track_progress
from medkco.reporting.contact_sheet import encode_thumbnail

type ErrorKind = Literal["false negative", "false positive"]

_MAX_ERRORS_PER_LIST = 100
_MAX_IMAGES_PER_ERROR = 4
_MAX_IMAGE_COUNT = 1000
# Base64 makes this 12 MB.
_MAX_THUMBNAIL_BYTE_COUNT = 9_000_000
_THUMBNAIL_SIZE = 256


@dataclass(frozen=True)
class Error:
    """One misclassified image or study.

    Attributes:
        row_index: Its index in the predictions.
        true_classes: The classes that it has.
        predicted_classes: The classes that the model predicts.
        images: Up to four of its images, evenly spaced.
        jpegs: The thumbnail of each of `images`, or None if the image cannot be read.
    """

    row_index: int
    true_classes: list[str]
    predicted_classes: list[str]
    images: list[ImageRef]
    jpegs: list[bytes | None]


@dataclass(frozen=True, eq=False)
class ErrorList:
    """The errors of one kind for one class.

    Attributes:
        class_index: The class's column in the predictions.
        kind: "false negative" or "false positive".
        row_indices: All errors, the most confident first.
        errors: The first of them, as many as the page has capacity for.
    """

    class_index: int
    kind: ErrorKind
    row_indices: NDArray[np.intp]
    errors: list[Error] = field(default_factory=list)


def select_errors(predictions: Predictions, units: Units) -> list[ErrorList]:
    """Rank the errors of each class, and read the images of the most confident ones.

    The lists are filled in turns until the limit on images or on bytes is reached, so the result's
    size does not depend on the number of rows.

    Args:
        predictions: The decisions and the targets.
        units: The images or studies that were predicted.

    Returns:
        Two lists per class, with the most frequent class first. Of two mutually exclusive
        classes only the positive one has lists, which also cover the errors of the other.
    """
    error_lists = list(_rank_errors(predictions))
    candidates, image_count = [], 0
    for rank, error_list in product(range(_MAX_ERRORS_PER_LIST), error_lists):
        if rank < len(error_list.row_indices) and image_count < _MAX_IMAGE_COUNT:
            row_index = int(error_list.row_indices[rank])
            images = _sample_evenly(units.list_images(row_index))
            candidates.append((error_list, row_index, images))
            image_count += len(images)

    unique_images = list(dict.fromkeys(image for *_, images in candidates for image in images))
    with ThreadPoolExecutor() as executor:
        jpegs = executor.map(lambda image: encode_thumbnail(image, _THUMBNAIL_SIZE), unique_images)
        tracked_jpegs = track_progress(jpegs, "Reading thumbnails", len(unique_images))
        jpeg_by_image = dict(zip(unique_images, tracked_jpegs, strict=True))

    byte_count = 0
    for error_list, row_index, images in candidates:
        error_jpegs = [jpeg_by_image[image] for image in images]
        byte_count += sum(map(len, filter(None, error_jpegs)))
        if byte_count > _MAX_THUMBNAIL_BYTE_COUNT:
            break
        true_classes, predicted_classes = (
            list(compress(predictions.classes, matrix[row_index]))
            for matrix in (predictions.truth, predictions.decisions)
        )
        error_list.errors.append(
            Error(row_index, true_classes, predicted_classes, images, error_jpegs)
        )
    return error_lists


def _rank_errors(predictions: Predictions) -> Iterator[ErrorList]:
    is_binary = predictions.single_label and len(predictions.classes) == 2
    for class_index in (
        [_find_positive_class_index(predictions)] if is_binary else predictions.order_classes()
    ):
        probabilities = predictions.probabilities[:, class_index]
        targets = predictions.truth[:, class_index]
        is_wrong = predictions.decisions[:, class_index] != targets
        is_wrong &= predictions.known[:, class_index]
        row_indices = np.argsort(probabilities, kind="stable")
        yield ErrorList(
            class_index, "false negative", row_indices[(is_wrong & targets)[row_indices]]
        )
        row_indices = row_indices[::-1]
        yield ErrorList(
            class_index, "false positive", row_indices[(is_wrong & ~targets)[row_indices]]
        )


def _find_positive_class_index(predictions: Predictions) -> int:
    """Return the index of the binary task's class that is not negative, or else the rarer one."""
    if predictions.negative_class is not None:
        return 1 - predictions.classes.index(predictions.negative_class)
    return int(predictions.truth.sum(axis=0).argmin())


def _sample_evenly(images: list[ImageRef]) -> list[ImageRef]:
    """Return the middle image of each of up to four equal parts. A volume's ends show little."""
    count = min(len(images), _MAX_IMAGES_PER_ERROR)
    return [images[(2 * index + 1) * len(images) // (2 * count)] for index in range(count)]
