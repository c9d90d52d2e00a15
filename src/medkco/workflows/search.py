"""`medkco search`: retrieval of images from stored embeddings, by a text or image query."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medkco.data.images.inputs import ImageRef, get_image_refs
from medkco.data.images.reading import ImageError
from medkco.data.samples.image_sources import ImageSources
from medkco.data.samples.studies import group_studies
from medkco.errors import InputError
from medkco.files import StrPath
from medkco.models.embedding_file import read_embeddings
from medkco.models.model import Model, pool_embeddings
from medkco.reporting.contact_sheet import (
    MAX_TILE_COUNT,
    SHEET_SUFFIXES,
    Tile,
    make_placeholder_thumbnail,
    read_thumbnail,
    write_contact_sheet,
)
from medkco.workflows.inputs import check_output_file, ensure_model, read_image_sources


class ImageIndex:
    """The embeddings that `embed` wrote, loaded into memory for repeated queries.

    Args:
        model: The model that computed the embeddings: loaded, or its directory or Hugging Face id.
        vectors: The Parquet file that `embed` wrote.
        device: "auto", "cpu", "cuda" or "cuda:N". Ignored for a loaded model.

    Attributes:
        model: The loaded model.
        rows: The file's columns other than the embeddings.
        embeddings: Unit-length float32 embeddings of shape (rows, dimension).

    Raises:
        InputError: If the file is unreadable, or was written with another model.
    """

    def __init__(self, model: Model | StrPath, vectors: StrPath, *, device: str = "auto") -> None:
        self.model = ensure_model(model, device)
        self.rows, self.embeddings = read_embeddings(Path(vectors).expanduser(), self.model)

    def search(
        self,
        text: str | None = None,
        *,
        image: ImageSources | None = None,
        top: int = 10,
        sheet: StrPath | None = None,
    ) -> pd.DataFrame:
        """Find the images that are most similar to a query, by exact cosine similarity.

        Args:
            text: The query text. Specify either `text` or `image`.
            image: The query image, as a path or in memory. A volume or a study is pooled.
            top: The maximum number of results.
            sheet: A new PNG or JPEG file for a contact sheet of the results.

        Returns:
            The matching rows with a `similarity` column, in descending order of similarity.

        Raises:
            InputError: If the query, `top` or `sheet` is invalid.
        """
        if (text is None) == (image is None):
            raise InputError("Search by either --text or --image.")
        if top < 1:
            raise InputError(f"--top must be 1 or more, got {top}.")
        if sheet and top > MAX_TILE_COUNT:
            raise InputError(f"With --sheet, --top must be at most {MAX_TILE_COUNT}, got {top}.")
        sheet_path = check_output_file(sheet, SHEET_SUFFIXES) if sheet else None
        query_images = [] if image is None else _read_query_images(image)
        if query_images:
            embeddings = self.model.embed_images(query_images)
            [query_embedding] = pool_embeddings(embeddings, np.zeros(len(embeddings), np.intp))
        else:
            [query_embedding] = self.model.embed_texts([text or ""])

        similarities = self.embeddings @ query_embedding
        top_indices = np.argpartition(-similarities, min(top, len(similarities)) - 1)[:top]
        top_indices = top_indices[np.lexsort((top_indices, -similarities[top_indices]))]
        results = self.rows.take(top_indices).reset_index(drop=True)
        results = results.assign(similarity=similarities[top_indices])
        if sheet_path:
            tiles = [
                _build_tile(rank, result)
                for rank, result in enumerate(results.to_dict("records"), 1)
            ]
            if query_images:
                query = query_images[len(query_images) // 2]
                tiles.insert(0, (read_thumbnail(query), ["query", Path(query.path).name]))
            write_contact_sheet(tiles, sheet_path)
        return results


def _read_query_images(source: ImageSources) -> list[ImageRef]:
    rows = read_image_sources(source)
    if (study_count := group_studies(rows).max() + 1) > 1:
        raise InputError(f"--image must be one image, volume or study, got {study_count:,}.")
    return get_image_refs(rows)


def _build_tile(rank: int, result: dict[str, Any]) -> Tile:
    heading = f"{rank}.  {result['similarity']:.3f}  {Path(result['image']).name}"
    try:
        image = read_thumbnail(ImageRef(result["image"], result["frame"]))
    except ImageError as error:  # The file may have been moved or deleted since `embed`.
        return make_placeholder_thumbnail(), [heading, error.cause]
    return image, [heading, result.get("caption") or result.get("labels", "")]
