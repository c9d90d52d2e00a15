"""Reading of a directory with one subdirectory per class as a table."""

from pathlib import Path

import pandas as pd

from medkco.data.images.directories import find_files
from medkco.data.images.reading import select_image_paths
from medkco.data.samples.split_columns import find_split_name
from medkco.data.tables.cells import map_unique_values
from medkco.errors import InputError


def read_class_directories(directory: Path) -> pd.DataFrame:
    """Build a table from the layout `CLASS/IMAGE` or `SPLIT/CLASS/IMAGE`.

    Returns:
        The columns `image` (relative path) and `labels`, and `split` for the second layout.

    Raises:
        InputError: If `directory` contains a manifest, no image, or an image outside the splits.
    """
    file_paths = find_files(directory)
    if "manifest.csv" in file_paths:
        raise InputError(
            f"{directory} contains a manifest. Pass {directory / 'manifest.csv'} instead."
        )
    image_paths = pd.Series(select_image_paths(directory, file_paths), dtype="str")
    if image_paths.empty:
        raise InputError(f"{directory} contains no images.")
    image_paths.index += 1
    pattern = r"^(?:(?P<first>[^/]*)/)?(?:(?P<second>[^/]*)/)?"
    components = image_paths.str.extract(pattern).fillna("")
    has_split = map_unique_values(components["first"], find_split_name).notna()
    if not has_split.any():
        return pd.DataFrame({"image": image_paths, "labels": components["first"]})
    if not has_split.all():
        invalid_path = directory / image_paths[has_split.idxmin()]
        raise InputError(
            f"{invalid_path} is outside the train, val and test directories of {directory}."
        )
    return pd.DataFrame(
        {"image": image_paths, "labels": components["second"], "split": components["first"]}
    )
