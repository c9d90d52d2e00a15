"""Reading of manifests: tables that list images with their labels or captions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from medkco.data.images.volumes import expand_volume_rows
from medkco.data.samples.class_directories import read_class_directories
from medkco.data.samples.columns import ColumnMapping
from medkco.data.samples.row_filter import Where, filter_rows
from medkco.data.samples.standardization import standardize_rows
from medkco.data.tables.reading import normalize_table, read_table, reset_row_index
from medkco.errors import InputError
from medkco.files import StrPath

type ManifestSource = str | os.PathLike[str] | pd.DataFrame


class ManifestOptions(TypedDict, total=False):
    """The keyword arguments of `read_manifest`, for functions that only forward them."""

    columns: Mapping[str, str] | None
    image_root: StrPath | None
    where: Where
    encoding: str | None


def read_manifest(
    sources: ManifestSource | Sequence[ManifestSource],
    *,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read one or more manifests and concatenate their rows.

    No pixels are decoded. A row that names a volume and no frame becomes one row per slice.

    Args:
        sources: A table file, a DataFrame or a directory with one subdirectory per class, or a
            sequence of these.
        columns: The table header by manifest column, such as `{"image": "Path"}`.
        image_root: The base directory of relative image paths. Defaults to the directory of the
            table file, or to the working directory for a DataFrame.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.

    Returns:
        A DataFrame with the columns `image` (absolute path), `frame` (-1 if unspecified),
        `labels`, `negative`, `uncertain`, `caption`, `patient`, `source`, `split`, `manifest`
        (source name) and `row` (row number in the source), followed by `study` if a table has it,
        and the tables' other columns. `frame` and `row` are int64. All others are strings, with ""
        for a missing value.

    Raises:
        InputError: If `sources` is empty, a source is unreadable, a required column is missing,
            a value is invalid, `where` selects no row, or it is unclear which column has the
            splits or patient ids.
    """
    return read_sources(sources, ColumnMapping(columns), image_root, where, encoding)


def read_sources(
    sources: ManifestSource | Sequence[ManifestSource],
    column_mapping: ColumnMapping,
    image_root: StrPath | None = None,
    where: Where = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Implement `read_manifest`, with a `column_mapping` instead of its `columns`."""
    sources = ensure_list(sources)
    if not sources:
        raise InputError("No manifest was given. Pass at least one.")
    rows_by_source: dict[str, pd.DataFrame] = {}
    headers: list[str] = []
    for source_number, source in enumerate(sources, start=1):
        source_name = get_source_name(source)
        if source_name in rows_by_source:
            source_name = f"{source_name} ({source_number})"
        table = read_source(source, column_mapping, encoding)
        headers += list(table.columns)
        source_root = resolve_image_root(source, image_root)
        rows = standardize_rows(table, source_name, column_mapping, source_root)
        rows = filter_rows(rows, table, column_mapping, where, allow_empty=len(sources) > 1)
        # A table with a frame column lists the frames of its DICOM files itself.
        has_frames = "frame" in column_mapping.match_headers(table.columns)
        rows = expand_volume_rows(rows, inspect_dicom=not has_frames)
        if isinstance(source, pd.DataFrame):
            # The manifest name and the row number identify a row, so the name must be unique.
            digest = pd.util.hash_pandas_object(rows["image"]).to_numpy().sum()
            rows["manifest"] = f"{source_name} {digest:016x}"
        rows_by_source[source_name] = rows
    column_mapping.check_headers_exist(headers, ", ".join(rows_by_source))
    if all(rows.empty for rows in rows_by_source.values()):
        raise InputError(f"--where selects no row of {', '.join(rows_by_source)}.")
    return pd.concat(rows_by_source.values(), ignore_index=True).fillna("")


def ensure_list(sources: Any) -> list[Any]:
    """Return `sources` as a list, wrapping a single path or DataFrame."""
    return [sources] if isinstance(sources, str | os.PathLike | pd.DataFrame) else list(sources)


def get_source_name(source: ManifestSource) -> str:
    """Return the path of `source`, or a fixed name if it is a DataFrame."""
    return "the data frame" if isinstance(source, pd.DataFrame) else os.fspath(source)


def resolve_image_root(source: ManifestSource, image_root: StrPath | None) -> Path:
    """Determine the base directory of a manifest's relative image paths.

    Args:
        source: The manifest.
        image_root: An override. It is ignored if `source` is a directory.

    Returns:
        The absolute path of `source` if it is a directory, else of `image_root`, else of the
        table file's directory, else of the working directory.

    Raises:
        InputError: If `image_root` is used and is not a directory.
    """
    source_path = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    if source_path and source_path.is_dir():
        return source_path.resolve()
    if image_root is None:
        return source_path.parent.resolve() if source_path else Path.cwd()
    root_path = Path(image_root).expanduser()
    if not root_path.is_dir():
        raise InputError(f"The image root {image_root} is not a directory.")
    return root_path.resolve()


def read_source(
    source: ManifestSource, column_mapping: ColumnMapping, encoding: str | None = None
) -> pd.DataFrame:
    """Read one manifest without renaming or parsing its columns.

    Args:
        source: The manifest.
        column_mapping: Provides the expected headers.
        encoding: The encoding of a text table, or None for UTF-8.

    Returns:
        String columns with their original headers, indexed by row number.

    Raises:
        InputError: If `source` is unreadable, malformed or empty.
    """
    expected_headers = column_mapping.expected_headers
    if isinstance(source, pd.DataFrame):
        return normalize_table(reset_row_index(source), get_source_name(source), expected_headers)
    path = Path(source).expanduser()
    if path.is_dir():
        return read_class_directories(path)
    return read_table(path, expected_headers, encoding)
