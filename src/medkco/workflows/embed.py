"""`medkco embed`: image embeddings, written to a Parquet file."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.images.inputs import ImageRef, get_image_refs
from medkco.data.samples.image_sources import ImageSources, build_stored_rows
from medkco.data.samples.studies import group_studies, merge_study_rows, parse_unit
from medkco.files import StrPath
from medkco.models.embedding_file import write_embeddings
from medkco.models.model import Model, pool_embeddings
from medkco.objective.similarity import pool_features
from medkco.workflows.inputs import (
    check_output_file,
    ensure_model,
    read_image_sources,
    select_readable_rows,
)

_MIN_ROW_GROUP_SIZE = 8192


def embed(
    model: Model | StrPath,
    sources: ImageSources,
    out: StrPath,
    *,
    split: str = "all",
    per: str = "image",
    half: bool = False,
    drop_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> int:
    """Compute the embedding of each image or study, and write the embeddings to a Parquet file.

    Args:
        model: A loaded model, a run directory, a model directory or a Hugging Face id.
        sources: Image files, directories, manifests, DataFrames and in-memory images, in output
            order. Each slice of a volume is one image.
        out: A new `.parquet` file.
        split: The split to select from manifests: "train", "val", "test" or "all".
        per: "image", or "study" for the normalized mean of the embeddings of each imaging study.
        half: Encode images in 16-bit precision where that is faster.
        drop_unreadable: Exclude unreadable images instead of raising an error.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        device: "auto", "cpu", "cuda" or "cuda:N". Ignored for a loaded model.

    Returns:
        The number of embeddings written.

    Raises:
        InputError: If `out` cannot be created, or a source, an image or the model is invalid.
    """
    unit = parse_unit(per)
    output_path = check_output_file(out, [".parquet"])
    rows = read_image_sources(
        sources, split, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    rows = select_readable_rows(rows, drop_unreadable)
    loaded_model = ensure_model(model, device).with_feature_caches()
    if half:
        loaded_model = loaded_model.with_half_precision()
    row_indices = group_studies(rows) if unit == "study" else np.arange(len(rows))
    order = np.argsort(row_indices, kind="stable")
    rows, row_indices = rows.take(order), row_indices[order]
    output_rows = build_stored_rows(rows)
    if unit == "study":
        output_rows = _summarize_studies(output_rows, row_indices)
    row_groups = _iterate_row_groups(loaded_model, get_image_refs(rows), output_rows, row_indices)
    write_embeddings(output_path, loaded_model, row_groups)
    return len(output_rows)


def _summarize_studies(rows: pd.DataFrame, study_indices: NDArray[np.intp]) -> pd.DataFrame:
    """Return one row per study, from `rows` that are sorted by `study_indices`."""
    image_counts = np.bincount(study_indices)
    end_indices = image_counts.cumsum()
    if "labels" in rows:
        studies = merge_study_rows(rows, study_indices)
    else:
        studies = rows.take(end_indices - image_counts).reset_index(drop=True)
    # The middle image represents a study, because the first slice of a volume is often blank.
    middle_rows = rows.take(end_indices - 1 - image_counts // 2)
    return studies.assign(
        image=middle_rows["image"].array, frame=middle_rows["frame"].array, image_count=image_counts
    )


def _iterate_row_groups(
    model: Model, images: list[ImageRef], output_rows: pd.DataFrame, row_indices: NDArray[np.intp]
) -> Iterator[tuple[pd.DataFrame, NDArray[np.float32]]]:
    """Yield consecutive slices of `output_rows` with their embeddings, so that memory is bounded.

    Args:
        model: The model.
        images: The images.
        output_rows: One row per embedding.
        row_indices: The output row into which each image is pooled, in ascending order.
    """
    batches: list[NDArray[np.float32]] = []
    start_index = end_index = 0
    for features in model.iterate_image_features(images):
        batches.append(pool_features(features).cpu().numpy())
        end_index += len(features)
        is_last_batch = end_index == len(images)
        # The images of an incomplete output row are kept for the next row group.
        flush_index = (
            end_index if is_last_batch else int(row_indices.searchsorted(row_indices[end_index]))
        )
        if flush_index - start_index < _MIN_ROW_GROUP_SIZE and not is_last_batch:
            continue
        embeddings, remainder = np.split(np.concatenate(batches), [flush_index - start_index])
        indices = row_indices[start_index:flush_index]
        yield output_rows[indices[0] : indices[-1] + 1], pool_embeddings(embeddings, indices)
        batches, start_index = [remainder], flush_index
