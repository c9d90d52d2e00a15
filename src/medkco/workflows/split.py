"""`medkco split`: write a copy of a manifest with a split column."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from medkco.data.audit.partitioning import partition_samples
from medkco.data.images.volumes import expand_volume_rows
from medkco.data.samples.columns import ColumnMapping
from medkco.data.samples.manifest import (
    ManifestSource,
    get_source_name,
    read_source,
    resolve_image_root,
    standardize_rows,
)
from medkco.data.samples.paths import rebase_paths
from medkco.data.samples.patients import ID_COLUMNS
from medkco.data.samples.row_filter import filter_rows
from medkco.data.samples.split_columns import has_split_column
from medkco.data.samples.table import SampleTable
from medkco.data.tables.writing import check_table_path, write_table
from medkco.errors import InputError
from medkco.files import StrPath
from medkco.progress import print_notice


def split_manifest(
    manifest: ManifestSource,
    out: StrPath,
    *,
    val: float = 0.1,
    test: float = 0.2,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Split a manifest by patient, stratified by label, and write it with a split column.

    The rows of a study stay together. Every available image is read, to keep duplicates and equal
    DICOM patient ids in one split. An existing split is replaced, except that a split whose
    fraction is 0 keeps its rows and receives the other rows of their patients. A volume counts as
    one row per slice, but remains one row in `out`.

    Args:
        manifest: The manifest to split.
        out: The table file to create.
        val: The fraction of the rows for validation.
        test: The fraction of the rows for testing.
        seed: The random seed.
        columns: The table header by manifest column.
        image_root: The base directory of relative image paths.
        where: Conditions that a row must satisfy, such as "view == PA". Only those are written.
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.

    Returns:
        The rows, as `read_manifest` returns them, with the new `split` column.

    Raises:
        InputError: If an argument or the manifest is invalid, `out` exists, or there are too few
            patients to make every split non-empty.
    """
    if not (val >= 0 and test >= 0 and val + test < 1):
        raise InputError(
            f"val ({val}) and test ({test}) must be fractions, such as 0.1, with a sum below 1."
        )
    if seed < 0:
        raise InputError(f"seed must not be negative, got {seed}.")
    output_path = Path(out).expanduser()
    check_table_path(output_path)
    fractions = {"train": 1 - val - test, "val": val, "test": test}
    kept_splits = [split for split, fraction in fractions.items() if not fraction]

    source_name, column_mapping = get_source_name(manifest), ColumnMapping(columns)
    source_root = resolve_image_root(manifest, image_root)
    table = read_source(manifest, column_mapping, encoding)
    column_mapping.check_headers_exist(list(table.columns), source_name)
    headers = column_mapping.match_headers(table.columns)
    split_header = (ColumnMapping().match_headers(table.columns) | headers).get("split", "split")
    if not kept_splits:
        # The existing split is not parsed, so its values need not be valid.
        if split_header in table or has_split_column(table):
            print_notice(
                f"The split of {source_name} is replaced. To keep its test rows, pass --test 0."
            )
        column_mapping = ColumnMapping({**(columns or {}), "split": ""})
    input_table = table if kept_splits else table.drop(columns=split_header, errors="ignore")
    rows = standardize_rows(input_table, source_name, column_mapping, source_root)
    rows = filter_rows(rows, table, column_mapping, where)
    table = table.loc[rows.index]
    rows = expand_volume_rows(rows, inspect_dicom="frame" not in headers)
    samples = SampleTable.from_rows(rows).with_scan()
    _print_missing_data_notices(samples)

    splits = partition_samples(samples, fractions, seed)
    if empty_splits := np.setdiff1d(list(fractions), [*kept_splits, *splits.unique()]).tolist():
        raise InputError(
            f"{source_name} has too few patients to put any in {' and '.join(empty_splits)}. "
            "Rows with a common patient id or study id, duplicate images and fellow eyes count as "
            "one patient."
        )

    image_header = headers["image"]
    table[image_header] = rebase_paths(
        table[image_header], source_root, output_path.parent.resolve()
    )
    table[split_header] = splits[~rows.index.duplicated()].set_axis(table.index)
    write_table(table, output_path)
    return samples.rows.assign(split=splits)


def _print_missing_data_notices(samples: SampleTable) -> None:
    # A study id does not link the studies of a patient.
    patient_ids = samples.identifiers[list(ID_COLUMNS)].drop(columns="study")
    if row_count := int(patient_ids.eq(0).all(axis="columns").sum()):
        print_notice(
            f"{row_count:,} rows have no patient id. If a column contains patient ids, select it "
            "with --column patient=HEADER."
        )
    if row_count := len(samples.scan.errors):
        print_notice(
            f"{row_count:,} images cannot be read, and are split by their manifest columns only. "
            "`medkco check` lists them."
        )
