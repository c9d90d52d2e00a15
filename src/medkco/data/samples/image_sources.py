"""Resolution of an image argument, which may mix files, manifests and in-memory images."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from medkco.data.images.inputs import (
    DATA_COLUMN,
    ImageInput,
    ImageRef,
    get_image_refs,
    to_image_ref,
    to_image_refs,
)
from medkco.data.images.memory import (
    MemoryImage,
    copy_memory_image,
    is_image_data,
    split_image_batch,
)
from medkco.data.images.reading import find_images, is_image_file
from medkco.data.images.volumes import expand_volume_rows
from medkco.data.samples.manifest import ManifestSource, ensure_list, read_manifest
from medkco.errors import InputError

type ImageSource = ImageInput | ManifestSource
type ImageSources = ImageSource | Iterable[ImageSource]
"""Image files, directories, manifests, DataFrames, PIL images, arrays and tensors: one, or any
iterable of them. An array or tensor may also be a batch."""

type ManifestReader = Callable[[list[ManifestSource]], pd.DataFrame]


def resolve_images(sources: ImageSources, frames: Iterable[int] | None = None) -> list[ImageRef]:
    """Resolve the `paths` and `frames` arguments of a model's method.

    Args:
        sources: As in `read_image_rows`. All rows of a manifest are used.
        frames: One frame index per image, or None.

    Returns:
        The images, in order. A volume that is not in a manifest is one image: see `expand_volumes`.

    Raises:
        InputError: If a source is invalid, or `frames` has another length.
    """
    return to_image_refs(get_image_refs(read_image_rows(sources, expand_volumes=False)), frames)


def resolve_single_image(source: ImageSources) -> ImageRef:
    """Return the image in `source`, or raise `InputError` unless there is exactly one."""
    images = resolve_images(source)
    if len(images) != 1:
        raise InputError(f"'image' must be one image, got {len(images):,}.")
    return images[0]


def read_image_rows(
    sources: ImageSources,
    read_manifests: ManifestReader = read_manifest,
    *,
    is_filtered: bool = False,
    expand_volumes: bool = True,
) -> pd.DataFrame:
    """Build one row per image, in order. An iterator is consumed.

    Args:
        sources: The images. A directory is searched recursively.
        read_manifests: Reads consecutive manifests and DataFrames, and may select rows.
        is_filtered: Whether it applies `--where` conditions. Every source must then be a manifest.
        expand_volumes: Whether a volume that is not in a manifest also becomes one row per slice.
            The `study` of such a DICOM file is then its StudyInstanceUID.

    Returns:
        The columns `image` and `frame`, followed by those of the manifests except `manifest` and
        `row`. For an in-memory image, `image` is a name and `DATA_COLUMN` has the pixels.

    Raises:
        InputError: If a source is invalid.
    """
    tables = []
    for is_manifest, group in groupby(_iterate_sources(sources), _is_manifest):
        if is_manifest:
            rows = read_memory_rows(list(group), read_manifests)
            tables.append(rows.drop(columns=["manifest", "row"]))
        elif is_filtered:
            raise InputError("--where selects manifest rows, so every source must be a manifest.")
        else:
            rows = _build_rows([image for source in group for image in _list_images(source)])
            tables.append(expand_volume_rows(rows, add_studies=True) if expand_volumes else rows)
    return pd.concat(tables or [_build_rows([])], ignore_index=True).fillna("")


def read_memory_rows(
    manifests: ManifestSource | Sequence[ManifestSource], read_manifests: ManifestReader
) -> pd.DataFrame:
    """Call `read_manifests` on `manifests`, whose DataFrames may have in-memory images as cells.

    Returns:
        Its result, with a `DATA_COLUMN` if any row has an in-memory image.
    """
    images_by_path: dict[str, MemoryImage] = {}

    def replace_image(cell: Any) -> Any:
        if not is_image_data(cell):
            return cell
        image = copy_memory_image(cell)
        path = f"/{image.name}"  # The manifest reader leaves an absolute path unchanged.
        images_by_path[path] = image
        return path

    def replace_images(table: pd.DataFrame) -> pd.DataFrame:
        table = table.copy(deep=False)
        for column_index, (_, cells) in enumerate(table.items()):
            if cells.dtype == object and any(map(is_image_data, cells)):
                table.isetitem(column_index, cells.map(replace_image))
        return table

    rows = read_manifests(
        [
            replace_images(manifest) if isinstance(manifest, pd.DataFrame) else manifest
            for manifest in ensure_list(manifests)
        ]
    )
    if not images_by_path:
        return rows
    data = rows["image"].astype(object).map(lambda path: images_by_path.get(path, ""))
    names = rows["image"].mask(data != "", rows["image"].str.removeprefix("/"))
    return rows.assign(**{"image": names, DATA_COLUMN: data})


def build_stored_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` for an output file: with absolute paths, and without in-memory pixels."""
    paths = [
        image.path if image.data or os.path.isabs(image.path) else str(Path(image.path).absolute())  # noqa: PTH117
        for image in get_image_refs(rows)
    ]
    return rows.assign(image=paths).drop(columns=DATA_COLUMN, errors="ignore")


def _iterate_sources(sources: Any) -> Iterator[Any]:
    is_single_source = isinstance(sources, str | bytes | Mapping | ImageRef | pd.DataFrame)
    if is_single_source or is_image_data(sources) or not isinstance(sources, Iterable):
        return iter([sources])
    return iter(sources)


def _is_manifest(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, pd.DataFrame)
    path = Path(source).expanduser()
    return not (is_image_file(path) or path.is_dir())


def _list_images(source: Any) -> list[ImageRef]:
    if is_image_data(source):
        return to_image_refs(split_image_batch(source))
    image = to_image_ref(source)
    return [image] if isinstance(source, ImageRef) else to_image_refs(find_images([image.path]))


def _build_rows(images: list[ImageRef]) -> pd.DataFrame:
    rows = pd.DataFrame(images, columns=["image", "frame", DATA_COLUMN])
    rows = rows.astype({"image": "str", "frame": "int64"})
    return rows if any(image.data for image in images) else rows.drop(columns=DATA_COLUMN)
