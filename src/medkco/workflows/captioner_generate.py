"""`medkco captioner generate`: one report per image or study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from medkco.captioning.captioner import DEFAULT_BEAM_COUNT, Captioner
from medkco.captioning.image_groups import ImageGroups
from medkco.captioning.storage import ensure_captioner
from medkco.data.images.inputs import get_image_refs
from medkco.data.samples.image_sources import ImageSources
from medkco.data.samples.studies import group_studies
from medkco.data.tables.writing import check_table_path, write_table
from medkco.files import StrPath
from medkco.workflows.inputs import read_image_sources, select_readable_rows


def generate_reports(
    captioner: Captioner | StrPath,
    images: ImageSources,
    *,
    per: str | None = None,
    split: str = "all",
    beams: int = DEFAULT_BEAM_COUNT,
    out: StrPath | None = None,
    drop_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """Generate a report for each image or study.

    Args:
        captioner: A run directory, a captioner directory or a loaded captioner.
        images: Image files, directories, manifests, DataFrames, PIL images, arrays or tensors.
        per: "image" or "study". By default, "study" if the captioner was trained on studies.
        split: The split to select from manifests, or "all".
        beams: The number of beams in the beam search.
        out: A new table file to write the result to.
        drop_unreadable: Exclude unreadable images instead of raising an error.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        A table with the columns `image` and `report`, and between them `frame` and `study` if any
        row has one. For a study, `image` is its first image.

    Raises:
        InputError: If `out` exists, or the captioner or an image cannot be read.
    """
    output_path = Path(out).expanduser() if out else None
    if output_path:
        check_table_path(output_path)
    model = ensure_captioner(captioner, device)
    per_study = model.resolve_unit(per) == "study"
    rows = read_image_sources(
        images, split, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    rows = select_readable_rows(rows, drop_unreadable)
    group_indices = group_studies(rows) if per_study else np.arange(len(rows))
    groups = ImageGroups.from_ids(group_indices, model.max_study_images)
    reports, _ = model.generate_with_embeddings(get_image_refs(rows), groups, beams)

    headers = ["image"]
    if not per_study and rows["frame"].ge(0).any():
        headers.append("frame")
    if "study" in rows and rows["study"].ne("").any():
        headers.append("study")
    first_indices = np.unique(group_indices, return_index=True)[1]
    table = rows[headers].take(first_indices).assign(report=reports).reset_index(drop=True)
    if output_path:
        write_table(table, output_path)
    return table
