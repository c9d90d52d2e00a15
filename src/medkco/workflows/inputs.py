"""Resolution and validation of the arguments that several workflows share."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Unpack

import pandas as pd

from medkco.data.images.inputs import get_image_refs
from medkco.data.images.scan import scan_images
from medkco.data.samples.columns import ColumnMapping
from medkco.data.samples.image_sources import ImageSources, read_image_rows, read_memory_rows
from medkco.data.samples.manifest import (
    ManifestOptions,
    ManifestSource,
    read_manifest,
    read_sources,
)
from medkco.errors import InputError, format_bullet_list
from medkco.evaluation.selection import select_required_split
from medkco.files import StrPath, check_output_path
from medkco.knowledge.pack import Pack
from medkco.models.model import Model
from medkco.models.storage import load
from medkco.progress import print_notice
from medkco.runs.directory import RunDirectory


def ensure_model(
    model: Model | StrPath, device: str, modality: StrPath | Pack | None = None
) -> Model:
    """Return `model`, loaded onto `device` unless it already is, with `Model.with_modality`."""
    return (model if isinstance(model, Model) else load(model, device)).with_modality(modality)


def read_image_sources(
    sources: ImageSources, split: str = "all", **manifest_options: Unpack[ManifestOptions]
) -> pd.DataFrame:
    """Resolve the image argument of a workflow to one row per image, in order.

    Args:
        sources: As in `read_image_rows`.
        split: The split to select from manifests, or "all".
        **manifest_options: Keyword arguments for `read_manifest`.

    Returns:
        Rows as `read_image_rows` returns them. `get_image_refs` gives their images.

    Raises:
        InputError: If a source is invalid, or there is no image.
    """

    def read_split(manifests: list[ManifestSource]) -> pd.DataFrame:
        return select_required_split(read_manifest(manifests, **manifest_options), split)

    rows = read_image_rows(sources, read_split, is_filtered=bool(manifest_options.get("where")))
    if rows.empty:
        raise InputError("No image was given.")
    return rows


def select_readable_rows(rows: pd.DataFrame, drop_unreadable: bool) -> pd.DataFrame:
    """Check the images of `rows` before inference.

    Args:
        rows: Rows with the columns `image` and `frame`.
        drop_unreadable: Decode every image, and exclude and list those that fail. If False, only
            check that the files exist.

    Returns:
        The rows that were not excluded.

    Raises:
        InputError: If a file is missing and `drop_unreadable` is False, or no image is readable.
    """
    if not drop_unreadable:
        paths = (image.path for image in get_image_refs(rows) if not image.data)
        if missing_paths := [path for path in paths if not Path(path).exists()]:
            raise InputError(
                f"{len(missing_paths):,} of {len(rows):,} images do not exist:\n"
                f"{format_bullet_list(missing_paths)}\n"
                "Fix their paths, or exclude them with --drop-unreadable."
            )
        return rows
    if errors := scan_images(rows).errors:
        error_list = format_bullet_list(
            [f"{rows['image'].iat[row_index]}: {error}" for row_index, error in errors.items()]
        )
        if len(errors) == len(rows):
            raise InputError(f"None of the images can be read:\n{error_list}")
        print_notice(f"Excluded {len(errors):,} images that cannot be read:\n{error_list}")
    return rows.drop(rows.index[list(errors)]).reset_index(drop=True)


def check_output_file(path: StrPath, suffixes: Collection[str]) -> Path:
    """Validate the path of an output file, before its content is computed.

    Args:
        path: The path as given by the user.
        suffixes: The supported file extensions, in lowercase and with the dot.

    Returns:
        `path` with "~" expanded.

    Raises:
        InputError: If the extension is unsupported, or `check_output_path` rejects the path.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"The output path {path} must end in {' or '.join(suffixes)}.")
    check_output_path(path, is_file=True)
    return path


def read_evaluation_rows(
    run: RunDirectory,
    manifests: ManifestSource | Sequence[ManifestSource],
    *,
    columns: Mapping[str, str] | None,
    image_root: StrPath | None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Call `read_manifest` with the patient and source headers of `run` as defaults."""
    column_mapping = ColumnMapping(columns, run.read_patient_overrides())
    return read_memory_rows(
        manifests, lambda tables: read_sources(tables, column_mapping, image_root, where, encoding)
    )
