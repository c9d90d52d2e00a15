"""File lookup and metadata parsing for an extracted release of a public data set."""

import filecmp
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from medkco.data.images.directories import find_files
from medkco.data.tables.cells import add_error_source, check_rows, map_unique_values, normalize_key
from medkco.data.tables.reading import read_table
from medkco.errors import InputError, format_bullet_list

IMAGE_SUFFIX_PATTERN = r"\.(?:jpe?g|png|tiff?|bmp|dcm)"
# For `resolve_image_paths`: matches any image file, with the file stem as its key.
IMAGE_STEM_PATTERN = f"(?P<key>[^/]+){IMAGE_SUFFIX_PATTERN}"
# Such directories have annotated copies under the names of the images, which show the answer.
_ANNOTATION_PATH_PATTERN = r"(?:illustration[^/]*|masks?|overlays?)/"


class DatasetDirectory:
    """An index of the files in an extracted data set.

    Patterns are case-insensitive and match the last components of a path, so the files may be
    nested at any depth.

    Args:
        directory: The root directory.

    Attributes:
        path: The root directory.

    Raises:
        InputError: If `directory` is not a directory.
    """

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise InputError(
                f"{directory} is not a directory. Extract the data set and pass its directory."
            )
        self.path = directory
        self._file_paths = pd.Series(find_files(directory), dtype="str")

    def find_file(self, *file_names: str) -> Path | None:
        """Find a file by name.

        Args:
            *file_names: Alternative names, in order of priority. "*" is a wildcard.

        Returns:
            The path for the first name that matches a file, or None if no name matches.

        Raises:
            InputError: If that name matches more than one file.
        """
        for file_name in file_names:
            paths = self._filter_paths(re.escape(file_name).replace(r"\*", "[^/]*")).tolist()
            if len(paths) > 1:
                raise InputError(
                    f"{self.path} contains more than one {file_name}. "
                    f"Pass a directory that contains only one of:\n{format_bullet_list(paths)}"
                )
            if paths:
                return self.path / paths[0]
        return None

    def require_file(self, *file_names: str) -> Path:
        """Return `find_file(*file_names)`, or raise `InputError` if no file matches."""
        if path := self.find_file(*file_names):
            return path
        raise InputError(f"There is no {' or '.join(file_names)} under {self.path}.")

    def match_files(self, pattern: str) -> pd.DataFrame:
        """Find files by regular expression, outside directories of masks and illustrations.

        Args:
            pattern: A regular expression with at least one named group.

        Returns:
            One row per matching file: a column per named group, and the relative `path`.
        """
        paths = self._filter_paths(pattern)
        paths = paths[~paths.str.contains(_ANNOTATION_PATH_PATTERN, case=False)]
        return paths.str.extract(f"(?i)(?:^|/)(?:{pattern})$").assign(path=paths)

    def require_images(self, pattern: str, example_path: str) -> pd.DataFrame:
        """Find the images of a data set whose metadata is encoded in its file paths.

        Args:
            pattern: A regular expression with at least one named group.
            example_path: A path that matches `pattern`, for the error message.

        Returns:
            The result of `match_files`, with the column `path` renamed to `image`.

        Raises:
            InputError: If no file matches.
        """
        rows = self.match_files(pattern).rename(columns={"path": "image"})
        if rows.empty:
            raise InputError(f"There are no images such as {example_path} under {self.path}.")
        return rows

    def resolve_image_paths(
        self, keys: pd.Series, pattern: str, default_paths: pd.Series
    ) -> pd.Series:
        """Map image identifiers to file paths.

        Args:
            keys: The identifier of each image.
            pattern: A regular expression whose group `key` extracts the identifier from a path.
            default_paths: The path of each image in the official layout. It selects among several
                matching files, and is used if none matches, so that the image is reported missing.

        Returns:
            One relative path per key, with the index of `keys`.

        Raises:
            InputError: If different files match one key, and its default path selects none of them.
        """
        files = self.match_files(pattern)
        path_by_key = files.drop_duplicates("key").set_index("key")["path"]
        if len(repeated_files := files[files.duplicated("key", keep=False)]):
            default_path_by_key = dict(zip(keys.tolist(), default_paths.tolist(), strict=True))
            paths_by_key = repeated_files.astype(object).groupby("key")["path"].agg(list)
            selected_paths = {
                key: self._select_file(paths, default_path_by_key[key])
                for key, paths in paths_by_key.items()
                if key in default_path_by_key
            }
            path_by_key = path_by_key.to_dict() | selected_paths
        return keys.map(path_by_key).astype("str").fillna(default_paths)

    def contains_files(self, paths: pd.Series) -> pd.Series:
        """Return a bool mask of the relative `paths` that exist in the directory."""
        return paths.astype(object).isin(self._file_paths.astype(object))

    def _select_file(self, paths: list[str], default_path: str) -> str:
        paths = [path for path in paths if path.endswith(default_path)] or paths
        if all(filecmp.cmp(self.path / paths[0], self.path / path) for path in paths[1:]):
            return paths[0]
        raise InputError(
            f"{self.path} contains different files for one image:\n{format_bullet_list(paths)}\n"
            "Move the directories of processed or annotated copies out of it."
        )

    def _filter_paths(self, pattern: str) -> pd.Series:
        is_match = self._file_paths.str.fullmatch(f"(?:.*/)?(?:{pattern})", case=False)
        return self._file_paths[is_match]


@contextmanager
def open_metadata_table(
    path: Path, required_columns: Sequence[str], optional_columns: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """Read columns of a metadata table, and add `path` to any `RowError` in the `with` block.

    Args:
        path: The table file. Its headers are compared by `normalize_key`.
        required_columns: The columns that must exist. The first is an id, which every row needs.
        optional_columns: The columns to include if they exist.

    Yields:
        String columns, with the names and order of the arguments.

    Raises:
        InputError: If the table is unreadable or lacks a required column.
    """
    column_by_key = {normalize_key(name): name for name in [*required_columns, *optional_columns]}
    table = read_table(path, list(column_by_key))
    table = table.rename(columns=lambda header: column_by_key.get(normalize_key(header), header))
    if missing_columns := [name for name in required_columns if name not in table]:
        raise InputError(
            f"{path} lacks the columns {', '.join(missing_columns)}. "
            "Check that the layout matches the data set."
        )
    with add_error_source(path):
        id_column = required_columns[0]
        check_rows(
            table[id_column] == "", f"the '{id_column}' cell is empty. Fill or delete the row."
        )
        yield table[[name for name in column_by_key.values() if name in table]]


def map_codes(codes: pd.Series, value_by_code: Mapping[str, str]) -> pd.Series:
    """Replace a data set's codes with labels or split names, ignoring case.

    Args:
        codes: A string column, indexed by row number.
        value_by_code: The replacement for each valid code.

    Returns:
        The replacements, with the index of `codes`.

    Raises:
        RowError: If a code is not in `value_by_code`.
    """
    value_by_casefolded_code = {code.casefold(): value for code, value in value_by_code.items()}

    def look_up_code(code: str) -> str:
        if code.casefold() not in value_by_casefolded_code:
            raise InputError(f"'{code}' is not one of {', '.join(value_by_code)}.")
        return value_by_casefolded_code[code.casefold()]

    return map_unique_values(codes, look_up_code)


def remove_image_suffixes(file_names: pd.Series) -> pd.Series:
    """Return `file_names` without their image extensions."""
    return file_names.str.replace(f"(?i){IMAGE_SUFFIX_PATTERN}$", "", regex=True)
