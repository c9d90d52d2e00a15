"""`medkco label`: write a copy of a manifest with labels derived from its captions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from medkco.data.samples.columns import ColumnMapping
from medkco.data.samples.labels import LABEL_COLUMNS
from medkco.data.samples.manifest import (
    ManifestSource,
    get_source_name,
    read_source,
    resolve_image_root,
    standardize_rows,
)
from medkco.data.samples.paths import rebase_paths
from medkco.data.samples.row_filter import filter_rows
from medkco.data.samples.rule_labels import is_caption_only, label_captions, merge_derived_labels
from medkco.data.tables.writing import check_table_path, write_table
from medkco.errors import InputError
from medkco.files import StrPath
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import Pack
from medkco.progress import print_notice


def label_reports(
    manifest: ManifestSource,
    modality: StrPath | Pack,
    out: StrPath | None = None,
    *,
    evidence: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Fill `labels`, `negative` and `uncertain` from English captions, by rules.

    Rows of an image that already has any label are unchanged. No image is opened.

    Args:
        manifest: A manifest, or a table of reports without an image column.
        modality: "cfp", "oct", "cxr", or a knowledge pack or its path.
        out: The table file to create. If None, nothing is written.
        evidence: Add the column `label_evidence`, with the sentence that states each label.
        columns: The table header by manifest column, such as `{"caption": "Report"}`.
        image_root: The base directory of relative image paths.
        where: Conditions that a row must satisfy, such as "view == PA". Only those are written.
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.

    Returns:
        The rows, as `read_manifest` returns them. The column `label_origin` is "rules" in those
        that were labeled.

    Raises:
        InputError: If the manifest or the pack is invalid, the pack has no labels, no row has an
            English caption, or `out` exists.
    """
    pack = load_pack(modality)
    if not pack.labels:
        raise InputError(
            f"The pack '{pack.name}' has no labels. Set --modality to cfp, oct, cxr or a pack file "
            "with labels."
        )
    output_path = None if out is None else Path(out).expanduser()
    if output_path:
        check_table_path(output_path)

    source_name, column_mapping = get_source_name(manifest), ColumnMapping(columns)
    source_root = resolve_image_root(manifest, image_root)
    table = read_source(manifest, column_mapping, encoding)
    column_mapping.check_headers_exist(list(table.columns), source_name)
    headers = column_mapping.match_headers(table.columns)
    has_images = "image" in headers
    input_table = table if has_images else table.assign(image="report " + table.index.astype("str"))
    rows = standardize_rows(input_table, source_name, column_mapping, source_root)
    rows = filter_rows(rows, table, column_mapping, where)
    if rows["caption"].eq("").all():
        raise InputError(
            f"{source_name}: no row has a caption. Name the column that holds the reports with "
            "--column caption=HEADER."
        )

    derived = _label_caption_only_rows(rows, pack, evidence, source_name)
    rows = merge_derived_labels(rows, derived)
    if output_path:
        table = _replace_label_columns(table.loc[rows.index], rows[derived.columns], headers)
        if has_images:
            table[headers["image"]] = rebase_paths(
                table[headers["image"]], source_root, output_path.parent.resolve()
            )
        write_table(table, output_path)
    return (rows if has_images else rows.assign(image="")).reset_index(drop=True)


def _label_caption_only_rows(
    rows: pd.DataFrame, pack: Pack, evidence: bool, source_name: str
) -> pd.DataFrame:
    captions = rows["caption"][is_caption_only(rows)]
    derived = label_captions(captions, pack, evidence=evidence)
    if len(captions) and derived.empty:
        raise InputError(f"{source_name}: the captions are not in English, as the rules require.")
    if kept_count := int(rows["caption"].ne("").sum()) - len(captions):
        print_notice(
            f"{kept_count:,} captioned rows already have labels, which are kept. To ignore the "
            "existing labels, pass --column labels=."
        )
    return derived


def _replace_label_columns(
    table: pd.DataFrame, label_table: pd.DataFrame, headers: Mapping[str, str]
) -> pd.DataFrame:
    """Return `table` with the columns of `label_table`, under the `headers` that were read."""
    default_headers = ColumnMapping().match_headers(table.columns)
    # A label column that was disabled with --column would be read in place of the new one.
    table = table.rename(
        columns={
            header: f"{header} (original)"
            for column, header in default_headers.items()
            if column in LABEL_COLUMNS and column not in headers
        }
    )
    return table.assign(
        **{headers.get(column, column): label_table[column] for column in label_table.columns}
    )
