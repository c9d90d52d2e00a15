"""String operations on the image paths of a manifest. No function accesses the file system."""

import os
import posixpath
from pathlib import Path

import pandas as pd

_ABSOLUTE_PATH_PATTERN = r"(?:[A-Za-z]:|~)?[/\\]"


def make_paths_absolute(image_paths: pd.Series, image_root: Path) -> pd.Series:
    """Convert image paths to normalized absolute paths with forward slashes.

    Args:
        image_paths: POSIX or Windows paths. A leading `~` is expanded to the home directory.
        image_root: The absolute base directory of the relative paths.

    Returns:
        One absolute path per input path, with the same index.
    """
    paths = _prefix_relative_paths(image_paths, image_root).str.replace("\\", "/")
    if (is_home_relative := paths.str.startswith("~/")).any():
        paths = paths.mask(is_home_relative, Path.home().as_posix() + paths.str.slice(1))
    if (is_unnormalized := paths.str.contains(r"/(?:\.|/|$)")).any():
        paths[is_unnormalized] = list(map(posixpath.normpath, paths[is_unnormalized].tolist()))
    return paths


def rebase_paths(image_paths: pd.Series, image_root: Path, manifest_directory: Path) -> pd.Series:
    """Rewrite relative image paths for a manifest that is saved in another directory.

    Args:
        image_paths: Paths that are absolute or relative to `image_root`.
        image_root: The current base directory, resolved.
        manifest_directory: The new base directory, resolved.

    Returns:
        The paths relative to `manifest_directory`, or absolute paths if the two directories are
        on different drives. Absolute input paths are unchanged.
    """
    if image_root == manifest_directory:
        return image_paths
    if image_root.anchor != manifest_directory.anchor:
        return _prefix_relative_paths(image_paths, image_root)
    relative_root = Path(os.path.relpath(image_root, manifest_directory))
    return _prefix_relative_paths(image_paths, relative_root)


def _prefix_relative_paths(paths: pd.Series, directory: Path) -> pd.Series:
    is_absolute = paths.str.match(_ABSOLUTE_PATH_PATTERN)
    return paths.where(is_absolute, directory.as_posix().rstrip("/") + "/" + paths)
